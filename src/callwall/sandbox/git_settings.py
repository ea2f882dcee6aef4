"""The files of a project that can make git run a command, which it would then do outside the sandbox too."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from callwall.checkouts import repository_of
from callwall.sandbox.search import is_within

_SETTING = re.compile(rb'(?im)^(?:[ \t]*\[.*\])?[ \t]*(hookspath|path|worktree)[ \t]*=[ \t]*(?:"(.+)"|([^#;\r\n]+))')
_MAX_CONFIG_BYTES = 1024 * 1024
_BULK = ("objects", "refs", "logs", "lfs", "worktrees")


class GitSettings(NamedTuple):
    files: list[str]  # there or not
    diversions: list[str]  # git never makes these, and with one it would take its settings from elsewhere


def git_settings(trees: Sequence[str], repository: str | None) -> GitSettings:
    """Of the repository and its submodules; for a project that is none, of the repositories directly in it."""
    found = GitSettings([], [])
    if repository:
        _add(found, trees, repository)
    elif trees:
        if not os.path.isdir(own := f"{trees[0]}/.git"):
            found.files.append(own)
        for tree in _entries(trees[0]):
            if not os.path.islink(tree) and (below := repository_of(tree)):
                _add(found, [tree], below)
    return found


def _add(found: GitSettings, trees: Sequence[str], repository: str) -> None:
    for directory in (repository, *_submodules(repository)):
        records = _entries(f"{directory}/worktrees")
        configs = [f"{directory}/config", *(f"{each}/config.worktree" for each in (directory, *records))]
        checkouts, hooks = [*trees] * (directory == repository), []
        for config in configs:  # which grows by those that are included
            for key, value in _settings(config):
                path = os.path.normpath(os.path.join(os.path.dirname(config), value))
                if key == "hookspath":
                    hooks.append(value.removesuffix("/_"))  # husky's, which only call those in the directory above
                elif key == "worktree":
                    checkouts.append(path)
                elif path not in configs and not os.path.isdir(path):
                    configs.append(path)
        hooks = [os.path.normpath(os.path.join(tree, each)) for tree in checkouts for each in hooks]
        hooks = [f"{directory}/hooks", *(each for each in hooks if not any(is_within(t, each) for t in checkouts))]
        found.files.extend((*configs, *hooks, *(f"{each}/commondir" for each in records)))
        found.files.extend(link for each in hooks for link in _entries(each) if os.path.islink(link))
        found.files.extend(link for tree in checkouts if os.path.isfile(link := f"{tree}/.git"))
        # Beside a damaged `.git`, a `HEAD` makes the checkout itself a repository.
        found.diversions.extend((f"{directory}/commondir", *(f"{tree}/HEAD" for tree in checkouts)))


def _submodules(repository: str) -> Iterator[str]:
    for directory, below, files in os.walk(f"{repository}/modules"):
        if "config" in files:
            below[:] = (name for name in below if name not in _BULK)
            yield directory


def _settings(config: str) -> list[tuple[str, str]]:
    text = b""
    if os.path.isfile(config):
        with suppress(OSError), open(config, "rb") as file:
            text = file.read(_MAX_CONFIG_BYTES).replace(b"\0", b"")
    found = ((key, os.fsdecode(quoted or plain.strip())) for key, quoted, plain in _SETTING.findall(text))
    return [(key.decode().lower(), os.path.expanduser(value)) for key, value in found]


def _entries(directory: str) -> list[str]:
    try:
        return [f"{directory}/{name}" for name in os.listdir(directory)]
    except OSError:
        return []
