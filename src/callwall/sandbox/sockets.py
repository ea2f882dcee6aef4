"""How the host's Unix sockets are kept out of reach. A read-only mount does not stop a connection to one."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from callwall.errors import UserError
from callwall.sandbox import init
from callwall.sandbox.plan import Plan


class Sockets(NamedTuple):
    can_be_made: bool
    for_landlock: list[str] | None  # the host's that may be reached; None where this kernel cannot be told
    mounts: dict[str, str]
    notice: str = ""


def plan_sockets(allowed: Sequence[str], own: bool, plan: Plan) -> Sockets:
    """`own` asks for Unix sockets inside, also on a kernel that cannot tell those from the host's."""
    for path in allowed:
        if not _is_socket(path):
            raise UserError(f"--socket: {path} is not a Unix socket")
    reals = list(map(os.path.realpath, allowed))
    mounts = {path: path for path in reals}
    if init.landlock_version() >= init.LANDLOCK_SOCKETS:
        return Sockets(True, reals, mounts)
    if not (allowed or own):
        return Sockets(False, None, {}, "no Unix sockets, since this kernel cannot tell the host's: see --unix-sockets")
    visible = (path for path in _bound() if plan.access(path) in ("read", "write"))
    notice = "this kernel hides only the host's Unix sockets that are in /run or /tmp, or that it lists by path now"
    return Sockets(True, None, dict.fromkeys(visible, os.devnull) | mounts, notice)


def _bound() -> set[str]:
    with open("/proc/net/unix", "rb") as file:
        rows = [os.fsdecode(line).removesuffix("\n").split(None, 7) for line in file]
    return {os.path.realpath(row[7]) for row in rows if len(row) == 8 and row[7][0] == "/" and _is_socket(row[7])}


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False
