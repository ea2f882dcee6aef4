"""The reader of the language `shell`: follows a script, then reports what its commands do."""

from callwall.readers.languages import Reader, Scope, Source
from callwall.readers.shell.facts.report import report
from callwall.readers.shell.interpret.walk import walk_script
from callwall.readers.shell.script import Script


def read_shell(source: Source, scope: Scope) -> None:
    report(walk_script(source, scope), scope)


def reader_after(script: Script) -> Reader:
    """The same reader, for a source that `read_script` has already followed from the same directory."""

    def read(source: Source, scope: Scope) -> None:
        scope.budget.steps -= script.steps
        report(script, scope)

    return read_shell if script.as_bash else read
