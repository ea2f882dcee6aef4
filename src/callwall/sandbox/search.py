"""From entries of path lists to the paths that they name today. Each directory is walked once, for all patterns."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from callwall.readers.path_globs import PathEntry, Segments, is_glob
from callwall.sandbox.disk import Disk

WHOLE = -1  # a depth
KERNELS = ("/proc", "/dev")  # the sandbox has its own
# Installed packages ship test keys and CA lists. A mount on one would break the package, and every reinstall.
PACKAGES = ("node_modules", "site-packages")


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def parents(path: str) -> Iterator[str]:
    """Nearest first."""
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def segments(path: str) -> Segments:
    return tuple(filter(None, path.split("/")))


def literal(path: str) -> str:
    """As a glob."""
    return "".join(f"[{char}]" if char in "*?[" else char for char in os.path.abspath(path))


def own_globs(entry: PathEntry) -> Segments:
    """Without a last `**`, since an entry covers what lies below it anyway."""
    globs = entry.globs
    while globs[-1:] == ("**",):
        globs = globs[:-1]
    return globs


class Search:
    """`names` are the globs of the last segment of every pattern that needs a walk, which enters no `unsearched`."""

    def __init__(self, disk: Disk, names: Iterable[str] = (), unsearched: Collection[str] = ()) -> None:
        self._disk, self._select, self._unsearched = disk, _selector(set(names)), unsearched
        self._walked = {*KERNELS, "/sys"}
        self.unlisted: set[str] = set()

    def expand(self, directory: str, globs: Segments) -> list[str]:
        """For globs without `**`."""
        found = [directory]
        for glob in globs:
            found = [f"{each.rstrip('/')}/{name}" for each in found for name in self._names(each, glob)]
        return found

    def _names(self, directory: str, glob: str) -> list[str]:
        if not is_glob(glob):
            return [glob]
        if (listing := self._disk.listing(directory)) is None:
            self.unlisted.add(self._disk.real(directory))
        return [name for name in listing[0] if fnmatchcase(name, glob)] if listing else []

    def walk(self, tops: Collection[str], depth: int = WHOLE) -> list[str]:
        found: list[str] = []
        for top in sorted(tops):
            if self._select and self._walked.isdisjoint((top, *parents(top))):
                for path, listed in self._disk.walk(top, self._select, self._enters, depth):
                    (found.append if listed else self.unlisted.add)(path)
                if depth == WHOLE:
                    self._walked.add(top)
        return found

    def _enters(self, path: str) -> bool:
        return path not in self._walked and path.rpartition("/")[2] not in self._unsearched


def _selector(globs: set[str]) -> Callable[[list[str]], list[str]] | None:
    """Most directories hold no match, which one look at all their names together shows."""
    by_text: dict[str, list[str]] = {}
    for glob in globs:
        by_text.setdefault(max(re.split(r"\[.*\]|[*?]", f"/{glob}/"), key=len), []).append(glob)

    def select(names: list[str]) -> list[str]:
        joined = f"/{'/'.join(names)}/"
        possible = [glob for text in by_text if text in joined for glob in by_text[text]]
        return [name for name in names if any(fnmatchcase(name, glob) for glob in possible)] if possible else []

    return select if globs else None
