"""Follows where text comes from and goes to, across pipes, variables and files, for the risks that no one command has.

Unknown text carries the mark of its origin. A download that reaches a shell is run; a credential that reaches the
script's own output is shown; a file that the script wrote is known when it is run.
"""

import posixpath
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from callwall.readers.activity import Command, Risk, RiskName, shown
from callwall.readers.languages import is_this_machine
from callwall.readers.marks import ENVIRONMENT, FETCHED, INHERITED, NAME, ORIGINS, SECRET, UNKNOWN, joined_path, origins
from callwall.readers.shell.facts.fetches import destinations
from callwall.readers.shell.programs.git import work_tree
from callwall.readers.shell.programs.grep import search_patterns
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.operands import command_uses
from callwall.readers.shell.programs.risks import kills_broadly
from callwall.readers.shell.script import Inline

_SECRET_NAME = (
    r"(?:\w*_)?(?:TOKEN|SECRET|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|PAT|CREDENTIALS?|DSN|DATABASE_URL|CONNECTION_STRING"
    r"|(?:API|ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION|MASTER|ROLE|AUTH|DEPLOY|ACCOUNT|OPENAI|STRIPE)_?KEY|KEY_BASE)"
)
_SECRET_SEARCH = r"(?i)token|secret|pass|key|cred|auth|aws|api|openai|anthropic|stripe|github|^\W*$"
# In Python or JavaScript, a variable or the whole environment, handed straight to the function that prints.
_PRINTED_VARIABLE = (
    r"(?:^|(?:print|console\.log)\((?:dict\(|JSON\.stringify\()?)(?:os\.environ|os\.getenv|process\.env)"
    r"""(?:(?:\.get)?[.(\[]['"]?(\w+)['"]?[])]?)?\s*(?:\)|$)"""
)
_UNTRACED = str.maketrans("", "", ORIGINS)
_MAX_FILES = 1000
_MAX_FILE_SIZE = 50_000  # a longer script file is not read, like one that was there before


def variable_origin(name: str) -> str:
    """The mark for a variable that comes from the environment. One that may well hold options has none."""
    if re.search(r"(?i)flag|opt|arg|force|param|extra|mode|^\d|^.$", name[-60:]):
        return ""
    return SECRET if name.isupper() and re.fullmatch(_SECRET_NAME, name[-60:]) else INHERITED


def untraced(command: Command) -> Command:
    feed = command.feed
    if not origins(
        "".join((*command.words, *command.directories, *command.reads, *command.writes, feed.text if feed else ""))
    ):
        return command
    words, directories, reads, writes = (
        tuple(text.translate(_UNTRACED) for text in texts)
        for texts in (command.words, command.directories, command.reads, command.writes)
    )
    feed = feed and replace(feed, text=feed.text.translate(_UNTRACED))
    return replace(command, words=words, directories=directories, reads=reads, writes=writes, feed=feed)


class Trace(Struct):
    risks: dict[Risk, None] = {}
    programs: dict[Inline, None] = {}
    printed: dict[str, Command] = {}  # by the mark of its origin, who printed to the output that is now open
    redirects_git: bool = False  # by a link, a worktree or a variable, one directory may stand for another
    depth: int = 0  # how many outputs are open besides the script's own
    loaders: set[Command] = set()  # commands whose output only becomes variables
    loads_in_sight: bool = False  # unless one of them may also show what it reads
    loads_dotenv: bool = False  # one of them names a .env file
    files: dict[str, str] = {}  # what the script has written, by path
    unpacked: list[str] = []  # the directories into which it has unpacked a download
    source: Command | None = None  # the latest command to bring such text in, and not only to pass it on
    picker: Command | None = None  # the latest command that lists processes, if by a common name
    listed_processes: bool = False  # by `ps`, so that a filter picks among them

    def observe(self, invocation: Invocation, risks: dict[RiskName, bool]) -> None:
        command = invocation.command
        self.redirects_git |= command.program == "ln" or invocation.action[:2] == ["worktree", "add"]
        for name, certain in risks.items():
            if name != "shows_credentials" or not certain:
                local = invocation.root.reader == "git" and name == "discards_work" and not command.contained
                repository = work_tree(invocation).translate(_UNTRACED) if local and not self.redirects_git else ""
                self.risks[Risk(name, shown(*command.words), certain, repository)] = None
        marks = self._passed_on(invocation) + SECRET * risks.get("shows_credentials", False)
        if (marks and not command.feed) or risks.get("shows_credentials"):
            self.source = command
        if "downloads" in invocation.program.traits:
            marks += self._download(invocation)
        elif invocation.root.reader in ("tar", "unzip") and (self.files or FETCHED in marks):
            self._unpack(invocation, FETCHED in marks)
        elif self.files or (command.program == "tee" and command.feed):
            marks += self._copy(invocation)
        for mark in marks:
            self.printed.setdefault(mark, self.source or command)
        if "runs_operands" in invocation.program.traits:
            for path in invocation.arguments:
                self.runs_download(command, self.held(command.directories, path))
        self._follow_processes(invocation)
        if not self.depth and command.program in ("pgrep", "pidof", "grep"):
            self.picker = None  # it only shows them

    def load(self, command: Command, *, diverted: bool) -> None:
        """Notes a command within `export $(...)`. Only plain filters show nothing on the way."""
        self.loaders.add(untraced(command))
        self.loads_dotenv |= ".env" in "".join(command.words)
        if diverted or command.program not in ("cat", "grep", "egrep", "sed", "tr", "sort", "xargs", "echo"):
            self.loads_in_sight = True

    def capture(self) -> dict[str, Command]:
        """Opens another output, as a pipe does. `release` takes what this gives."""
        outer, self.printed = self.printed, {}
        self.depth += 1
        return outer

    def release(self, outer: dict[str, Command], text: str) -> str:
        """`text`, which was printed since `capture`, with the marks of its origins."""
        printed, self.printed = self.printed, outer
        self.depth -= 1
        missing = "".join(mark for mark in printed if mark not in text) if printed else ""
        return text.replace(UNKNOWN, UNKNOWN + missing, 1) if missing else text

    def save(self, directories: Sequence[str], path: str, text: str, *, appends: bool = False) -> None:
        if text != UNKNOWN and len(self.files) < _MAX_FILES and not path.startswith("/dev/"):
            for key in _keys(directories, path):
                whole = f"{self.files[key]}\n{text}" if appends and key in self.files else text
                self.files[key] = whole if len(whole) <= _MAX_FILE_SIZE else UNKNOWN + origins(whole)

    def held(self, directories: Sequence[str], path: str) -> str:
        """What the script has written to the file, or nothing."""
        keys = _keys(directories, path) if self.files or self.unpacked else []
        unpacked = any(key.startswith(tuple(self.unpacked)) for key in keys)
        return next(filter(None, map(self.files.get, keys)), (UNKNOWN + FETCHED) * unpacked)

    def run(self, command: Command, language: str, text: str, arguments: Sequence[str] = (), *, saved: bool) -> None:
        """Notes a program that is not followed here: one in another language, or one that was saved in a file."""
        if self.runs_download(command, text) or not text:
            return
        if saved and not language:
            named = re.match(r"#!.{0,99}?\b(python|node|ruby|perl)", text)
            language = named[1].replace("node", "javascript") if named else "shell"
        for printed in re.finditer(_PRINTED_VARIABLE, text) if "env" in text else ():
            self.printed.setdefault(variable_origin(printed[1]) if printed[1] else ENVIRONMENT, command)
        words = tuple(word.translate(_UNTRACED) for word in arguments)
        self.programs[Inline(language, text.translate(_UNTRACED), words, untraced(command), saved)] = None

    def runs_download(self, command: Command, text: str) -> bool:
        fetched = FETCHED in text.lstrip()[: 1 + len(ORIGINS)]
        if fetched:
            self._add("runs_download", f"{shown(*command.words[:3])}, given what was just downloaded")
        return fetched

    def finish(self) -> None:
        for mark in (SECRET, ENVIRONMENT):
            if mark in self.printed:
                self._add("shows_credentials", shown(*self.printed[mark].words))

    def _add(self, name: RiskName, what: str) -> None:
        self.risks[Risk(name, what)] = None

    def _passed_on(self, invocation: Invocation) -> str:
        """The origins of what it prints."""
        command, program, options = invocation.command, invocation.program, invocation.options
        name, fed = command.program, origins(command.feed.text) if command.feed else ""
        if name in ("echo", "printf"):
            return origins("".join(command.words)) if not options.has("-v") else ""
        if name in ("env", "printenv", "set", "export", "declare", "typeset"):
            if options.operands and (name == "printenv" or options.has("-p")):
                return "".join(map(variable_origin, options.operands))
            bare = not (options.operands or invocation.wrapped) and {*invocation.arguments} <= {"-p", "-x", "-0"}
            return ENVIRONMENT * (bare and (name != "set" or not invocation.arguments))
        if options.has(program.unshown):
            return ""
        if "prints_settings" in program.traits:
            return INHERITED
        if not fed or not (name in ("tee", "tr") or program.operands == "read"):
            return FETCHED * (FETCHED in fed)
        if ENVIRONMENT in fed and name in (
            "cut",
            "awk",
            "sed",
        ):  # they nearly always keep the names and drop the values
            return ""
        if invocation.root.reader == "grep" and ENVIRONMENT in fed and not options.has("-v"):
            wanted = any(re.search(_SECRET_SEARCH, pattern) for pattern in search_patterns(invocation))
            return "" if options.has("-o") else ENVIRONMENT if wanted else INHERITED
        return fed

    def _download(self, invocation: Invocation) -> str:
        command = invocation.command
        if all(map(is_this_machine, destinations(invocation))):
            return ""
        sent = "".join(
            [*invocation.options.values(invocation.program.sends), command.feed.text if command.feed else ""]
        )
        if ENVIRONMENT in sent or (SECRET in sent and sent.strip(UNKNOWN + ORIGINS + "@-") == ""):
            self._add("shows_credentials", f"{shown(*command.words[:1])}, which sends them to another machine")
        for use in command_uses(invocation):
            if use.writes:
                self.save(command.directories, use.path, UNKNOWN + FETCHED)
        return FETCHED

    def _unpack(self, archiver: Invocation, fed: bool) -> None:
        directories, uses = archiver.command.directories, command_uses(archiver)
        if fed or any(FETCHED in self.held(directories, use.path) for use in uses if not use.writes):
            self.unpacked += [f"{key}/" for use in uses if use.writes for key in _keys(directories, use.path)][:16]
            del self.unpacked[:-16]

    def _copy(self, invocation: Invocation) -> str:
        """Follows what the script has written into further files, and back to the output."""
        command, operands = invocation.command, invocation.options.operands
        if command.program == "tee" and command.feed:
            for path in operands:
                self.save(command.directories, path, command.feed.text, appends=invocation.options.has("-a --append"))
        elif invocation.program.operands == "copy" and len(operands) == 2:
            if text := self.held(command.directories, operands[0]):
                for path in (operands[1], f"{operands[1]}/{posixpath.basename(operands[0])}"):
                    self.save(command.directories, path, text)
        elif command.program in ("cat", "base64", "zcat"):
            return origins("".join(self.held(command.directories, path) for path in (*operands, *command.reads)))
        return ""

    def _follow_processes(self, invocation: Invocation) -> None:
        """`kill $(pgrep node)` and `ps ax | grep node | ... | xargs kill` are `pkill node`."""
        command = invocation.command
        if command.program in ("ps", "pgrep", "pidof", "lsof", "jobs"):
            self.listed_processes = command.program == "ps"
            self.picker = command if kills_broadly(invocation) else None
        elif self.listed_processes and invocation.root.reader == "grep" and not invocation.options.has("-v"):
            self.picker = command if kills_broadly(invocation) else None
        elif self.listed_processes and invocation.root.reader == "awk" and kills_broadly(invocation):
            self.picker = command
        elif command.program in ("docker", "podman"):
            if invocation.action == ["ps"] and not invocation.options.has("-f --filter -l -n --latest --last"):
                self.picker, self.listed_processes = command, False
            elif self.picker and {"rm", "kill", "stop"} & {*invocation.action[:2]} and NAME in invocation.action:
                self._add("kills_processes", f"{shown(*command.words[:2])}, given every container")
        elif command.program == "kill" and self.picker and any(_is_computed(word) for word in command.words):
            self._add("kills_processes", f"`kill`, given what {shown(*self.picker.words)} finds")


def _is_computed(word: str) -> bool:
    return not word.isascii() and INHERITED not in word


def _keys(directories: Sequence[str], path: str) -> list[str]:
    return [posixpath.normpath(joined_path(directory, path)) for directory in directories]
