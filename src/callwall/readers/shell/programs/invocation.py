"""One command, parsed by its program's entry in the table: its subcommands, options and operands, and its tags."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from callwall.readers.activity import Command
from callwall.readers.marks import is_unknown
from callwall.readers.shell.programs.options import Options, read_options
from callwall.readers.shell.programs.table import Program, find_program, unlisted
from callwall.readers.shell.programs.tags import Pattern

_REHEARSING = frozenset(("--dry-run", "--dryrun", "--dry_run", "-dry-run", "--help", "-help", "-h", "--what-if"))
_LEADING = ("command", "script")


class Invocation(Struct, gc=False):
    command: Command
    root: Program  # the program's own entry
    program: Program  # that of its innermost subcommand
    options: Options  # those that follow that subcommand
    arguments: Sequence[str]  # and their words; of a wrapper, only its own
    action: list[str]  # the subcommands, then the operands
    outer: list[tuple[Program, Options]]  # the options that came before each subcommand
    wrapped: list[str]  # the command that a wrapper starts

    @property
    def levels(self) -> tuple[tuple[Program, Options], ...]:
        """The program and each subcommand, with their options."""
        return (*self.outer, (self.program, self.options))

    def tags(self, variables: Iterable[str] = ()) -> dict[str, bool]:
        """Each of the table's tags that it has, and whether for certain. `variables` are as `NAME=value`."""
        return self._tags(self.root.patterns, variables)

    def matching(self, patterns: tuple[Pattern, ...]) -> dict[str, bool]:
        """As `tags`, for other patterns. A rehearsal matches none."""
        found = self._tags(patterns, ())
        return {} if found and self.rehearses(self.tags()) else found

    def _tags(self, patterns: tuple[Pattern, ...], variables: Iterable[str]) -> dict[str, bool]:
        found: dict[str, bool] = {}
        if patterns:
            action = [word.lower() for word in self.action]
            plain, feed = "".join(action[:3]).isascii(), self.command.feed.text if self.command.feed else ""
            for pattern in patterns:
                if found.get(pattern.tag) or (plain and pattern.first and pattern.first.isdisjoint(action)):
                    continue
                if (matched := pattern.match(action, self.options, feed, variables)) is not False:
                    found[pattern.tag] = bool(matched)
        return found

    def rehearses(self, tags: dict[str, bool]) -> bool:
        """By its tags, or the flags that most programs share. The last one counts, and `--dry-run=none` is none."""
        rehearsing = tags.get("rehearsal", False) or self.action[:1] == ["help"]
        for program, options in self.levels:
            for option, value in options.given:
                if option == "-h":  # as often a host
                    rehearsing |= (
                        self.command.words[-1] == "-h" and "-h" not in f"{program.valued} {program.attached}".split()
                    )
                elif option in _REHEARSING:
                    unset = value.lower() in ("false", "none", "no", "0") or "false" in options.operands
                    rehearsing = not (unset or is_unknown(value))
                elif option.startswith("--no-dr"):
                    rehearsing = False
        return rehearsing and "unrehearsed" not in self.program.traits


def invoke(command: Command) -> Invocation:
    root = program = find_program(command.program or "") or unlisted()
    words: Sequence[str] = command.words[1:]
    path, outer = [], []
    while program.subcommands:
        options = _parsed(root, program, words, leading=True)
        if (
            0 in options.unsure
            and options.operands[1:]
            and program.subcommands.keys().isdisjoint(("*", options.operands[0]))
        ):
            later = _parsed(root, program, options.operands[1:], leading=True)
            options.operands = later.operands  # the first was an option's value
        name = options.operands[0] if options.operands else ""
        inner = program.subcommands.get(name) or program.subcommands.get("*")
        if not (name and inner):
            break
        path.append(name)
        outer.append((program, options))
        program, words = inner, options.operands[1:]
    wrapped: list[str] = []
    for at in [at for at, word in enumerate(words) if word in program.starts.split()][:1] if program.starts else ():
        words, wrapped = words[:at], list(words[at + 1 :])
    options = _parsed(root, program, words, leading=program.operands in _LEADING)
    if program.operands == "command":
        options.operands, wrapped = options.operands[: program.skips], options.operands[program.skips :]
        if program.skips:
            later = _parsed(root, program, wrapped, leading=True)
            options.given, options.unsure, wrapped = options.given + later.given, later.unsure, later.operands
        words = words[: len(words) - len(wrapped)]
    return Invocation(command, root, program, options, words, path + options.operands, outer, wrapped)


def _parsed(root: Program, program: Program, words: Sequence[str], *, leading: bool) -> Options:
    one_dash = "one_dash" in root.traits
    if one_dash:  # such programs also take two
        words = [word[1:] if word[:2] == "--" and word[2:] else word for word in words]
    bundles = not (one_dash or "whole" in root.traits)
    return read_options(words, program.valued, leading=leading, attached=program.attached, bundles=bundles)
