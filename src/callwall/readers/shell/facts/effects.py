"""The paths that a script or a patch names, and those that it would change: the facts of `touches` and `writes`."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from callwall.readers.activity import Use
from callwall.readers.marks import DEEP, START, UNKNOWN, joined_path
from callwall.readers.patches import diff_paths, envelope_paths, is_patch
from callwall.readers.paths import PathList, marked_path
from callwall.readers.place import Place
from callwall.readers.shell import read_script
from callwall.readers.shell.programs.operands import command_uses
from callwall.readers.shell.programs.uses import read, within, written
from callwall.readers.shell.script import Script
from callwall.readers.work import Unreadable

MAX_PATHS = 10_000
MAX_LINKS = 32

_ANYTHING = Use(UNKNOWN, "delete")
_STREAM = r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+|(?:tcp|udp)/[^/]+/\w+)"


class Effects:
    def __init__(self, uses: list[Use], place: Place) -> None:
        self.uses = uses
        self._place = place

    def touch_facts(self, paths: PathList, *, strict: bool) -> list[bool | None]:
        return self._facts(self.uses, paths, strict)

    def write_facts(self, paths: PathList, *, strict: bool) -> list[bool | None]:
        return self._facts([use for use in self.uses if use.writes], paths, strict)

    def _facts(self, uses: list[Use], paths: PathList, strict: bool) -> list[bool | None]:
        if not uses:
            return []
        placed = paths.at(self._place, strict=strict)
        named = dict.fromkeys((use.path, use.follows_link) for use in uses)
        return [fact for path, follows_link in named for fact in placed.facts(path, follows_link=follows_link)]


def read_effects(source: str | tuple[str, ...], place: Place, read: Callable[..., Any], shell: bool = False) -> Effects:
    """`read(reader, source)` is the call's cache of readings. A `shell` tool would run a patch as a script."""
    uses: list[Use] = []
    patch = isinstance(source, str) and is_patch(source)
    if isinstance(source, str) and patch:
        uses += written(map(marked_path, envelope_paths(source) + diff_paths(source)))
    if not patch or shell:
        uses += read(script_uses, read(read_script, source))
    uses = [use for use in uses if use.holds(place.cwd)]
    return Effects(uses if len(uses) <= MAX_PATHS else [*uses[:MAX_PATHS], _ANYTHING], place)


def script_uses(script: Script) -> list[Use]:
    uses: dict[Use, None] = {}
    try:
        for use in _named(script):
            uses[use] = None
            if len(uses) > MAX_PATHS:
                break
        return [*uses, *_through_links(list(uses))]
    except Unreadable:
        return [*uses, _ANYTHING]


def _named(script: Script) -> Iterator[Use]:
    for command in script.commands:
        if command.contained:
            continue
        uses = read(command.reads) + written(command.writes)
        if command.program is None:
            uses += [_ANYTHING, *read(command.words[1:])]
        elif command.words:
            uses += command_uses(command)
        uses = [
            use
            for use in uses
            if use.path not in ("", "-") and not (use.path[0] == "/" and re.fullmatch(_STREAM, use.path))
        ]
        for directory in command.directories:
            yield from within(directory, uses)


def _through_links(uses: list[Use]) -> Iterator[Use]:
    """Where paths lead through the links that the script itself makes, which are not on the disk yet."""
    links = [
        (_normal(use.path), joined_path(posixpath.dirname(_normal(use.path)), use.link_to))
        for use in uses
        if use.link_to
    ]
    if len(links) > MAX_LINKS:
        raise Unreadable
    for use in uses if links else ():
        path = _normal(use.path)
        for link, target in links:
            if (
                not use.link_to
                and not use.new_only
                and (path.startswith(f"{link}/") or (path == link and use.follows_link))
            ):
                yield Use(target + path[len(link) :] + f"/{DEEP}" * use.path.endswith(DEEP), use.kind, use.follows_link)


def _normal(path: str) -> str:
    return "/".join(name for name in path.removesuffix(f"/{DEEP}").split("/") if name != ".").rstrip("/") or START
