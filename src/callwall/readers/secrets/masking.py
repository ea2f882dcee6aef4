"""Masking over JSON values: strings, object keys, and numbers that are cards or SSNs. Nothing else changes."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import repeat
from operator import is_
from typing import Any

from callwall.readers.regex import utf8
from callwall.readers.scanning import Sieve, shared_sieve
from callwall.readers.secrets import vendors
from callwall.readers.secrets.assignments import option_spans
from callwall.readers.secrets.custom import mask_patterns
from callwall.readers.secrets.named import NamedSecrets
from callwall.readers.secrets.presets import DLP_PRESETS, GROUPS, SHAPES, expand_presets
from callwall.readers.secrets.shapes import LOOK_BACK

REDACTED = "[REDACTED]"
_NAMED = "named"  # in place of a preset
_ROWS_AT_ONCE = 32


def _long_number(value: Any) -> str | None:
    """The digits of a whole number that is as long as a card."""
    if isinstance(value, (int, float, Decimal)) and value == value and 10**12 <= value < 10**19 and value % 1 == 0:
        return str(int(value))
    return None


def _gather(container: Any, texts: list[str], extents: dict[int, tuple[int, int]]) -> None:
    """`extents` gets, by the id of each object and list inside, which of the texts are its own."""
    if isinstance(container, dict):
        texts += container
        container = container.values()
    for value in container:
        if isinstance(value, str):
            texts.append(value)
        elif (kind := type(value)) is int or kind is float or kind is bool:
            if value >= 10**12 and (digits := _long_number(value)):
                texts.append(digits)
        elif isinstance(value, (dict, list, tuple)):
            first = len(texts)
            _gather(value, texts, extents)
            extents[id(value)] = first, len(texts)
        elif value is not None and (digits := _long_number(value)):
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
        self.shapes = [shape for shape in SHAPES if shape.preset in wanted and not (quiet and shape.on_request)]
        self.shapes += vendors.SHAPES if named else ()
        self.custom = [each for pattern in custom for each in mask_patterns(pattern)]
        self.named, self.replacement, self.quiet, self.sure = named, replacement, quiet, sure
        # A text in which none of these occurs holds nothing that a preset would mask.
        self.hints = tuple(shape.hint or shape.cue or shape.pattern for shape in self.shapes)
        self.hints += named.hints if named else ()

    @cached_property
    def sieve(self) -> Sieve:
        return shared_sieve(self.hints)

    def mask(
        self, value: Any, found: set[str] | None = None, hits: Sequence[int] | None = None, data: bytes = b""
    ) -> Any:
        """A masked copy, or the very same object if there is nothing to mask. `found` gets the presets that match.

        `hits` are the positions of the `hints` that occur, if the caller has looked. `data` is the UTF-8 of a
        value that is one text, if the caller has that.
        """
        texts: list[str] = []
        extents: dict[int, tuple[int, int]] = {}
        _gather(value if type(value) is dict else (value,), texts, extents)
        if hits is None:
            hits = self.sieve(utf8("\0".join(texts))) or ()
        if not hits and not self.custom:
            return value
        search = _Search(self, sorted(hits), texts, extents, set() if found is None else found)
        return search.text(value, "", self.custom, data) if data else search.value(value, "", len(texts))

    def found(self, value: Any, hits: Sequence[int] | None = None) -> set[str]:
        presets: set[str] = set()
        self.mask(value, presets, hits)
        return presets


class _Search:
    """The closer look at one value in which hints occur. Its parts in which none does are passed over."""

    def __init__(
        self, masker: Masker, hits: list[int], texts: list[str], extents: dict[int, tuple[int, int]], found: set[str]
    ) -> None:
        self._masker, self._named, self._hits, self._found = masker, masker.named, hits, found
        self._texts, self._extents = texts, extents
        self._keys: dict[str, str] = {}  # each as masked, since most are repeated

    def value(self, value: Any, name: str, sifted: int) -> Any:
        """`sifted` is the number of texts in the smallest part around it that is known to hold a hint."""
        if isinstance(value, (dict, list, tuple)):
            first, end = self._extents.get(id(value), (0, sifted))
            # Only what is half as large is sifted anew, so that deep nesting does not multiply the passes.
            if 2 * (end - first) <= sifted and not self._masker.custom:
                if not self._masker.sieve(utf8("\0".join([name, *self._texts[first:end]]))):
                    return value
                sifted = end - first
            return self._object(value, name, sifted) if isinstance(value, dict) else self._list(value, name, sifted)
        if self._named and self._named.is_field(name, value):
            return self._label(_NAMED)
        if isinstance(value, str):
            return self.text(value, name, self._masker.custom)
        if not self._masker.quiet:
            return value  # a rule masks text only
        if digits := (str(value) if type(value) is int and 10**8 <= value < 10**9 else _long_number(value)):
            for *_, preset in self._preset_spans(digits.encode(), name):
                if preset in ("credit_card", "ssn_us"):
                    return self._label(preset)
        return value

    def _list(self, value: Sequence[Any], name: str, sifted: int) -> Sequence[Any]:
        if len(value) > _ROWS_AT_ONCE and all(map(self._extents.__contains__, map(id, value))):
            items = self._rows(value, name, sifted)
        else:
            names = self._named.names_in_list(value, name) if self._named else repeat(name)
            items = [self.value(item, own, sifted) for item, own in zip(value, names, strict=False)]
            if self._named:
                self._mask_options(self._named, items)
        if all(map(is_, items, value)):
            return value
        return items if isinstance(value, list) else tuple(items)

    def _rows(self, rows: Sequence[Any], name: str, sifted: int) -> list[Any]:
        """Many objects or lists are sifted a few at a time, as if those were a list of their own."""
        extents, items = self._extents, []
        end = extents[id(rows)][0]
        for at in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[at : at + _ROWS_AT_ONCE]
            # By their sizes, since a row that occurs twice has the extent of its last place.
            size = sum([last - first for first, last in map(extents.__getitem__, map(id, some))])
            extents[id(some)] = end, (end := end + size)
            items += self.value(some, name, sifted)
            del extents[id(some)]
        return items

    def _mask_options(self, named: NamedSecrets, words: list[Any]) -> None:
        """A list of words may be a command, in which `-p` means a password only after some programs."""
        if all(isinstance(word, str) and "\0" not in word for word in words) and any(w[:1] == "-" for w in words):
            data = utf8("\0".join(words))
            if spans := [(*span, _NAMED) for span in option_spans(data, thorough=named.thorough)]:
                words[:] = self._replaced(data, spans).split("\0")

    def _object(self, value: dict[str, Any], name: str, sifted: int) -> dict[str, Any]:
        names = self._named.names_in_object(value, name) if self._named else value
        masked: dict[str, Any] = {}
        changed, renamed = False, 1
        for (key, item), own in zip(value.items(), names, strict=True):
            if (label := self._keys.get(key)) is None:
                # No custom pattern here: one that fits ordinary words would rename the tool's parameters.
                label = self._keys[key] = self.text(key, "", ())
            new_key = label
            # Two keys that are masked alike must both keep their values.
            while label != key and (new_key in masked or new_key in value):
                renamed += 1
                new_key = f"{label} ({renamed})"
            masked[new_key] = new_item = self.value(item, own[-LOOK_BACK:], sifted)
            changed = changed or label != key or new_item is not item
        return masked if changed else value

    def _preset_spans(self, data: bytes, name: str) -> list[tuple[int, int, str]]:
        if len(data) < 7 and b"@" not in data and b"=" not in data:
            return []
        masker, hits = self._masker, self._hits
        if hits and len(data) < 4096:  # most strings are not the one that was hit
            hits = sorted(masker.sieve(b"%b\0%b" % (utf8(name), data)) or ())
        spans = []
        for hit in hits:
            if (beyond := hit - len(masker.shapes)) < 0:
                shape = masker.shapes[hit]
                places = shape.spans(data, name, quiet=masker.quiet, sure=masker.sure)
                spans += [(*span, shape.preset) for span in places]
            elif self._named:
                spans += [(*span, _NAMED) for span in self._named.spans(beyond, data, name)]
        return spans

    def text(self, text: str, name: str, custom: Sequence[Any], data: bytes = b"") -> str:
        data = data or utf8(text)
        spans = self._preset_spans(data, name)
        for pattern in custom:
            spans += [_whole_characters(data, *match.span()) for match in pattern.finditer(data) if match.group()]
        return self._replaced(data, spans) if spans else text

    def _replaced(self, data: bytes, spans: list[tuple[int, int, str]]) -> str:
        pieces, done = [], 0
        for start, end, preset in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [data[done:start], utf8(self._label(preset))]
            done = max(done, end)
        return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass")

    def _label(self, preset: str) -> str:
        self._found.add(preset)
        return self._masker.replacement.replace("{preset}", preset)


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
