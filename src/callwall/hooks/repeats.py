"""Lets two hooks that are given the same call share its approval, which goes only once.

Cursor and Copilot also run Claude Code's hook, and an agent runs both the user's and the project's. Otherwise the first
would use the approval up, and the second would hold the call anew. The hook that uses one leaves a receipt in the home,
which each other hook under the same policy may take once, and soon.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import json

from callwall.engine.call import Call
from callwall.hooks.usage import HookOptions

_SECONDS = 30


class Receipt:
    def __init__(self, directory: str, call: Call, usage: HookOptions) -> None:
        # The two spellings of Copilot's events differ in a tool's letter case, and in whether there is a call id.
        same = (call.agent, call.run_id, call.tool.lower(), call.arguments, call.context, usage.policy, usage.server)
        self.name = hashlib.sha256(json.encode(same, order="sorted")).hexdigest()
        self._directory, self._path = directory, os.path.join(directory, self.name)
        self._hook = f"{usage.agent} {usage.scope}"

    def take(self) -> bool:
        with suppress(OSError), open(self._path, "r+", encoding="utf-8") as file:
            if _is_fresh(self._path) and self._hook not in file.read().splitlines():
                file.write(f"{self._hook}\n")
                return True
        return False

    def leave(self) -> None:
        with suppress(OSError):
            for entry in os.scandir(self._directory):
                if entry.name != "lock" and not _is_fresh(entry.path):
                    os.unlink(entry.path)
            with open(self._path, "w", encoding="utf-8") as file:
                file.write(f"{self._hook}\n")


def _is_fresh(path: str) -> bool:
    return 0 <= time.time() + 1 - os.stat(path).st_mtime < _SECONDS


@contextmanager
def receipt_for(call: Call, usage: HookOptions) -> Iterator[Receipt | None]:
    """Meanwhile, other hooks that were given this call wait."""
    receipt = lock = None
    with suppress(OSError, ValueError, TypeError):  # then each hook needs an approval of its own
        if usage.home and call.stage == "mcp":
            directory = os.path.join(os.path.expanduser(usage.home), "receipts")
            with suppress(FileExistsError):
                os.mkdir(directory, 0o700)
            receipt = Receipt(directory, call, usage)
            lock = os.open(os.path.join(directory, "lock"), os.O_CREAT | os.O_WRONLY, 0o600)
            _lock_byte(lock, int(receipt.name[:7], 16))
    try:
        yield receipt
    finally:
        if lock is not None:
            os.close(lock)


def _lock_byte(file: int, position: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        os.lseek(file, position, os.SEEK_SET)
        msvcrt.locking(file, msvcrt.LK_LOCK, 1)
    else:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX, 1, position)
