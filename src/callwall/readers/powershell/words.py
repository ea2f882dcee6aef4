"""PowerShell's smallest parts: blanks and comments, strings, variables and bare words."""

import re
from abc import ABC, abstractmethod

from msgspec import Struct

from callwall.readers.activity import Doubt
from callwall.readers.marks import unmarked
from callwall.readers.work import Unreadable, WorkBudget

MALFORMED = Doubt("the PowerShell script has a syntax error", "check its quotes and brackets, and simplify it")
ENDS_WORD = r"(?![^\s;|&(){},])"

# PowerShell takes typographic quotes and dashes for the plain ones.
_PLAIN = str.maketrans(dict.fromkeys("\u2018\u2019\u201a\u201b", "'") | dict.fromkeys("\u201c\u201d\u201e", '"'))
_PLAIN |= str.maketrans(dict.fromkeys("\u2013\u2014\u2015", "-") | {"\ufeff": "", "\r": "\n"})
_BLANKS = re.compile(r"(?:[^\S\n]+|`\s|<#(?s:.*?)(?:#>|\Z)|#.*)*+")
_BLANK_LINES = re.compile(r"(?:\s+|`\s|<#(?s:.*?)(?:#>|\Z)|#.*)*+")
_VARIABLE = re.compile(r"\$(?:\{((?:[^}`]|`.)++)\}|([$^?]|\w[\w?]*(?::(?!:)[\w?]+)?))")
_SINGLE = re.compile(r"'((?:[^']++|'')*+)'")
_HERE = re.compile(r"""@(['"])[^\S\n]*\n(?s:(.*?))\n?(?<=\n)\1@""")
_RUNS = {"word": re.compile(r"""[^\s;|&(){},'"`$]+"""), "string": re.compile(r'[^"`$]+'), "here": re.compile("[^`$]+")}
_ESCAPE = re.compile(r"`(?:u\{([0-9a-fA-F]{1,5})\}|(?s:(.)))")
# `e is left out: Windows PowerShell reads it as the letter, which can spell a command.
_CONTROLS = {"0": "\0", "a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


class Node(Struct):
    kind: str
    text: str = ""
    parts: "list[Node]" = []


class Words(ABC):
    def __init__(self, source: str, budget: WorkBudget) -> None:
        self.source = source.replace("\r\n", "\n").translate(_PLAIN)
        self.budget = budget
        self.at = 0
        budget.spend(0, len(source))

    @abstractmethod
    def statements(self, closer: str) -> list[Node]: ...

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.budget.spend()
            self.at = found.end()
        return found

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.IGNORECASE).match(self.source, self.at)

    def need(self, pattern: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise Unreadable(MALFORMED)

    def skip(self, *, lines: bool = False) -> None:
        self._matched(_BLANK_LINES if lines else _BLANKS)

    def _matched(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source, self.at):
            self.budget.spend(0, found.end() - self.at)
            self.at = found.end()
        return found

    def variable(self) -> Node | None:
        found = self._matched(_VARIABLE)
        return Node("variable", (found[1] or found[2]).replace("`", "")) if found else None

    def string(self) -> Node | None:
        if self.take('"'):
            return Node("joined", "", self._pieces("string"))
        if not self.sees("@?['\"]"):
            return None
        if found := self._matched(_SINGLE):
            return Node("text", found[1].replace("''", "'"))
        if not (found := self._matched(_HERE)):
            raise Unreadable(MALFORMED)
        if found[1] == "'":
            return Node("text", found[2])
        with self.budget:
            return Node("joined", "", type(self)(found[2], self.budget)._pieces("here"))

    def word(self) -> Node:
        """An argument without quotes around it. It may have some inside."""
        if not (pieces := self._pieces("word")):
            raise Unreadable(MALFORMED)
        return Node("word", "", pieces)

    def _pieces(self, within: str) -> list[Node]:
        pieces = []
        while True:
            self.budget.spend()
            sign = self.source[self.at : self.at + 1]
            if run := self._matched(_RUNS[within]):
                pieces.append(Node("text", run[0]))
            elif sign == "`" and (escape := self._matched(_ESCAPE)):
                character = unmarked(chr(int(escape[1], 16))) if escape[1] else _CONTROLS.get(escape[2], escape[2])
                pieces.append(Node("text", character))
            elif sign == "$" and self.take(r"\$\("):
                pieces.append(Node("group", "$", self.statements(")")))
            elif sign in ("$", "`"):
                pieces.append(self.variable() or Node("text", self.need(".")[0]))
            elif within == "string":
                if not self.take('""'):
                    self.need('"')
                    return pieces
                pieces.append(Node("text", '"'))
            elif sign in ("'", '"') and (inner := self.string()):
                pieces.append(inner)
            else:
                return pieces
