"""One program that a call holds, read when something first asks what it does."""

from collections.abc import Sequence

from callwall.effects.lazy import Lazy
from callwall.readers.activity import Activity, Command
from callwall.readers.arguments import Arguments
from callwall.readers.languages import Source, read_program
from callwall.readers.work import WorkBudget


class Program:
    def __init__(self, language: str, source: Source, sure: bool, cwd: str, budget: WorkBudget) -> None:
        """If not `sure`, it may well be no program, so only what is plain to see in it counts."""
        self.language, self.source, self.sure = language, source, sure
        self._cwd, self._budget = cwd, budget

    @Lazy
    def activity(self) -> Activity:
        return read_program(self.language, self.source, self._cwd, self._budget)

    def commands(self, arguments: Arguments) -> Sequence[Command]:
        """For a script this costs less than `activity`, and a `runs` condition shares the reading."""
        if self.language != "shell" or "activity" in vars(self):
            return self.activity.commands
        from callwall.readers.shell import read_script

        return arguments.read(read_script, self.source).commands
