"""Keeping the mounts up. Replacing a file from outside, as editors and git do, takes away the mount on it."""

import asyncio
import os
import stat
import subprocess
import sys
from collections.abc import Callable

from callwall.sandbox.bubblewrap import HIDDEN_DIRECTORY, HIDDEN_FILE
from callwall.sandbox.plan import Access
from callwall.sandbox.process import View

POLL_SECONDS = 0.2
_REMOUNT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "remount.py")


async def keep_mounted(wanted: dict[str, Access], view: View, warn: Callable[[str], None]) -> None:
    """Until cancelled. A path that cannot be covered is reported once."""
    wanted = dict(wanted)
    while wanted:
        await asyncio.sleep(POLL_SECONDS)
        for path in await asyncio.to_thread(_repair, wanted, view):
            state = "readable" if wanted.pop(path) == "hidden" else "writable"
            warn(f"{path} was replaced from outside, and is now {state} in the sandbox: restart it")


def _repair(wanted: dict[str, Access], view: View) -> list[str]:
    failed = []
    for path, access in wanted.items():
        if source := _cover_for(path, access, view.root):
            command = [sys.executable, "-I", "-S", _REMOUNT, str(view.namespace), source, path]
            done = subprocess.run(command, pass_fds=[view.namespace], stdin=subprocess.DEVNULL, capture_output=True)
            failed += [path] if done.returncode and _cover_for(path, access, view.root) else []
    return failed


def _cover_for(path: str, access: Access, root: int) -> str | None:
    """What to mount there, if it is open to the program."""
    try:
        opened = os.open(f".{path}", os.O_PATH | os.O_NOFOLLOW, dir_fd=root)
    except OSError:
        return None
    try:
        mode, read_only = os.fstat(opened).st_mode, os.fstatvfs(opened).f_flag & os.ST_RDONLY
    finally:
        os.close(opened)
    if stat.S_ISLNK(mode) or (read_only and (access == "read" or not mode & 0o444)):
        return None
    return path if access == "read" else HIDDEN_DIRECTORY if stat.S_ISDIR(mode) else HIDDEN_FILE
