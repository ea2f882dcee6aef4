"""Self-protection: whatever the policy says, an agent may not approve its own calls or take the firewall apart."""

import os
from collections.abc import Iterator
from itertools import pairwise

from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.hooks.agents import AGENTS
from callwall.hooks.locations import hook_settings
from callwall.hooks.sweeps import files_at_stake
from callwall.hooks.tools import names_a_path, only_reads, sweeps_directories
from callwall.readers.arguments import Arguments, RefusedArguments, named_strings
from callwall.readers.marks import is_unknown
from callwall.readers.patches import is_patch
from callwall.readers.paths import PathList, Place, marked_path
from callwall.readers.shell import read_script
from callwall.readers.shell.facts.effects import Effects, read_effects, runs_scripts
from callwall.readers.shell.programs.uses import Use, tree
from callwall.readers.shell.script import Command
from callwall.store.home import home_directory

GUARD = "self_protection"

_ADMINISTERS = (
    "an agent may not run callwall's approving or administering commands. Ask the user to run it in their own terminal"
)
_TOUCHES_STATE = "an agent may not touch callwall's own directory or key. Keep to the project's files"
_CHANGES_SETTINGS = (
    "an agent may not change the policy, the hook settings or callwall itself. Name the files to change so that "
    "these are left out, or tell the user what to edit"
)
_DOUBT = (
    "this call may reach callwall's own files or commands, since a program or path in it cannot be known beforehand. "
    "Write the programs and paths out in full"
)
_HARMLESS_SUBCOMMANDS = frozenset(("check", "test", "lint", "replay", "learn", "schema", "init"))
_ADMINISTERING_SUBCOMMANDS = frozenset(("approvals", "key", "user", "apply", "store", "hook", "audit", "serve"))
_MENTIONING_PROGRAMS = frozenset(("echo", "printf", "grep", "rg", "git", "man", "ls", "cat"))
_SCRIPT_ARGUMENTS = ("command", "cmd", "commands", "script")
_NO_QUOTES = str.maketrans("", "", "'\"\\")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

Findings = Iterator[tuple[str, list[bool | None]]]


class Protection:
    def __init__(self, policy_files: tuple[str, ...], key_file: str | None) -> None:
        self._policy_files = policy_files
        self._state_paths = [home_directory(), *([os.path.abspath(key_file)] if key_file else [])]
        self._state = PathList(self._state_paths)

    def floor(self, call: Call) -> Floor | None:
        """A denial where the call would do such a thing, and a hold where that cannot be ruled out."""
        try:
            arguments = Arguments(call.arguments)
        except RefusedArguments:
            return None  # the engine denies these, and says why
        doubt = False
        for reason, facts in self._findings(call, arguments):
            if True in facts:
                return Floor("deny", reason, GUARD)
            doubt |= None in facts
        return Floor("pending_approval", _DOUBT, GUARD) if doubt else None

    def _findings(self, call: Call, arguments: Arguments) -> Findings:
        context, values = call.context or {}, arguments.value or {}
        place = Place(context["cwd"], context["root"], context["home"], call.resolve_links, context.get("tmpdir"))
        shell = runs_scripts(call.tool)
        for source in _scripts(values, shell):
            uses = read_effects(source, place, arguments.read, call.tool).uses
            if not self._is_hinted_at(str(source)):
                uses = [use for use in uses if not is_unknown(use.path)]
            patch = isinstance(source, str) and is_patch(source)
            findings = list(self._path_findings(uses, place))
            if shell or not patch:
                commands = arguments.read(read_script, source).commands
                findings.insert(0, (_ADMINISTERS, [_administers(command) for command in commands]))
                unknown_path = any(None in facts for _, facts in findings)
                findings.append((_TOUCHES_STATE, [unknown_path and "CALLWALL_HOME" in str(source)]))
            # Another tool's `command` need not be shell at all, so only what is plain to see counts there.
            for reason, facts in findings:
                yield reason, facts if shell or patch else [fact for fact in facts if fact]
        writes, swept = not shell and not only_reads(call.tool, values), sweeps_directories(call.tool)
        paths = [marked_path(text) for name, text in named_strings(values) if names_a_path(name) and _may_be_path(text)]
        uses = [Use(tree(path) if swept else path, writes) for path in paths]
        yield from self._path_findings(uses, place)

    def _is_hinted_at(self, script: str) -> bool:
        """Whether a script spells out any name of what is protected. If not, `rm "$file"` is the policy's business."""
        names = [*map(os.path.basename, (*self._policy_files, *self._state_paths)), "callwall", "hooks", "settings."]
        text = script.lower().translate(_NO_QUOTES)
        return any(name.lower() in text for name in (*names, *(agent.directory for agent in AGENTS.values())))

    def _path_findings(self, uses: list[Use], place: Place) -> Findings:
        yield _TOUCHES_STATE, Effects(uses, place).touch_facts(self._state, strict=False)
        if writes := [use for use in uses if use.writes]:
            settings = hook_settings({directory for directory in (place.root, place.cwd) if directory})
            protected = [*self._policy_files, *settings, os.path.join(_PACKAGE, "**", "*.py")]
            for some, files in files_at_stake(writes, protected, place):
                yield _CHANGES_SETTINGS, Effects(some, place).write_facts(PathList(files, files=True), strict=False)


def _may_be_path(text: str) -> bool:
    """A `source` or a `file` is as often the text itself."""
    return bool(text) and "\n" not in text and (len(text) < 1024 or " " not in text)


def _scripts(arguments: dict[str, object], shell: bool) -> Iterator[str | tuple[str, ...]]:
    for name, value in arguments.items():
        if isinstance(value, str):
            if name in _SCRIPT_ARGUMENTS or (name in ("input", "patch", "diff") and (shell or is_patch(value))):
                yield value
        elif name in _SCRIPT_ARGUMENTS and isinstance(value, list):
            words = tuple(map(str, value))
            yield from words if name == "commands" else [words]


def _administers(command: Command) -> bool | None:
    if command.program is None:
        return None
    operands = [word for word in command.words[1:] if not word.startswith("-")]
    if _is_callwall(command.program):
        harmless = not operands or operands[0] in _HARMLESS_SUBCOMMANDS or operands[:2] == ["mcp", "scan"]
        return not (harmless or command.words[1:] == (*operands, "--help"))
    if command.program in _MENTIONING_PROGRAMS:
        return False
    # Behind a wrapper that the reader does not know, or given to a package manager.
    for before, word in pairwise(operands):
        if _is_callwall(before) and word in _ADMINISTERING_SUBCOMMANDS:
            return True
    if "uninstall" in operands and any(map(_is_callwall, operands)):
        return True
    code = " ".join([*operands, command.feed.text if command.feed else ""]) if "python" in command.program else ""
    return None if "import callwall" in code or "from callwall" in code else False


def _is_callwall(word: str) -> bool:
    name = word.rpartition("/")[2]
    return name == "callwall" or name.startswith(("callwall.cli", "callwall.__", "callwall@", "callwall=", "callwall["))
