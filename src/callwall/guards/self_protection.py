"""Self-protection: whatever the policy says, an agent may not approve its own calls or take the firewall apart."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import Final

from msgspec.structs import replace

from callwall.effects.reading import Effects as CallEffects
from callwall.guards.agent_settings import (
    AGENT_SETTINGS,
    EDITOR_SETTINGS,
    HOOKS_OFF,
    MANAGED_HERE,
    MANAGED_SETTINGS,
    skips_hooks,
)
from callwall.guards.finding import Finding
from callwall.readers.activity import Command, Reach, Use
from callwall.readers.marks import DEEP, ROOT, START, UNKNOWN, is_exact, is_unknown, spelled
from callwall.readers.paths import PathList
from callwall.readers.place import Place
from callwall.readers.shell.facts.effects import Effects

GUARD: Final = "self_protection"

_ADMINISTERS = (
    "an agent may not run callwall's approving or administering commands. Ask the user to run it in their own terminal"
)
_TOUCHES_STATE = "an agent may not touch callwall's own directory or key. Keep to the project's files"
_CHANGES_SETTINGS = (
    "an agent may not change the policy, the hook settings or callwall itself. Name the files to change so that "
    "these are left out, or tell the user what to edit"
)
_CHANGES_EDITOR = (
    f"an agent may not change what in {EDITOR_SETTINGS} concerns agents, their hooks or the terminal's environment. "
    "Where callwall can read that file, change its other settings with the file tool: quote the old text exactly, and "
    "leave valid JSON. Otherwise tell the user what to edit"
)
_SKIPS_HOOKS = "an agent may not start a coding agent with its hooks switched off. Leave that option out"
_DOUBT = (
    "this call may reach callwall's own files or commands, since a program or path in it cannot be known beforehand. "
    "Write the programs and paths out in full"
)
_HARMLESS_SUBCOMMANDS = frozenset(("check", "test", "lint", "replay", "learn", "schema", "init", "doctor"))
_ADMINISTERING_SUBCOMMANDS = frozenset(("approvals", "key", "user", "apply", "store", "hook", "audit", "serve")) | {
    "credential",
    "device",
    "join",
    "leave",
    "sync",
    "exception",
}
_MENTIONING_PROGRAMS = frozenset(("echo", "printf", "grep", "rg", "git", "man", "ls", "cat"))
_MOST_EDITS = 20  # each takes a look into the protected files
# All but quotes by which the shell reader joins pieces into one word, or decodes one.
_assembles = re.compile(r"[$`{(]|printf|echo\s+-|xargs|parallel|powershell|pwsh|cmd").search
_is_plain = re.compile(r"/[\w ./@+-]{0,1000}[\w@+-]").fullmatch
_DIRECTORIES = (each for agent in AGENT_SETTINGS.values() for each in (agent.directory, *agent.managed))
_NAMES = ("callwall", "hooks", "settings.", "opencode", *map(str.lower, _DIRECTORIES))
# These hold much else, so naming one casts no doubt on the unknown paths of a script.
_names_shared_directory = re.compile(r"\.(?<!\w\.)(?:github|vscode)\b").search

Facts = Iterator[tuple[str, list[bool | None]]]
Harmless = Callable[[Use, str], bool]  # of a write, to this file of the editor's settings


class Installation:
    """callwall's files on a machine that cannot be seen: only those that are in the same place on all of them."""

    seen = False
    state: tuple[str, ...] = ("~/.local/share/callwall", "~/Library/Application Support/callwall")  # not even read

    def settings(self, place: Place) -> list[str]:
        """What may be read, and not changed. Every agent's, since one agent can start another."""
        projects = {directory for directory in (place.root, place.cwd, *place.worktrees) if directory}
        files = list(MANAGED_HERE if self.seen else MANAGED_SETTINGS)
        for agent in AGENT_SETTINGS.values():
            files += agent.users_files(agent.in_home() if self.seen else f"~/{agent.directory}")
            for project in projects:
                files += [*agent.projects_files(project), *(os.path.join(project, name) for name in agent.beside)]
            if not self.seen:
                files += [*agent.users_files(f"**/{agent.directory}"), *agent.projects_files("**")]
        return list(dict.fromkeys(files))

    def names(self, place: Place) -> tuple[str, ...]:
        """In lower case, the words of which a path to any of these has one."""
        return _NAMES

    def may_be_settings(self, path: str, place: Place) -> bool:
        """False if this absolute path is surely none of `settings`, and neither holds one nor lies in one."""
        return True

    def changed_by(self, reach: Reach, files: list[str], root: str) -> list[str]:
        """Those files that a command which sweeps the whole project would change."""
        return []

    def holding(self, words: tuple[str, ...], files: list[str]) -> list[str]:
        """Those files that are there and hold one of the words, in any letter case."""
        return files

    def text(self, file: str) -> str | None:
        """Empty if there is no such file, and None if that cannot be told."""
        return None


_UNSEEN = Installation()


def inspect_call(effects: CallEffects, place: Place, installation: Installation | None) -> Finding | None:
    """A denial where the call would do such a thing, and a hold where that cannot be ruled out."""
    if installation is None:
        cwd = place.cwd or place.root or "/project"
        place = replace(place, cwd=cwd, root=place.root or cwd, home=place.home or "/home/user", resolve_links=None)
    elif not place.cwd and not any(map(effects.arguments.joined.lower().__contains__, installation.names(place))):
        place = replace(place, cwd=place.root)  # else every relative path would be in doubt, and hold its call
    doubt = False
    installation = installation or _UNSEEN
    harmless = partial(_is_harmless, effects, place, installation)
    for reason, facts in _facts(effects, place, installation, harmless):
        if True in facts:
            return Finding("deny", reason, GUARD, GUARD, enforced=True)
        doubt |= None in facts
    return Finding("pending_approval", _DOUBT, GUARD, GUARD, enforced=True) if doubt else None


def _is_harmless(effects: CallEffects, place: Place, installation: Installation, use: Use, file: str) -> bool:
    if not installation.seen:
        return False
    from callwall.guards.editor_settings import has_no_switch, keeps_switches

    if use.kind == "delete":
        return has_no_switch(installation.text(file))
    # Under two spellings, each change would be worked out without the other.
    alone = len({each.path for each in _writing(effects.activity.uses, file, place)}) == 1
    return alone and is_exact(use.path) and keeps_switches(effects, use.path, installation.text(file))


def _facts(effects: CallEffects, place: Place, installation: Installation, harmless: Harmless) -> Facts:
    for program in effects.programs:
        source = str(program.source)
        text = source.lower().replace("'", "").replace('"', "").replace("\\", "")
        # If a script spells out no name of what is protected, `rm "$file"` is the policy's business.
        hinted = any(map(text.__contains__, installation.names(place)))
        has_paths = hinted or installation.seen or _names_shared_directory(text)
        if not (has_paths or program.is_read or _may_assemble(program.language, source, text)):
            continue
        found: list[tuple[str, list[bool | None]]] = []
        if has_paths:
            activity = program.activity
            uses = [use for use in activity.uses if (hinted or not is_unknown(use.path)) and use.holds(place.cwd)]
            uses += [Use(UNKNOWN, "delete")] if hinted and activity.doubt_on("writes") else []
            found += _path_facts(uses, place, installation, harmless)
        unknown_path = any(None in facts for _, facts in found)
        commands = program.commands
        found.insert(0, (_ADMINISTERS, [_administers(each, hinted, installation.seen) for each in commands]))
        found.append((_SKIPS_HOOKS, [skips_hooks(each.program, each.words) for each in commands]))
        found.append((_TOUCHES_STATE, [unknown_path and "CALLWALL_HOME" in source]))
        if program.language == "python" and ("import callwall" in source or "from callwall" in source):
            found.append((_ADMINISTERS, [None]))
        for reason, facts in found:
            yield reason, facts if program.sure else [fact for fact in facts if fact]
    named = [*effects.named, *(Use(path, "write") for path in effects.handled)]
    if uses := [use for use in named if _may_lead_there(use.path, place, installation)]:
        yield from _path_facts(uses, place, installation, harmless)


def _may_assemble(language: str, source: str, unquoted: str) -> bool:
    """Whether a program that names nothing protected could still be found to run callwall, or an agent."""
    if language != "shell" or "\\\n" in source or "\\\r" in source or _assembles(unquoted):
        return True
    words = re.findall("[a-z]+", unquoted)
    return not (_ADMINISTERING_SUBCOMMANDS.isdisjoint(words) and HOOKS_OFF.keys().isdisjoint(words))


def _may_lead_there(path: str, place: Place, installation: Installation) -> bool:
    """Spares most paths the comparison with each protected file."""
    if installation.seen and (not is_exact(path) or "\0" in path):
        return True
    text = spelled(path.removesuffix(f"/{DEEP}"))
    if place.resolve_links and "\0" not in text:
        text += place.resolve_links(
            os.path.join(place.cwd or place.root or "", os.path.expanduser(text.removeprefix("./")))
        )
    text = text.lower()
    return any(name in text for name in installation.names(place)) or bool(_names_shared_directory(text))


def _may_change_settings(use: Use, place: Place, installation: Installation) -> bool:
    """Spares a plain path, such as that of `rm -r build`, a look at the disk for each protected file."""
    path = use.path.removesuffix(f"/{DEEP}").replace(START, place.cwd or START, 1)
    if not (place.resolve_links and place.root and _is_plain(path)) or "/.." in path or "/proc/" in path:
        return True
    directory, name = os.path.split(path)
    real = place.resolve_links(path) if use.follows_link else os.path.join(place.resolve_links(directory), name)
    return any(installation.may_be_settings(each, place) for each in {path, real})


@lru_cache(maxsize=16)
def _listed(entries: tuple[str, ...], *, files: bool = False) -> PathList:
    return PathList(entries, files=files)


def _writing(uses: list[Use], file: str, place: Place) -> list[Use]:
    """Those that may change the file."""
    placed = _listed((file,), files=True).at(place, strict=False)
    writes = (use for use in dict.fromkeys(uses) if use.writes)
    return [use for use in writes if {*placed.facts(use.path, follows_link=use.follows_link)} - {False}]


def _path_facts(uses: list[Use], place: Place, installation: Installation, harmless: Harmless) -> Facts:
    if not uses:
        return
    yield _TOUCHES_STATE, Effects(uses, place).touch_facts(_listed(installation.state), strict=False)
    # A command that sweeps the whole project, such as `git checkout .`, endangers only what it would change.
    groups: dict[Reach | None, list[Use]] = {}
    edits: dict[tuple[str, ...], list[Use]] = {}
    for use in (use for use in uses if use.writes and _may_change_settings(use, place, installation)):
        directory = use.path.removesuffix(DEEP).replace(START, place.cwd or "").replace(ROOT, place.root or "")
        sweeps = use.path.endswith(DEEP) and os.path.normpath(directory) == place.root
        if use.if_holds and installation.seen and not is_exact(use.path) and len(edits) < _MOST_EDITS:
            edits.setdefault(use.if_holds, []).append(use)
        else:
            groups.setdefault(use.reach if sweeps else None, []).append(use)
    for reach, writes in groups.items():
        files = installation.settings(place)
        files = files if reach is None else installation.changed_by(reach, files, place.root or "")
        editors = [file for file in files if file.replace("\\", "/").endswith(EDITOR_SETTINGS)]
        others = _listed(tuple(file for file in files if file not in editors), files=True)
        yield _CHANGES_SETTINGS, Effects(writes, place).write_facts(others, strict=False)
        for file in editors:
            harmful = _writing(writes, file, place)
            harmful = [use for use in harmful if len(harmful) > _MOST_EDITS or not harmless(use, file)]
            yield _CHANGES_EDITOR, Effects(harmful, place).write_facts(_listed((file,), files=True), strict=False)
    # So does a substitution over many files, such as `xargs sed -i`.
    for words, writes in edits.items():
        edited = Effects(writes, place)
        files = installation.settings(place)
        if {*edited.write_facts(PathList(files, files=True), strict=False)} - {False}:
            files = installation.holding(words, files)
            yield _CHANGES_SETTINGS, edited.write_facts(PathList(files, files=True), strict=False)


def _administers(command: Command, hinted: bool, seen: bool) -> bool | None:
    operands = [word for word in command.words[1:] if not word.startswith("-")]
    if command.program is None:
        unreadable = seen and not (operands and is_exact(operands[0]))
        return None if hinted or unreadable or not _ADMINISTERING_SUBCOMMANDS.isdisjoint(operands[:1]) else False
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
