"""All that planning asks of the disk. Nothing here follows a link, but `real` and `real_if_fixed`."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Literal

Shape = Literal["directory", "file", "link", "other", "absent", "unreachable"]

_PATH_MAX = 4096


class Disk:
    def __init__(self) -> None:
        self._real: dict[str, str] = {}

    def real(self, path: str) -> str:
        """Most paths share their directory with others, which is then resolved once."""
        directory, name = os.path.split(path)
        path = os.path.join(self._resolved(directory), name)
        return self._resolved(path) if name in ("", ".", "..") or os.path.islink(path) else path

    def _resolved(self, path: str) -> str:
        return self._real.get(path) or self._real.setdefault(path, os.path.realpath(path))

    def real_if_fixed(self, path: str) -> str:
        """Through links that no sandboxed program can have made; else the path as it is."""
        names = ["", *filter(None, path.split("/"))]
        below_top = ("/".join(names[:at]) for at in range(3, len(names) + 1))
        links = (each for each in below_top if self.shape(each) == "link")
        return path if any(self.can_write(os.path.dirname(link)) for link in links) else self.real(path)

    def can_write(self, directory: str) -> bool:
        return os.access(directory, os.W_OK)

    def shape(self, path: str) -> Shape:
        try:
            mode = os.lstat(path).st_mode
        except PermissionError:
            return "unreachable"
        except OSError:
            return "unreachable" if len(os.fsencode(path)) >= _PATH_MAX else "absent"
        return (
            "directory"
            if stat.S_ISDIR(mode)
            else "file"
            if stat.S_ISREG(mode)
            else "link"
            if stat.S_ISLNK(mode)
            else "other"
        )

    def has_other_names(self, file: str) -> bool:
        return os.lstat(file).st_nlink > 1

    def listing(self, directory: str) -> tuple[list[str], list[str]] | None:
        """All its names, and those of directories. None if it cannot be listed."""
        try:
            with os.scandir(directory) as opened:
                entries = list(opened)
            return [each.name for each in entries], [
                each.name for each in entries if each.is_dir(follow_symlinks=False)
            ]
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        except OSError:
            return None

    def walk(
        self, top: str, select: Callable[[list[str]], list[str]], enters: Callable[[str], bool], depth: int
    ) -> Iterator[tuple[str, bool]]:
        """The selected names as paths, with True; and with False, each directory that cannot be listed."""
        pending = [(top, depth)]
        while pending:
            directory, left = pending.pop()
            if (listing := self.listing(directory)) is None:
                yield directory, False
                continue
            prefix = directory.rstrip("/") + "/"
            for name in select(listing[0]):
                yield prefix + name, True
            if left != 1:
                below = (prefix + name for name in listing[1])
                pending += [(path, left - 1) for path in below if enters(path)]
