"""One compiled matcher of a rule."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from callwall.engine.call import Call
from callwall.readers.arguments import Arguments

# None is unknown. From a whole matcher it means that the rule matches, but only through doubt.
Fact = bool | None
Test = Callable[[Call, Arguments], Fact]


class Check(NamedTuple):
    test: Test
    # Why the test was false or unknown. It quotes no value: it can reach the log and the model.
    explain: Callable[[Call, Arguments], str]
    reads: Literal["caller", "circumstances", "arguments"]
    lenient: Test | None = None  # a clause's test as a tool that converts values would see it
    # What could not be read and how to write it, if that is why the test is unknown. It may quote the call.
    doubt: Callable[[Call, Arguments], str | None] | None = None
