"""Expands words as far as the script itself settles them. What it does not settle becomes a mark."""

import re
from collections.abc import Callable

from callwall.readers.marks import (
    BRACKET,
    GLOBS,
    HOME,
    INHERITED,
    INSTALLED,
    NAME,
    SPLIT,
    STAR,
    TEMPORARY,
    UNKNOWN,
    has_wildcard,
    home_of,
    is_exact,
    is_unknown,
    unglobbed,
)
from callwall.readers.shell.interpret.braces import expand_braces
from callwall.readers.shell.interpret.state import State
from callwall.readers.shell.interpret.tracing import variable_origin
from callwall.readers.shell.parse.syntax import (
    BRACE_OPEN,
    BREAK,
    FIRST_HOLE,
    LAST_HOLE,
    QUOTE,
    SETTLED,
    TILDE,
    Arithmetic,
    Array,
    Hole,
    Parameter,
    Substitution,
    Word,
)
from callwall.readers.work import CHARACTERS_PER_STEP, Unreadable, WorkBudget

MAX_ARITHMETIC = 2000
PIPE = "/dev/fd/63"  # what a process substitution expands to

_UNQUOTED = {**GLOBS, **str.maketrans({" ": BREAK, "\t": BREAK, "\n": BREAK, UNKNOWN: SPLIT})}
_PACKAGE_DIRECTORIES = frozenset((
    "GOPATH", "GOROOT", "GOMODCACHE", "GOBIN", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "JAVA_HOME", "ANDROID_HOME",
    "NVM_DIR", "RUSTUP_HOME", "HOMEBREW_PREFIX", "SDKROOT",
))  # fmt: skip
_NO_ELEMENTS = "\ud816"  # an empty array, which leaves no word behind even within quotes
_TILDE_PREFIX = f"(?:^|(?<=[=:])){TILDE}([\\w.+-]*)(?=[/:]|$)"


def array_of(elements: list[str] | tuple[str, ...]) -> str:
    return BREAK.join(QUOTE + element for element in elements) or _NO_ELEMENTS


def elements_of(value: str) -> list[str]:
    return [] if value == _NO_ELEMENTS else value.replace(QUOTE, "").split(BREAK)


def hides_code(text: str) -> bool:
    """Arithmetic runs the substitutions in a subscript, also in one that was quoted: `a[$(...)]`."""
    subscript = text.partition("[")[2]
    return "]" in subscript and ("$(" in subscript or "`" in subscript) and bool(re.search(r"\w\[", text))


def calculated(state: State, expression: str) -> State:
    """Any variable that arithmetic names may come out of it as a number."""
    if hides_code(expression):
        raise Unreadable
    names = re.findall(r"\b[A-Za-z_]\w*", expression[:MAX_ARITHMETIC])
    # The value of a variable is itself evaluated, and may assign to another.
    if len(expression) > MAX_ARITHMETIC or any("=" in state.value(name) for name in names):
        raise Unreadable
    if re.search(r"(?<![<>=!])=(?!=)|<<=|>>=|\+\+|--", expression):
        first_assigned = re.match(r"\s*(\w+)\s*=(?!=)", expression)
        for name in dict.fromkeys(names):
            number = (first_assigned and first_assigned[1] == name) or state.value(name).strip(
                NAME + "0123456789"
            ) == ""
            state = state.assign(name, NAME if number else UNKNOWN)
    return state


class Expander:
    """Expands the words of one command. `state` follows the assignments that expansion itself makes."""

    __slots__ = ("_budget", "_substitute", "process_output", "state")

    def __init__(self, state: State, budget: WorkBudget, substitute: Callable[[Substitution, State], str]) -> None:
        self.state = state
        self.process_output = UNKNOWN  # of the latest `<(...)`
        self._budget = budget
        self._substitute = substitute

    def fields(self, words: list[Word]) -> list[str]:
        fields = []
        self._budget.spend(len(words))
        for word in words:
            if word.template.isascii():
                if len(word.template) >= CHARACTERS_PER_STEP:
                    self._budget.spend(0, len(word.template))
                fields.append(word.template)
                continue
            values = self._values(word, splits=True)
            templates = expand_braces(word.template, self._budget) if BRACE_OPEN in word.template else [word.template]
            for template in templates:
                if template != word.template and _lengthens_a_name(template, word.holes):
                    raise Unreadable
                pieces = self._fill(template, values).split(BREAK)
                self._budget.spend(len(pieces))
                fields += [_field(piece) for piece in pieces if piece and piece != QUOTE + _NO_ELEMENTS]
        return [field for field in fields if field != _NO_ELEMENTS]

    def text(self, word: Word) -> str:
        """A word that is neither split nor globbed, such as a here-string."""
        filled = self._fill(unglobbed(word.template), self._values(word, splits=False))
        return filled.translate(SETTLED).replace(BREAK, " ").replace(_NO_ELEMENTS, "")

    def value(self, word: Word) -> str:
        """As `text`, but `name=(...)` stays an array."""
        if not (word.holes and isinstance(word.holes[-1], Array)):
            return self.text(word)
        filled = self._fill(unglobbed(word.template), self._values(word, splits=False)).translate(SETTLED)
        return filled if word.template[-1] == chr(FIRST_HOLE) else filled + UNKNOWN

    def _fill(self, template: str, values: dict[int, str]) -> str:
        self._budget.spend(len(values), len(template) + sum(map(len, values.values())))
        if TILDE in template:
            self._budget.spend(0, len(template) * template.count(TILDE))
            template = re.sub(_TILDE_PREFIX, self._tilde, template)
        return template.translate(values) if values else template

    def _tilde(self, prefix: re.Match[str]) -> str:
        user = prefix[1]
        if prefix.start() and not re.match(r"\w+\+?=", prefix.string):
            return prefix[0]
        if user in ("", "+", "-"):
            value = self.state.value({"": "HOME", "+": "PWD", "-": "OLDPWD"}[user])
            self._budget.spend(1, len(value))
            return value
        return home_of(user) if user[0].isalpha() else UNKNOWN

    def _values(self, word: Word, *, splits: bool) -> dict[int, str]:
        values = {FIRST_HOLE + index: self._hole(hole, splits) for index, hole in enumerate(word.holes)}
        for code, value in values.items():
            hole = word.holes[code - FIRST_HOLE]
            is_directory = INHERITED in value and isinstance(hole, Parameter) and hole.name in _PACKAGE_DIRECTORIES
            if is_directory and word.template.replace(QUOTE, "").startswith(f"{chr(code)}/"):
                values[code] = INSTALLED
            # `$TMPDIR` may be empty. Before a slash that only changes a path; elsewhere it could hide any word.
            if value.endswith(TEMPORARY) and f"{chr(code)}/" not in word.template.replace(QUOTE, ""):
                whole = not splits or (isinstance(hole, Parameter | Substitution) and hole.quoted)
                values[code] = value[:-1] + (UNKNOWN if whole else SPLIT)
        return values

    def _hole(self, hole: Hole, splits: bool) -> str:
        if isinstance(hole, Array):
            elements = self.fields(hole.elements)
            keyed = any(element.template.startswith(BRACKET) for element in hole.elements)
            return UNKNOWN if keyed else array_of(elements)
        if isinstance(hole, Arithmetic):
            self.calculate(self.text(hole.expression))
            return NAME
        value = self._parameter(hole) if isinstance(hole, Parameter) else self._substitute(hole, self.state)
        self._budget.spend(1, len(value))
        if isinstance(hole, Substitution) and hole.opener != "$":
            self.process_output = value
            return PIPE
        if hole.quoted or not splits:
            return value
        if self.state.value("IFS") != " \t\n" and value not in (NAME, HOME, INSTALLED):
            return SPLIT
        return value.replace(QUOTE, "").translate(_UNQUOTED)

    def calculate(self, expression: str) -> None:
        self._budget.spend(1, 64 * len(expression))
        self.state = calculated(self.state, expression)

    def _parameter(self, parameter: Parameter) -> str:
        operator = parameter.operator
        value = self._variable(parameter)
        argument = self.text(parameter.argument) if parameter.argument else ""
        if operator == "@" and argument == "P":
            raise Unreadable  # the value is expanded as a prompt, which runs its substitutions
        if parameter.prefix:
            return NAME if parameter.prefix == "#" else UNKNOWN
        origin = (
            variable_origin(parameter.name) if value == UNKNOWN and parameter.name not in self.state.variables else ""
        )
        if not operator or operator[-1] == "?":
            return value + origin
        if value == TEMPORARY:  # with this default it is the temporary directory, set or not
            return argument if operator == ":-" and argument.rstrip("/") == "/tmp" else UNKNOWN
        if operator[-1] in "-=" and value not in ("", _NO_ELEMENTS):
            if operator[-1] == "=" and value == UNKNOWN:  # it may have been unset, and so is an assignment
                self.state = self.state.assign(parameter.name, value)
            return value + origin
        if operator in (":-", ":="):
            keeps_blanks = (
                parameter.argument and QUOTE in parameter.argument.template and argument.split() != [argument]
            )
            argument = UNKNOWN if keeps_blanks or argument.startswith("~") or not is_exact(argument) else argument
            if operator == ":=":
                self.state = self.state.assign(parameter.name, argument)
            return argument
        if operator == "=":
            self.state = self.state.assign(parameter.name, UNKNOWN)
        if operator[0] in "#%" and parameter.argument and not parameter.argument.holes and BREAK not in value:
            return _trimmed(value, operator, parameter.argument.template.replace(QUOTE, ""))
        return UNKNOWN

    def _variable(self, parameter: Parameter) -> str:
        name = parameter.name
        index = self.text(parameter.subscript) if parameter.subscript else "0"
        if name in ("@", "*"):
            name, index = "@", name
        elif name.isdigit() and name != "0" and len(name) < 9:
            name, index = "@", str(int(name) - 1)
        value = self.state.value(name)
        self._budget.spend(0, len(value))
        if index == "@":
            return SPLIT if value == UNKNOWN else value
        elements = elements_of(value)
        if index == "*":
            return " ".join(elements) if self.state.value("IFS") == " \t\n" else UNKNOWN
        if not (index.isascii() and index.isdigit() and len(index) < 9):
            self.calculate(index)
            return UNKNOWN
        if index != "0" and not all(map(is_exact, elements[: int(index)])):
            return UNKNOWN  # a glob or an unknown element may be any number of them
        return elements[int(index)].replace(SPLIT, UNKNOWN) if int(index) < len(elements) else ""


def _lengthens_a_name(template: str, holes: tuple[Hole, ...]) -> bool:
    """Braces are expanded first, so `$a{b,c}` reads the variables `ab` and `ac`."""
    for found in re.finditer(f"[{chr(FIRST_HOLE)}-{chr(LAST_HOLE)}](?=[A-Za-z0-9_])", template):
        hole = holes[ord(found[0]) - FIRST_HOLE]
        if isinstance(hole, Parameter) and hole.argument is None:
            return True
    return False


def _field(piece: str) -> str:
    field = piece.translate(SETTLED)
    if field != _NO_ELEMENTS:
        field = field.replace(_NO_ELEMENTS, "")
    if BRACKET in field:
        closed = field.rfind("]") + 1
        field = field[:closed] + field[closed:].replace(BRACKET, "[")
    return field


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """`${path%.txt}`, `${path%/*}`, `${path##*/}`: a literal, with at most a star on its inner side."""
    from_end = operator[0] == "%"
    text = pattern.removesuffix(STAR) if from_end else pattern.removeprefix(STAR)
    if not text or not text.isascii() or is_unknown(value):
        return UNKNOWN
    if text == pattern:
        trimmed = value.removesuffix(text) if from_end else value.removeprefix(text)
    elif text not in value:
        trimmed = value
    else:
        before, _, after = value.rpartition(text) if operator in ("%", "##") else value.partition(text)
        trimmed = before if from_end else after
    # A mark may hide the text that the pattern would really have met.
    hidden = not value.isascii() and (trimmed == value or operator in ("%%", "#"))
    return UNKNOWN if hidden or (has_wildcard(value) and not trimmed) else trimmed
