"""The shell reader: what a script would run, without running it. Whatever cannot be known is said to be unknown."""

from callwall.readers.activity import Activity
from callwall.readers.languages import Scope
from callwall.readers.marks import unmarked
from callwall.readers.shell.script import Script
from callwall.readers.work import WorkBudget

__all__ = ["Script", "read_script"]


def read_script(source: str | tuple[str, ...]) -> Script:
    """A tuple is an argv list. Never raises, and the result does not depend on the directory."""
    from callwall.readers.shell.interpret.walk import walk_script  # a call with no script does not pay for the parser

    source = unmarked(source) if isinstance(source, str) else tuple(map(unmarked, source))
    return walk_script(source, Scope(Activity(), WorkBudget()), alone=True)
