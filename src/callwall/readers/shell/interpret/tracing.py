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
from callwall.readers.marks import ENVIRONMENT, FETCHED, INHERITED, ORIGINS, SECRET, UNKNOWN, joined_path
from callwall.readers.shell.facts.fetches import destinations
from callwall.readers.shell.programs.grep import search_patterns
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.operands import command_uses
from callwall.readers.shell.programs.risks import kills_broadly
from callwall.readers.shell.programs.table import unlisted
from callwall.readers.shell.script import Inline

_SECRET_NAME = (
    r"(?:\w*_)?(?:TOKEN|SECRET|\w*PASSWORD|PASSWD|PASS|PASSPHRASE|PAT|CREDENTIALS?|DSN|DATABASE_URL|CONNECTION_STRING"
    r"|(?:API|ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION|MASTER|ROLE|AUTH|DEPLOY|ACCOUNT|OPENAI|STRIPE)_?KEY|KEY_BASE)"
)
_SECRET_SEARCH = r"(?i)token|secret|pass|key|cred|auth|aws|api|openai|anthropic|stripe|github|^\W*$"
_UNTRACED = str.maketrans("", "", ORIGINS)
_MAX_FILES = 1000


def variable_origin(name: str) -> str:
    """The mark for a variable that comes from the environment."""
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


def origins(text: str) -> str:
    return "" if text.isascii() else "".join(mark for mark in ORIGINS if mark in text)


class Trace(Struct):
    risks: dict[Risk, None] = {}
    programs: dict[Inline, None] = {}
    printed: dict[str, Command] = {}  # by the mark of its origin, who printed to the output that is now open
    loaders: set[Command] = set()  # commands whose output only becomes variables
    files: dict[str, str] = {}  # what the script has written, by path
    source: Command | None = None  # the latest command to bring such text in, and not only to pass it on
    picker: Command | None = None  # the latest command that lists processes, if by a common name
    listed_processes: bool = False

    def observe(self, invocation: Invocation, risks: dict[RiskName, bool]) -> None:
        command = invocation.command
        for name, certain in risks.items():
            if name != "shows_credentials" or not certain:
                self._add(name, shown(*command.words), certain)
        marks = self._passed_on(invocation) + SECRET * risks.get("shows_credentials", False)
        if (marks and not command.feed) or risks.get("shows_credentials"):
            self.source = command
        if "downloads" in invocation.program.traits:
            marks += self._download(invocation)
        elif self.files or (command.program == "tee" and command.feed):
            marks += self._copy(invocation)
        for mark in marks:
            self.printed.setdefault(mark, self.source or command)
        self._follow_processes(invocation)

    def capture(self) -> dict[str, Command]:
        """Opens another output, as a pipe does. `release` takes what this gives."""
        outer, self.printed = self.printed, {}
        return outer

    def release(self, outer: dict[str, Command], text: str) -> str:
        """`text`, which was printed since `capture`, with the marks of its origins."""
        printed, self.printed = self.printed, outer
        missing = "".join(mark for mark in printed if mark not in text) if printed else ""
        return text.replace(UNKNOWN, UNKNOWN + missing, 1) if missing else text

    def save(self, directories: Sequence[str], path: str, text: str, *, appends: bool = False) -> None:
        if text != UNKNOWN and len(self.files) < _MAX_FILES and not path.startswith("/dev/"):
            for key in _keys(directories, path):
                self.files[key] = f"{self.files[key]}\n{text}" if appends and key in self.files else text

    def held(self, directories: Sequence[str], path: str) -> str:
        """What the script has written to the file, or nothing."""
        return next(filter(None, map(self.files.get, _keys(directories, path))), "") if self.files else ""

    def run(self, command: Command, language: str, text: str, arguments: Sequence[str] = (), *, saved: bool) -> None:
        """Notes a program that is not followed here: one in another language, or one that was saved in a file."""
        if self.runs_download(command, text) or not text:
            return
        if saved and not language:
            named = re.match(r"#!.{0,99}?\b(python|node|ruby|perl)", text)
            language = named[1].replace("node", "javascript") if named else "shell"
        if re.search(r"(?:print|log)\(.{0,99}(?:os\.environ|os\.getenv|process\.env)|^process\.env", text[:10_000]):
            self.printed.setdefault(INHERITED, command)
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

    def _add(self, name: RiskName, what: str, certain: bool = True) -> None:
        self.risks[Risk(name, what, certain)] = None

    def _passed_on(self, invocation: Invocation) -> str:
        """The origins of what it prints."""
        command, program, options = invocation.command, invocation.program, invocation.options
        name, fed = command.program, origins(command.feed.text) if command.feed else ""
        if name in ("echo", "printf"):
            return origins("".join(command.words)) if not options.has("-v") else ""
        if name in ("env", "printenv", "set", "export", "declare", "typeset"):
            if name == "printenv" and options.operands:
                return "".join(map(variable_origin, options.operands))
            bare = not (options.operands or invocation.wrapped) and {*invocation.arguments} <= {"-p", "-x", "-0"}
            return ENVIRONMENT * (bare and (name != "set" or not invocation.arguments))
        if options.has(program.unshown):
            return ""
        if "prints_settings" in program.traits:
            return INHERITED
        if not fed or not (name in ("tee", "tr") or (program.operands == "read" and program is not unlisted())):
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
        elif command.program == "kill" and self.picker and not "".join(command.words).isascii():
            self._add("kills_processes", f"`kill`, given what {shown(*self.picker.words)} finds")


def _keys(directories: Sequence[str], path: str) -> list[str]:
    return [posixpath.normpath(joined_path(directory, path)) for directory in directories]
