"""A call's arguments, walked once: checked against the limits, with their strings gathered for the guards."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 128

TOO_DEEP = f"the arguments are nested deeper than the limit of {MAX_DEPTH} levels"
TOO_LARGE = "the arguments are over the limit of 8 MB"
_LONG = 10**12  # from here up, a number could be a card number
_LONG_BITS = _LONG.bit_length()
_MOST_BITS = 14_000  # Python refuses to print a longer `int`, so it could not be logged
_Reading = TypeVar("_Reading")


class RefusedArguments(ValueError):
    """Past a limit, or not something that every JSON parser reads alike."""

    public_reason: str | None = None  # where the message quotes the arguments

    @classmethod
    def ambiguous(cls, what: str, error: AmbiguousJson) -> "RefusedArguments":
        refusal = cls(f"parsers disagree on {what}: {error}")
        refusal.public_reason = f"parsers disagree on {what}: {error.unquoted}"
        return refusal


class Arguments:
    """`value` is the object, or None where it is malformed; `texts` is every key, string and long number."""

    __slots__ = ("_readings", "effects", "joined", "mistyped", "objects", "secret_free", "texts", "value")
    _readings: dict[tuple[Any, ...], Any] | None
    value: dict[str, Any] | None

    def __init__(self, given: Any) -> None:
        self._readings = None
        self.effects: Any = None  # kept by the engine, once a rule or a guard has asked for them
        self.secret_free = False  # set by the guards, so that the log need not look again
        self.mistyped = False  # set by a clause that meets a value which it cannot read
        texts: list[str] = []
        objects: list[dict[str, Any]] = []  # at every depth
        self.texts, self.objects, self.value = texts, objects, given
        if type(given) is not dict:
            given = self._parse(given) if isinstance(given, str) else given
            self.value, given = (given, given) if isinstance(given, dict) else (None, (given,))
        room = _gather(given, texts, objects, 1, MAX_BYTES)
        try:
            self.joined = joined = "\0".join(texts)
        except TypeError:
            raise RefusedArguments("the arguments have a key that is not text") from None
        if 4 * len(joined) > room and _size(joined) - len(texts) >= room:
            raise RefusedArguments(TOO_LARGE)

    @staticmethod
    def _parse(text: str) -> Any:
        if len(text) > MAX_BYTES:
            raise RefusedArguments(TOO_LARGE)
        try:
            # Models send an empty string for a tool without parameters.
            return read_json(text) if text.strip() else {}
        except MalformedJson:
            return text
        except AmbiguousJson as error:
            raise RefusedArguments.ambiguous("these arguments", error) from None

    def read(self, reader: Callable[..., _Reading], *source: Any, **own: Any) -> _Reading:
        """`reader(*source, **own)`, at most once a call for each hashable `source`, however many rules and guards ask.

        `own` is for this object or its parts. It is not kept: in a cycle, a large call would wait for the collector.
        """
        key = (reader, *source)
        if self._readings is None:
            self._readings = {}
        if key not in self._readings:
            self._readings[key] = reader(*source, **own)
        reading: _Reading = self._readings[key]
        return reading

    def twin(self) -> "Arguments":
        """With the same readings, for `effects` to keep. In a cycle, a large call would wait for the collector."""
        twin = object.__new__(Arguments)
        twin._readings = self._readings = {} if self._readings is None else self._readings
        twin.value, twin.texts, twin.objects, twin.joined = self.value, self.texts, self.objects, self.joined
        twin.effects, twin.secret_free, twin.mistyped = None, self.secret_free, self.mistyped
        return twin


def _size(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="surrogatepass"))


def _gather(container: Any, texts: list[str], objects: list[Any], depth: int, room: int) -> int:
    """Returns the bytes left for text. Each value is charged as it is met, so a shared subtree cannot explode."""
    room -= 2 * len(container)
    if room < 0:
        raise RefusedArguments(TOO_LARGE)
    if isinstance(container, dict):
        texts += container
        objects.append(container)
        container = container.values()
    for value in container:
        if type(value) is str:
            texts.append(value)
        elif (kind := type(value)) is int:
            if value.bit_length() >= _LONG_BITS:
                _gather_number(value, texts)
        elif kind is bool or value is None or (kind is float and abs(value) < _LONG):
            continue
        elif isinstance(value, (dict, list, tuple)):
            if depth == MAX_DEPTH:
                raise RefusedArguments(TOO_DEEP)
            room = _gather(value, texts, objects, depth + 1, room)
        elif isinstance(value, str):
            texts.append(value)
        elif isinstance(value, (int, float, Decimal)):
            _gather_number(value, texts)
        else:
            raise RefusedArguments(f"the arguments hold a `{kind.__name__}`, which is not a JSON value")
    return room


def _gather_number(number: int | float | Decimal, texts: list[str]) -> None:
    if not isinstance(number, int) and not Decimal(number).is_finite():
        raise RefusedArguments(f"the arguments hold `{number}`, which is not a JSON number")
    if isinstance(number, int) and number.bit_length() > _MOST_BITS:
        raise RefusedArguments(f"the arguments hold a whole number over the limit of {_MOST_BITS:,} bits")
    if _LONG <= number < 10**19:
        texts.append(str(int(number)))


def named_strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string value with the key that it stands under; a list's elements share the list's key."""
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, dict):
            pending.extend(reversed(value.items()))
        elif isinstance(value, list | tuple):
            pending.extend((name, item) for item in reversed(value))
