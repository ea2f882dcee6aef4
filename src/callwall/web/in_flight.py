"""The bound on the bytes that one worker holds for its requests, and the return of their memory to the system."""

import asyncio
import ctypes
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SMALL_BYTES = 64 * 1024  # no more than a connection's own buffers, so it is not counted and never waits
WAIT_SECONDS = 10
_MAX_WAITING = 256
_WORTH_RETURNING = 16 * 1024 * 1024
# Left to itself, glibc raises both until each thread keeps up to 64 MB that it has freed.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = (-1, 16 * 1024 * 1024), (-3, 4 * 1024 * 1024)


class NoRoom(Exception):
    def __init__(self, limit: int) -> None:
        self.cause = f"this worker is at its limit of {limit / 2**20:g} MB in flight"
        super().__init__(f"{self.cause}; try again shortly")


class InFlight:
    """Requests may fill `limit`. A reply is paid for, so replies may fill as much again."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._freed = 0
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            _call_glibc("mallopt", *setting)

    async def wait_for(self, size: int) -> None:
        """Takes room for a body that is not yet read, in order of arrival. Raises NoRoom."""
        if not self._waiting and self.held + size <= self.limit:
            self.held += size
            return
        if len(self._waiting) >= _MAX_WAITING:
            raise NoRoom(self.limit)
        place = size, asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        try:
            await asyncio.wait([place[1]], timeout=WAIT_SECONDS)
        except asyncio.CancelledError:
            self._leave(place)
            raise
        if not place[1].done():
            self._leave(place)
            raise NoRoom(self.limit)

    def _leave(self, place: tuple[int, "asyncio.Future[None]"]) -> None:
        if not place[1].done():
            self._waiting.remove(place)
        self.release(place[0] if place[1].done() else 0)

    def take(self, size: int, *, for_reply: bool) -> None:
        """For bytes that have come. To wait while holding some could block all the others that do."""
        if self.held + size > self.limit * (1 + for_reply):
            raise NoRoom(self.limit)
        self.held += size

    @contextmanager
    def for_reply(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that states how many bytes of one reply are now held. It raises NoRoom."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            size = size if size > SMALL_BYTES else 0
            if size > held:
                self.take(size - held, for_reply=True)
            elif size < held:
                self.release(held - size)
            held = size

        try:
            yield hold
        finally:
            hold(0)

    def release(self, size: int) -> None:
        self.held -= size
        while self._waiting and self.held + self._waiting[0][0] <= self.limit:
            wanted, turn = self._waiting.popleft()
            self.held += wanted
            turn.set_result(None)
        if self._freed < _WORTH_RETURNING <= self._freed + size:
            asyncio.get_running_loop().call_later(0.5, self._return_memory)
        self._freed += size

    def _return_memory(self) -> None:
        self._freed = 0
        gc.collect()  # the HTTP client leaves a request's body in a cycle
        _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Other allocators return freed memory unasked."""
    if sys.platform == "linux":
        with suppress(AttributeError):
            getattr(ctypes.CDLL(None), name)(*arguments)
