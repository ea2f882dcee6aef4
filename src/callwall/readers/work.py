"""The one budget that bounds the work on a program and on all that it starts, and how a reader gives up."""

from callwall.readers.activity import Doubt

MAX_STEPS = 200_000
MAX_DEPTH = 40
CHARACTERS_PER_STEP = 256

MALFORMED = Doubt(
    "the script has a syntax error, or a form that shells disagree on", "check its quotes and brackets, and simplify it"
)
TOO_LONG = Doubt(
    f"the program is too long to read: the limit is {MAX_STEPS:,} steps, or some thousands of commands",
    "split it into several calls",
)
TOO_DEEP = Doubt(f"the program is nested deeper than the limit of {MAX_DEPTH} levels", "write it with less nesting")


class Unreadable(Exception):
    def __init__(self, doubt: Doubt = MALFORMED) -> None:
        self.doubt = doubt


class WorkBudget:
    """Counts steps, not time, so that a verdict never depends on the machine's load. `with` it, go a level deeper."""

    __slots__ = ("depth", "steps")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.depth = 0

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        self.steps -= steps + characters // CHARACTERS_PER_STEP
        if self.steps < 0:
            raise Unreadable(TOO_LONG)

    def __enter__(self) -> None:
        if self.depth >= MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        self.spend()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
