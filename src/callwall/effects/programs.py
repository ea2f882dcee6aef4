"""One program that a call holds, read when something first asks what it does."""

from collections.abc import Sequence

from callwall.effects.lazy import Lazy
from callwall.readers.activity import Activity, Command
from callwall.readers.arguments import Arguments
from callwall.readers.languages import Source, read_program
from callwall.readers.marks import START
from callwall.readers.shell import Script, read_script
from callwall.readers.work import MAX_STEPS, WorkBudget


class Program:
    def __init__(
        self,
        language: str,
        source: Source,
        sure: bool,
        directories: tuple[str, ...],
        budget: WorkBudget,
        arguments: Arguments,
    ) -> None:
        """If not `sure`, it may well be no program, so only what is plain to see in it counts."""
        self.language, self.source, self.sure = language, source, sure
        self._directories, self._budget, self._arguments = directories, budget, arguments

    @Lazy
    def activity(self) -> Activity:
        reader = None
        if self.language == "shell" and self._directories == (START,) and self._budget.steps == MAX_STEPS:
            from callwall.readers.shell.reader import reader_after

            reader = reader_after(self._script())
        steps = self._budget.steps
        activity = read_program(self.language, self.source, self._directories, self._budget, reader)
        if self.language == "shell" and len(activity.commands) > 2:
            from callwall.readers.shell.reader import mark_strays

            mark_strays(activity, self.source, self._directories, 2 * (steps - self._budget.steps))
        return activity

    @property
    def is_read(self) -> bool:
        return "activity" in vars(self)

    @property
    def commands(self) -> Sequence[Command]:
        """For a script this costs less than `activity`."""
        return (self._script() if self.language == "shell" and not self.is_read else self.activity).commands

    def _script(self) -> Script:
        """The guards and `runs` conditions share this reading."""
        return self._arguments.read(read_script, self.source)
