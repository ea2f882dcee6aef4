"""What a command prints, where that can be told without running it. It feeds `$(...)`, `xargs` and `read`."""

import posixpath
import re
from collections.abc import Callable

from callwall.readers.activity import Command
from callwall.readers.escapes import unescaped
from callwall.readers.marks import (
    ANY,
    DEEP,
    INSTALLED,
    NAME,
    ROOT,
    STAR,
    START,
    UNKNOWN,
    has_wildcard,
    is_exact,
    is_unknown,
    joined_path,
)
from callwall.readers.shell.programs.find import name_glob, read_find
from callwall.readers.shell.programs.grep import searched_files
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.options import read_options

LOCATED = f"/{NAME}/bin"  # where `which` finds a program

_MAX_PRINTF_ARGUMENTS = 64
_PLACES = {"--show-toplevel": ROOT, "--git-dir": f"{ROOT}/.git", "--git-common-dir": f"{ROOT}/.git"}
_REVISION = rf"[\w{NAME}][\w/~^@{{}}.{NAME}-]*"


def output_of(invocation: Invocation, tags: dict[str, bool]) -> str:
    """Lines, without the last line end."""
    command = invocation.command
    if tags.get("prints_name"):
        return NAME
    if tags.get("prints_directory"):
        return INSTALLED
    if tags.get("prints_program") or (command.program == "command" and invocation.options.has("-v")):
        return joined_path(LOCATED, command.words[-1]) if len(invocation.wrapped) < 2 else UNKNOWN
    if tags.get("prints_setup") and all(re.fullmatch(r"[\w.=-]+", word) for word in command.words[1:]):
        return f"source {LOCATED}/set-up"
    if invocation.root.reader == "grep":
        return _search(invocation)
    printer = _PRINTERS.get(command.program or "")
    return printer(command, command.words[1:]) if printer else UNKNOWN


def _echo(_: Command, arguments: tuple[str, ...]) -> str:
    text = " ".join(arguments[1:] if arguments[:1] in (("-n",), ("-e",)) else arguments)
    if arguments[:1] == ("-e",):
        text = text.replace("\\n", "\n") if "\\\\" not in text else text
    # Shells differ on escapes and on further options.
    return UNKNOWN if "\\" in text or re.match(r"-[neE]+( |$)", text) else text


def _printf(_: Command, arguments: tuple[str, ...]) -> str:
    if not 0 < len(arguments) <= _MAX_PRINTF_ARGUMENTS or not arguments[0].isascii() or len(arguments[0]) > 1000:
        return UNKNOWN
    layout, *values = arguments
    if re.fullmatch(r"%0?\d*d", layout):
        return NAME
    pieces = layout.split("%s")
    if layout.startswith("-") or any("%" in piece for piece in pieces):
        return UNKNOWN
    pieces, text = [unescaped(piece).replace("\0", "\n") for piece in pieces], ""
    while True:
        text += "".join(piece + (values.pop(0) if values else "") for piece in pieces[:-1]) + pieces[-1]
        if not values or len(pieces) == 1:
            return text.rstrip("\n")


def _cat(command: Command, arguments: tuple[str, ...]) -> str:
    return command.feed.text if command.feed and not arguments else UNKNOWN


def _some_lines(command: Command) -> str:
    """A choice among found paths is still those paths; a choice among lines of text is not the text."""
    found = command.feed and (DEEP in command.feed.text or all(map(has_wildcard, command.feed.text.split("\n"))))
    return command.feed.text if command.feed and found else UNKNOWN


def _filter(command: Command, arguments: tuple[str, ...]) -> str:
    options = read_options(arguments, "-n -k -t")
    return UNKNOWN if options.operands or options.has("-c --bytes -e") else _some_lines(command)


def _search(search: Invocation) -> str:
    options, files = search.options, searched_files(search)
    if options.has("-l -L --files --files-with-matches --files-without-match"):
        return "\n".join(files) or UNKNOWN
    if options.has("-c --count") and not files:
        return NAME
    return UNKNOWN if files or options.has("-o --only-matching -r") else _some_lines(search.command)


def _find(_: Command, arguments: tuple[str, ...]) -> str:
    find = read_find(arguments)
    listing = all(words[:1] == ["grep"] and read_options(words).has("-l -L -q") for words in find.commands)
    return "\n".join(find.found) if listing and not {"-printf", "-ls"} & {*find.tests} else UNKNOWN


def _ls(_: Command, arguments: tuple[str, ...]) -> str:
    options = read_options(arguments)
    if any(option not in ("-1", "-t", "-r", "-d", "-a", "-A", "-S") for option, _ in options.given):
        return UNKNOWN
    if options.operands and (options.has("-d") or all(map(has_wildcard, options.operands))):
        return "\n".join(options.operands)
    return "\n".join([*options.operands, ANY if options.has("-a -A") else STAR])


def _git(command: Command, arguments: tuple[str, ...]) -> str:
    options = read_options(arguments[1:])
    action = arguments[0] if arguments else ""
    if action == "ls-files" or options.has("--name-only") or (action == "grep" and options.has("-l")):
        if options.has("--format --pretty"):
            return UNKNOWN
        globs = [name_glob(operand) for operand in options.operands if "*" in operand or action == "ls-files"]
        return "\n".join(f"./{DEEP}{name}" for name in ("", *globs))
    if action in ("log", "rev-list"):
        plain = all(
            option in ("--format", "--pretty", "--reverse", "-n") or option[1:].isdigit() for option, _ in options.given
        )
        layouts = {layout.removeprefix("format:") for layout in options.values("--format --pretty")}
        return NAME if plain and layouts <= {"%h", "%H"} and (layouts or action == "rev-list") else UNKNOWN
    revision = all(option in ("--short", "--abbrev-ref", "--verify", "-q") for option, _ in options.given)
    if action == "rev-parse" and revision:
        return NAME if all(re.fullmatch(_REVISION, word) for word in options.operands) else UNKNOWN
    inside = all(f"{each}/".startswith((f"{START}/", f"{ROOT}/")) and ".." not in each for each in command.directories)
    return _PLACES.get(" ".join(arguments[1:3]), UNKNOWN) if inside and action == "rev-parse" else UNKNOWN


def _mktemp(_: Command, arguments: tuple[str, ...]) -> str:
    options = read_options(arguments, "-p --suffix")
    name = re.sub("XXX+", NAME, options.operands[0]) if options.operands else f"tmp.{NAME}"
    directories = [directory for directory in options.values("-p --tmpdir") if directory]
    in_temporary = not options.operands or options.has("-t --tmpdir")
    directory = f"{directories[-1]}/" if directories else "/tmp/" if in_temporary else ""
    return directory + name + "".join(options.values("--suffix"))


def _date(_: Command, arguments: tuple[str, ...]) -> str:
    layouts = [argument for argument in arguments if argument.startswith("+") or is_unknown(argument)]
    return NAME if all(re.fullmatch(r"\+%[\w%:.+-]*", layout) for layout in layouts) else UNKNOWN


def _translated(command: Command, arguments: tuple[str, ...]) -> str:
    """A generated name stays one if some of it is dropped, or its letter case is changed."""
    harmless = arguments[:1] == ("-d",) or arguments[-1:] in (("a-z",), ("A-Z",), ("[:lower:]",), ("[:upper:]",))
    return NAME if harmless and command.feed and command.feed.text == NAME else UNKNOWN


def _numbers(_: Command, arguments: tuple[str, ...]) -> str:
    return NAME if all(argument.isdigit() or argument in (NAME, "-w") for argument in arguments) else UNKNOWN


def _count(_: Command, arguments: tuple[str, ...]) -> str:
    return UNKNOWN if read_options(arguments).operands else NAME


def _directory(command: Command) -> str:
    return command.directories[0] if len(command.directories) == 1 else UNKNOWN


def _path_part(command: Command, arguments: tuple[str, ...]) -> str:
    options = read_options(arguments)
    if not options.operands or any(map(is_unknown, options.operands)):
        return UNKNOWN
    path, *suffix = options.operands
    if command.program in ("realpath", "readlink"):
        whole = not options.given if command.program == "realpath" else options.has("-f -m")
        return joined_path(_directory(command), path) if whole and not suffix and len(options.given) < 2 else UNKNOWN
    directory, name = posixpath.split(path.rstrip("/") or "/")
    if options.given or len(suffix) > 1:
        return UNKNOWN
    if command.program == "dirname":
        anchor = not directory and not name.isascii() and is_exact(name)
        return UNKNOWN if suffix else f"{path}/.." if anchor else path if name == DEEP else directory or "."
    return name.removesuffix("".join(suffix)) or name if name.isascii() or STAR in name or ANY in name else NAME


_PRINTERS: dict[str, Callable[[Command, tuple[str, ...]], str]] = {
    "echo": _echo,
    "printf": _printf,
    "cat": _cat,
    "find": _find,
    "ls": _ls,
    "git": _git,
    "mktemp": _mktemp,
    "date": _date,
    "seq": _numbers,
    "tr": _translated,
    "wc": _count,
    "pwd": lambda command, _: _directory(command),
    **dict.fromkeys(("sort", "uniq", "head", "tail", "tac", "shuf"), _filter),
    **dict.fromkeys(("basename", "dirname", "realpath", "readlink"), _path_part),
}
