"""The formats of other programs' settings. Writing changes only the values that differ, so comments stay."""

import json
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

Settings = dict[str, Any]

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|(\Z)))", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|[\[{{,]\s*+,|(,)(?=\s*+[\]}}])")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class Format(NamedTuple):
    read: Callable[[str], Any]  # raises ValueError, whose text goes after the file's name
    write: Callable[[str, Settings], str]  # the earlier text, with these settings


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Spaces stand for the first group, so every position stays. A comment that never ends is left as an error."""
    return pattern.sub(lambda m: re.sub(r"[^\n]", " ", m[0]) if m[1] and m.groups()[-1] != "" else m[0], text)


def plain_json(text: str) -> str:
    """With spaces for its comments and trailing commas."""
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def _read_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> Settings:
        members: Settings = {}
        for key, value in pairs:
            if key in members:
                raise ValueError(f"repeats the key `{key}`")
            members[key] = value
        return members

    plain = plain_json(text)
    try:
        return json.loads(plain, object_pairs_hook=unique) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON ({error.msg}, line {error.lineno})") from None


def _same(one: Any, other: Any) -> bool:
    return json.dumps(one, sort_keys=True, default=str) == json.dumps(other, sort_keys=True, default=str)


class _Item(NamedTuple):
    key: str | None
    start: int
    value_start: int
    end: int
    comma: int | None
    value: Any


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text, self._plain = text, _blanked(_COMMENT, text)
        self._strict = _blanked(_LAST_COMMA, self._plain)
        indent = re.search(r'^([ \t]+)"', self._plain, re.MULTILINE)
        self._indent = indent[1] if indent else "  "

    def written(self, settings: Settings) -> str:
        start = self._skip(0)
        if start == len(self._text):
            return f"{self._text.rstrip()}\n{self._dump(settings, '')}\n".lstrip()
        old, end = _DECODER.raw_decode(self._strict, start)
        return self._text[:start] + self._value(start, end, old, settings) + self._text[end:]

    def _skip(self, at: int) -> int:
        return _SPACE.match(self._plain, at).end()  # type: ignore[union-attr]

    def _margin(self, at: int) -> str:
        line = self._text[self._text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip())]

    def _dump(self, value: Any, margin: str) -> str:
        return json.dumps(value, indent=self._indent, ensure_ascii=False).replace("\n", f"\n{margin}")

    def _items(self, opening: int) -> Iterator[_Item]:
        at = self._skip(opening + 1)
        while self._plain[at] not in "]}":
            key, start = None, at
            if self._plain[opening] == "{":
                key, at = _DECODER.raw_decode(self._strict, at)
                at = self._skip(self._skip(at) + 1)
            value, end = _DECODER.raw_decode(self._strict, at)
            after = self._skip(end)
            comma = after if self._plain[after] == "," else None
            yield _Item(key, start, at, end, comma, value)
            at = after if comma is None else self._skip(after + 1)

    def _value(self, start: int, end: int, old: Any, new: Any) -> str:
        if _same(old, new):
            return self._text[start:end]
        if type(old) is not type(new) or not isinstance(new, dict | list):
            return self._dump(new, self._margin(start))
        items = list(self._items(start))
        margin = self._margin(start) + self._indent
        if items and "\n" in self._text[start : items[0].start]:
            margin = self._margin(items[0].start)
        steps = _steps(items, new)
        left = sum(value is not _GONE for _, _, value in steps)
        trailing = bool(items) and items[-1].comma is not None
        parts, at = [self._text[start]], start + 1
        for item, key, value in steps:
            left -= value is not _GONE
            comma = "," * (value is not _GONE and (left > 0 or trailing))
            if item is None:
                # A comment at the end of the line belongs to what stands before it.
                gap = self._text[at : self._skip(at)].partition("\n")
                if gap[1] and gap[0].strip() and "/*" not in gap[0]:
                    parts.append(gap[0])
                    at += len(gap[0])
                name = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
                parts.append(f"\n{margin}{name}{self._dump(value, margin)}{comma}")
                continue
            if value is _GONE:
                before = self._text[at : item.start]
                parts.append(before if before.strip() else "")
            else:
                parts += [self._text[at : item.value_start], self._value(item.value_start, item.end, item.value, value)]
            parts.append(comma + self._text[item.end : item.comma or item.end])
            at = item.end if item.comma is None else item.comma + 1
        rest = self._text[at:end]
        if steps and steps[-1][0] is None and "\n" not in rest:
            rest = f"\n{self._margin(start)}{rest.lstrip()}"
        return "".join(parts) + rest


_GONE = object()


def _steps(items: list[_Item], new: Any) -> list[tuple[_Item | None, str | None, Any]]:
    """In the order of writing: each item with its new value, and what is added."""
    if isinstance(new, dict):
        known = {item.key for item in items}
        added = [(None, key, value) for key, value in new.items() if key not in known]
        return [*((item, item.key, new.get(item.key, _GONE)) for item in items), *added]
    steps: list[tuple[_Item | None, str | None, Any]] = []
    before, after = [json.dumps(item.value) for item in items], [json.dumps(value) for value in new]
    for _, first, last, new_first, new_last in SequenceMatcher(None, before, after).get_opcodes():
        olds, news = items[first:last], new[new_first:new_last]
        steps += [(item, None, news[n] if n < len(news) else _GONE) for n, item in enumerate(olds)]
        steps += [(None, None, value) for value in news[len(olds) :]]
    return steps


def _read_toml(text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not valid TOML ({error})") from None


def _write_toml(text: str, settings: Settings) -> str:
    import tomlkit

    def splice(array: Any, old: list[Any], new: list[Any]) -> None:
        """In place, and from the end, so that the comments between its items stay."""
        before, after = ([json.dumps(item, sort_keys=True, default=str) for item in each] for each in (old, new))
        for kind, first, last, new_first, new_last in reversed(SequenceMatcher(None, before, after).get_opcodes()):
            if kind != "equal":
                for at in reversed(range(first, last)):
                    del array[at]
                for at, item in enumerate(new[new_first:new_last], first):
                    array.insert(at, item)

    def update(table: Any, old: Settings, new: Settings) -> None:
        for key in old.keys() - new.keys():
            del table[key]
        for key, value in new.items():
            if isinstance(value, dict) and isinstance(old.get(key), dict):
                update(table[key], old[key], value)
            elif isinstance(value, list) and isinstance(old.get(key), list):
                splice(table[key], old[key], value)
            elif key not in old or not _same(old[key], value):
                table[key] = value

    document = tomlkit.parse(text)
    update(document, _read_toml(text), settings)
    return tomlkit.dumps(document)


JSON = Format(_read_json, lambda text, settings: _Splicer(text).written(settings))
TOML = Format(_read_toml, _write_toml)
