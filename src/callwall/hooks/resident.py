"""The resident process: runs hooks one at a time, each with its client's directory and environment.

It keeps loaded code, compiled policies and the open store, and no decision. It ends when idle, when callwall's files
change or the store is replaced, when its lock file in the home is gone, and after a call that took long, so that a
successor can serve the others meanwhile.
"""

import fcntl
import gc
import marshal
import os
import socket
import sys
import threading
import time
from contextlib import suppress

from callwall.hooks.client import READY

IDLE_SECONDS = 900
_TICK_SECONDS = 0.5
_SLOW_SECONDS = 5
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def main() -> None:
    home, name = sys.argv[1:]
    os.chdir(home)
    lock = os.open(f"{name}.lock", os.O_WRONLY | os.O_NOFOLLOW)
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails if another is running or starting
    _Resident(os.path.join(home, name), lock).serve()


class _Code:
    """Says whether callwall, or what is installed beside it, has changed since this was made."""

    def __init__(self) -> None:
        walk = (entry for entry in os.walk(_PACKAGE) if not entry[0].endswith("__pycache__"))
        self._paths = [os.path.join(directory, name) for directory, _, names in walk for name in names]
        self._paths += [path for path in sys.path if path.endswith("-packages") and os.path.exists(path)]
        self._first = self._stamps()

    def _stamps(self) -> list[int]:
        return [os.stat(path).st_ctime_ns for path in self._paths]

    def changed(self) -> bool:
        try:
            return self._stamps() != self._first
        except OSError:
            return True


class _Resident:
    def __init__(self, stem: str, lock: int) -> None:
        self._stem, self._lock, self._code = stem, lock, _Code()
        self._state = threading.Lock()  # over the next three, and all that is sent
        self._client: socket.socket | None = None
        self._since = time.monotonic()
        self._retired = False
        self._store = self._store_files()
        self._listener = socket.socket(socket.AF_UNIX)

    def serve(self) -> None:
        from callwall.hooks.judging import KEPT

        KEPT.stays_open = True
        with suppress(FileNotFoundError):
            os.unlink(f"{self._stem}.sock")
        umask = os.umask(0o177)
        self._listener.bind(f"{os.path.basename(self._stem)}.sock")
        os.umask(umask)
        self._listener.listen(128)
        threading.Thread(target=self._watch, daemon=True).start()
        gc.freeze()
        try:
            while not self._retired:
                os.chdir("/")
                with self._listener.accept()[0] as client:
                    if self._code.changed() or (KEPT.client and self._store != self._store_files()):
                        break
                    self._enter(client)
                    self._store = self._store_files()
                    self._serve(client)
                    self._enter(None)
        finally:
            self._end()

    def _store_files(self) -> set[tuple[str, int]]:
        """Each is replaced, never written over, when the store is restored or its secret changes."""
        try:
            with os.scandir(os.path.dirname(self._stem)) as entries:
                return {(each.name, each.inode()) for each in entries if each.name in ("callwall.db", "secret")}
        except OSError:
            return set()

    def _end(self) -> None:
        from callwall.hooks.judging import KEPT

        try:
            self._retire()
            if KEPT.client and self._store == self._store_files():
                KEPT.client.close()  # hands on the notifications that are still unsent
        finally:
            os._exit(0)

    def _enter(self, client: socket.socket | None) -> None:
        with self._state:
            self._client, self._since = client, time.monotonic()

    def _serve(self, client: socket.socket) -> None:
        from callwall.hooks.process import judge

        try:
            client.sendall(READY)
            with client.makefile("rb") as stream:
                words, directory, environment, data = marshal.loads(stream.read(int.from_bytes(stream.read(4))))
        except (OSError, EOFError, ValueError):  # the client gave up waiting
            return
        os.chdir(directory)
        for name in os.environb.keys() - environment.keys():
            del os.environb[name]
        os.environb.update({name: value for name, value in environment.items() if os.environb.get(name) != value})
        judge(words, lambda: data, self._reply)

    def _reply(self, status: int, output: bytes) -> None:
        with self._state, suppress(OSError):
            client, self._client = self._client, None
            if client:
                client.sendall(marshal.dumps((status, output)))
                client.shutdown(socket.SHUT_RDWR)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._state:
                seconds = time.monotonic() - self._since
                if self._client is None:
                    if seconds > _TICK_SECONDS and (self._retired or seconds > IDLE_SECONDS or not self._has_lock()):
                        self._end()
                    continue
                if seconds > _SLOW_SECONDS:
                    self._retire()
                try:
                    if seconds > _TICK_SECONDS:
                        self._client.send(READY, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    pass
                except OSError:  # the agent ended its hook, so no approval may be used up on its behalf
                    self._retire()
                    os._exit(0)

    def _has_lock(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._lock), os.stat(f"{self._stem}.lock"))
        except OSError:
            return False

    def _retire(self) -> None:
        """Takes no more calls, and makes way for a successor."""
        if self._retired:
            return
        self._retired = True
        if self._has_lock():
            for ending in ("sock", "lock"):
                with suppress(OSError):
                    os.unlink(f"{self._stem}.{ending}")
        self._listener.close()
