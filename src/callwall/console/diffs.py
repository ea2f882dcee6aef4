"""A unified diff as lines to show, with the words that changed marked where one line replaces another."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from markupsafe import Markup

from callwall.console.hidden_text import highlighted

# Whole words, so that a look-alike letter keeps its neighbours; scripts without spaces go by the character.
_UNSPACED = "\u0e00-\u0eff\u3000-\u9fff"
_WORD = re.compile(rf"\s+|[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_TAGS = {"+": "ins", "-": "del"}


def diff_lines(text: str) -> Iterator[tuple[str, Markup]]:
    """Each line's element and content."""
    lines = text.rstrip("\n").split("\n")
    lines = [line for number, line in enumerate(lines) if number > 1 or line[:3] not in ("---", "+++")]
    runs = [(_TAGS.get(sign, "span"), list(run)) for sign, run in groupby(lines, lambda line: line[:1])]
    for number, (tag, run) in enumerate(runs):
        beside = {"del": runs[number + 1 : number + 2], "ins": runs[max(number - 1, 0) : number]}.get(tag)
        twins = beside[0][1] if beside and beside[0][0] != "span" and len(beside[0][1]) == len(run) else None
        for index, line in enumerate(run):
            yield tag, _marked(line, twins[index]) if twins else highlighted(line)


def _marked(line: str, twin: str) -> Markup:
    words, others = _WORD.findall(line[1:]), _WORD.findall(twin[1:])
    start = _shared(words, others)
    end = len(words) - _shared(words[start:][::-1], others[start:][::-1])
    before, changed, after = (highlighted("".join(part)) for part in (words[:start], words[start:end], words[end:]))
    return Markup("{}{}<b>{}</b>{}").format(line[0], before, changed, after)


def _shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
