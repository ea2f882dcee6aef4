"""What the shell reader gives: every command that might run, with its words expanded as far as they can be."""

from msgspec import Struct

from callwall.readers.marks import DEEP, SPLIT, START, TEMPORARY, UNKNOWN, is_exact


class Feed(Struct, frozen=True, gc=False):
    """What a command reads on its standard input."""

    text: str
    piped: bool = True  # from another command, not from a here-document
    saved: bool = False  # the contents of files


UNKNOWN_FEED = Feed(UNKNOWN)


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


UNKNOWN_COMMAND = Command((SPLIT,), None)


class Script(Struct, frozen=True, gc=False):
    commands: tuple[Command, ...]

    @property
    def unknown(self) -> bool:
        return any(command.program is None for command in self.commands)


def program_name(word: str) -> str | None:
    """The base name, in lower case and without `.exe`, since some file systems find the program either way."""
    name = word.rpartition("/")[2]
    if SPLIT in word or DEEP in word or TEMPORARY in name or not is_exact(name):
        return None
    # zsh expands `=rm` to its path, and package runners take `name@version`.
    return name.lower().removesuffix(".exe").removeprefix("=").partition("@")[0] or name
