"""A policy's own mask patterns, in a form that finds every match in linear time.

One RE2 search is linear. But `a.*z|a` reads to the end of `aaaa…` before it settles for one `a`, and then starts again.
That takes a repeat that can run over whole matches of another way through the pattern, in wait for what must follow it.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from callwall.readers.regex import compile_regex, utf8

_TOKEN = (
    r"(?s)\(\?[imsU-]*\)|\((?:\?(?:[imsU-]*:|P?<\w+>))?|(?:[*+?]|\{\d+(?:,\d*)?\})\??"
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\.|."
)
_FLAGS = r"\(\?[imsU-]*\)"


class _Item(NamedTuple):
    """A character's class, or a group of branches."""

    body: "str | list[list[_Item]]"
    optional: bool = False
    endless: bool = False


def mask_patterns(pattern: str) -> list[Any]:
    """The pattern, or its alternatives one by one where only that is linear. Raises ValueError with the cause."""
    compiled = compile_regex(pattern)
    plain = re.sub(
        r"(?s)\\Q(.*?)(?:\\E|$)|\\.", lambda part: part[0] if part[1] is None else re.escape(part[1]), pattern
    )
    tokens = re.findall(_TOKEN, plain)
    if not _Analysis(tokens, plain).is_quadratic():
        return [compiled]
    if len(branches := list(_alternatives(tokens))) > 1:
        return [each for branch in branches for each in mask_patterns(branch)]
    raise ValueError(
        "a repeat in it can read far past each match, which takes time that grows with the square of the text"
    )


def _alternatives(tokens: list[str]) -> Iterator[str]:
    depth, flags, branch = 0, "", ""
    for token in tokens:
        if token == "|" and not depth:
            yield branch
            branch = flags
            continue
        branch += token
        if re.fullmatch(_FLAGS, token):
            flags += "" if depth else token
        else:
            depth += (token[0] == "(") - (token == ")")
    yield branch


def _parse(tokens: Iterator[str], multiline: bool) -> list[list[_Item]]:
    branches: list[list[_Item]] = [[]]
    for token in tokens:
        if token == ")":
            break
        if token == "|":
            branches.append([])
        elif re.fullmatch(_FLAGS, token):
            continue
        elif token[0] == "(":
            branches[-1].append(_Item(_parse(tokens, multiline)))
        elif token[0] in "*+?" or (token[0] == "{" and len(token) > 1):
            optional, endless = bool(re.match(r"[*?]|\{0+\D", token)), token[0] in "*+" or ",}" in token
            branches[-1][-1] = _Item(branches[-1][-1].body, optional, endless)
        elif token in (r"\b", r"\B") or (token == "$" and multiline):
            branches[-1].append(_Item([[]]))
        else:
            # Text within a repeat never holds the text's start or end, and a line's start only after a newline.
            anchor = r"\n" if token == "^" and multiline else r"[^\s\S]"
            branches[-1].append(_Item(anchor if token in ("^", "$", r"\A", r"\z") else token))
    return branches


class _Analysis:
    def __init__(self, tokens: list[str], pattern: str) -> None:
        flags = "".join(re.findall(r"\(\?([imsU]*)", pattern))
        self._flags = "".join(flag for flag in "is" if flag in flags)
        self._whole = _Item(_parse(iter(tokens), "m" in flags))
        # These stand for all characters.
        self._alphabet = utf8("".join({*map(chr, range(256)), *pattern, *"αя中"}))

    def is_quadratic(self) -> bool:
        return any(
            all(self._fits(item, within) for item in before) and self._fits(self._whole, within, without=waiting)
            for repeat, before, waiting in self._repeats(self._whole, [], None)
            for within in [self._characters(repeat)]
        )

    def _repeats(
        self, item: _Item, before: list[_Item], waiting: list[_Item] | None
    ) -> Iterator[tuple[_Item, list[_Item], list[_Item]]]:
        """Each endless repeat that something must follow, what leads up to it, and the branch that holds both."""
        if item.endless and waiting is not None:
            yield item, before, waiting
        for branch in () if isinstance(item.body, str) else item.body:
            for place, inner in enumerate(branch):
                followed = not all(self._fits(later, set()) for later in branch[place + 1 :])
                yield from self._repeats(inner, before + branch[:place], branch if followed else waiting)

    def _characters(self, item: _Item) -> set[bytes]:
        if isinstance(item.body, str):
            return set(compile_regex(f"(?{self._flags}:{item.body})").findall(self._alphabet))
        return {character for branch in item.body for inner in branch for character in self._characters(inner)}

    def _fits(self, item: _Item, within: set[bytes], without: list[_Item] | None = None) -> bool:
        """Whether it has a match that is made of these characters alone, and does not take that branch."""
        if item.optional or isinstance(item.body, str):
            return item.optional or (bool(within) and not within.isdisjoint(self._characters(item)))
        branches = (branch for branch in item.body if branch is not without)
        return any(all(self._fits(inner, within, without) for inner in branch) for branch in branches)
