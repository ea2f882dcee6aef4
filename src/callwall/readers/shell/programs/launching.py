"""What a command starts in its turn: the command behind a wrapper, or a script for another shell."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from callwall.readers.activity import Command
from callwall.readers.marks import DEEP, HOME, SPLIT, UNKNOWN, is_unknown, unglobbed
from callwall.readers.shell.programs.find import VALUED_TESTS, name_glob, read_find
from callwall.readers.shell.programs.options import read_options
from callwall.readers.shell.programs.wrappers import (
    GIT_OPTIONS,
    GLOBAL_OPTIONS,
    SCRIPT_OPTIONS,
    SSH_OPTIONS,
    WITH_SUBCOMMANDS,
    WRAPPERS,
    Wrapper,
)

SHELLS = frozenset(("sh", "bash", "rbash", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "yash", "fish", "csh", "tcsh"))
_GIT_SCRIPT_SETTING = (
    r"(?is)(?:core\.(?:pager|editor|sshcommand|fsmonitor)|sequence\.editor|diff\.external|pager\.\w+)=(.*)"
    r"|[\w.-]+=!(.*)"
)
_SSH_SCRIPT_SETTING = r"(?is)(?:proxy|local|remote|knownhosts)command[ =](.*)"


class Launch(Struct, gc=False):
    """A command's words, or else a script and its positional parameters."""

    words: Sequence[str] = ()
    script: str | None = None
    environment: dict[str, str] = {}
    directory: str | None = None
    contained: bool = False
    keeps_feed: bool = True


UNKNOWN_LAUNCH = Launch((SPLIT,))


def launches(command: Command) -> Iterable[Launch]:
    program = command.program or ""
    if launcher := _LAUNCHERS.get(program):
        return launcher(command)
    if program in SCRIPT_OPTIONS:
        return _option_scripts(program, command.words[1:])
    wrapping = find_wrapper(command)
    return _wrapped(command, *wrapping) if wrapping else ()


def find_wrapper(command: Command) -> tuple[Wrapper, Sequence[str]] | None:
    """The wrapper, and the words that follow its name and subcommands."""
    name, arguments = command.program or "", list(command.words[1:])
    if name in WITH_SUBCOMMANDS:
        for _ in range(2):
            operands = read_options(arguments, GLOBAL_OPTIONS, leading=True).operands
            if operands and name not in WRAPPERS:
                name, arguments = f"{name} {operands[0]}", operands[1:]
    wrapper = WRAPPERS.get(name) or (WRAPPERS.get(name[1:]) if name in ("gtimeout", "genv", "gtime") else None)
    return (wrapper, arguments) if wrapper else None


def split_wrapped(wrapper: Wrapper, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """A wrapper's own words, and those of the command that it starts."""
    valued = f"{wrapper.valued} {wrapper.script} {wrapper.directory}"
    rest = read_options(arguments, valued, leading=True).operands
    if wrapper.skips:
        rest = read_options(rest[wrapper.skips :], valued, leading=True).operands
    return list(arguments[: len(arguments) - len(rest)]), rest


def quoted(words: Iterable[str]) -> str:
    """Script text that expands to these words again."""
    return " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)


def fed_script(command: Command) -> list[Launch]:
    """What a shell runs from its standard input."""
    if command.feed is None:
        return []
    script = Launch(script=f"{command.feed.text}\n", keeps_feed=False)
    return [script, UNKNOWN_LAUNCH] if command.feed.piped else [script]


def script_file(command: Command, path: str) -> list[Launch]:
    """A script file is not read, but a pipe or a descriptor is no file."""
    if re.search(r"(^|/)(stdin|fd/+\d+)$", path) or ("dev/" in path and not path.isascii()):
        return fed_script(command) if command.feed and path.endswith(("stdin", "/0")) else [UNKNOWN_LAUNCH]
    return [UNKNOWN_LAUNCH] if SPLIT in path or (command.feed and is_unknown(path)) else []


def _wrapped(command: Command, wrapper: Wrapper, arguments: Sequence[str]) -> Iterator[Launch]:
    own, words = split_wrapped(wrapper, arguments)
    if command.program in ("su", "runuser") and not {"-u", "--user"} & {*own}:
        own, words = [word for word in arguments if word != "--"], []
    options = read_options(own, f"{wrapper.valued} {wrapper.script} {wrapper.directory}")
    if options.has(wrapper.idle):
        return
    if any(SPLIT in word for word in own):
        yield UNKNOWN_LAUNCH
    directory = next(reversed(options.values(wrapper.directory)), None)
    if command.program in ("sudo", "su") and (options.has("-i -l --login") or "-" in own):
        directory = HOME
    scripts = options.values(wrapper.script)
    for script in scripts:
        yield Launch(script=script, directory=directory)
    if command.program == "env" and options.has("-S --split-string"):
        yield Launch(["env", *_split_string(own), *words], directory=directory)
        return
    words = options.values("--entrypoint") + words
    assigned = 0
    while wrapper.assigns and assigned < len(words) and ("=" in words[assigned][1:] or words[assigned] == "-"):
        assigned += 1
    if wrapper.joins and words:
        yield Launch(script=unglobbed(" ".join(words)), directory=directory)
    if wrapper.joins and not options.has("-x -e --exec"):
        assigned = len(words)
    if words[assigned:]:
        if any(SPLIT in word for word in words[:assigned]):
            yield UNKNOWN_LAUNCH
        environment = dict(word.partition("=")[::2] for word in words[:assigned])
        yield Launch(words[assigned:], None, environment, directory, wrapper.contained)
    elif not scripts and not words and (wrapper.shell == "*" or options.has(wrapper.shell)):
        yield from fed_script(command)


def _split_string(own: list[str]) -> list[str]:
    """`env -S` has quotes, but escapes, variables and comments of its own."""
    import shlex

    options = read_options(own, f"{WRAPPERS['env'].valued} -C")
    text, *more = options.values("-S --split-string")
    if more or options.given[-1][1] != text or is_unknown(text) or re.search(r"[\\$#\v\f]", text):
        return [SPLIT]
    try:
        return shlex.split(text) if len(text) < 10_000 else [SPLIT]
    except ValueError:
        return [SPLIT]


def _option_scripts(name: str, arguments: Sequence[str]) -> list[Launch]:
    names = SCRIPT_OPTIONS.get(name, "")
    scripts = read_options(arguments, f"{names} -f" if name == "tar" else names).values(names)
    scripts += [word.partition("exec=")[2] for word in arguments if name == "tar" and "exec=" in word]
    return [Launch(script=script) for script in scripts]


def _shell(command: Command) -> list[Launch]:
    remaining, letters = iter(command.words[1:]), ""
    operands: list[str] = []
    for word in remaining:
        if SPLIT in word or (word[:1] in "-+" and is_unknown(word)):
            return [UNKNOWN_LAUNCH]
        if word in ("-", "--") or not word.startswith(("-", "+")):
            operands = [*remaining] if word in ("-", "--") else [word, *remaining]
        elif word.startswith("--command="):
            return [Launch(script=word.partition("=")[2])]
        elif word.startswith("--"):
            letters += "c" * (word == "--command")
            if word in ("--rcfile", "--init-file") and (hidden := script_file(command, next(remaining, ""))):
                return hidden
        else:
            letters += word
            if any(SPLIT in next(remaining, "") for letter in word if letter in "oO"):
                return [UNKNOWN_LAUNCH]
    if "c" in letters:
        return [Launch(operands[1:], operands[0])] if operands else []
    if "s" in letters or not operands:
        return fed_script(command)
    # An unknown first word may be `-c`.
    return [UNKNOWN_LAUNCH] if operands[0][:1] == UNKNOWN and operands[1:] else script_file(command, operands[0])


def _windows_shell(command: Command) -> list[Launch]:
    """Their scripts are read as if they were bash, which finds the plain commands in them."""
    for at, word in enumerate(command.words):
        switch = word.lower()
        if switch in ("/c", "//c", "/k") or (len(switch) > 1 and "-command".startswith(switch)):
            return [Launch(script=" ".join(command.words[at + 1 :])), *fed_script(command)]
        if switch == "-ec" or (len(switch) > 1 and "-encodedcommand".startswith(switch)):
            return [UNKNOWN_LAUNCH]
    return fed_script(command)


def _ssh(command: Command) -> Iterator[Launch]:
    own, words = split_wrapped(Wrapper(SSH_OPTIONS, skips=1), command.words[1:])
    if any(SPLIT in word for word in own):
        yield UNKNOWN_LAUNCH
    for setting in read_options(own, SSH_OPTIONS).values("-o"):
        if found := re.match(_SSH_SCRIPT_SETTING, setting):
            yield Launch(script=found[1])
    if words:
        yield Launch(script=unglobbed(" ".join(words)), directory=HOME)
    else:
        yield from fed_script(command)


def _find(command: Command) -> Iterator[Launch]:
    find = read_find(command.words[1:])
    # An expansion counts as a possible `-exec` where a test would stand, not as a directory or a test's value.
    if any(SPLIT in word and before not in VALUED_TESTS for before, word in pairwise(["", *find.tests])):
        yield UNKNOWN_LAUNCH
    moves = "-execdir" in find.tests or "-okdir" in find.tests
    for words in find.commands:
        for path in find.found:
            directory = path.rpartition(DEEP)[0] + DEEP if moves else None
            shown = "." + (path.rpartition(DEEP)[2] or f"/{DEEP}") if directory else path
            yield Launch([word.replace("{}", shown) for word in words], directory=directory)


def _fd(command: Command) -> Iterator[Launch]:
    words = command.words
    at = next((at for at, word in enumerate(words) if word in ("-x", "-X", "--exec", "--exec-batch")), 0)
    if at:
        pattern, *directories = read_options(words[1:at], "-e -t -d -E --extension --type --exclude").operands or [""]
        for directory in directories or ["."]:
            yield _filled(
                words[at + 1 :], "{}", f"{directory}/{DEEP}{name_glob(pattern.strip('^$.') and pattern.strip('^$'))}"
            )


def _filled(words: Sequence[str], placeholder: str, item: str) -> Launch:
    if any(placeholder in word for word in words):
        return Launch([word.replace(placeholder, item) for word in words], keeps_feed=False)
    return Launch([*words, item], keeps_feed=False)


def _fed_items(command: Command, *, lines: bool) -> list[str]:
    text = command.feed.text if command.feed else UNKNOWN
    if is_unknown(text) or any(char in text for char in "'\"\\"):
        return [UNKNOWN if lines else SPLIT]
    return [line.strip() for line in text.split("\n")] if lines else text.split()


def _xargs(command: Command) -> Iterator[Launch]:
    valued = "-a -d -E -I -J -L -n -P -R -S -s --arg-file --delimiter --max-args --max-procs --max-chars"
    options = read_options(command.words[1:], valued, leading=True, attached="-i -e -l")
    if any(SPLIT in value for _, value in options.given):
        yield UNKNOWN_LAUNCH
    placeholders = options.values("-I -J -i --replace")
    items = _fed_items(command, lines=bool(placeholders))
    if options.has("-a --arg-file") or any(value not in ("\n", "\\n") for value in options.values("-d --delimiter")):
        items = [UNKNOWN if placeholders else SPLIT]
    words = options.operands or ["echo"]
    if not placeholders:
        yield Launch([*words, *items], keeps_feed=options.has("-a --arg-file"))
    for item in items if placeholders else ():
        yield Launch([word.replace(placeholders[-1] or "{}", item) for word in words], keeps_feed=False)


def _parallel(command: Command) -> Iterator[Launch]:
    options = read_options(command.words[1:], "-a -j -n -N -L -P -S --jobs --max-args --colsep --joblog", leading=True)
    words = options.operands
    at = next((at for at, word in enumerate(words) if word.startswith(":::")), len(words))
    items = words[at + 1 :] or _fed_items(command, lines=True)
    if any(word.startswith(":::") for word in items) or "::::" in words or options.has("-a -I -n -N -X -m"):
        items = [SPLIT]
    layout = re.sub(r"\{[\d./#%]+\}", UNKNOWN, " ".join(words[:at]))
    for item in items:
        yield Launch(script=" ".join(_filled([layout], "{}", quoted([item])).words) if at else item, keeps_feed=False)


def _git(command: Command) -> Iterator[Launch]:
    options = read_options(command.words[1:], GIT_OPTIONS, leading=True)
    action, *arguments = options.operands or [""]
    settings = options.values("-c")
    if action == "config":
        settings.append("=".join(read_options(arguments, "-f --file").operands[-2:]))
    for setting in settings:
        name, _, value = setting.partition("=")
        if found := re.match(_GIT_SCRIPT_SETTING, setting):
            yield Launch(
                script=f"{found[1] or found[2] or ':'} {quoted(arguments) if name == f'alias.{action}' else ''}"
            )
        elif name.lower().startswith("alias."):
            yield Launch(script=f"git {value} {quoted(arguments) if action != 'config' else ''}")
    yield from _option_scripts(f"git {action}", arguments)
    inner = read_options(arguments, leading=True).operands
    if (action, *inner[:1]) == ("submodule", "foreach"):
        yield Launch(script=" ".join(read_options(inner[1:], leading=True).operands), directory=DEEP)
    elif (action, *inner[:1]) == ("bisect", "run"):
        yield Launch(inner[1:])


def _tmux(command: Command) -> Iterator[Launch]:
    action, *arguments = read_options(command.words[1:], "-L -S -f", leading=True).operands or [""]
    operands = read_options(arguments, "-c -e -F -l -n -p -s -t -x -y", leading=True).operands
    if action.startswith("send"):
        yield Launch(script=" ".join("\n" if key in ("Enter", "C-m", "C-c") else key for key in operands))
    elif operands and action.startswith(("new", "split", "respawn", "run")):
        yield Launch(operands) if operands[1:] else Launch(script=operands[0])


def _awk(command: Command) -> Iterator[Launch]:
    """Only a literal command is read; `system` with anything else, and a pipe into a shell, are unknown."""
    for word in command.words[1:]:
        for call in re.finditer(r'\bsystem\s*\((?:\s*"([^"\\]*)"\s*\))?', word) if "system" in word else ():
            yield UNKNOWN_LAUNCH if call[1] is None else Launch(script=call[1])
        if "|" in word and re.search(r'\|\s*"[\w/]{0,20}sh"', word):
            yield UNKNOWN_LAUNCH


def _sed(command: Command) -> list[Launch]:
    """GNU sed's `e`, as a command or after `s///`, hands text to a shell."""
    options = read_options(command.words[1:], "-e -f -l --expression --file", attached="-i")
    for script in options.values("-e --expression") or options.operands[:1]:
        flags = script.rpartition(script[1])[2] if script.startswith("s") and script[1:] else ""
        if re.fullmatch(r"[gpiImM\d]*e[gpiImM\d]*", flags) or re.match(r"[\d$,]*+e(?:\s|$)", script):
            return [UNKNOWN_LAUNCH]
    return []


def _interpreter(command: Command) -> list[Launch]:
    """With no program of its own, it runs whatever is piped into it. A script file is not unknown."""
    piped = command.feed and command.feed.piped and not command.feed.saved and is_unknown(command.feed.text)
    return [UNKNOWN_LAUNCH] if piped and command.words[1:2] in ((), ("-",), ("/dev/stdin",)) else []


def _python(command: Command) -> list[Launch]:
    """`python -m twine upload` runs twine."""
    options = read_options(command.words[1:], "-c -W -X", leading=True, attached="-m")
    if not options.has("-m"):
        return _interpreter(command)
    at = next(at for at, word in enumerate(command.words) if word.startswith("-") and "m" in word)
    attached = command.words[at].partition("m")[2]
    return [Launch([*filter(None, [attached]), *command.words[at + 1 :]])]


def _source(command: Command) -> list[Launch]:
    operands = read_options(command.words[1:], leading=True).operands
    return script_file(command, operands[0].replace(SPLIT, UNKNOWN)) if operands else []


_LAUNCHERS: dict[str, Callable[[Command], Iterable[Launch]]] = {
    **dict.fromkeys(SHELLS, _shell),
    **dict.fromkeys(("pwsh", "powershell", "cmd"), _windows_shell),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("at", "batch"), fed_script),
    **dict.fromkeys(("find", "gfind"), _find),
    **dict.fromkeys(("fd", "fdfind"), _fd),
    **dict.fromkeys(("xargs", "gxargs"), _xargs),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), _awk),
    **dict.fromkeys(("python", "python3", "py", *(f"python3.{minor}" for minor in range(6, 20))), _python),
    **dict.fromkeys(("sed", "gsed"), _sed),
    **dict.fromkeys(("node", "perl", "ruby", "php"), _interpreter),
    "ssh": _ssh,
    "parallel": _parallel,
    "git": _git,
    "tmux": _tmux,
}
