"""Reads a `find` command: where it starts, what it would find, and what it runs on that."""

from msgspec import Struct

from callwall.readers.activity import Doubt
from callwall.readers.marks import ANY, BRACKET, DEEP, ONE, STAR, unglobbed
from callwall.readers.work import Unreadable

MAX_FOUND = 256

_RUNNING = ("-exec", "-execdir", "-ok", "-okdir")
_OUTPUT_FILES = ("-fprint", "-fprint0", "-fprintf", "-fls")
_NAME_TESTS = ("-name", "-iname")
_PATH_TESTS = ("-path", "-ipath", "-wholename", "-iwholename")
_MEASURES = "-type -size -user -group -perm -newer -regex -maxdepth -mindepth -mtime -mmin -atime -amin -ctime -cmin"
VALUED_TESTS = frozenset((*_NAME_TESTS, *_PATH_TESTS, *_MEASURES.split()))
_NAME_GLOBS = str.maketrans({"*": ANY, "?": ONE, "[": BRACKET, "\\": None})


class Find(Struct, gc=False):
    starts: list[str]
    found: list[str]  # paths, with marks for what only the disk knows
    commands: list[list[str]]
    tests: list[str]  # every word of the expression that is no part of a command
    output_files: list[str]


def read_find(arguments: tuple[str, ...]) -> Find:
    """Raises Unreadable past MAX_FOUND."""
    at = 0
    while at < len(arguments) and arguments[at].startswith(("-H", "-L", "-P", "-O", "-D", "-E", "-X", "--")):
        at += 2 if arguments[at] == "-D" else 1
    find = Find([], [], [], [], [])
    while at < len(arguments) and not arguments[at].startswith(("-", "(", "!")):
        find.starts.append(arguments[at])
        at += 1
    find.starts = find.starts or ["."]
    remaining = iter(arguments[at:])
    for word in remaining:
        find.tests.append(unglobbed(word))
        if word in _RUNNING:
            find.commands.append([])
            for argument in remaining:
                if argument == ";" or (argument == "+" and find.commands[-1][-1:] == ["{}"]):
                    break
                find.commands[-1].append(argument)
        elif word in _OUTPUT_FILES:
            find.output_files.append(next(remaining, ""))
        elif word in _NAME_TESTS or word in _PATH_TESTS:
            find.tests.append(unglobbed(next(remaining, "")))
    names = _names(_past_pruning(find.tests))
    if len(names) * len(find.starts) > MAX_FOUND:
        raise Unreadable(Doubt(f"`find` is over the limit of {MAX_FOUND} directories and names", "give it fewer"))
    find.found = [f"{start.rstrip('/')}/{DEEP}{name}" for start in find.starts for name in names]
    return find


def name_glob(pattern: str) -> str:
    """A pattern that a program matches against names itself. One that picks nothing out is left empty."""
    name = unglobbed(pattern).rpartition("/")[2].translate(_NAME_GLOBS)
    return f"/{name}" if name.strip(ANY + STAR) else ""


def _past_pruning(tests: list[str]) -> list[str]:
    """In `A -prune -o B -print`, only what B picks is used."""
    acting = (at for at, word in enumerate(tests) if word in _RUNNING or word.startswith(("-delete", "-print", "-fp")))
    for at in range(next(acting, 0) - 2, -1, -1):
        if tests[at : at + 2] == ["-prune", "-o"]:
            return tests[at + 2 :] if tests[:at].count("(") == tests[:at].count(")") else tests
    return tests


def _names(tests: list[str]) -> list[str]:
    """What may follow the directory. The empty name stands for everything, unless names alone settle what is used."""
    names, narrowed = [], True
    padded = ["", "", *tests, "", ""]
    for at, word in enumerate(padded):
        negated = padded[at - 1] in ("!", "-not")
        if word in _NAME_TESTS and not negated:
            names.append(name_glob(padded[at + 1].lower() if word == "-iname" else padded[at + 1]))
        elif word in _PATH_TESTS and not negated and "-prune" not in padded[at + 2 : at + 3]:
            names += filter(None, [name_glob(padded[at + 1])])
            narrowed = False
        elif word in ("-o", "-or", ","):
            narrowed &= (
                padded[at - 2] in _NAME_TESTS and padded[at + 1] in _NAME_TESTS and padded[at - 3] not in ("!", "-not")
            )
        elif (word == "(" and negated) or (not names and (word in _RUNNING or word.startswith(("-delete", "-print")))):
            narrowed = False
    return list(dict.fromkeys(names if names and narrowed else [*names, ""]))
