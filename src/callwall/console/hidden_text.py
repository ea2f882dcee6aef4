"""Makes visible what a reader would otherwise miss: invisible, direction-changing and look-alike characters."""

import html
import re
from collections.abc import Iterator
from heapq import merge
from typing import Any

from markupsafe import Markup, escape

from callwall.console.look_alikes import look_alikes

# Unicode counts these as printable, yet they draw nothing: fillers, variation selectors, the blank braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_SUSPECT = re.compile(r"[^\n\t -~]+")
_PADDING = re.compile(r"[ \t\n]{8,}")
_TAG_BASE = 0xE0000
_MOST_BLANK_LINES = 5
_MOST_SPACES = 200
_PASSAGE = 8_000  # characters
_MOST_MARKS = 10_000  # more are only spelled out: each is an element for the browser to build
_MARK = '<mark class="unseen">'

_Span = tuple[int, int, str]  # a start, an end, and what is shown in its place


def _is_visible(text: str) -> bool:
    return text.isprintable() and (text.isascii() or not _BLANK.search(text))


def _invisible(text: str) -> Iterator[_Span]:
    for run in () if _is_visible(text.replace("\n", "").replace("\t", "")) else _SUSPECT.finditer(text):
        at, stop = run.span()
        if _is_visible(run[0]):
            continue
        while at < stop:
            end = at
            while end < stop and not _is_visible(text[end]):
                end += 1
            if end > at:
                yield at, end, _describe(text[at:end])
            at = end + 1


def _describe(hidden: str) -> str:
    if all(0x20 <= ord(char) - _TAG_BASE < 0x7F for char in hidden):
        return "⟨hidden text: " + "".join(chr(ord(char) - _TAG_BASE) for char in hidden) + "⟩"
    return f"⟨{_code_points(hidden)}⟩"


def _code_points(text: str) -> str:
    return " ".join(f"U+{ord(char):04X}" for char in text)


def _disguised(text: str) -> Iterator[_Span]:
    return ((*run.span(), f"⟨{run[0]} {_code_points(run[0])}⟩") for run in look_alikes(text))


def _padding(text: str) -> Iterator[_Span]:
    for blank in _PADDING.finditer(text):
        start, end = blank.span()
        lines = blank[0].count("\n") - 1
        if lines > _MOST_BLANK_LINES:
            yield start, end, f"\n⟨{lines} blank lines⟩\n"
        elif end - start > _MOST_SPACES:
            yield start, end, f"⟨{end - start} blank characters⟩"


def _pieces(text: str, *more: Iterator[_Span]) -> Iterator[tuple[str, bool]]:
    """The text in order, as (piece, whether the piece describes something that would be missed)."""
    shown = 0
    for start, end, description in merge(_invisible(text), _disguised(text), *more):
        yield text[shown:start], False
        yield description, True
        shown = end
    yield text[shown:], False


def spelled_out(value: Any) -> Any:
    """What every template expression passes through. It adds no markup, so it is right inside attributes too."""
    if value is None:
        return ""
    if not isinstance(value, str) or isinstance(value, Markup) or (value.isascii() and value.isprintable()):
        return value
    return "".join(piece for piece, _ in _pieces(value))


def highlighted(text: str) -> Markup:
    """For text under review: hidden characters stand out, and blank padding cannot push the rest out of sight.

    A long text comes in passages, of which a browser lays out only those in view.
    """
    passages = list(_passages(text))
    if len(passages) == 1:
        return Markup(passages[0])
    return Markup("".join(f'<span class="passage">{permit}</span>' for permit in passages))


def _passages(text: str) -> Iterator[str]:
    markup, room, marks = list[str](), _PASSAGE, 0
    for piece, describes in _pieces(text, _padding(text)):
        if describes:
            marks += 1
            markup.append(_mark(piece) if marks <= _MOST_MARKS else html.escape(piece))
            room -= len(piece)
            continue
        at = 0
        while len(piece) - at > room:
            limit = at + max(room, 0)
            end = piece.rfind("\n", at, limit) + 1 or limit
            yield "".join([*markup, html.escape(piece[at:end])])
            markup, room, at = [], _PASSAGE, end
        markup.append(html.escape(piece[at:]))
        room -= len(piece) - at
    yield "".join(markup)


def _mark(description: str) -> str:
    line_end = "\n" if description.endswith("\n") else ""
    return f"{line_end}{_MARK}{html.escape(description.strip())}</mark>{line_end}"


def has_marks(markup: Markup) -> bool:
    """Whether `highlighted` found anything in this part of a page."""
    return _MARK in markup


def verbatim(value: Any) -> Markup:
    """For the value of a form control, which must come back as it was."""
    return escape("" if value is None else value)
