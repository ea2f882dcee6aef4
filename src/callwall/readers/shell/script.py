"""Every command that a script might run, with its words expanded as far as they can be."""

from typing import TYPE_CHECKING

from msgspec import Struct

from callwall.readers.activity import Command, Doubt, Risk

if TYPE_CHECKING:
    from callwall.readers.shell.programs.invocation import Invocation


class Inline(Struct, frozen=True, gc=False):
    """A program that the script starts, for another reader."""

    language: str
    source: str
    arguments: tuple[str, ...]
    command: Command
    saved: bool  # the script wrote it to a file first


class Script(Struct, frozen=True, eq=False, gc=False):
    commands: tuple[Command, ...]
    invocations: "tuple[Invocation, ...]" = ()  # of the commands that have words
    doubts: tuple[Doubt, ...] = ()
    risks: tuple[Risk, ...] = ()
    programs: tuple[Inline, ...] = ()
    loaders: frozenset[Command] = frozenset()  # commands whose output only becomes variables
    prints_variables: bool = False  # so that whatever was loaded into them is shown
    steps: int = 0  # of the budget, that following it took
    as_bash: bool = False  # a part that is for one of Windows' shells was read as bash

    @property
    def unknown(self) -> bool:
        return any(command.program is None for command in self.commands)
