"""One compiled matcher of a rule."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from callwall.engine.call import Call
from callwall.readers.arguments import Arguments

# None is unknown. From a whole matcher it means that the rule matches, but only through doubt.
Fact = bool | None
Test = Callable[[Call, Arguments], Fact]
_MOST_CHOICES = 64


class Needs(NamedTuple):
    """A test is false if this argument is absent, or is of this type and none of these values."""

    name: str
    kind: type
    values: frozenset[Any]


def needs_of(steps: Sequence[Any], op: str, operand: Any) -> Needs | None:
    """For `eq` or `in` on an argument at the top, with only texts or only whole numbers to choose from."""
    if op not in ("eq", "in") or len(steps) != 1 or not isinstance(steps[0], str):
        return None
    choices = operand if op == "in" else [operand]
    if len(choices) > _MOST_CHOICES or set(map(type, choices)) not in ({str}, {int}):
        return None
    return Needs(steps[0], type(choices[0]), frozenset(choices))


class Check(NamedTuple):
    test: Test
    # Why the test was false or unknown. It quotes no value: it can reach the log and the model.
    explain: Callable[[Call, Arguments], str]
    reads: Literal["caller", "circumstances", "arguments"]
    lenient: Test | None = None  # a clause's test as a tool that converts values would see it
    # What could not be read and how to write it, if that is why the test is unknown. It may quote the call.
    doubt: Callable[[Call, Arguments], str | None] | None = None
    needs: Needs | None = None
