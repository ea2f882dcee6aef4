"""What a program plainly does, in the same terms for every language. `languages.read_program` gives it.

Paths, words and texts hold the marks of `marks.py` for what only the running program would know. A path is joined to
its directory, so it starts with one of `marks.ANCHORS`; one that is partly unknown is still a `Use`, since
`$x/y.go` rules out much. A `Doubt` is for what leaves a whole kind of effect open.
"""

import posixpath
from typing import Any, Literal, get_args

from msgspec import Struct

from callwall.readers.marks import DEEP, INSTALLED, NAME, SPLIT, START, TEMPORARY, UNKNOWN, is_exact, spelled
from callwall.readers.place import Place

Effect = Literal["commands", "reads", "writes", "deletes", "connects", "queries", "risks", "calls"]
RiskName = Literal[
    "discards_work", "rewrites_history", "publishes", "destroys_infrastructure", "destroys_data",
    "runs_download", "shows_credentials", "kills_processes", "opens_shell", "changes_infrastructure",
]  # fmt: skip
# `read`: the content is shown, copied or sent. `load`: the program only uses the file, lists it or tests for it.
UseKind = Literal["read", "load", "write", "delete"]
# Which files of a swept directory change: those there, also new ones, those that differ from git's index, those that
# git does not track, or none in content or readability.
Reach = Literal["present", "new", "modified", "untracked", "access"]
# What a write does to a file that is there. Only `replace` is also the usual way to create one.
Loss = Literal["keep", "replace", "edit", "empty"]

EFFECTS: frozenset[Effect] = frozenset(get_args(Effect))
RISKS: tuple[RiskName, ...] = get_args(RiskName)
_TEMPORARY = ("/tmp/", "/private/tmp/", "/var/folders/", "/private/var/folders/")


class Feed(Struct, frozen=True, gc=False):
    """What a command reads on its standard input."""

    text: str
    piped: bool = True  # from another command, not from a here-document
    saved: bool = False  # the contents of files


class Command(Struct, frozen=True, gc=False):
    """With no words, it is a bare assignment or the redirections of a group."""

    words: tuple[str, ...]
    program: str | None = ""  # the base name; None where it cannot be known
    directories: tuple[str, ...] = (START,)  # each directory in which it might run
    assigns: bool = False
    reads: tuple[str, ...] = ()  # files that it is redirected from
    writes: tuple[str, ...] = ()  # and into
    feed: Feed | None = None  # None: a file, or the script's own input
    contained: bool = False  # it runs in a container, whose paths are not this machine's
    losses: tuple[Loss, ...] = ()  # for each of `writes`
    absent: str = ""  # a file that the script has just tested for, and not found


UNKNOWN_FEED = Feed(UNKNOWN)
UNKNOWN_COMMAND = Command((SPLIT,), None)


class Use(Struct, frozen=True, gc=False):
    path: str  # ending in DEEP, it is a directory with all that is under it
    kind: UseKind = "read"
    follows_link: bool = True  # removing or moving a link leaves its target alone
    new_only: bool = False  # it holds only if no directory is there already
    link_to: str | None = None  # the command makes this path a link
    reach: Reach = "present"
    if_holds: tuple[str, ...] = ()  # a file changes only if it holds one of these words, in any letter case
    loss: Loss = "replace"
    astray: tuple[str, ...] = ()  # the path is reached only if `cd` fails to enter one of these directories

    @property
    def writes(self) -> bool:
        """A deletion is also a write."""
        return self.kind in ("write", "delete")

    def holds(self, cwd: str | None) -> bool:
        """The working directory and those above it are there for certain."""
        return not (self.new_only and cwd is not None and f"{cwd}/".startswith(self.path.removesuffix(DEEP)))


class Connect(Struct, frozen=True, gc=False):
    destination: str  # a URL or `host[:port]`, without marks
    sends: bool = False  # a body goes with it
    texts: tuple[str, ...] = ()  # of the body, as far as the program spells it out
    extras: tuple[str, ...] = ()  # what else goes with it: each header as `name: value`, cookies, parameters


class Sql(Struct, frozen=True, gc=False):
    text: str  # without marks
    dialect: str | None = None  # as `read_sql` takes it


class Risk(Struct, frozen=True, gc=False):
    name: RiskName
    what: str  # for a reason, such as "`git reset --hard`"
    certain: bool = True  # if not, a word that cannot be known decides it
    repository: str = ""  # where that is all that it endangers

    def holds(self, place: Place) -> bool:
        return not is_scratch(self.repository, place)


class ToolCall(Struct, gc=False):
    """A call to another of the agent's tools."""

    tool: str
    arguments: dict[str, Any] | str | None  # without marks; None where they cannot be known

    @property
    def given(self) -> dict[str, Any] | None:
        """As a call made directly has them: a tool that takes plain text gets it as `input`."""
        return {"input": self.arguments} if isinstance(self.arguments, str) else self.arguments


class Doubt(Struct, frozen=True, gc=False):
    """A reason reads "{what}. {advice}", so both start in lower case and have no full stop."""

    what: str  # what could not be read, or which limit was passed
    advice: str  # how to write the call so that it can be read
    opens: frozenset[Effect] = EFFECTS  # any effect of these kinds may be missing from the activity

    def __str__(self) -> str:
        return f"{self.what}. {self.advice[:1].upper()}{self.advice[1:]}"


class Activity(Struct, gc=False):
    commands: list[Command] = []
    uses: list[Use] = []
    connects: list[Connect] = []
    uploads: list[str] = []  # the buckets, registries and other servers to which a client of theirs sends data
    queries: list[Sql] = []
    risks: list[Risk] = []
    calls: list[ToolCall] = []
    doubts: list[Doubt] = []

    def doubt_on(self, effect: Effect) -> Doubt | None:
        return next((doubt for doubt in self.doubts if effect in doubt.opens), None)


def is_scratch(path: str, place: Place) -> bool:
    """Whether it lies in a temporary directory, where there is nothing to lose unless the project may be there."""
    path = posixpath.normpath(path.replace(TEMPORARY, place.tmpdir or UNKNOWN))
    if not (place.root and path.startswith(_TEMPORARY) and is_exact(path.replace(NAME, "")) and "\0" not in path):
        return False
    if f"/tmp.{NAME}" in path or f"/tmp{NAME}" in path:  # from `mktemp` or `tempfile`
        return True
    if NAME in path or (place.resolve_links and not place.resolve_links(path).startswith(_TEMPORARY)):
        return False
    return not any(f"{each}/".startswith(_TEMPORARY) for each in (place.root, place.cwd, *place.worktrees))


def path_doubt(path: str) -> Doubt:
    """Why a path list could not settle this path."""
    what = f"where the path {shown(path.removeprefix(f'{START}/'))} leads cannot be known beforehand"
    return Doubt(what, "write the path out in full", frozenset(("reads", "writes", "deletes")))


def shown(*words: str) -> str:
    """Words as a reason quotes them."""
    text = " ".join(spelled(" ".join(words)[:200]).split())
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def program_name(word: str) -> str | None:
    """The base name, in lower case and without `.exe`, since some file systems find the program either way."""
    name = word.rpartition("/")[2]
    if SPLIT in word or DEEP in word or TEMPORARY in name or INSTALLED in name or not is_exact(name):
        return None
    # zsh expands `=rm` to its path, and package runners take `name@version`.
    return name.rpartition("\\")[2].lower().removesuffix(".exe").removeprefix("=").partition("@")[0] or name
