"""Brace expansion: `a{b,c}` and `{1..3}`."""

import re

from callwall.readers.marks import NAME
from callwall.readers.shell.parse.syntax import BRACE_CLOSE, BRACE_COMMA, BRACE_OPEN
from callwall.readers.work import WorkBudget

MAX_RANGE = 64  # a longer run of numbers is read as one generated name

_MARKS = re.compile(f"[{BRACE_OPEN}{BRACE_COMMA}{BRACE_CLOSE}]").finditer
_RANGE = r"(?:(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.-?([0-9]{1,18}))?"


def expand_braces(template: str, budget: WorkBudget) -> list[str]:
    done, pending = [], [template]
    while pending:
        text = pending.pop()
        budget.spend(1 + text.count(BRACE_OPEN), len(text))
        if group := _first_group(text):
            start, end, choices = group
            budget.spend(len(choices), len(choices) * len(text))
            pending.extend(text[:start] + choice + text[end:] for choice in reversed(choices))
        else:
            done.append(text)
    return done


def _first_group(text: str) -> tuple[int, int, list[str]] | None:
    """The leftmost pair of braces that expands, and its choices."""
    opened: list[list[int]] = []
    best: list[int] = []
    for mark in _MARKS(text):
        if mark[0] == BRACE_OPEN:
            opened.append([mark.start()])
        elif opened:
            opened[-1].append(mark.start())
            if mark[0] == BRACE_CLOSE:
                cuts = opened.pop()
                expands = len(cuts) > 2 or re.compile(_RANGE).fullmatch(text, cuts[0] + 1, cuts[1])
                if expands and (not best or cuts[0] < best[0]):
                    best = cuts
                if best and not opened:
                    break
    if not best:
        return None
    choices = [text[best[index] + 1 : best[index + 1]] for index in range(len(best) - 1)]
    return best[0], best[-1] + 1, choices if len(choices) > 1 else _range(choices[0])


def _range(text: str) -> list[str]:
    first, last, *step = text.split("..")
    start, end = (ord(first), ord(last)) if first.isalpha() else (int(first), int(last))
    direction = 1 if start <= end else -1
    values = range(start, end + direction, direction * (abs(int(step[0])) or 1 if step else 1))
    if first.isalpha():
        return [chr(value) for value in values]
    if len(values) > MAX_RANGE:
        return [NAME]
    padded = any(bound.lstrip("-").startswith("0") and len(bound.lstrip("-")) > 1 for bound in (first, last))
    return [str(value).zfill(max(len(first), len(last)) if padded else 0) for value in values]
