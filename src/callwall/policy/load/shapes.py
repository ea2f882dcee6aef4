"""The shapes that a policy's values take. Each one both reads a value and describes itself as JSON Schema.

Reading reports a fault to the source and raises Refused; whatever holds several values goes on to the next,
so that one pass finds every fault.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple, NoReturn

from msgspec import Struct, field

from callwall.policy.faults import Fault, PolicyError, did_you_mean, quoted
from callwall.policy.source_text import Lines
from callwall.readers.json_text import exact_number, read_json

MAX_FAULTS = 1000
MAX_DIGITS = 400


class Refused(Exception):
    """The value has a fault, which is already reported."""


class Source(Struct):
    """One file, or one piece of data, being read."""

    file: str | None
    faults: list[Fault]
    lines: Lines = field(default_factory=dict)
    repeated: dict[int, list[tuple[str, int]]] = field(default_factory=dict)


class Field(Struct):
    """A value, and where it was written."""

    value: Any
    source: Source
    line: int | None = None
    name: str = ""
    rule: str | None = None

    def report(self, message: str, hint: str | None = None) -> None:
        faults = self.source.faults
        if len(faults) >= MAX_FAULTS:
            raise PolicyError([*faults, Fault(f"stopped at the limit of {MAX_FAULTS} faults", self.source.file)])
        faults.append(Fault(message, self.source.file, self.line, self.rule, self.name or None, hint))

    def refuse(self, message: str, hint: str | None = None) -> NoReturn:
        self.report(message, hint)
        raise Refused

    def expected(self, kind: str, hint: str | None = None) -> NoReturn:
        self.refuse(f"must be {kind}, not {_described(self.value)}", hint)

    def child(self, key: str | int) -> "Field":
        lines = self.source.lines.get(id(self.value))
        name = f"{self.name}[{key}]" if isinstance(key, int) else f"{self.name}.{key[:120]}".removeprefix(".")
        return Field(self.value[key], self.source, lines[key] if lines else self.line, name, self.rule)

    def holding(self, value: Any) -> "Field":
        return Field(value, self.source, self.line, self.name, self.rule)

    def items(self) -> Iterator["Field"]:
        if not isinstance(self.value, list | tuple):
            hint = "start each item with `- `" if isinstance(self.value, dict) else "write it as [a, b]"
            self.expected("a list", hint)
        return map(self.child, range(len(self.value)))

    def entries(self, example: str | None = None) -> dict[str, "Field"]:
        if not isinstance(self.value, dict):
            self.expected("a mapping", example and f"write it as {example}")
        if not all(isinstance(key, str) for key in self.value):
            self.refuse("has a key that is not text")
        self.report_repeated()
        return {key: self.child(key) for key in self.value}

    def report_repeated(self) -> None:
        for key, line in self.source.repeated.get(id(self.value), ()):
            first = self.child(key)
            hint = f"it is first on line {first.line}; if a new item starts here, it lacks its `-`"
            Field(None, self.source, line, first.name, self.rule).report(f"the key {quoted(key)} is repeated", hint)


class Shape(NamedTuple):
    read: Callable[[Field], Any]
    schema: Callable[[], dict[str, Any]]


class Key(NamedTuple):
    shape: Shape
    meaning: str
    required: bool = False
    may_be_blank: bool = True  # whether null and "" count as absent, as exports write them


class Record(NamedTuple):
    values: dict[str, Any]  # the keys that were read without fault
    fields: dict[str, Field]  # every known key that has a value
    sound: bool


def _described(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "empty" if value is None else f"`{str(value).lower()}`"
    if isinstance(value, str):
        return f"the text {quoted(value)}"
    if isinstance(value, int | float | Decimal):
        return "a number"
    return "a mapping" if isinstance(value, dict) else f"a {type(value).__name__}"


def read_each(read: Callable[..., Any], *columns: Iterable[Any]) -> tuple[Any, ...]:
    """Like `map`, but a refused value does not keep the later ones from being read."""
    values, sound = [], True
    for row in zip(*columns, strict=True):
        try:
            values.append(read(*row))
        except Refused:
            sound = False
    if not sound:
        raise Refused
    return tuple(values)


def read_record(whole: Field, keys: Mapping[str, Key], hints: Mapping[str, str]) -> Record:
    """`hints` are for unknown keys that people bring from elsewhere."""
    faults_before = len(whole.source.faults)
    values, fields, suggested = {}, {}, set()
    for name, given in whole.entries().items():
        key = keys.get(name)
        if key is None:
            hint = hints.get(name) or did_you_mean(name, keys)
            suggested.add(hint)
            given.report(f"unknown key {quoted(name)}", hint or f"the keys here are {', '.join(_meant(keys))}")
        elif not (key.may_be_blank and (given.value is None or given.value == "")):
            try:
                if (value := key.shape.read(given)) is None:
                    continue
                values[name] = value
            except Refused:
                pass
            fields[name] = given
    for name, key in keys.items():
        if key.required and name not in fields and not {f"did you mean `{name}`?", f"use `{name}`"} & suggested:
            whole.report(f"`{name}` is missing", key.meaning)
    return Record(values, fields, len(whole.source.faults) == faults_before)


def _meant(keys: Mapping[str, Key]) -> Iterator[str]:
    """Leaves out the keys that only exports write."""
    return (name for name, key in keys.items() if key is not IGNORED and not name.endswith("_json"))


def record_schema(keys: Mapping[str, Key]) -> dict[str, Any]:
    def described(key: Key) -> dict[str, Any]:
        schema = key.shape.schema()
        if key.may_be_blank and not key.required:
            schema = {"anyOf": [schema, {"enum": [None, ""]}]}
        return {"description": key.meaning, **schema}

    return {
        "type": "object",
        "properties": {name: described(key) for name, key in keys.items()},
        "required": [name for name, key in keys.items() if key.required],
        "additionalProperties": False,
    }


def record(keys: Mapping[str, Key], hints: Mapping[str, str] | None = None) -> Shape:
    def read(given: Field) -> dict[str, Any]:
        found = read_record(given, keys, hints or {})
        if not found.sound:
            raise Refused
        return found.values

    return Shape(read, lambda: record_schema(keys))


def refined(shape: Shape, refine: Callable[[Any, Field], Any]) -> Shape:
    """The shape, with a further step that may refuse what was read or turn it into something else."""
    return Shape(lambda given: refine(shape.read(given), given), shape.schema)


def checked(shape: Shape, check: Callable[[Any], object], kind: str, hint: str | None = None) -> Shape:
    """Text that `check` takes without a ValueError."""

    def refine(value: Any, given: Field) -> Any:
        try:
            check(value)
        except ValueError as error:
            given.refuse(f"bad {kind} {quoted(value)}: {error}", hint)
        return value

    return refined(shape, refine)


def list_of(shape: Shape, *, may_be_empty: bool = False, or_one: bool = False) -> Shape:
    def read(given: Field) -> tuple[Any, ...]:
        if or_one and not isinstance(given.value, list | tuple):
            return (shape.read(given),)
        values = read_each(shape.read, given.items())
        if not values and not may_be_empty:
            given.refuse("the list is empty", "name at least one entry, or remove the key")
        return values

    def schema() -> dict[str, Any]:
        several = {"type": "array", "items": shape.schema(), "minItems": 0 if may_be_empty else 1}
        return {"anyOf": [shape.schema(), several]} if or_one else several

    return Shape(read, schema)


def object_or_json(shape: Shape) -> Shape:
    """A mapping, or its JSON text. An empty one counts as absent."""

    def read(given: Field) -> Any:
        if isinstance(given.value, str):
            try:
                given = given.holding(read_json(given.value) if given.value.strip() else None)
            except ValueError as error:
                given.refuse(f"invalid JSON text: {error}", "the object itself may be written here, with no escaping")
        return None if given.value is None or given.value == {} else shape.read(given)

    return Shape(read, lambda: {"anyOf": [shape.schema(), {"type": "string"}, {"const": {}}]})


def choice(kind: str, options: Callable[[], Iterable[str]], hints: Mapping[str, str] | None = None) -> Shape:
    """One of some words, in any letter case."""

    def read(given: Field) -> str:
        word = _read_text(given).strip().lower()
        found = next((option for option in options() if option.lower() == word), None)
        if found is None:
            hint = (hints or {}).get(word) or did_you_mean(word, options()) or f"use one of {', '.join(options())}"
            given.refuse(f"unknown {kind} {quoted(str(given.value))}", hint)
        return found

    def schema() -> dict[str, Any]:
        any_case = ("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in word) for word in options())
        return {"anyOf": [{"enum": list(options())}, {"type": "string", "pattern": f"^({'|'.join(any_case)})$"}]}

    return Shape(read, schema)


def number_between(lowest: int, highest: int, *, whole: bool = False) -> Shape:
    def read(given: Field) -> Any:
        number = _read_number(given)
        if not lowest <= number <= highest or (whole and number != int(number)):
            kind = "a whole number" if whole else "a number"
            given.refuse(f"must be {kind} from {lowest:,} to {highest:,}, not {quoted(str(number))}")
        return int(number) if whole else number

    return Shape(read, lambda: {"type": "integer" if whole else "number", "minimum": lowest, "maximum": highest})


whole_number = partial(number_between, whole=True)


def _read_number(given: Field) -> int | float | Decimal:
    value = given.value
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        given.expected("a number", "write digits with no quotes, separators or unit, as in 1500.50")
    exact = Decimal(value)
    if not exact.is_finite() or abs(exact.adjusted()) > MAX_DIGITS:
        given.refuse(f"must be a finite number of at most {MAX_DIGITS} digits")
    return exact_number(repr(value)) if isinstance(value, float) else value


def _read_text(given: Field) -> str:
    value = given.value
    if type(value) is int:
        return str(_read_number(given))
    if not isinstance(value, str):
        given.expected("text", None if value is None else "put it in quotes")
    if not value.isascii() and any("\ud800" <= char <= "\udfff" for char in value):
        given.refuse("holds half of a surrogate pair, which is not text")
    return value


def _read_boolean(given: Field) -> bool:
    if not isinstance(given.value, bool):
        given.expected("`true` or `false`", "write true or false, with no quotes")
    return given.value


def _read_scalar(given: Field) -> Any:
    if isinstance(given.value, bool):
        return given.value
    if isinstance(given.value, int | float | Decimal):
        return _read_number(given)
    if not isinstance(given.value, str):
        hint = "to test for an absent value, use `exists: false`" if given.value is None else "`in` takes a list"
        given.expected("text, a number or a boolean", hint)
    return _read_text(given)


TEXT = Shape(
    lambda given: _read_text(given) or given.refuse("is empty", "give it a value, or remove it"),
    lambda: {"type": ["string", "integer"], "minLength": 1},
)
NUMBER = Shape(_read_number, lambda: {"type": "number"})
BOOLEAN = Shape(_read_boolean, lambda: {"type": "boolean"})
SCALAR = Shape(_read_scalar, lambda: {"type": ["string", "number", "boolean"]})
IGNORED = Key(Shape(lambda given: None, dict), "Ignored.")
