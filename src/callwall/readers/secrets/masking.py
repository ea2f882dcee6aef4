"""Masking over JSON values: strings, object keys, and numbers that are cards or SSNs. Nothing else changes."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any

from callwall.readers.regex import utf8
from callwall.readers.scanning import Sieve, compile_sieve
from callwall.readers.secrets import vendors
from callwall.readers.secrets.assignments import option_spans
from callwall.readers.secrets.custom import mask_patterns
from callwall.readers.secrets.named import NamedSecrets
from callwall.readers.secrets.presets import DLP_PRESETS, GROUPS, SHAPES, expand_presets
from callwall.readers.secrets.shapes import LOOK_BACK

REDACTED = "[REDACTED]"
_NAMED = "named"  # in place of a preset
_shared_sieve = lru_cache(maxsize=64)(compile_sieve)


def _long_number(value: Any) -> str | None:
    """The digits of a whole number that is as long as a card."""
    if isinstance(value, int | float | Decimal) and value == value and 10**12 <= value < 10**19 and value % 1 == 0:
        return str(int(value))
    return None


def _gather(container: Any, texts: list[str]) -> None:
    if isinstance(container, dict):
        texts += container
        container = container.values()
    for value in container:
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, (dict, list, tuple)):
            _gather(value, texts)
        elif value is not None and (type(value) is not int or value >= 10**12) and (digits := _long_number(value)):
            texts.append(digits)


class Masker:
    """With `quiet`, as in the dlp guard and the log, placeholders and ids are left alone.

    With `named`, it also masks what only a name or a lesser vendor's prefix gives away.
    With `sure`, it leaves what may as well be an id.
    """

    def __init__(
        self,
        presets: Iterable[str],
        custom: Iterable[str] = (),
        replacement: str = "[redacted:{preset}]",
        *,
        quiet: bool = False,
        sure: bool = False,
        named: NamedSecrets | None = None,
    ) -> None:
        wanted = expand_presets(presets)
        self._shapes = [shape for shape in SHAPES if shape.preset in wanted and not (quiet and shape.on_request)]
        self._shapes += vendors.SHAPES if named else ()
        self._named = named
        self._custom = [each for pattern in custom for each in mask_patterns(pattern)]
        self._replacement = replacement
        self._quiet, self._sure = quiet, sure
        # A text in which none of these occurs holds nothing that a preset would mask.
        self.hints = tuple(shape.hint or shape.cue or shape.pattern for shape in self._shapes)
        self.hints += named.hints if named else ()

    @cached_property
    def sieve(self) -> Sieve:
        return _shared_sieve(self.hints)

    def mask(self, value: Any) -> Any:
        """A masked copy, or the very same object if there is nothing to mask."""
        return self._mask(value, set())

    def found(self, value: Any, hits: Sequence[int] | None = None) -> set[str]:
        """The presets that match. `hits` are the positions of the `hints` that occur, if the caller has looked."""
        presets: set[str] = set()
        self._mask(value, presets, hits)
        return presets

    def _mask(self, value: Any, found: set[str], hits: Sequence[int] | None = None) -> Any:
        if hits is None:
            texts: list[str] = []
            _gather(value if type(value) is dict else (value,), texts)
            hits = self.sieve(utf8("\0".join(texts))) or ()
        return self._mask_value(value, "", hits, found) if hits or self._custom else value

    def _mask_value(self, value: Any, name: str, hits: Sequence[int], found: set[str]) -> Any:
        named = self._named
        if named and named.is_field(name, value):
            found.add(_NAMED)
            return self._label(_NAMED)
        if isinstance(value, str):
            return self._mask_text(value, name, hits, found, self._custom)
        if isinstance(value, dict):
            return self._mask_object(value, named.names_in_object(value, name) if named else value, hits, found)
        if isinstance(value, list | tuple):
            names = named.names_in_list(value, name) if named else repeat(name)
            items = [self._mask_value(item, own, hits, found) for item, own in zip(value, names, strict=False)]
            if named:
                self._mask_options(named, items, found)
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return items if isinstance(value, list) else tuple(items)
        if not self._quiet:
            return value  # a rule masks text only
        if digits := (str(value) if type(value) is int and 10**8 <= value < 10**9 else _long_number(value)):
            for *_, preset in self._preset_spans(digits.encode(), name, hits):
                if preset in ("credit_card", "ssn_us"):
                    found.add(preset)
                    return self._label(preset)
        return value

    def _mask_options(self, named: NamedSecrets, words: list[Any], found: set[str]) -> None:
        """A list of words may be a command, in which `-p` means a password only after some programs."""
        if all(isinstance(word, str) and "\0" not in word for word in words) and any(w[:1] == "-" for w in words):
            data = utf8("\0".join(words))
            if spans := [(*span, _NAMED) for span in option_spans(data, thorough=named.thorough)]:
                words[:] = self._replaced(data, spans, found).split("\0")

    def _mask_object(
        self, value: dict[str, Any], names: Iterable[str], hits: Sequence[int], found: set[str]
    ) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        changed, renamed = False, 1
        for (key, item), name in zip(value.items(), names, strict=True):
            # No custom pattern here: one that fits ordinary words would rename the tool's parameters.
            new_key = label = self._mask_text(key, "", hits, found, ())
            # Two keys that are masked alike must both keep their values.
            while label is not key and (new_key in masked or new_key in value):
                renamed += 1
                new_key = f"{label} ({renamed})"
            masked[new_key] = new_item = self._mask_value(item, name[-LOOK_BACK:], hits, found)
            changed = changed or new_key is not key or new_item is not item
        return masked if changed else value

    def _preset_spans(self, data: bytes, name: str, hits: Sequence[int]) -> list[tuple[int, int, str]]:
        if len(data) < 7 and b"@" not in data and b"=" not in data:
            return []
        if len(data) < 4096 and len(hits) > 0:
            hits = self.sieve(b"%b\0%b" % (utf8(name), data)) or ()  # most strings are not the one that was hit
        spans = []
        for hit in sorted(hits):
            if (beyond := hit - len(self._shapes)) < 0:
                shape = self._shapes[hit]
                spans += [(*span, shape.preset) for span in shape.spans(data, name, quiet=self._quiet, sure=self._sure)]
            elif self._named:
                spans += [(*span, _NAMED) for span in self._named.spans(beyond, data, name)]
        return spans

    def _mask_text(self, text: str, name: str, hits: Sequence[int], found: set[str], custom: Sequence[Any]) -> str:
        data = utf8(text)
        spans = self._preset_spans(data, name, hits)
        for pattern in custom:
            spans += [_whole_characters(data, *match.span()) for match in pattern.finditer(data) if match.group()]
        return self._replaced(data, spans, found) if spans else text

    def _replaced(self, data: bytes, spans: list[tuple[int, int, str]], found: set[str]) -> str:
        pieces, done = [], 0
        for start, end, preset in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [data[done:start], utf8(self._label(preset))]
                found.add(preset)
            done = max(done, end)
        return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass")

    def _label(self, preset: str) -> str:
        return self._replacement.replace("{preset}", preset)


def _whole_characters(data: bytes, start: int, end: int) -> tuple[int, int, str]:
    """A custom pattern can match single bytes, with `\\C`."""
    while data[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end += 1
    return start, end, "custom"


@lru_cache(maxsize=64)
def dlp_masker(presets: tuple[str, ...], *, sure: bool = False) -> Masker:
    return Masker(presets, replacement=REDACTED, quiet=True, sure=sure)


@lru_cache(maxsize=64)
def result_masker(presets: tuple[str, ...] = GROUPS["secrets"], replacement: str = REDACTED) -> Masker:
    """For what a tool returns: these presets, vendors' keys, and named values that are plainly secrets."""
    return Masker(presets, replacement=replacement, quiet=True, named=NamedSecrets(thorough=False))


_LOG = Masker(DLP_PRESETS, replacement=REDACTED, quiet=True, named=NamedSecrets(thorough=True))


def mask_for_log(value: Any) -> Any:
    """For whatever is stored, exported or notified. The same object if there is nothing to mask."""
    return _LOG.mask(value)


def may_hold_secret(json: bytes) -> bool:
    """If not, `mask_for_log` would find nothing in it but what the dlp guard finds. It saves a walk of the value."""
    return bool(_LOG.sieve(json))
