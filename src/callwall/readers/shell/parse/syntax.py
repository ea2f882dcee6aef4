"""A parsed script, before anything is expanded."""

from msgspec import Struct

from callwall.readers.marks import translation, unglobbed

# Marks that live only in a word's template, or while it is expanded.
QUOTE = "\ud810"  # something here was quoted, so the word is no keyword and stays even if empty
TILDE = "\ud811"
BRACE_OPEN, BRACE_COMMA, BRACE_CLOSE = "\ud812", "\ud813", "\ud814"
BREAK = "\ud815"  # between two words, or two elements of an array
FIRST_HOLE, LAST_HOLE = 0xD820, 0xDFFF
SETTLED = translation({QUOTE: None, TILDE: "~", BRACE_OPEN: "{", BRACE_COMMA: ",", BRACE_CLOSE: "}"})


def literal(template: str) -> str:
    """A template in which nothing is expanded."""
    return template if template.isascii() else unglobbed(template.translate(SETTLED))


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
