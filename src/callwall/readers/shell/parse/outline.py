"""Reduces a script to its outline, such as `if w0 && w1 ; then w2 ; fi`, where each `w` is a simple command.

tree-sitter-bash reads structure well, but differs from bash on words and here-documents, often with no error.
So it is shown only the outline, and those are scanned here.
"""

import re

from callwall.readers.activity import Doubt
from callwall.readers.marks import BRACKET, UNKNOWN
from callwall.readers.shell.parse.quoting import Scanner
from callwall.readers.shell.parse.syntax import (
    BRACE_CLOSE,
    BRACE_OPEN,
    FIRST_HOLE,
    QUOTE,
    Arithmetic,
    ForHeader,
    Parameter,
    Redirect,
    Simple,
    Word,
    literal,
)
from callwall.readers.work import Unreadable

MAX_PIPELINE = 100  # tree-sitter-bash takes quadratic time over one
STEPS_PER_TOKEN = 4

_OPENERS = {word: word for word in ("if", "then", "elif", "else", "while", "until", "do")} | {BRACE_OPEN: "{"}
_CLOSERS = {"fi": "fi", "done": "done", "esac": "esac", BRACE_CLOSE: "}"}
_CONTROL = re.compile(r";;&?|;&?|&&|&(?!>)|\|[|&]?").match
_REDIRECT = re.compile(r"([0-9]{0,9}|\{\w{1,99}\})(<<<|<<-?|<[&>]|>[>&|]|&>>?|[<>](?!\())").match
_ASSIGNMENT = re.compile(rf"[A-Za-z_][A-Za-z0-9_]*(?:{BRACKET}.*\])?\+?=", re.DOTALL).match
_PARENTHESES = re.compile(r"\([ \t]*\)").match
_BEFORE_COMPOUND = re.compile(r"(?:[ \t]+-p)?[ \t]*(?:\(|(?:[{!]|\[\[|if|for|while|until|case)\s)").match
_ALL_ARGUMENTS = Word(chr(FIRST_HOLE), (Parameter("@", True),))


class Outline:
    def __init__(self, scanner: Scanner, nested: bool) -> None:
        self.tokens: list[str] = []
        self.parts: list[Simple | ForHeader] = []  # what each `w` stands for
        self.redirects: dict[int, list[Redirect]] = {}  # by the offset at which their compound command ends
        self.negated: set[int] = set()  # the offsets at which a command follows `!`
        self._scanner = scanner
        self._nested = nested
        self._length = 0
        self._stages = 0
        self._documents: list[tuple[Redirect, str]] = []
        self._read()

    def _read(self) -> None:
        scanner, depth = self._scanner, 0
        while char := scanner.skip_blanks():
            if char == "\n":
                self._newline()
                if self.tokens and self.tokens[-1] not in ("\n", "|", "&&", "||"):
                    self._add("\n")
            elif control := _CONTROL(scanner.source, scanner.at):
                scanner.at = control.end()
                self._control(control[0])
            elif char == ")":
                scanner.at += 1
                if not depth:
                    if not self._nested or self._documents:
                        raise Unreadable
                    return
                depth -= 1
                self._close(")")
            elif char == "(" and (arithmetic := scanner.arithmetic()):
                self._add_part(_calculation(arithmetic, self._trailing_redirects()))
            elif scanner.take("("):
                depth += 1
                self._add("(")
            elif scanner.source.startswith("!(", scanner.at):
                scanner.at += 1
                self.negated.add(self._length)
            else:
                self._command()
        if self._nested:
            raise Unreadable
        self._newline()

    def _add(self, token: str) -> None:
        self._scanner.budget.spend(STEPS_PER_TOKEN)
        self.tokens.append(token)
        self._length += len(token) + 1

    def _add_part(self, part: Simple | ForHeader) -> None:
        self._add(f"w{len(self.parts)}")
        self.parts.append(part)

    def _control(self, operator: str) -> None:
        if operator in ("|", "|&"):
            self._stages += 1
            if self._stages > MAX_PIPELINE:
                raise Unreadable(Doubt(f"a pipeline is over the limit of {MAX_PIPELINE} commands", "split it up"))
            self._add("|")
        elif operator in (";;", ";&", ";;&"):
            self._add(";;")
            self._case_patterns()
        else:
            self._stages = 0
            self._add(operator)

    def _close(self, token: str) -> None:
        self._add(token)
        if redirects := self._trailing_redirects():
            self.redirects[self._length - 1] = redirects

    def _trailing_redirects(self) -> list[Redirect]:
        redirects = []
        while self._scanner.skip_blanks() and (redirect := self._redirect()):
            redirects.append(redirect)
        return redirects

    def _command(self) -> None:
        scanner, command = self._scanner, Simple([], [], [])
        while (char := scanner.skip_blanks()) and char not in "\n;|()":
            if char in "0123456789<>&{" and (redirect := self._redirect()):
                command.redirects.append(redirect)
                continue
            if char == "&":
                break
            word = scanner.word()
            if command.words:
                command.words.append(word)
            elif _ASSIGNMENT(word.template):
                command.assignments.append(word)
            elif command.assignments or command.redirects or not self._keyword(word.template):
                if word.template.partition(BRACKET)[0].isidentifier() and BRACKET in word.template:
                    raise Unreadable  # bash reads a subscript on, across blanks
                command.words.append(word)
            else:
                return
        self._add_part(command)
        if char == "(":
            if len(command.words) != 1 or not self._take_parentheses():
                raise Unreadable
            self._add("()")

    def _take_parentheses(self) -> bool:
        found = _PARENTHESES(self._scanner.source, self._scanner.at)
        if found:
            self._scanner.at = found.end()
        return bool(found)

    def _keyword(self, word: str) -> bool:
        scanner = self._scanner
        if word in _OPENERS:
            self._add(_OPENERS[word])
        elif word in _CLOSERS:
            self._close(_CLOSERS[word])
        elif word == "!":
            self.negated.add(self._length)
        elif word in ("for", "select"):
            self._loop_header(word)
        elif word == "case":
            self._add("case")
            self._add_part(Simple([], [self._next_word()], []))
            if self._next_word().template != "in":
                raise Unreadable
            self._add("in")
            self._case_patterns()
        elif word == "function":
            self._add_part(Simple([], [self._next_word()], []))
            scanner.skip_blanks()
            self._take_parentheses()
            self._add("()")
        elif word == BRACKET * 2:
            self._test()
        elif word in ("time", "coproc") and _BEFORE_COMPOUND(scanner.source, scanner.at):
            scanner.skip_blanks()
            scanner.take("-p")
        else:
            return False
        return True

    def _skip_lines(self) -> str:
        while (char := self._scanner.skip_blanks()) == "\n":
            self._newline()
        return char

    def _next_word(self) -> Word:
        self._skip_lines()
        return self._scanner.word()

    def _loop_header(self, keyword: str) -> None:
        """Every loop is outlined as a `while`."""
        scanner = self._scanner
        self._add("while")
        scanner.skip_blanks()
        if arithmetic := scanner.arithmetic():
            self._add_part(_calculation(arithmetic, []))
        else:
            header = ForHeader(scanner.word().template, [_ALL_ARGUMENTS])
            self._skip_lines()
            if scanner.take("in"):
                header.items = []
                while scanner.skip_blanks() not in ";\n":
                    header.items.append(scanner.word())
            if keyword == "select":
                header.items.append(Word(UNKNOWN))
            self._add_part(header)
        scanner.skip_blanks()
        scanner.take(";")
        self._add(";")
        self._skip_lines()

    def _case_patterns(self) -> None:
        scanner = self._scanner
        self._skip_lines()
        opened = scanner.take("(")
        patterns = [self._next_word()]
        if patterns[0].template == "esac" and not opened:
            self._close("esac")
            return
        while scanner.skip_blanks() == "|":
            scanner.at += 1
            patterns.append(self._next_word())
        if not scanner.take(")"):
            raise Unreadable
        self._add_part(Simple([], patterns, []))
        self._add(")")

    def _test(self) -> None:
        scanner, words = self._scanner, [Word("[[")]
        while words[-1].template != "]]":
            char = self._skip_lines()
            if char and char in "()<>|&" and not scanner.source.startswith(("<(", ">("), scanner.at):
                scanner.budget.spend()
                scanner.at += 1
                if scanner.source.startswith("#", scanner.at):
                    raise Unreadable  # in a regular expression this opens no comment
            else:
                words.append(scanner.word())
        self._add_part(Simple([], words, self._trailing_redirects()))

    def _redirect(self) -> Redirect | None:
        scanner = self._scanner
        found = _REDIRECT(scanner.source, scanner.at)
        if not found or (found[1] and found[2][0] == "&"):
            return None
        scanner.at = found.end()
        scanner.skip_blanks()
        redirect = Redirect(found[1], found[2], scanner.word())
        if redirect.operator in ("<<", "<<-"):
            if redirect.target.holes:
                raise Unreadable
            carriage_return = "\r" if scanner.source.startswith("\r\n", scanner.at - 1) else ""
            self._documents.append((redirect, literal(redirect.target.template) + carriage_return))
        return redirect

    def _newline(self) -> None:
        self._scanner.budget.spend()
        self._scanner.at += 1
        if self.tokens and self.tokens[-1] != "|":
            self._stages = 0
        for redirect, delimiter in self._documents:
            expands = QUOTE not in redirect.target.template
            body = self._document_body(delimiter, expands, strips_tabs=redirect.operator == "<<-")
            redirect.target = self._scanner.document(body) if expands else Word(body)
        self._documents.clear()

    def _document_body(self, delimiter: str, expands: bool, *, strips_tabs: bool) -> str:
        scanner, lines = self._scanner, []
        next_line = re.compile(r"((?:[^\\\n]+|\\.?)*+)\n?" if expands else r"([^\n]*)\n?", re.DOTALL).match
        while scanner.at < len(scanner.source) and (found := next_line(scanner.source, scanner.at)):
            scanner.budget.spend()
            scanner.at = found.end()
            line = found[1].replace("\\\n", "")
            line = line.lstrip("\t") if strips_tabs else line
            if line == delimiter:
                break
            if self._nested and line.startswith(delimiter) and ")" in line:
                raise Unreadable  # some versions of bash end the document here
            lines.append(line + "\n")
        return "".join(lines)


def _calculation(arithmetic: Arithmetic, redirects: list[Redirect]) -> Simple:
    return Simple([], [Word("let"), Word(chr(FIRST_HOLE), (arithmetic,))], redirects)
