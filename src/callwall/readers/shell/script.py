"""Every command that a script might run, with its words expanded as far as they can be."""

from msgspec import Struct

from callwall.readers.activity import Command, Doubt


class Script(Struct, frozen=True, gc=False):
    commands: tuple[Command, ...]
    doubts: tuple[Doubt, ...] = ()

    @property
    def unknown(self) -> bool:
        return any(command.program is None for command in self.commands)
