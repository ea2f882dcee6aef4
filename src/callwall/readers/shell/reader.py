"""The reader of the language `shell`: follows a script, then reports what its commands do."""

from callwall.readers.languages import Scope, Source
from callwall.readers.shell.facts.report import report
from callwall.readers.shell.interpret.walk import walk_script


def read_shell(source: Source, scope: Scope) -> None:
    report(walk_script(source, scope), scope)
