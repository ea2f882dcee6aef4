"""Keeps one process in step with the server while agents are at work.

That process touches a file as it goes. A call that finds the file stale fetches the bundle itself, briefly, and starts
another. The file holds the token of the process whose turn it is, and any other ends.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from callwall.enforcement.outcome import Unavailable
from callwall.errors import UserError
from callwall.ids import DEFAULT_WORKSPACE
from callwall.store import Store
from callwall.store.home import open_private
from callwall.store.tables import WORKSPACES

INTERVAL_SECONDS = 15.0
_STALE_SECONDS = 40
_FETCH_SECONDS = 2
_IDLE_SECONDS = 600
_OFFLINE_SECONDS = 86_400


def beat_file(home: str) -> str:
    return os.path.join(home, "device.beat")


def keep_current(store: Store) -> None:
    with suppress(OSError):
        if abs(time.time() - os.stat(beat_file(store.home)).st_mtime) < _STALE_SECONDS:
            return
    # In a thread, since no timeout covers looking up a name.
    fetching = threading.Thread(target=_attempt, args=(store, False), daemon=True)
    fetching.start()
    fetching.join(_FETCH_SECONDS)
    token = os.urandom(8).hex()
    with suppress(OSError):
        with open(beat_file(store.home), "w", opener=open_private) as file:
            file.write(token)
        start(store, token)


def start(store: Store, token: str) -> None:
    from callwall.jobs.in_process import start_detached

    start_detached(store, "callwall", "sync", "--background", token)


def stop(home: str) -> None:
    with suppress(OSError):
        os.unlink(beat_file(home))


def keep_in_step(store: Store, token: str, hooked: Callable[[], list[str]] | None = None) -> None:
    """Returns once agents have been idle for a while and all is sent, or when its turn is over."""
    beat, position, active_at = beat_file(store.home), None, time.monotonic()
    while _holds_turn(beat, token):
        in_step = _attempt(store, True, hooked)
        with suppress(OSError):
            os.utime(beat)
        with store.read() as tx:
            if position != (position := WORKSPACES.where(tx, id=DEFAULT_WORKSPACE).scalar("seq")):
                active_at = time.monotonic()
        if time.monotonic() - active_at > (_IDLE_SECONDS if in_step else _OFFLINE_SECONDS):
            stop(store.home)
            time.sleep(INTERVAL_SECONDS)  # for a call that saw the file just before
            _attempt(store, True)
            return
        wake_at = time.monotonic() + INTERVAL_SECONDS
        while (left := wake_at - time.monotonic()) > 0 and _holds_turn(beat, token):
            time.sleep(min(left, 1))


def _holds_turn(beat: str, token: str) -> bool:
    with suppress(OSError), open(beat, "rb") as file:
        return file.read() == token.encode()
    return False


def _attempt(store: Store, ships: bool, hooked: Callable[[], list[str]] | None = None) -> bool:
    from callwall.enforcement.client.device.sync import sync

    with suppress(Unavailable, UserError, OSError):  # `callwall sync` tells why
        sync(store, ships=ships, hooked=hooked() if hooked else None)
        return True
    return False
