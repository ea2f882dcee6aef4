"""Values inside a call: finding them by path, and reading them as exact numbers."""

import operator
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from callwall.engine.call import Call
from callwall.policy.model import Number
from callwall.policy.value_paths import PathStep, ValuePath
from callwall.readers.arguments import Arguments
from callwall.readers.json_text import exact_number

# Stands where a path runs into a value of the wrong shape, or into malformed arguments.
UNREADABLE = object()

BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
# No exponent: `parseInt("1000e-2")` is 1000.
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)")


def select(path: ValuePath, call: Call, arguments: Arguments) -> list[Any]:
    """The values at a path: at least one, with None for each that is absent."""
    if path.root == "arguments":
        return [UNREADABLE] if arguments.value is None else descend(path.steps, [arguments.value])
    if path.root == "result":
        return _in_result(path, call, arguments)
    return descend(path.steps, [call.text if path.root == "text" else call.context or {}])


def _in_result(path: ValuePath, call: Call, arguments: Arguments) -> list[Any]:
    """Results come in every shape. Prose and numbers have no fields, and a list has those of its items."""
    from callwall.readers.results import UNREAD, parts_of, read_data

    data, texts = parts_of(call.result)
    if not path.steps:
        return data + texts or [None]
    first, parts = path.steps[0], list(data)
    for text in texts:
        if (read := arguments.read(read_data, text)) is not UNREAD:
            parts.append(read)
        elif not isinstance(first, str) or first in text or "\\" in text:  # however it is read, it needs the name
            parts.append(UNREADABLE)
    if isinstance(first, str):
        parts = [part for part in elements(parts) if isinstance(part, dict) or part is UNREADABLE]
    found = descend(path.steps, parts)
    # One part of a result need not have the fields of another.
    return found if len(data) + len(texts) < 2 else [each for each in found if each is not None] or [None]


def descend(steps: Sequence[PathStep], values: list[Any]) -> list[Any]:
    for step in steps:
        found: list[Any] = []
        for value in values:
            if value is None:
                found.append(None)
            elif isinstance(step, str):
                found.append(value.get(step) if isinstance(value, dict) else UNREADABLE)
            elif not isinstance(value, (list, tuple)):
                found.append(UNREADABLE)
            elif step is None:
                found += value
            else:
                found.append(value[step] if step < len(value) else None)
        values = found
    return values or [None]


def elements(values: list[Any]) -> list[Any]:
    """The values with every list opened; an empty list is an absent value."""
    opened = []
    for value in values:
        if isinstance(value, (list, tuple)):
            opened += elements(list(value)) or [None]
        else:
            opened.append(value)
    return opened


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, Decimal)) and not isinstance(value, bool)


def plain(number: Number) -> Number:
    """The form in which equal numbers are equal keys. A float stands for the decimal that it prints as."""
    return exact_number(str(number)) if isinstance(number, Decimal) else number


def exact(number: Number) -> Decimal:
    return Decimal(repr(number) if isinstance(number, float) else number)


def read_number(value: Any) -> Number | None:
    """A number or a plain numeric string."""
    if isinstance(value, str):
        return Decimal(value) if _PLAIN_NUMBER.fullmatch(value) else None
    return value if is_number(value) and value == value else None


def spelled_number(text: str) -> Number | None:
    """The number that a lenient tool would read from this text, spaces, underscores and exponent included."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        return None
    return plain(number) if number.is_finite() else None


def comparison(op: str, limit: Number) -> Callable[[Any], bool | None]:
    """The test gives None for what is no number."""
    compare, plain_limit, exact_limit = _COMPARISONS[op], plain(limit), exact(limit)
    rounds = isinstance(plain_limit, Decimal)

    def holds(number: Any) -> bool | None:
        if not rounds and type(number) is int:
            return compare(number, plain_limit)
        if not is_number(number):
            return None
        return (
            compare(exact(number), exact_limit) if rounds or type(number) is Decimal else compare(number, plain_limit)
        )

    return holds


def kind_of(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, str):
        return "text"
    if isinstance(value, dict):
        return "an object"
    return "a number" if is_number(value) else "a list"
