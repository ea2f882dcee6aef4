"""The reader of the language `shell`: follows a script, then reports what its commands do."""

from msgspec.structs import replace

from callwall.readers.activity import Activity, Command, Use
from callwall.readers.languages import Reader, Scope, Source, read_program
from callwall.readers.marks import DEEP, UNKNOWN, is_exact
from callwall.readers.shell.facts.report import report
from callwall.readers.shell.interpret.walk import walk_script
from callwall.readers.shell.script import Script
from callwall.readers.work import WorkBudget

_MOST_ENTERED = 64
_SWITCHING = frozenset(("checkout", "switch", "stash", "reset", "pull", "merge", "rebase", "cherry-pick", "revert"))


def read_shell(source: Source, scope: Scope) -> None:
    report(walk_script(source, scope), scope)


def reader_after(script: Script) -> Reader:
    """The same reader, for a source that `read_script` has already followed from the same directory."""

    def read(source: Source, scope: Scope) -> None:
        scope.budget.steps -= script.steps
        report(script, scope)

    return read_shell if script.as_bash else read


def mark_strays(activity: Activity, source: Source, directories: tuple[str, ...], steps: int) -> None:
    """Tells the paths that a script means from those that it reaches only after a `cd` has failed.

    That takes a second reading, of at most `steps`, so it is done only for a script that seems to change what lies
    outside its directory.
    """
    moves = (command for command in activity.commands if command.program in ("cd", "pushd"))
    leaves = any(command.words[-1] == "-" or ".." in command.words[-1] for command in moves)
    if not (leaves and any(use.writes and _may_be_outside(use, directories) for use in activity.uses)):
        return
    if any(map(_may_close, activity.commands)):
        return
    entered: list[str] = []
    budget = WorkBudget()
    budget.steps = steps

    def read(source: Source, scope: Scope) -> None:
        report(walk_script(source, scope, entered=entered), scope)

    meant = read_program("shell", source, directories, budget, read)
    astray, kept = tuple(dict.fromkeys(entered)), dict.fromkeys(meant.uses)
    if len(astray) <= _MOST_ENTERED and not meant.doubt_on("writes"):
        astray = (UNKNOWN,) if _may_change(activity.uses, astray) else astray
        activity.uses = [*kept, *(replace(use, astray=astray) for use in activity.uses if use not in kept)]


def _may_close(command: Command) -> bool:
    """Whether it may lock or remove a directory that it does not name."""
    if command.program == "git":
        return not _SWITCHING.isdisjoint(command.words)
    return command.program in ("chmod", "chown", "setfacl") and command.words[1:2] != ("+x",)


def _may_change(uses: list[Use], directories: tuple[str, ...]) -> bool:
    """If the script itself may remove or change one of them, the disk proves nothing."""
    names = {name for directory in directories for name in directory.split("/")} - {".", ".."}
    ends = ((use, use.path.removesuffix(DEEP).rstrip("/").rpartition("/")[2]) for use in uses if use.writes)
    return any(
        end in names or (use.kind == "delete" and (end in (".", "..") or not is_exact(end))) for use, end in ends
    )


def _may_be_outside(use: Use, directories: tuple[str, ...]) -> bool:
    return "/../" in use.path or not use.path.startswith(directories)
