"""The descriptions that ship with callwall, from `catalog.json`.

There, names and paths are lists with spaces between, and a path starts inside the arguments. An agent's tool is known
by its bare name only, and an MCP server's under any server. Where several products use one name, the paths add up.
A `case` takes the entry's place for the calls in which one argument has certain values.
Of an entry's `cwd` arguments, the first is the one that the tool takes, and the others are those of other versions.
"""

import os
from functools import cache
from typing import Any, NamedTuple

import msgspec

from callwall.policy.globs import Globs
from callwall.policy.model import ToolDescription

_Entry = dict[str, Any]


class Case(NamedTuple):
    argument: str
    values: Globs
    description: ToolDescription


class Listing(NamedTuple):
    description: ToolDescription
    cases: tuple[Case, ...] = ()
    directory: str = ""  # the argument by which a call moves
    unmoved: frozenset[str] = frozenset()  # the scripts of products whose tool of this name lacks that argument


@cache
def entries() -> dict[str, dict[str, list[_Entry]]]:
    """By section, and then by name."""
    with open(os.path.join(os.path.dirname(__file__), "catalog.json"), "rb") as file:
        sections = msgspec.json.decode(file.read())
    found: dict[str, dict[str, list[_Entry]]] = {section: {} for section in sections}
    for section, products in sections.items():
        for tools in products.values():
            for names, entry in tools.items():
                for name in names.split():
                    found[section].setdefault(name, []).append(entry)
    return found


def look_up(name: str, *, has_server: bool) -> Listing | None:
    """`name` is the tool's own, without its server's."""
    found = entries()["servers"].get(name, []) + ([] if has_server else entries()["agents"].get(name, []))
    if not found:
        return None
    cases = [
        Case(case["if"], Globs(case["is"].split()), _described([case, *(other for other in found if other is not own)]))
        for own in found
        for case in own.get("cases", ())
    ]
    directories = [entry.get("cwd", "").partition(" ")[0] for entry in found]
    directory = max(directories)
    others = (entry for entry, own in zip(found, directories, strict=True) if own != directory)
    unmoved = {path.removesuffix("[*]") for entry in others for path in entry.get("shell", "").split()}
    return Listing(_described(found), tuple(cases), directory, frozenset(unmoved))


def _described(found: list[_Entry]) -> ToolDescription:
    keys: dict[str, Any] = {}
    for entry in found:
        for key in entry.keys() - {"cases", "if", "is"}:
            keys[key] = tuple(dict.fromkeys((*keys.get(key, ()), *(f"arguments.{at}" for at in entry[key].split()))))
    return ToolDescription(**keys)
