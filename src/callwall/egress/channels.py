"""One side of a proxied connection: bytes in and out, in clear or through TLS. A read may be cancelled without loss."""

import asyncio
import ssl
from contextlib import suppress
from functools import cache

from callwall.egress.wires import BUFFER, Wire

TLS_GREETING = b"\x16"
_RECORD = 16 * 1024


class TooLong(ConnectionError):
    pass


class Channel:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._data, self._at = b"", 0

    async def _receive(self) -> bytes:
        return await self.wire.receive()

    @property
    def at_hand(self) -> bytes:
        """Bytes that the next read gives without waiting, or their start."""
        return self._data[self._at : self._at + _RECORD]

    @property
    def is_quiet(self) -> bool:
        """It is open, and all that came has been read."""
        return self._at == len(self._data) and not (self.wire.unread or self.wire.ended)

    async def peek(self) -> bytes:
        """The next byte, which stays unread. Empty at the end."""
        if self._at == len(self._data):
            self._data, self._at = await self._receive(), 0
        return self._data[self._at : self._at + 1]

    async def read(self, most: int = 2 * BUFFER) -> bytes:
        await self.peek()
        data = self._data[self._at : self._at + most]
        self._at += len(data)
        return data

    async def read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += await self.read(size - len(data)) or _cut_short()
        return data

    async def read_until(self, mark: bytes, limit: int) -> bytes:
        searched = self._at
        while (found := self._data.find(mark, searched, self._at + limit)) < 0:
            if (have := len(self._data) - self._at) >= limit:
                raise TooLong
            more = await self._receive() or _cut_short()
            self._data, self._at, searched = self._data[self._at :] + more, 0, max(have - len(mark), 0)
        data, self._at = self._data[self._at : found + len(mark)], found + len(mark)
        return data

    async def write(self, data: bytes) -> None:
        await self.wire.send(data)

    def _write_now(self, data: bytes) -> None:
        """For the few bytes that TLS itself sends."""
        if not self.wire.transport.is_closing():
            self.wire.transport.write(data)

    def end(self) -> None:
        """Nothing more is written, and all that was written is whole."""
        if not self.wire.transport.is_closing():
            with suppress(OSError):  # the other end has left
                self.wire.transport.write_eof()

    def close(self) -> None:
        self.wire.transport.close()


class TlsChannel(Channel):
    """asyncio's own `start_tls` would lose the bytes that have already been read, and cannot close one direction."""

    def __init__(self, inner: Channel, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Without `server_name`, this end is the server. `inner` may be TLS too, as a tunnel's is to a proxy."""
        super().__init__(inner.wire)
        self._inner, self._incoming, self._outgoing = inner, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._ended = self._notified = False

    @property
    def is_quiet(self) -> bool:
        return super().is_quiet and self._inner.is_quiet and not (self._notified or self._incoming.pending)

    async def shake_hands(self) -> None:
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self._flush()
            self._incoming.write(await self._inner.read() or _cut_short())

    async def _receive(self) -> bytes:
        while True:
            pieces, waits = [], False
            try:
                while piece := self._tls.read(_RECORD):
                    pieces.append(piece)
            except ssl.SSLWantReadError:
                waits = True
                self._flush()
                if not pieces and (data := await self._inner.read()):
                    self._incoming.write(data)
                    continue
            except ssl.SSLZeroReturnError:
                pass
            self._notified = not waits
            return b"".join(pieces)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._inner.write(self._outgoing.read())

    def _write_now(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def end(self) -> None:
        with suppress(ssl.SSLError):  # it does not wait for the other end's notice
            self._tls.unwrap()
        self._flush()
        self._ended = True
        self._inner.end()

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not self._ended:
            self._inner._write_now(data)


async def read_greeting(client: Channel) -> tuple[bytes, str | None]:
    """The start of a TLS handshake, and the name that it asks for. OpenSSL reads it, and bounds its size."""
    incoming, greeting = ssl.MemoryBIO(), bytearray()
    tls = _listening_context().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while not hasattr(tls, "asked_for") and (data := await client.read()):
        greeting += data
        incoming.write(data)
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:  # at the latest for want of a certificate
            break
    return bytes(greeting), getattr(tls, "asked_for", None)


@cache
def _listening_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda tls, name, _: setattr(tls, "asked_for", name)
    return context


def _cut_short() -> bytes:
    raise ConnectionResetError("the connection was closed early")


async def stop(*tasks: "asyncio.Task[object]") -> None:
    """Returns once they have let go of their channels, however they end."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # else asyncio would log a failure as unseen
