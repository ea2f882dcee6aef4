"""A parsed script, before anything is expanded, and the budget that bounds the work on it."""

from msgspec import Struct

from callwall.readers.marks import unglobbed

MAX_STEPS = 200_000
MAX_DEPTH = 40
CHARACTERS_PER_STEP = 256

# Marks that live only in a word's template, or while it is expanded.
QUOTE = "\ud810"  # something here was quoted, so the word is no keyword and stays even if empty
TILDE = "\ud811"
BRACE_OPEN, BRACE_COMMA, BRACE_CLOSE = "\ud812", "\ud813", "\ud814"
BREAK = "\ud815"  # between two words, or two elements of an array
FIRST_HOLE, LAST_HOLE = 0xD820, 0xDFFF
SETTLED = str.maketrans({QUOTE: None, TILDE: "~", BRACE_OPEN: "{", BRACE_COMMA: ",", BRACE_CLOSE: "}"})


def literal(template: str) -> str:
    """A template in which nothing is expanded."""
    return template if template.isascii() else unglobbed(template.translate(SETTLED))


class Unreadable(Exception):
    """The text is no script, is one that shells disagree on, or is over the budget."""


class WorkBudget:
    """Counts steps, not time, so that a verdict never depends on the machine's load."""

    __slots__ = ("depth", "steps")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.depth = 0

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        self.steps -= steps + characters // CHARACTERS_PER_STEP
        if self.steps < 0:
            raise Unreadable

    def __enter__(self) -> None:
        if self.depth >= MAX_DEPTH:
            raise Unreadable
        self.spend()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


class Word(Struct, gc=False):
    """Text with quotes removed. The character FIRST_HOLE + n stands for `holes[n]`."""

    template: str
    holes: "tuple[Hole, ...]" = ()


class Parameter(Struct, gc=False):
    name: str
    quoted: bool
    prefix: str = ""  # `#` or `!`
    subscript: Word | None = None
    operator: str = ""
    argument: Word | None = None


class Substitution(Struct, gc=False):
    body: "Node"
    quoted: bool
    opener: str = "$"  # or `<` or `>`, for a process


class Arithmetic(Struct, gc=False):
    expression: Word


class Array(Struct, gc=False):
    elements: list[Word]


class Redirect(Struct, gc=False):
    descriptor: str
    operator: str
    target: Word  # of a here-document, its body


class Simple(Struct, gc=False):
    assignments: list[Word]
    words: list[Word]
    redirects: list[Redirect]


class CommandList(Struct, gc=False):
    steps: "list[Node]"


class AndOrList(Struct, gc=False):
    """Commands joined by `&&` and `||`."""

    first: "Node"
    rest: "list[tuple[str, Node]]"


class Pipeline(Struct, gc=False):
    stages: "list[Node]"


class Negation(Struct, gc=False):
    body: "Node"


class Subshell(Struct, gc=False):
    body: "Node"
    background: bool = False


class Redirected(Struct, gc=False):
    body: "Node"
    redirects: list[Redirect]


class If(Struct, gc=False):
    branches: "list[tuple[Node, Node]]"
    otherwise: "Node"


class While(Struct, gc=False):
    condition: "Node"
    body: "Node"


class ForHeader(Struct, gc=False):
    name: str
    items: list[Word]


class For(Struct, gc=False):
    header: ForHeader
    body: "Node"


class CaseStatement(Struct, gc=False):
    words: list[Word]  # the subject and the patterns
    bodies: "list[Node]"


class Function(Struct, gc=False):
    name: str
    body: "Node"


Hole = Parameter | Substitution | Arithmetic | Array
Node = (
    Simple
    | CommandList
    | AndOrList
    | Pipeline
    | Negation
    | Subshell
    | Redirected
    | If
    | While
    | For
    | CaseStatement
    | Function
)
