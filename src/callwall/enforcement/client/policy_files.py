"""A policy file that may change while it is in force. It is taken only once it is whole, and a bad edit is not taken.

YAML has no end mark, so "whole" is judged by two signs: no process has the file open for writing, and an edit that
looks like the beginning of a longer file has been left alone for some seconds.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import structs

from callwall.enforcement.outcome import Unavailable
from callwall.errors import UserError
from callwall.policy.faults import Fault, PolicyError
from callwall.policy.model import Document, Rule
from callwall.store.db.database import StoreError

QUIET_SECONDS = 3.0
PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2.0  # the cure for a bad edit may lie in a file that is not watched yet

_Stamps = dict[str, tuple[int, int, int] | None]


class PolicyFile:
    """`last` is the document in force, if there is one."""

    def __init__(self, path: str, last: Document | None = None) -> None:
        self.path = path
        self._last = last
        self._files: Sequence[str] = last.files if last else [os.path.abspath(path)]
        self._taken: _Stamps | None = None
        self._seen: _Stamps | None = None
        self._changed_at = 0.0
        self._read: Document | None = None  # from the files as last seen

    def load(self) -> Document:
        """Waits a little for a writer to finish. Raises PolicyError."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (document := self._whole(0)) is None:
            if time.monotonic() > deadline:
                hint = "let the program that writes it finish, and close it"
                raise PolicyError([Fault("the policy is still being written", self.path, hint=hint)])
            time.sleep(0.02)
        self._last, self._taken = document, self._seen
        return document

    async def follow(self, apply: Callable[[Document], object], report: Callable[[str], None]) -> None:
        """Applies each good version, in a thread, and reports each bad one once. Runs until cancelled."""
        import asyncio

        reported, retry_at = "", 0.0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stamps = _stamps(self._files)
            if stamps == self._taken or (stamps == self._seen and time.monotonic() < retry_at):
                continue
            try:
                if document := await asyncio.to_thread(self._whole, _POLL_SECONDS):
                    await asyncio.to_thread(apply, document)
                    self._last, self._taken, reported = document, self._seen, ""
                retry_at = 0
            except (StoreError, Unavailable):
                continue
            except (UserError, OSError) as error:
                if str(error) != reported:
                    report(f"{self.path} was not loaded, and the last good policy stays in force:\n{error}")
                reported, retry_at = str(error), time.monotonic() + _RETRY_SECONDS

    def _whole(self, least_quiet: float) -> Document | None:
        """None while the files may still be growing. Raises PolicyError."""
        from callwall.policy.load.documents import load_document

        stamps = _stamps(self._files)
        if stamps != self._seen:
            # The file system's clock may be ahead of ours, but the change cannot be later than now.
            age = time.time() - max((stamp[0] / 1e9 for stamp in stamps.values() if stamp), default=0)
            self._seen, self._changed_at, self._read = stamps, time.monotonic() - max(age, 0), None
        quiet = time.monotonic() - self._changed_at
        if quiet < least_quiet or any(_is_open_for_writing(file) for file, stamp in stamps.items() if stamp):
            return None
        document = self._read = self._read or load_document(self.path)
        self._files = document.files
        if _stamps(document.files) != stamps:
            return None
        return None if quiet < QUIET_SECONDS and self._last and _may_be_cut(document, self._last) else document


def _may_be_cut(new: Document, old: Document) -> bool:
    """Whether it lacks what the rest of a file could hold: rules, settings, or the conditions of a last rule."""
    if all(file.lower().endswith(".json") for file in new.files):
        return False
    unset = Document()
    for name in Document.__struct_fields__:
        if name != "tests" and getattr(new, name) == getattr(unset, name) != getattr(old, name):
            return True
    before, after = ({_content(rule) for rule in each.rules} for each in (old, new))
    if len(new.rules) != len(old.rules) and not before <= after:
        return True
    last_rules = {rule.file: rule for rule in sorted(new.rules, key=lambda rule: rule.position)}
    return any(not rule.restricts and _content(rule) not in before for rule in last_rules.values())


def _content(rule: Rule) -> str:
    return repr(structs.replace(rule, position=0, line=None, file=None))


def _stamps(files: Sequence[str]) -> _Stamps:
    """None for what is missing, or is a pipe and can be read only once."""
    stamps: _Stamps = dict.fromkeys(files)
    for file in files:
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(file)).st_mode):
                stamps[file] = status.st_ctime_ns, status.st_size, status.st_ino
    return stamps


def _is_open_for_writing(file: str) -> bool:
    """Linux refuses a read lease on such a file. False where that cannot be asked, as of another user's file."""
    if sys.platform == "linux":
        import fcntl
        import signal

        with suppress(OSError), open(file, "rb") as opened:  # closing it ends the lease
            # A writer that comes meanwhile has us signalled, by default with a signal that kills.
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return not _is_on_a_network(os.stat(file).st_dev)
    return False


def _is_on_a_network(device: int) -> bool:
    """NFS and SMB refuse leases for reasons of their own."""
    pattern = rb"(?m)^\d+ \d+ %d:%d .* - (nfs|cifs|smb)" % (os.major(device), os.minor(device))
    with open("/proc/self/mountinfo", "rb") as mounts:
        return re.search(pattern, mounts.read()) is not None
