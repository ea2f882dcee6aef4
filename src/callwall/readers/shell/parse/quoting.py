"""Scans one word as bash does: every form of quoting, and the expansions inside it."""

import re
from collections.abc import Callable

from callwall.readers.escapes import unescaped
from callwall.readers.marks import ANY, GLOBS
from callwall.readers.shell.parse.syntax import (
    BRACE_CLOSE,
    BRACE_COMMA,
    BRACE_OPEN,
    FIRST_HOLE,
    LAST_HOLE,
    QUOTE,
    TILDE,
    Arithmetic,
    Array,
    Hole,
    Node,
    Parameter,
    Substitution,
    Word,
)
from callwall.readers.work import Unreadable, WorkBudget

_ACTIVE = {**GLOBS, **str.maketrans({"{": BRACE_OPEN, ",": BRACE_COMMA, "}": BRACE_CLOSE, "~": TILDE})}
_IS_ACTIVE = re.compile(r"[*?\[{,}~]").search
_BARE = re.compile(r"""[^ \t\n;&|()<>\\'"$`]+""").match
_TEXT = re.compile(r"""[^\\'"$`()}\]]+""").match
_QUOTED_TEXT = re.compile(r'[^\\"$`]+').match
_BLANKS = re.compile(r"(?:[ \t]+|\\\n|\r(?=\n))*+(?:#[^\n]*)?").match
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]").match
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|[0-9]+|[@*#?$!-])", re.ASCII).match
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]|(?=})").match
_UNTIL_QUOTE = re.compile(r"(?:[^\\']+|\\.)*+'", re.DOTALL).match
_UNTIL_BACKTICK = re.compile(r"(?:[^\\`]+|\\.)*+`", re.DOTALL).match
_EXTENDED_GLOB = re.compile(r"""\([^\s;&()<>\\'"$`/]+\)""").match


class Scanner:
    """A position in a script. `read_commands(scanner, nested)` parses from there, to a `)` if nested."""

    __slots__ = ("at", "budget", "read_commands", "source")

    def __init__(self, source: str, budget: WorkBudget, read_commands: "Callable[[Scanner, bool], Node]") -> None:
        budget.spend(characters=len(source))
        self.source = source
        self.at = 0
        self.budget = budget
        self.read_commands = read_commands

    def skip_blanks(self) -> str:
        """Passes blanks and a comment, and gives the next character, or nothing at the end."""
        blanks = _BLANKS(self.source, self.at)
        assert blanks
        self.at = at = blanks.end()
        return self.source[at : at + 1]

    def take(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        if found:
            self.at += len(text)
        return found

    def word(self) -> Word:
        source, start = self.source, self.at
        parts: list[str] = []
        holes: list[Hole] = []
        while True:
            self.budget.spend()
            if bare := _BARE(source, self.at):
                self.at = bare.end()
                text = bare[0].removesuffix("\r") if source.startswith("\n", self.at) else bare[0]
                parts.append(text.translate(_ACTIVE) if _IS_ACTIVE(text) else text)
            char = source[self.at : self.at + 1]
            if not char or char in " \t\n;&|)":
                break
            if char in "<>":
                if not self.take(char + "("):
                    break
                if self.skip_blanks() == ")":
                    raise Unreadable  # an empty one expands to nothing
                parts.append(_hole(holes, Substitution(self._nested(), True, char)))
            elif char != "(":
                parts.append(self._special(holes, quoted=False))
            elif bare and bare[0][-1] == "=":
                parts.append(_hole(holes, self._array()))
            elif bare and bare[0][-1] in "?*+@!" and (group := _EXTENDED_GLOB(source, self.at)):
                self.at = group.end()
                parts[-1] = parts[-1][:-1] + ANY
            else:
                break
        if self.at == start:
            raise Unreadable
        return Word("".join(parts), tuple(holes))

    def document(self, body: str) -> Word:
        """The body of a here-document whose delimiter is not quoted."""
        holes: list[Hole] = []
        return Word(Scanner(body, self.budget, self.read_commands)._double_quoted(holes, ""), tuple(holes))

    def arithmetic(self) -> Arithmetic | None:
        """`((...))`, unless what stands here is two subshells."""
        start = self.at
        if not self.take("(("):
            return None
        expression = self._until(")", quoted=True)
        if self.take(")"):
            return Arithmetic(expression)
        self.budget.spend(characters=self.at - start)
        self.at = start
        return None

    def _array(self) -> Array:
        self.at += 1
        elements = []
        with self.budget:
            while self.skip_blanks() != ")":
                if not self.take("\n"):
                    elements.append(self.word())
        self.at += 1
        return Array(elements)

    def _nested(self) -> Node:
        with self.budget:
            return self.read_commands(self, True)

    def _special(self, holes: list[Hole], *, quoted: bool) -> str:
        """What a backslash, a quote, a dollar or a backtick opens."""
        source, char = self.source, self.source[self.at]
        self.at += 1
        if char == "$":
            return self._dollar(holes, quoted)
        if char == "`":
            return _hole(holes, self._backticks(quoted, escapable="$`\\"))
        if char == '"':
            return QUOTE + self._double_quoted(holes, '"')
        if char == "\\":
            escaped = source[self.at : self.at + 1]
            self.at += len(escaped)
            return "" if escaped == "\n" else QUOTE + (escaped or "\\")
        start, end = self.at, source.find("'", self.at)
        if end < 0:
            raise Unreadable
        self.at = end + 1
        # Within "${a:-'...'}" and arithmetic the quotes pair up, yet what is between them is expanded.
        if quoted and ("`" in source[start:end] or "$" in source[start:end]):
            raise Unreadable
        return f"'{source[start:end]}'" if quoted else QUOTE + source[start:end]

    def _double_quoted(self, holes: list[Hole], closer: str) -> str:
        source, parts, escapable = self.source, [], "$`\\" + closer
        while True:
            if text := _QUOTED_TEXT(source, self.at):
                self.at = text.end()
                parts.append(text[0])
            char = source[self.at : self.at + 1]
            self.at += len(char)
            if char == closer:
                return "".join(parts)
            self.budget.spend()
            if not char:
                raise Unreadable
            if char == "$":
                parts.append(self._dollar(holes, True))
            elif char == "`":
                parts.append(_hole(holes, self._backticks(True, escapable)))
            elif char == "\\" and (escaped := source[self.at : self.at + 1]) and escaped in escapable + "\n":
                self.at += 1
                parts.append(escaped.strip("\n"))
            else:
                parts.append(char)

    def _dollar(self, holes: list[Hole], quoted: bool) -> str:
        source = self.source
        name = _NAME(source, self.at)
        if source.startswith(("\\\n", "["), self.at) or (name and _continues(source, name.end())):
            raise Unreadable
        if name:
            self.at = name.end()
            return _hole(holes, Parameter(name[0], quoted))
        if self.take("{"):
            return _hole(holes, self._braced(quoted))
        if arithmetic := self.arithmetic():
            return _hole(holes, arithmetic)
        if self.take("("):
            return _hole(holes, Substitution(self._nested(), quoted))
        if not quoted and self.take("'"):
            return QUOTE + unescaped(self._through(_UNTIL_QUOTE)).partition("\0")[0]
        return "" if not quoted and source.startswith('"', self.at) else "$"

    def _braced(self, quoted: bool) -> Parameter:
        head = _BRACED(self.source, self.at)
        if not head:
            raise Unreadable
        self.at = head.end()
        subscript = self._until("]", quoted=True) if self.take("[") else None
        operator = _OPERATOR(self.source, self.at)
        if not operator:
            raise Unreadable
        self.at = operator.end()
        # A pattern keeps its own quoting, even within double quotes.
        argument = self._until("}", quoted=quoted and operator[0][:1] not in "#%/")
        return Parameter(head[2], quoted, head[1] or "", subscript, operator[0], argument)

    def _until(self, closer: str, *, quoted: bool) -> Word:
        parts: list[str] = []
        holes: list[Hole] = []
        depth = 0
        with self.budget:
            while True:
                self.budget.spend()
                if text := _TEXT(self.source, self.at):
                    self.at = text.end()
                    if not quoted and text[0][-1] in "<>" and self.source.startswith("(", self.at):
                        raise Unreadable
                    parts.append(text[0] if quoted else text[0].translate(GLOBS))
                char = self.source[self.at : self.at + 1]
                if not char:
                    raise Unreadable
                if char not in "()}]":
                    parts.append(self._special(holes, quoted=quoted))
                    continue
                self.at += 1
                if char == closer and not depth:
                    return Word("".join(parts), tuple(holes))
                if closer == ")":
                    depth += (char == "(") - (char == ")")
                parts.append(char)

    def _backticks(self, quoted: bool, escapable: str) -> Substitution:
        text = re.sub(
            r"(?s)\\(.)",
            lambda pair: pair[1] if pair[1] in escapable else pair[0].replace("\\\n", ""),
            self._through(_UNTIL_BACKTICK),
        )
        with self.budget:
            return Substitution(self.read_commands(Scanner(text, self.budget, self.read_commands), False), quoted)

    def _through(self, closing: Callable[[str, int], re.Match[str] | None]) -> str:
        found = closing(self.source, self.at)
        if not found:
            raise Unreadable
        self.at = found.end()
        self.budget.spend(found[0].count("\\"))
        return found[0][:-1]


def _continues(source: str, at: int) -> bool:
    """Whether a variable's name may go on after a line continuation."""
    following = source[at + 2 : at + 3]
    return source.startswith("\\\n", at) and (following.isalnum() or following in ("_", "\\"))


def _hole(holes: list[Hole], hole: Hole) -> str:
    if FIRST_HOLE + len(holes) > LAST_HOLE:
        raise Unreadable
    holes.append(hole)
    return chr(FIRST_HOLE + len(holes) - 1)
