"""How the shell's own commands change its variables and its directory."""

import re
from collections.abc import Callable

from callwall.readers.activity import Command, Doubt
from callwall.readers.marks import SPLIT, UNKNOWN, is_exact, is_unknown, joined_path
from callwall.readers.shell.interpret.expansion import array_of, calculated, elements_of, hides_code
from callwall.readers.shell.interpret.state import Flow, State
from callwall.readers.shell.programs.options import read_options
from callwall.readers.work import Unreadable

DECLARATIONS = frozenset(("export", "declare", "typeset", "local", "readonly"))
# Settings are kept among the variables, under names that no variable can have.
EXITS_ON_ERROR, DOT_GLOB, DIRECTORY_STACK, ABSENT = "-e", "-dotglob", "-stack", "-absent"

_HIDDEN = Doubt("the script sets the shell up to run text that is not seen", "use plain variables and commands")
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(\[.*?\])?(\+?)=(.*)", re.DOTALL).fullmatch
_NUMERIC = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))
_RUN_BY_THE_SHELL = frozenset(("PS0", "PS1", "PS2", "PS4", "BASH_ENV", "ENV"))


def assigned(state: State, name: str, value: str) -> State:
    """Raises Unreadable where the assignment could make the shell run something that is not seen."""
    if not name.isidentifier():
        if name.startswith("BASH_FUNC") or hides_code(name) or not is_exact(name):
            raise Unreadable(_HIDDEN)
        name, value = name.partition("[")[0], UNKNOWN
    if name in ("BASH_ALIASES", "BASH_CMDS") or hides_code(value):
        raise Unreadable(_HIDDEN)
    if name in _RUN_BY_THE_SHELL and re.search(r"\$\(|`|/dev/", value):
        raise Unreadable(_HIDDEN)
    if name == "GLOBIGNORE":
        state = state.assign(DOT_GLOB, "on")
    # With an attribute such as read-only or lower-case, a variable does not hold what it was given.
    return state.assign(name, UNKNOWN if f"-{name}-" in state.variables else value)


def read_assignment(text: str) -> tuple[str, str]:
    """The name and new value in `name=value`, `name+=value` or `name[1]=value`."""
    found = _ASSIGNMENT(text)
    if not found:
        return text.partition("=")[0], UNKNOWN
    name, subscript, appends, value = found.groups()
    if subscript:
        return name + subscript, UNKNOWN
    return name, UNKNOWN if appends else value


def change_directory(command: Command, state: State) -> tuple[State, State, str]:
    """The state after `cd`, `pushd` or `popd` has succeeded, the state if it failed, and the directory named."""
    operands = read_options(command.words[1:]).operands
    stack = elements_of(state.variables.get(DIRECTORY_STACK, UNKNOWN))
    here = state.value("PWD")
    if command.program == "popd":
        directories = tuple(stack[-1].split("\0")) if stack and len(command.words) == 1 else (UNKNOWN,)
        popped = State(directories, state.variables, state.ended).assign(DIRECTORY_STACK, array_of(stack[:-1]))
        return popped.assign("OLDPWD", here), state, UNKNOWN
    if command.program == "pushd":
        plain = len(command.words) == 2 and operands and not operands[0].startswith("+")
        target = operands[0] if plain else UNKNOWN
        state = state.assign(DIRECTORY_STACK, array_of([*stack[-16:], "\0".join(state.directories)]))
    else:
        target = state.value("HOME") if not operands else state.value("OLDPWD") if operands[0] == "-" else operands[0]
    if "CDPATH" in state.variables and not target.startswith(("/", ".")):
        target = UNKNOWN
    moved = state.moved(target.replace(SPLIT, UNKNOWN) or ".").assign("OLDPWD", here)
    return moved.assign("PWD", UNKNOWN) if "PWD" in state.variables else moved, state, target


def tested_for_file(command: Command, state: State) -> Flow | None:
    """After `[ -f x ]` has failed, or `[ ! -f x ]` has succeeded, there is no `x` to lose."""
    words = [word for word in command.words[1:5] if word not in ("]", "]]")]
    negated = words[:1] == ["!"]
    if len(words) != 2 + negated or words[negated] not in ("-e", "-f", "-s") or len(state.directories) > 1:
        return None
    without = state.assign(ABSENT, joined_path(state.directories[0], words[-1]))
    return Flow(without, state, UNKNOWN) if negated else Flow(state, without, UNKNOWN)


def _declare(command: Command, state: State) -> State:
    options = read_options(command.words[1:], leading=True)
    if options.has("-n") and command.program != "export":
        raise Unreadable(_HIDDEN)  # a name reference changes one variable through another
    for word in options.operands:
        name, value = read_assignment(word)
        if not is_exact(name):
            # `export $(cat settings)` may set any variable, but runs nothing.
            state = State(state.directories, dict.fromkeys(state.variables, UNKNOWN), state.ended)
            continue
        if options.has("-i -l -u -c -A") or (options.has("-a") and value.startswith("(")):
            if "$(" in value or "`" in value:
                raise Unreadable(_HIDDEN)
            state = state.assign(f"-{name}-", "")
        if "=" in word or command.program == "local":
            state = assigned(state, name, value)
        if command.program == "readonly" or options.has("-r"):
            state = state.assign(f"-{name}-", "")
    return state


def _read(command: Command, state: State) -> State:
    options = read_options(command.words[1:], "-a -d -i -n -N -p -t -u")
    names = options.operands + options.values("-a") or ["REPLY"]
    line = command.feed.text.strip(" \t\n") if command.feed else UNKNOWN
    whole = not options.has("-a -n -N -u") and not any(options.values("-d")) and "\n" not in line and "\\" not in line
    values = [line] if whole and len(names) == 1 else [UNKNOWN] * len(names)
    separators = state.value("IFS")
    if (
        whole
        and len(names) > 1
        and (line + separators).isascii()
        and (len(separators.strip()) == len(separators) == 1 or separators == " \t\n")
    ):
        fields = line.split(separators.strip() or None)
        values = fields if len(fields) == len(names) else values
    for name, value in zip(names, values, strict=True):
        state = assigned(state, name, value)
    return state


def _forget_operands(command: Command, state: State) -> State:
    options = read_options(command.words[1:], "-d -n -O -s -u -C -c" if command.program != "unset" else "")
    if options.has("-C"):
        raise Unreadable(_HIDDEN)
    names = [*options.operands[1:2], "OPTARG"] if command.program == "getopts" else options.operands
    for name in names:
        state = assigned(state, name, " \t\n" if (command.program, name) == ("unset", "IFS") else UNKNOWN)
    return state


def _printf(command: Command, state: State) -> State:
    for name in read_options(command.words[1:], "-v", leading=True).values("-v"):
        state = assigned(state, name, UNKNOWN)
    return state


def _set(command: Command, state: State) -> State:
    remaining = iter(command.words[1:])
    for word in remaining:
        if word in ("-", "--") or not word.startswith(("-", "+")):
            return state.assign("@", array_of([*remaining] if word in ("-", "--") else [word, *remaining]))
        setting = next(remaining, "") if "o" in word else ""
        if "e" in word or setting == "errexit" or is_unknown(word + setting):
            state = state.assign(EXITS_ON_ERROR, "on" if word[0] == "-" and is_exact(word + setting) else UNKNOWN)
    return state


def _shift(command: Command, state: State) -> State:
    parameters = elements_of(state.value("@"))
    plain = len(command.words) == 1 and all(map(is_exact, parameters[:1]))
    return state.assign("@", array_of(parameters[1:]) if plain else UNKNOWN)


def _shopt(command: Command, state: State) -> State:
    if "errexit" in command.words:
        state = state.assign(EXITS_ON_ERROR, UNKNOWN)
    widens = any("dotglob" in word or "globdots" in word.lower() or is_unknown(word) for word in command.words)
    return state.assign(DOT_GLOB, "on") if widens else state


def _calculate(command: Command, state: State) -> State:
    """`let` and the tests, whose operands may be arithmetic."""
    for word in command.words[1:]:
        if hides_code(word):
            raise Unreadable(_HIDDEN)
        if command.program == "let" or (
            command.program == "[[" and "=" in word and not _NUMERIC.isdisjoint(command.words[:64])
        ):
            state = calculated(state, word)
    return state


def _rebind(command: Command, state: State) -> State:
    """`hash -p` and `enable` change what a name runs, and `fc` runs a command from the history."""
    if command.program != "hash" or read_options(command.words[1:]).has("-p"):
        raise Unreadable(_HIDDEN)
    return state


BUILTINS: dict[str, Callable[[Command, State], State]] = {
    **dict.fromkeys(DECLARATIONS, _declare),
    **dict.fromkeys(("unset", "mapfile", "readarray", "getopts"), _forget_operands),
    **dict.fromkeys(("let", "test", "[", "[["), _calculate),
    **dict.fromkeys(("hash", "enable", "fc"), _rebind),
    **dict.fromkeys(("shopt", "setopt"), _shopt),
    "read": _read,
    "printf": _printf,
    "set": _set,
    "shift": _shift,
}
