"""Where a tool runs."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

STATED = ("cwd", "root", "home", "tmpdir", "shell")  # what a context may say of a place
# Before a path, this asks `resolve_links` for the file's size, so the answer travels and is logged as a link's is.
SIZE = "size:"


class Place(Struct, frozen=True):
    cwd: str | None = None
    root: str | None = None  # the project
    home: str | None = None
    resolve_links: Callable[[str], str] | None = None  # the only way in which judging sees a disk
    tmpdir: str | None = None
    shell: str | None = None  # what runs a shell tool's text, whatever the tool is called
    worktrees: tuple[str, ...] = ()  # the other checkouts of the project's repository, which are the project too
    find_worktrees: Callable[[str], tuple[str, ...]] | None = None  # for a root; asked only if a rule reads paths

    def stated(self) -> dict[str, Any]:
        return {name: text for name in STATED if (text := getattr(self, name))}


NO_PLACE = Place()


class Disk(Struct, frozen=True):
    """A `resolve_links` that keeps nothing. `look` gives one for a single judgement, which may keep what it sees."""

    look: Callable[[], Callable[[str], str]]

    def __call__(self, path: str) -> str:
        return self.look()(path)


class Links:
    """Resolves each path once, and keeps the answers, so that the log can record them."""

    def __init__(self, resolve: Callable[[str], str]) -> None:
        self.resolve = resolve.look() if isinstance(resolve, Disk) else resolve
        self.answers: dict[str, str] = {}

    def __call__(self, path: str) -> str:
        return self.answers.get(path) or self.answers.setdefault(path, self.resolve(path))


class KnownLinks:
    """Stands in for a disk that is elsewhere, with the answers that it gave."""

    def __init__(self, answers: dict[str, str]) -> None:
        self._answers = answers
        self.missing: list[str] = []

    def __call__(self, path: str) -> str:
        if path not in self._answers:
            self.missing.append(path)
        return self._answers.get(path, path)
