"""The paths that a script uses: each command's, in its directories, and through the links that the script makes."""

import posixpath
import re
from collections.abc import Iterator

from msgspec.structs import replace

from callwall.readers.activity import Command, Effect, Use
from callwall.readers.languages import Scope
from callwall.readers.marks import DEEP, ROOT, START, joined_path
from callwall.readers.shell.programs.git import new_worktrees
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.operands import command_uses
from callwall.readers.shell.programs.uses import loaded, read, within
from callwall.readers.shell.script import Script
from callwall.readers.work import Unreadable

MAX_PATHS = 50_000
MAX_LINKS = 32
CONTAINER = f"{START}/.container/"

_STREAM = r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+|(?:tcp|udp)/[^/]+/\w+)"
_SETTINGS_OPTIONS = "--env-file --envfile --env-file-if-exists --dotenv"
_PATHS: tuple[Effect, ...] = ("reads", "writes", "deletes")


def script_uses(script: Script, scope: Scope) -> list[Use]:
    uses: dict[Use, None] = {}
    for command, named in _named(script, scope):
        named = [use for use in named if use.path not in ("", "-") and not _is_stream(use.path)]
        for directory in command.directories if named and not command.contained else ():
            for use in within(directory, named):
                absent = command.absent and _normal(use.path) == _normal(command.absent)
                uses[replace(use, loss="keep") if absent else use] = None
        for use in named if command.contained else ():
            # Of a container's path only the name means anything here, and `.env` is no less a secret there.
            name = posixpath.basename(use.path.removesuffix(f"/{DEEP}"))
            if use.kind == "read" and name.isascii() and name.strip("."):
                uses[Use(CONTAINER + name)] = None
        if len(uses) > MAX_PATHS:
            scope.doubt(f"the script is over the limit of {MAX_PATHS:,} paths", "split it into several calls", *_PATHS)
            break
    if not uses:
        return []
    found = _into_worktrees(script, list(uses))
    return found + list(_through_links(found, scope))


def _is_stream(path: str) -> bool:
    return path.startswith("/dev/") and bool(re.fullmatch(_STREAM, path))


def _redirected(command: Command) -> list[Use]:
    return [Use(path, "write", loss=loss) for path, loss in zip(command.writes, command.losses, strict=True)]


def _named(script: Script, scope: Scope) -> Iterator[tuple[Command, list[Use]]]:
    for command in script.commands:
        if not command.words:
            yield command, read(command.reads) + _redirected(command)
    for invocation in script.invocations:
        command = invocation.command
        uses = read(command.reads, shown=invocation.program.operands != "load") + _redirected(command)
        try:
            uses += command_uses(invocation) if command.program else loaded(command.words[1:])
        except Unreadable as error:
            scope.note(error.doubt)
        if script.prints_variables:
            uses += read(_settings_files(invocation))
        elif command in script.loaders:
            uses = [replace(use, kind="load") if use.kind == "read" and ".env" in use.path else use for use in uses]
        yield command, uses


def _settings_files(invocation: Invocation) -> list[str]:
    """The files that it loads into variables."""
    if invocation.root.reader == "source":
        return invocation.action[:1]
    dotenv = invocation.command.program in ("dotenv", "dotenvx", "env-cmd")
    levels = invocation.levels
    files = [path for entry, options in levels for path in options.values(entry.loads if dotenv else _SETTINGS_OPTIONS)]
    return files or [".env"] * dotenv


def _into_worktrees(script: Script, uses: list[Use]) -> list[Use]:
    """A worktree that the script adds is part of the project, though nothing on the disk says so yet."""
    for git in script.invocations:
        for path in new_worktrees(git)[:1] if git.root.reader == "git" and git.action[1:2] == ["add"] else ():
            top = _normal(joined_path(git.command.directories[0], path))
            return [
                replace(use, path=f"{ROOT}/.worktree{use.path[len(top) :]}")
                if use.path.startswith(f"{top}/") and "/.." not in use.path[len(top) :] and use.kind == "write"
                else use
                for use in uses
            ]
    return uses


def _through_links(uses: list[Use], scope: Scope) -> Iterator[Use]:
    """Where paths lead through the links that the script itself makes, which are not on the disk yet."""
    links = [
        (_normal(use.path), joined_path(posixpath.dirname(_normal(use.path)), use.link_to))
        for use in uses
        if use.link_to
    ]
    if len(links) > MAX_LINKS:
        scope.doubt(f"the script is over the limit of {MAX_LINKS} links", "make them in several calls", *_PATHS)
    for use in uses if 0 < len(links) <= MAX_LINKS else ():
        path = _normal(use.path)
        for link, target in links if not (use.link_to or use.new_only) else ():
            if path.startswith(f"{link}/") or (path == link and use.follows_link):
                yield Use(target + path[len(link) :] + f"/{DEEP}" * use.path.endswith(DEEP), use.kind, use.follows_link)


def _normal(path: str) -> str:
    return "/".join(name for name in path.removesuffix(f"/{DEEP}").split("/") if name != ".").rstrip("/") or START
