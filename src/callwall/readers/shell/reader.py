"""What a shell script does: each command that it might run, and what that program does with its words."""

from callwall.readers.activity import shown
from callwall.readers.languages import Scope, Source
from callwall.readers.marks import UNKNOWN
from callwall.readers.shell.facts.effects import script_uses
from callwall.readers.shell.facts.fetches import destinations
from callwall.readers.shell.interpret.walk import walk_script


def read_shell(source: Source, scope: Scope) -> None:
    script = walk_script(source, scope)
    for doubt in script.doubts:
        scope.note(doubt)
    for command in script.commands:
        if command.program is None and not script.doubts:
            scope.doubt(f"what {shown(*command.words)} would run cannot be known beforehand", "write the command out")
        for destination in destinations(command):
            scope.connect(destination)
    scope.activity.commands += script.commands
    scope.activity.uses += [
        use for use in script_uses(script) if (use.path, use.kind) != (UNKNOWN, "delete") or not script.unknown
    ]
