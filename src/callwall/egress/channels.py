"""One side of a proxied connection: bytes in and out, in clear or through TLS. A read may be cancelled without loss."""

import asyncio
import ssl
import time
from asyncio import StreamReader, StreamWriter
from contextlib import suppress

Stream = tuple[StreamReader, StreamWriter]

BUFFER = 256 * 1024
_RECORD = 16 * 1024


class TooLong(ConnectionError):
    pass


class Channel:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.active_at = time.monotonic()
        self._data, self._at = b"", 0

    async def _receive(self) -> bytes:
        return await self.stream[0].read(BUFFER)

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
        """Returns once the other end takes more."""
        writer = self.stream[1]
        if writer.is_closing():
            raise ConnectionResetError
        self.active_at = time.monotonic()
        writer.write(data)
        await writer.drain()

    def end(self) -> None:
        """Nothing more is written, and all that was written is whole."""
        if not self.stream[1].is_closing():
            self.stream[1].write_eof()

    def close(self) -> None:
        self.stream[1].close()


class TlsChannel(Channel):
    """asyncio's own `start_tls` would lose the bytes that have already been read, and cannot close one direction."""

    def __init__(self, inner: Channel, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Without `server_name`, this end is the server. `inner` is in clear."""
        super().__init__(inner.stream)
        self._inner, self._incoming, self._outgoing = inner, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._ended = False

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
            pieces = []
            try:
                while piece := self._tls.read(_RECORD):
                    pieces.append(piece)
            except ssl.SSLWantReadError:
                self._flush()
                if not pieces and (data := await self._inner.read()):
                    self._incoming.write(data)
                    continue
            except ssl.SSLZeroReturnError:
                pass
            return b"".join(pieces)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await super().write(self._outgoing.read())

    def end(self) -> None:
        with suppress(ssl.SSLError):  # it does not wait for the other end's notice
            self._tls.unwrap()
        self._flush()
        self._ended = True
        super().end()

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not (self._ended or self.stream[1].is_closing()):
            self.stream[1].write(data)


async def read_greeting(client: Channel) -> tuple[bytes, str | None]:
    """The start of a TLS handshake, and the name that it asks for. OpenSSL reads it, and bounds its size."""
    names: list[str | None] = [None]
    context, incoming, greeting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), bytearray()
    context.sni_callback = lambda _, name, __: names.append(name)
    tls = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while len(names) == 1 and (data := await client.read()):
        greeting += data
        incoming.write(data)
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:  # at the latest for want of a certificate
            break
    return bytes(greeting), names[-1]


def _cut_short() -> bytes:
    raise ConnectionResetError("the connection was closed early")


async def stop(*tasks: "asyncio.Task[object]") -> None:
    """Returns once they have let go of their channels, however they end."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # else asyncio would log a failure as unseen
