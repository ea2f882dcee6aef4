"""What a command starts in its turn: the command behind a wrapper, or a script for another shell."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from callwall.readers.activity import Command, program_name
from callwall.readers.marks import DEEP, HOME, INHERITED, SPLIT, UNKNOWN, is_unknown, origins, unglobbed
from callwall.readers.shell.programs.find import VALUED_TESTS, name_glob, read_find
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.options import Options, read_options
from callwall.readers.shell.programs.sed import runs_commands
from callwall.readers.shell.programs.table import find_program
from callwall.readers.shell.programs.windows_shells import launched_script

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
    file: str | None = None  # in place of both, a script file
    language: str = "shell"  # of the script or the file


UNKNOWN_LAUNCH = Launch((SPLIT,))


def launches(invocation: Invocation) -> Iterable[Launch]:
    program = invocation.program
    if launcher := _LAUNCHERS.get(invocation.root.reader):
        return launcher(invocation)
    if program.operands == "command" or invocation.wrapped:
        return _wrapped(invocation)
    return _code(invocation) if program.language else _option_scripts(invocation)


def quoted(words: Iterable[str]) -> str:
    """Script text that expands to these words again."""
    return " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)


def fed_script(command: Command) -> list[Launch]:
    """What a shell runs from its standard input."""
    if command.feed is None:
        return [Launch(file=path) for path in command.reads]
    script = Launch(script=f"{command.feed.text}\n", keeps_feed=False)
    return [script, UNKNOWN_LAUNCH] if command.feed.piped else [script]


def script_file(command: Command, path: str, arguments: Sequence[str] = ()) -> list[Launch]:
    """A script file is not unknown, but a pipe or a descriptor is no file."""
    if re.search(r"(^|/)(stdin|fd/+\d+)$", path) or ("dev/" in path and not path.isascii()):
        fed = fed_script(command) if command.feed and path.endswith(("stdin", "/0")) else []
        return fed or [Launch(file=path), UNKNOWN_LAUNCH]
    return [UNKNOWN_LAUNCH] if SPLIT in path or (command.feed and is_unknown(path)) else [Launch(arguments, file=path)]


def _wrapped(invocation: Invocation) -> Iterator[Launch]:
    command, wrapper, options, words = invocation.command, invocation.program, invocation.options, invocation.wrapped
    own = invocation.arguments
    if command.program in ("su", "runuser") and not options.has("-u --user"):
        own, words = [word for word in command.words[1:] if word != "--"], []
        options = read_options(own, wrapper.valued)
    if options.has(wrapper.idle):
        return
    if any(SPLIT in word for word in own):
        yield UNKNOWN_LAUNCH
    levels = (*invocation.outer, (wrapper, options))
    directory = next((path for entry, given in levels[::-1] for path in given.values(entry.directory)[::-1]), None)
    if command.program in ("sudo", "su") and (options.has("-i -l --login") or "-" in own):
        directory = HOME
    scripts = options.values(wrapper.script)
    for script in scripts:
        yield Launch(script=script, directory=directory)
    if command.program == "env" and options.has("-S --split-string"):
        yield Launch(["env", *_split_string(options), *words], directory=directory)
        return
    words = options.values("--entrypoint") + words
    if command.program == "uv" and words[:1] == ["-"]:
        words = ["python", *words]
    joins, contained, assigned = "joins" in wrapper.traits, "contained" in wrapper.traits, 0
    while (
        "assigns" in wrapper.traits and assigned < len(words) and ("=" in words[assigned][1:] or words[assigned] == "-")
    ):
        assigned += 1
    if joins and words:
        yield Launch(script=unglobbed(" ".join(words)), directory=directory)
    if joins and not options.has("-x -e --exec"):
        assigned = len(words)
    if words[assigned:]:
        if any(SPLIT in word for word in words[:assigned]):
            yield UNKNOWN_LAUNCH
        environment = dict(word.partition("=")[::2] for word in words[:assigned])
        yield Launch(words[assigned:], None, environment, directory, contained)
        if later := _past_a_value(invocation):
            yield Launch(later, None, environment, directory, contained)
    elif not scripts and not words and options.has(wrapper.shell):
        yield from fed_script(command)


def _past_a_value(invocation: Invocation) -> list[str]:
    """The command, if its first word is rather the value of an option that the table does not list."""
    words = invocation.wrapped
    if (
        0 not in invocation.options.unsure
        or not invocation.arguments[-1:]
        or find_program(program_name(words[0]) or "")
    ):
        return []
    later = read_options(words[1:], invocation.program.valued, leading=True).operands
    long = invocation.arguments[-1].startswith("--") and invocation.arguments[-1] != "--"
    return later if long and later and find_program(program_name(later[0]) or "") else []


def _split_string(options: Options) -> list[str]:
    """`env -S` has quotes, but escapes, variables and comments of its own."""
    import shlex

    text, *more = options.values("-S --split-string")
    if more or options.given[-1][1] != text or is_unknown(text) or re.search(r"[\\$#\v\f]", text):
        return [SPLIT]
    try:
        return shlex.split(text) if len(text) < 10_000 else [SPLIT]
    except ValueError:
        return [SPLIT]


def _option_scripts(invocation: Invocation) -> list[Launch]:
    scripts = invocation.options.values(invocation.program.script)
    if invocation.root.reader == "tar":
        scripts += [word.partition("exec=")[2] for word in invocation.arguments if "exec=" in word]
    scripts += invocation.options.operands if invocation.program.operands == "scripts" else []
    return [Launch(script=script, contained="contained" in invocation.program.traits) for script in scripts]


def _shell(invocation: Invocation) -> list[Launch]:
    command = invocation.command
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
            if (
                word in ("--rcfile", "--init-file")
                and (hidden := script_file(command, next(remaining, "")))[-1].file is None
            ):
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
    if operands[0][:1] == UNKNOWN and operands[1:] and "/" not in operands[0]:
        return [UNKNOWN_LAUNCH]
    return [] if "n" in letters else script_file(command, operands[0], operands[1:])


def _windows_shell(invocation: Invocation) -> list[Launch]:
    command, language = invocation.command, invocation.program.language
    fed = [launch if launch.words else replace(launch, language=language) for launch in fed_script(command)]
    script = launched_script(command.program or "", command.words[1:], None)
    inline = [Launch(script=script[1], language=language)] if script else []
    return inline + fed + [Launch(file=path, language=language) for path in invocation.action[:1]]


def _ssh(ssh: Invocation) -> Iterator[Launch]:
    if any(SPLIT in word for word in ssh.arguments):
        yield UNKNOWN_LAUNCH
    for setting in ssh.options.values("-o"):
        if found := re.match(_SSH_SCRIPT_SETTING, setting):
            yield Launch(script=found[1])
    if ssh.wrapped:
        yield Launch(script=unglobbed(" ".join(ssh.wrapped)), directory=HOME)
    else:
        yield from fed_script(ssh.command)


def _find(invocation: Invocation) -> Iterator[Launch]:
    find = read_find(invocation.command.words[1:])
    # An expansion counts as a possible `-exec` where a test would stand, not as a directory or a test's value.
    if any(SPLIT in word and before not in VALUED_TESTS for before, word in pairwise(["", *find.tests])):
        yield UNKNOWN_LAUNCH
    moves = "-execdir" in find.tests or "-okdir" in find.tests
    for words in find.commands:
        for path in find.found:
            directory = path.rpartition(DEEP)[0] + DEEP if moves else None
            shown = "." + (path.rpartition(DEEP)[2] or f"/{DEEP}") if directory else path
            yield Launch([word.replace("{}", shown) for word in words], directory=directory)


def _fd(fd: Invocation) -> Iterator[Launch]:
    words = fd.command.words
    at = next((at for at, word in enumerate(words) if word in ("-x", "-X", "--exec", "--exec-batch")), 0)
    if at:
        pattern, *directories = read_options(words[1:at], fd.program.valued).operands or [""]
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
        return [(UNKNOWN if lines else SPLIT) + origins(text).replace(INHERITED, "")]
    return [line.strip() for line in text.split("\n")] if lines else text.split()


def _xargs(xargs: Invocation) -> Iterator[Launch]:
    command, options = xargs.command, xargs.options
    if any(SPLIT in value for _, value in options.given):
        yield UNKNOWN_LAUNCH
    placeholders = options.values("-I -J -i --replace")
    items = _fed_items(command, lines=bool(placeholders))
    if options.has("-a --arg-file") or any(value not in ("\n", "\\n") for value in options.values("-d --delimiter")):
        items = [UNKNOWN if placeholders else SPLIT]
    words = xargs.wrapped or ["echo"]
    if not placeholders:
        yield Launch([*words, *items], keeps_feed=options.has("-a --arg-file"))
    for item in items if placeholders else ():
        yield Launch([word.replace(placeholders[-1] or "{}", item) for word in words], keeps_feed=False)


def _parallel(parallel: Invocation) -> Iterator[Launch]:
    command, options, words = parallel.command, parallel.options, parallel.wrapped
    words = words and (_past_a_value(parallel) or words)
    at = next((at for at, word in enumerate(words) if word.startswith(":::")), len(words))
    items = words[at + 1 :] or _fed_items(command, lines=True)
    if any(word.startswith(":::") for word in items) or "::::" in words or options.has("-a -I -n -N -X -m"):
        items = [SPLIT]
    layout = re.sub(r"\{[\d./#%]+\}", UNKNOWN, " ".join(words[:at]))
    for item in items:
        yield Launch(script=" ".join(_filled([layout], "{}", quoted([item])).words) if at else item, keeps_feed=False)


def _git(git: Invocation) -> Iterator[Launch]:
    action, arguments = "".join(git.action[:1]), git.arguments if git.outer else ()
    settings = (git.outer[0][1] if git.outer else git.options).values("-c")
    if action == "config":
        settings.append("=".join(git.options.operands[-2:]))
    for setting in settings:
        name, _, value = setting.partition("=")
        if found := re.match(_GIT_SCRIPT_SETTING, setting):
            yield Launch(
                script=f"{found[1] or found[2] or ':'} {quoted(arguments) if name == f'alias.{action}' else ''}"
            )
        elif name.lower().startswith("alias."):
            yield Launch(script=f"git {value} {quoted(arguments) if action != 'config' else ''}")
    yield from _option_scripts(git)
    inner = read_options(arguments, leading=True).operands if action in ("submodule", "bisect") else []
    if (action, *inner[:1]) == ("submodule", "foreach"):
        yield Launch(script=" ".join(read_options(inner[1:], leading=True).operands), directory=DEEP)
    elif (action, *inner[:1]) == ("bisect", "run"):
        yield Launch(inner[1:])


def _tmux(tmux: Invocation) -> Iterator[Launch]:
    action = "".join(tmux.action[:1])
    operands = read_options(tmux.arguments, tmux.program.valued, leading=True).operands
    if action.startswith("send"):
        yield Launch(script=" ".join("\n" if key in ("Enter", "C-m", "C-c") else key for key in operands))
    elif operands and action.startswith(("new", "split", "respawn", "run")):
        yield Launch(operands) if operands[1:] else Launch(script=operands[0])


def _awk(awk: Invocation) -> Iterator[Launch]:
    """Only a literal command is read; `system` with anything else, and a pipe into a shell, are unknown."""
    for word in awk.arguments:
        for call in re.finditer(r'\bsystem\s*\((?:\s*"([^"\\]*)"\s*\))?', word) if "system" in word else ():
            yield UNKNOWN_LAUNCH if call[1] is None else Launch(script=call[1])
        if "|" in word and re.search(r'\|\s*"[\w/]{0,20}sh"', word):
            yield UNKNOWN_LAUNCH


def _code(invocation: Invocation) -> list[Launch]:
    """An interpreter's program. With none of its own, it runs whatever is piped into it."""
    program, options, feed = invocation.program, invocation.options, invocation.command.feed
    language, operands = program.language, options.operands
    if code := operands[:1] if program.operands == "code" else options.values(program.code):
        return [Launch(operands, "\n".join(code), language=language)]
    if operands[:1] not in ([], ["-"], ["/dev/stdin"]):
        return [Launch(operands[1:], file=operands[0], language=language)]
    if feed is None:
        return [Launch(file=path, language=language) for path in invocation.command.reads]
    if feed.piped and is_unknown(feed.text):
        return [Launch(file=feed.text, language=language), *[UNKNOWN_LAUNCH] * (not feed.saved)]
    return [Launch(operands[1:], feed.text, language=language)]


def _python(python: Invocation) -> list[Launch]:
    """`python -m twine upload` runs twine."""
    if not python.options.has("-m"):
        return _code(python)
    words = python.command.words
    at = next(at for at, word in enumerate(words) if word.startswith("-") and "m" in word)
    return [Launch([*filter(None, [words[at].partition("m")[2]]), *words[at + 1 :]])]


def _source(source: Invocation) -> list[Launch]:
    operands = source.options.operands
    return script_file(source.command, operands[0].replace(SPLIT, UNKNOWN), operands[1:]) if operands else []


def _apply_patch(invocation: Invocation) -> list[Launch]:
    feed = invocation.command.feed
    return [Launch(script="\n".join(invocation.arguments) or (feed.text if feed else UNKNOWN), language="patch")]


_LAUNCHERS: dict[str, Callable[[Invocation], Iterable[Launch]]] = {
    "apply_patch": _apply_patch,
    "awk": _awk,
    "fd": _fd,
    "fed_script": lambda invocation: fed_script(invocation.command),
    "find": _find,
    "git": _git,
    "parallel": _parallel,
    "python": _python,
    "sed": lambda sed: [UNKNOWN_LAUNCH] * runs_commands(sed),
    "shell": _shell,
    "source": _source,
    "ssh": _ssh,
    "tmux": _tmux,
    "windows_shell": _windows_shell,
    "xargs": _xargs,
}
