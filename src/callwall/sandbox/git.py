"""Keeping git at work in a checkout that has hidden files: it ignores those, or takes them for unchanged."""

import os
import re
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from callwall.checkouts import index_of, repository_of
from callwall.sandbox.plan import Layout, Plan
from callwall.sandbox.search import is_within, parents

# Git then compares only a file's size, its second, and whether it can be run.
_SETTINGS = {"core.checkStat": "minimal", "core.trustCtime": "false"}
_ENTRY = struct.Struct(">8xII8xI8xI20xH")  # in versions 2 to 4 of the index, with SHA-1
_EXTENDED, _SECOND = 0x4000, 10**9


class Looks(NamedTuple):
    """What git compares of a file before it would open it."""

    size: int
    modified_ns: int
    mode: int


class GitView(NamedTuple):
    tracked: dict[str, Looks]  # the hidden files that are in an index, as that has them
    texts: dict[str, bytes]  # files of the repository, with what they are to hold inside


def git_view(plan: Plan, layout: Layout) -> GitView:
    tracked: dict[str, Looks] = {}
    ignored: dict[str, list[str]] = {}
    for checkout, hidden in _hidden_by_checkout(plan, layout).items():
        if (repository := repository_of(checkout)) and plan.access(repository) in ("read", "write"):
            ignored.setdefault(f"{repository}/info/exclude", []).extend(each.removeprefix(checkout) for each in hidden)
            with suppress(OSError, ValueError, IndexError, struct.error):
                tracked |= _tracked(checkout, hidden)
    texts = {}
    for path, names in ignored.items():
        if os.path.realpath(path) == path and os.path.isfile(path) and plan.access(path) != "hidden":
            patterns = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", each).replace("\n", "?") for each in names)
            with suppress(OSError), open(path, "rb") as file:
                texts[path] = b"\n".join([file.read(), *map(os.fsencode, patterns), b""])
    return GitView(tracked, texts)


def _hidden_by_checkout(plan: Plan, layout: Layout) -> dict[str, list[str]]:
    """A submodule, or a repository within the project, has an index of its own."""
    found: dict[str, list[str]] = {}
    for path in (each.path for each in plan.mounts if each.access == "hidden"):
        above = (each for each in parents(path) if any(is_within(each, tree) for tree in layout.trees))
        if checkout := next((each for each in above if os.path.exists(f"{each}/.git")), None):
            found.setdefault(checkout, []).append(path)
    return found


def git_variables(environment: Mapping[str, str]) -> dict[str, str]:
    given = environment.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(_SETTINGS))}
    for number, (key, value) in enumerate(_SETTINGS.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _tracked(tree: str, hidden: list[str]) -> dict[str, Looks]:
    index = index_of(tree)
    if os.path.islink(index) or not os.path.isfile(index):
        return {}
    with open(index, "rb") as file:
        data, second = file.read(), int(os.fstat(file.fileno()).st_mtime)
    names = {os.fsencode(path.removeprefix(f"{tree}/")): path for path in hidden}
    if data[:7] != b"DIRC\0\0\0" or not (data[7] == 4 or any(name + b"\0" in data for name in names)):
        return {}
    entries = dict(_entries(data))
    tracked = {path: entries[name] for name, path in names.items() if name in entries}
    # Git opens each file that was written in the index's own second, as after a clone. Unless that could hide a change,
    # the index is dated later, which is what `git status` does.
    if any(looks.modified_ns // _SECOND == second for looks in tracked.values()) and all(
        _is_plain_to_see(os.path.join(os.fsencode(tree), name), looks)
        for name, looks in entries.items()
        if looks.modified_ns // _SECOND >= second
    ):
        time.sleep(min(max(second + 1.02 - time.time(), 0), 1.02))
        os.utime(index, (second + 1, second + 1), follow_symlinks=False)
    return tracked


def _is_plain_to_see(path: bytes, looks: Looks) -> bool:
    """Whether the file is unchanged, or changed so that git need not open it to know."""
    try:
        now = os.lstat(path)
    except FileNotFoundError:
        return True
    same_second = now.st_mtime_ns // _SECOND == looks.modified_ns // _SECOND
    return now.st_mtime_ns == looks.modified_ns or now.st_size != looks.size or not same_second


def _entries(data: bytes) -> Iterator[tuple[bytes, Looks]]:
    at, name = 12, b""
    for _ in range(int.from_bytes(data[8:12])):
        seconds, nanoseconds, mode, size, flags = _ENTRY.unpack_from(data, at)
        start = at + _ENTRY.size + 2 * bool(flags & _EXTENDED)
        if data[7] == 4:  # a name is the one before, less so many bytes, and then its own end
            dropped = data[start] & 0x7F
            if data[start] & 0x80:
                start += 1
                dropped = (dropped + 1) << 7 | data[start]
            at = data.index(b"\0", start + 1) + 1
            name = name[: len(name) - dropped] + data[start + 1 : at - 1]
        else:
            end = data.index(b"\0", start)
            name, at = data[start:end], at + (end - at + 8) // 8 * 8
        yield name, Looks(size, seconds * _SECOND + nanoseconds, mode)
