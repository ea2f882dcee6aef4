"""Git's checkouts on this machine, read from its files. Git is not run: a repository can make it run anything."""

import os
import re
from contextlib import suppress

_MAX_WORKTREES = 256
_MAX_CONFIG_BYTES = 1024 * 1024


def project_around(start: str) -> str:
    """The repository around a directory, else the directory. One that holds the whole home is no project."""
    directory, home = os.path.normpath(start), os.path.expanduser("~")
    while directory != home and directory != os.path.dirname(directory):
        if os.path.exists(os.path.join(directory, ".git")):
            return directory
        directory = os.path.dirname(directory)
    return start


def repository_of(root: str) -> str | None:
    """Git's own directory. For a linked worktree or a submodule it lies elsewhere, and counts if it points back."""
    own = os.path.join(root, ".git")
    if os.path.islink(own):
        return None
    if os.path.isdir(own):
        return own
    if record := _record_of(own):
        common = os.path.dirname(os.path.dirname(record))
        # The program could have made a record in its own project, which would then vouch for the directory above.
        return None if record.startswith(os.path.join(root, "")) else common
    module = _pointer(own)
    if module and not module.startswith(os.path.join(root, "")) and os.path.isfile(config := f"{module}/config"):
        with suppress(OSError, ValueError), open(config, "rb") as file:
            back = re.search(rb"(?m)^\s*worktree = (.+)$", file.read(_MAX_CONFIG_BYTES))
            if back and os.path.realpath(os.path.join(module, os.fsdecode(back[1]))) == root:
                return module
    return None


def index_of(root: str) -> str:
    own = os.path.join(root, ".git")
    return os.path.join(_pointer(own) or own, "index")


def other_worktrees(root: str) -> tuple[str, ...]:
    """Each must point back, since an agent can write git's records inside its project and so name any directory."""
    own = os.path.join(root, ".git")
    record = _record_of(own)
    common = os.path.dirname(os.path.dirname(record)) if record else os.path.realpath(own)
    records = os.path.join(common, "worktrees")
    if not os.path.isdir(records):
        return ()
    trees = [os.path.dirname(common)] * (record is not None and os.path.basename(common) == ".git")
    with suppress(OSError):
        for name in sorted(os.listdir(records))[:_MAX_WORKTREES]:
            link = _pointer(os.path.join(other := os.path.join(records, name), "gitdir"))
            if link and other != record and os.path.basename(link) == ".git" and _pointer(link) == other:
                trees.append(os.path.dirname(link))
    return tuple(trees)


def _record_of(link: str) -> str | None:
    """Where a linked worktree's `.git` file leads, if the record there names that file."""
    record = _pointer(link)
    if record is None or os.path.basename(os.path.dirname(record)) != "worktrees" or os.path.basename(link) != ".git":
        return None
    return record if _pointer(os.path.join(record, "gitdir")) == os.path.realpath(link) else None


def _pointer(file: str) -> str | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(file):
            with open(file, "rb") as opened:
                path = os.fsdecode(opened.read(4096)).strip().removeprefix("gitdir: ")
            return os.path.realpath(os.path.join(os.path.dirname(file), path))
    return None
