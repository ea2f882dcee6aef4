"""What is known of the shell at one point of a script, and how the knowledge of two branches is joined."""

import posixpath
import re
from itertools import takewhile

from msgspec import Struct

from callwall.readers.marks import HOME, INSTALLED, NAME, START, TEMPORARY, UNKNOWN, is_exact, is_unknown, joined_path

MAX_DIRECTORIES = 16
MAX_VARIABLES = 2000

# A variable that is not listed comes from the environment, and so may hold anything.
_PRESET = {"HOME": HOME, "TMPDIR": TEMPORARY, "IFS": " \t\n"} | dict.fromkeys(
    (
        "$",
        "?",
        "#",
        "RANDOM",
        "SECONDS",
        "LINENO",
        "BASHPID",
        "PPID",
        "UID",
        "EUID",
        "USER",
        "LOGNAME",
        "HOSTNAME",
    ),
    NAME,
)


class State(Struct, frozen=True, gc=False):
    directories: tuple[str, ...] = (START,)
    variables: dict[str, str] = {}  # never changed in place; `@` holds the positional parameters, as an array
    ended: bool = False  # after `exit`: what follows is still read, but is no way to reach a later point

    def value(self, name: str) -> str:
        if name in self.variables:
            return self.variables[name]
        if name == "PWD":
            return self.directories[0] if len(self.directories) == 1 else UNKNOWN
        return _PRESET.get(name, UNKNOWN)

    def assign(self, name: str, value: str) -> "State":
        if len(self.variables) >= MAX_VARIABLES and name not in self.variables and self.value(name) == UNKNOWN:
            return self
        return State(self.directories, {**self.variables, name: value}, self.ended)

    def moved(self, path: str) -> "State":
        """The state in another directory."""
        directories = tuple(dict.fromkeys(_tidy(joined_path(directory, path)) for directory in self.directories))
        return State(directories, self.variables, self.ended)

    def for_child(self, environment: dict[str, str]) -> "State":
        """What a new shell starts with. Whether a variable was exported is not tracked, so it is unknown there."""
        changed = dict.fromkeys(filter(str.isidentifier, self.variables.keys() - {"IFS"}), UNKNOWN)
        return State(self.directories, changed | {"TMPDIR": UNKNOWN} | environment)  # `sudo` and `ssh` drop it


def join(first: State, second: State) -> State:
    if first is second or second.ended > first.ended:
        return first
    if first.ended > second.ended:
        return second
    directories = tuple(dict.fromkeys(first.directories + second.directories))
    if len(directories) > MAX_DIRECTORIES:
        directories = _widened(directories)
    if len(directories) > MAX_DIRECTORIES or UNKNOWN in directories:
        directories = (UNKNOWN,)
    variables = first.variables
    if variables != second.variables:
        variables = {name: _either(first.value(name), second.value(name)) for name in variables | second.variables}
        # After `a && dir=$(npm root) && b || c`, it is such a directory or is empty, which INSTALLED allows for.
        for name in first.variables.keys() ^ second.variables.keys():
            if name not in _PRESET and _is_installed(first.variables.get(name) or second.variables.get(name, "")):
                variables[name] = INSTALLED
    return State(directories, variables, first.ended)


def _widened(directories: tuple[str, ...]) -> tuple[str, ...]:
    """Many plain directories under a common one are any few names under it. Deeper ones reach nothing further out."""
    paths = [directory.split("/") for directory in directories]
    common = sum(1 for _ in takewhile(lambda names: len({*names}) == 1, zip(*paths, strict=False)))
    if not common or any(name[:1] == "." or is_unknown(name) for path in paths for name in path[common:]):
        return directories
    return tuple(dict.fromkeys("/".join(path[:common] + [NAME] * min(len(path) - common, 3)) or "/" for path in paths))


def _either(first: str, second: str) -> str:
    if first == second:
        return first
    if _is_installed(first) and _is_installed(second):
        return INSTALLED
    return NAME if all(value == NAME or value.isdigit() for value in (first, second)) else UNKNOWN


def _is_installed(path: str) -> bool:
    """Whether it is, for certain, among installed packages."""
    if path[:1] != INSTALLED or not re.fullmatch(r"(?a)(?:/[\w@][\w@.+-]*)*", path[1:]):
        return False
    return path == INSTALLED or bool(re.search("/(?:node_modules|site-packages|pkg/mod)/", path))


def _tidy(directory: str) -> str:
    """`cd` takes `..` off the path as written, not off where its links lead."""
    if len(directory) > 4096:
        return UNKNOWN
    if not is_exact(directory.replace(NAME, "")):
        return directory
    if directory[0] == "/":
        return posixpath.normpath(directory)
    anchor, _, rest = directory.partition("/")
    rest = posixpath.normpath(rest.lstrip("/"))
    return anchor if rest == "." else f"{anchor}/{rest}"


class Flow(Struct, gc=False):
    """The shell after a command, by its exit status, and what the command printed."""

    succeeded: State
    failed: State
    output: str

    @property
    def state(self) -> State:
        return join(self.succeeded, self.failed)
