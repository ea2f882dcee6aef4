"""What is known of a value before the program runs.

A value is text with marks (a path too), a number, a boolean, None, a list, a dict, or one of the classes here. UNKNOWN
is any value at all, and NAME any number. A dict with the key UNKNOWN may have any further members.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from typing import Any

from msgspec import Struct

from callwall.readers.marks import DEEP, NAME, ROOT, SECRET, SPLIT, UNKNOWN
from callwall.readers.work import WorkBudget

Value = Any
MAX_OPTIONS = 64
MAX_TEXT = 4_000_000
_MAX_NESTING = 12


class Ref(Struct, frozen=True):
    """Something of the language or of a library, by its dotted name. A method has its receiver among `bound`."""

    name: str
    bound: tuple[Value, ...] = ()


class Either(Struct, frozen=True):
    options: tuple[Value, ...]


class Many(Struct, frozen=True):
    """In a list: any number of such items."""

    item: Value


class Members(dict[Any, Value]):
    """A dict whose keys are also its attributes: an object, or a class."""


ABSENT = Ref("absent")  # an item or a member that one way through the program never adds
DOWNLOAD = Ref("download")  # whatever came from the network, and all that is made of it


def is_secret_variable(name: str) -> bool:
    from callwall.readers.shell.interpret.tracing import variable_origin

    return variable_origin(name) == SECRET


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Either) else (value,)


def identity(value: Value) -> Hashable:
    if isinstance(value, Ref):
        return value.name, *(each if isinstance(each, str) else id(each) for each in value.bound)
    if isinstance(value, Either):
        return frozenset(map(identity, value.options))
    return (type(value).__name__, value) if isinstance(value, str | int | float | None) else id(value)


def either(values: Iterable[Value]) -> Value:
    """Past the limit, data is forgotten. What could be called never is."""
    found = list({identity(each): each for value in values for each in options(value)}.values())
    if len(found) > MAX_OPTIONS:
        kept = [each for each in found if not isinstance(each, str | int | float | list | dict)]
        found = [UNKNOWN, *kept] if len(kept) < MAX_OPTIONS else [Ref(UNKNOWN)]
    return Either(tuple(found)) if len(found) > 1 else found[0] if found else UNKNOWN


def combinations(choices: Iterable[tuple[Value, ...]]) -> Iterable[tuple[Value, ...]]:
    """Each way of taking one of each. Choices that would pass the limit become unknown."""
    count, kept = 1, []
    for choice in choices:
        kept.append(choice if count * len(choice) <= MAX_OPTIONS else (UNKNOWN,))
        count *= len(kept[-1])
    return product(*kept)


def variants(value: Value, budget: WorkBudget, depth: int = 0) -> tuple[Value, ...]:
    """The value in each of the forms that it may have, with no Either at any depth."""
    budget.spend()
    if depth > _MAX_NESTING:
        return (UNKNOWN,)
    if isinstance(value, Either):
        return options(either(form for each in value.options for form in variants(each, budget, depth + 1)))
    if isinstance(value, Many):
        return tuple(map(Many, variants(value.item, budget, depth + 1)))
    if not isinstance(value, list | dict):
        return (value,)
    parts = value.values() if isinstance(value, dict) else value
    forms = combinations([variants(part, budget, depth + 1) for part in parts])
    if isinstance(value, list):
        return tuple([item for item in form if item is not ABSENT] for form in forms)
    return tuple({key: item for key, item in zip(value, form, strict=True) if item is not ABSENT} for form in forms)


def text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | None):
        return str(value) if type(value) is int else NAME
    return UNKNOWN


def concatenated(parts: Iterable[Value], budget: WorkBudget) -> Value:
    forms = []
    for form in combinations(map(options, parts)):
        texts = list(map(text, form))
        size = sum(map(len, texts))
        budget.spend(1 + len(texts) // 8, min(size, MAX_TEXT))
        fetched = next((part for part in form if part != ""), None) is DOWNLOAD
        forms.append(DOWNLOAD if fetched else "".join(texts) if size < MAX_TEXT else UNKNOWN)
    return either(forms)


def size_of(values: Iterable[Value]) -> int:
    """The work of going over them once, counted in characters."""
    return sum(
        len(each) * (1 if isinstance(each, str) else 128) for each in values if isinstance(each, str | list | dict)
    )


def items(value: Value) -> list[Value]:
    """What a loop over the value meets."""
    if isinstance(value, Either):
        return [Many(either(element(each) for each in value.options))]
    if isinstance(value, list | dict):
        return list(value)
    return [Many(value if value is DOWNLOAD or value == Ref(UNKNOWN) else UNKNOWN)]


def single(item: Value) -> Value:
    """An item of a list, where it is there."""
    item = item.item if isinstance(item, Many) else item
    return either(each for each in item.options if each is not ABSENT) if isinstance(item, Either) else item


def element(value: Value) -> Value:
    """Any one of its items."""
    return either(map(single, items(value)))


def is_fixed(listed: list[Value]) -> bool:
    """Whether each item's position is known."""
    return not any(isinstance(item, Many) or any(each is ABSENT for each in options(item)) for item in listed)


def words(value: Value) -> tuple[str, ...]:
    """An argv list, from one of `variants`."""
    if not isinstance(value, list):
        return (SPLIT,)
    return tuple(text(item.item).replace(UNKNOWN, SPLIT) if isinstance(item, Many) else text(item) for item in value)


def quoted(word: str) -> str:
    """One word to a shell, whatever is in it."""
    return "'" + re.sub(f"[{UNKNOWN}{SPLIT}]", "'\"$unknown\"'", word.replace("'", "'\\''")) + "'"


def printed_by(argv: Sequence[str]) -> str:
    """Scripts often ask git where the project is."""
    return ROOT if list(argv) == ["git", "rev-parse", "--show-toplevel"] else UNKNOWN


def widened(old: Value, new: Value) -> Value:
    """What a value that went from `old` to `new` may become if that goes on."""
    if identity(old) == identity(new):
        return new
    if isinstance(old, str) and isinstance(new, str) and new.startswith(old):
        deeper = new.startswith(f"{old}/") and ".." not in new[len(old) :] and UNKNOWN not in new
        return f"{old}/{DEEP}" if deeper else old + UNKNOWN
    if all(isinstance(each, int | float) or each == NAME for each in options(new)):
        return NAME
    return either([new, UNKNOWN])
