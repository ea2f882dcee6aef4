"""A socket on the event loop. It is read only as fast as its bytes are taken, and they are not copied on the way."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import cast

BUFFER = 256 * 1024
_PIECE = 64  # what a piece takes in memory beside its bytes


class Wire(asyncio.Protocol):
    """Unlike asyncio's streams, it gives what came before a reset, and tells of the end without being read."""

    def __init__(self, on_connect: "Callable[[Wire], None] | None" = None) -> None:
        self._on_connect = on_connect
        self.on_end: Callable[[], None] | None = None
        self.active_at = time.monotonic()  # of the last write
        self.ended = False  # nothing more arrives
        self.error: BaseException | None = None
        self.unread: deque[bytes] = deque()
        self._size, self._paused = 0, False
        self._arrival: asyncio.Future[None] | None = None
        self._writable: asyncio.Event | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self._on_connect:
            self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        self.unread.append(data)
        self._size += len(data) + _PIECE
        if self._size > 2 * BUFFER and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.ended = True
        self._wake()
        if self.on_end:
            self.on_end()
        return True  # the other direction stays open

    def connection_lost(self, error: Exception | None) -> None:
        self.error = self.error or error
        self.resume_writing()
        self.eof_received()

    def pause_writing(self) -> None:
        self._writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self._writable:
            self._writable.set()
            self._writable = None

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def receive(self) -> bytes:
        """Empty at the end. It may be cancelled without loss."""
        while not self.unread:
            if self.error:
                raise self.error
            if self.ended:
                return b""
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        data = self.unread.popleft()
        self._size -= len(data) + _PIECE
        if self._paused and not self.unread and not self.transport.is_closing():
            self._paused = False
            self.transport.resume_reading()
        return data

    async def send(self, data: bytes) -> None:
        """Returns once the other end takes more."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.active_at = time.monotonic()
        self.transport.write(data)
        if self._writable:
            await self._writable.wait()

    def abort(self) -> None:
        """Whatever waits to receive or to send fails."""
        self.error = self.error or ConnectionAbortedError()
        self.transport.abort()
