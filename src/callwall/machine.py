"""What an entry point that runs beside the tool can say of this machine: the place, and callwall's own files."""

import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat

from callwall.checkouts import other_worktrees
from callwall.errors import UserError
from callwall.guards.self_protection import Installation
from callwall.readers.activity import Reach
from callwall.readers.place import SIZE, Disk, Place
from callwall.store.home import home_directory

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_GIT_SECONDS = 5
_NAMES_SECONDS = 5
_DEEP_PATH = 256
_MAX_TEXT_BYTES = 256 * 1024


def refuse_on_windows(feature: str) -> None:
    """For what needs POSIX locks, signals or process groups. Call it before anything is changed."""
    if sys.platform == "win32":
        raise UserError(
            f"{feature} needs Linux or macOS. On Windows, run it in WSL or a container; "
            "hooks and the library work here, and can use a server that runs elsewhere"
        )


def current_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return None


class RealPaths(dict[str, str]):
    """`os.path.realpath` for one moment, looking once at each directory: the protected files share most of theirs."""

    def __missing__(self, path: str) -> str:
        parent, _, name = path.rpartition("/")
        if os.name != "posix" or path[:1] != "/" or name == ".." or "\0" in path or len(path) > _DEEP_PATH:
            real = os.path.realpath(path)
        elif name in ("", "."):
            real = self[parent] if parent else "/"
        else:
            real = f"{self[parent].rstrip('/')}/{name}" if parent else path
            if os.access(real, os.F_OK, follow_symlinks=False) and os.path.islink(real):
                real = os.path.realpath(real)
        self[path] = real
        return real

    def ask(self, path: str) -> str:
        """Where a path leads, or after SIZE, a file's size. With no such directory, it may be another machine's."""
        if not path.startswith(SIZE):
            return self[path]
        file = path.removeprefix(SIZE)
        with suppress(OSError, ValueError):
            if os.path.isdir(os.path.join(os.path.dirname(file), ".")):  # and it may be entered
                return str(os.path.getsize(file) if os.path.isfile(file) else 0)
        return path


ask_disk = Disk(lambda: RealPaths().ask)


def local_place(cwd: str | None, root: str | None = None) -> Place:
    """With no `cwd`, a relative path stays in doubt."""
    tmpdir = os.environ.get("TMPDIR", "")
    home, temporary = os.path.expanduser("~"), tmpdir if os.path.isabs(tmpdir) else None
    return Place(cwd, root, home, ask_disk, temporary, find_worktrees=other_worktrees)


class LocalInstallation(Installation):
    seen = True
    _directories: tuple[object, tuple[str, ...]] = None, ()

    def __init__(self, policy_files: Sequence[str] = (), key_file: str | None = None) -> None:
        self._policy_files = policy_files
        self.state = (home_directory(), *([os.path.abspath(key_file)] if key_file else []))
        self._names: tuple[object, tuple[str, ...]] = None, ()

    def settings(self, place: Place) -> list[str]:
        own = (os.path.join(_PACKAGE, "**", f"*.{ending}") for ending in ("py", "json", "ini", "yaml", "js"))
        return [*self._policy_files, *super().settings(place), *own]

    def names(self, place: Place) -> tuple[str, ...]:
        """Also those that they are links to, which takes a look at the disk for each."""
        key = _moment(place)
        if self._names[0] != key:
            own, reals = (*self.state, *self._policy_files), RealPaths()
            linked = (real for path in (*own, *self.settings(place)) if (real := reals[path]) != path)
            names = (os.path.basename(path.partition("/*")[0]).lower() for path in (*own, *linked))
            self._names = key, tuple({*super().names(place), *names})
        return self._names[1]

    def may_be_settings(self, path: str, place: Place) -> bool:
        if self._directories[0] != (key := _moment(place)):
            fixed = {re.sub(r"[^/]*[*?\[].*", "", file) for file in self.settings(place)}
            whole = {os.path.join(place.root or "", os.path.expanduser(file)) for file in fixed}
            self._directories = key, tuple({_prefix(each) for file in whole for each in (file, os.path.realpath(file))})
        prefix, protected = _prefix(path), self._directories[1]
        return prefix.startswith(protected) or any(map(str.startswith, protected, repeat(prefix)))

    def changed_by(self, reach: Reach, files: list[str], root: str) -> list[str]:
        from glob import glob

        if reach in ("new", "access"):
            return files if reach == "new" else []
        inside = [file for file in files if file.startswith(os.path.join(root, ""))]
        present = [found for file in inside for found in ([file] if os.path.lexists(file) else glob(file))]
        tracked = _indexed(root, present) if present and reach != "present" else None
        if tracked is None:
            return present
        if reach == "untracked":
            return [file for file in present if file not in tracked]
        return [file for file, blob in tracked.items() if not _holds(file, blob)]

    def holding(self, words: tuple[str, ...], files: list[str]) -> list[str]:
        from glob import glob

        def holds(path: str) -> bool:
            try:
                with open(path, "rb") as opened:
                    text = opened.read().lower()
            except OSError:  # then `sed` cannot read it either
                return False
            return any(word.encode() in text for word in words)

        found = {file: [file] if os.path.lexists(file) else glob(file, recursive=True) for file in files}
        return [file for file, paths in found.items() if any(map(holds, filter(os.path.isfile, paths)))]

    def text(self, file: str) -> str | None:
        if not os.path.lexists(file):
            return ""
        with suppress(OSError, ValueError):
            if os.path.isfile(file) and os.path.getsize(file) <= _MAX_TEXT_BYTES:
                with open(file, encoding="utf-8-sig", newline="") as opened:
                    return opened.read()
        return None


def _moment(place: Place) -> object:
    """What was seen of the protected files is kept while this stays the same."""
    return place.cwd or place.root, place.root, place.worktrees, time.monotonic() // _NAMES_SECONDS


def _prefix(path: str) -> str:
    return f"/{os.path.normpath(path).casefold().strip('/')}/".replace("//", "/")


def _indexed(root: str, files: list[str]) -> dict[str, str] | None:
    """The blob id of each that git tracks; None if git does not say."""
    import subprocess

    # Not `git status`, which would run the filters that the repository's own settings name.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "-sz", "--", *files]
    try:
        listing = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=_GIT_SECONDS).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    entries = (entry.partition("\t") for entry in os.fsdecode(listing).split("\0") if entry)
    return {os.path.normpath(os.path.join(root, name)): fields.split()[1] for fields, _, name in entries}


def _holds(file: str, blob: str) -> bool:
    import hashlib

    if not os.path.isfile(file):
        return False
    with open(file, "rb") as opened:
        data = opened.read()
    digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % len(data) + data)
    return digest.hexdigest() == blob
