"""What comes back from a host that was given a credential. All of it is searched; what cannot be read does not pass."""

import re
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from callwall.egress.channels import Channel
from callwall.egress.messages import CHUNKED, Headers, ProxyRequest, Response, bad_gateway, read_body, without
from callwall.egress.spellings import Scrubber, Spellings
from callwall.egress.wires import BUFFER

_CODINGS = (b"gzip", b"deflate")
# With these a program could fetch a secret in parts, or in a form that is not searched.
_NOT_SENT = (
    b"accept-encoding", b"accept-charset", b"range", b"if-range", b"request-range", b"sec-websocket-extensions",
)  # fmt: skip
_OF_THE_CODED = (b"content-encoding", b"content-md5", b"content-digest", b"repr-digest", b"digest")
_CHARSET = re.compile(rb"""charset\s*=[\s"']*([^\s"',;]+)""")
# Some servers answer in any character set that `Accept` names, EBCDIC included.
_ASCII_BASED = re.compile(
    rb"(?:x-)?(?:utf[-_]?8|(?:us-?)?ascii|ansi|iso[-_]?(?:8859|2022)|latin|windows|cp-?(?:125|9[345])|koi|gb|big5|euc"
    rb"|s(?:hift[-_])?jis|ks_c|tis|mac|binary|none|null|user-defined)"
).match
_SHORT = 16 * 1024
_FINAL, _EXTENDED, _CONTROL, _MASKED = 0x80, 0x70, 0x08, 0x80


class ReplyScrubber:
    def __init__(self, secrets: Spellings) -> None:
        self._secrets = secrets

    def asking(self, request: ProxyRequest, headers: Headers) -> Headers:
        """The request's headers, changed so that the reply can be searched."""
        offered = [coding for coding in _CODINGS if coding in request.words(b"accept-encoding")]
        return [*without(headers, _NOT_SENT), (b"Accept-Encoding", b", ".join(offered) or b"identity")]

    def whole(self, data: bytes) -> bytes:
        return Scrubber(self._secrets).finish(data)

    async def reply(self, response: Response, body: AsyncIterator[bytes]) -> tuple[Headers, int, AsyncIterator[bytes]]:
        """The headers, the length and the body for the program. The body is no longer compressed."""
        codings = [
            coding.removeprefix(b"x-") for coding in response.words(b"content-encoding") if coding != b"identity"
        ]
        headers = without(response.passed_on(), (b"accept-ranges", *(_OF_THE_CODED if codings else ())))
        if not response.has_body:
            return headers, CHUNKED if codings else response.length, body
        kind = b",".join(response.all(b"content-type")).lower()
        if response.status == 206:
            raise _unsearchable("is only a part of a resource")
        if len(codings) > 1 or not {*codings} <= {*_CODINGS}:
            raise _unsearchable("is compressed in a way that was not offered")
        if not all(map(_ASCII_BASED, _CHARSET.findall(kind))):
            raise _unsearchable("is in a character set that is not based on ASCII")
        clean = self._scrubbed(body, _Inflater() if codings else None)
        if codings or not 0 <= response.length <= _SHORT or b"event-stream" in kind:
            return headers, CHUNKED, clean
        data = b"".join([piece async for piece in clean])
        return headers, len(data), _just(data)

    async def _scrubbed(self, body: AsyncIterator[bytes], inflater: "_Inflater | None") -> AsyncIterator[bytes]:
        scrubber = Scrubber(self._secrets)
        async for data in body:
            for piece in inflater.feed(data) if inflater else (data,):
                if clean := scrubber.feed(piece):
                    yield clean
        if inflater and inflater.unfinished:
            raise _unsearchable("ends in the middle of its compression")
        if clean := scrubber.finish():
            yield clean

    async def frames(self, origin: Channel) -> AsyncIterator[bytes]:
        """A WebSocket's messages, each searched across its frames."""
        scrubber = Scrubber(self._secrets)
        while await origin.peek():
            flags, size = await origin.read_exactly(2)
            if flags & _EXTENDED or size & _MASKED or (flags & _CONTROL and size > 125):
                raise _unsearchable("has a WebSocket frame that is not plain")
            if size > 125:
                size = int.from_bytes(await origin.read_exactly(2 if size == 126 else 8))
            if flags & _CONTROL:
                yield _frame(flags, self.whole(await origin.read_exactly(size))[:125])
                continue
            clean = bytearray()
            async for piece in read_body(origin, size):
                clean += scrubber.feed(piece)
                if len(clean) > BUFFER:
                    yield _frame(flags & ~_FINAL, clean)
                    flags, clean = flags & _FINAL, bytearray()
            yield _frame(flags, clean + scrubber.finish() if flags & _FINAL else clean)


class _Inflater:
    """gzip of any number of members, and `deflate` with or without zlib's wrapping. No piece is large."""

    def __init__(self) -> None:
        self._stream: Any = None
        self._start = b""

    @property
    def unfinished(self) -> bool:
        return bool(self._stream or self._start)

    def feed(self, data: bytes) -> Iterator[bytes]:
        data, self._start, piece = self._start + data, b"", b""
        while data or (self._stream and piece):
            if self._stream is None:
                if len(data) < 2:
                    self._start = data
                    return
                wrapped = data[:2] == b"\x1f\x8b" or (data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0)
                self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
            try:
                piece = self._stream.decompress(data, BUFFER)
            except zlib.error:
                raise _unsearchable("cannot be decompressed") from None
            yield piece
            data = self._stream.unconsumed_tail
            if self._stream.eof:
                data, self._stream = self._stream.unused_data, None


async def _just(data: bytes) -> AsyncIterator[bytes]:
    if data:
        yield data


def _frame(flags: int, payload: bytes | bytearray) -> bytes:
    size = len(payload)
    length = bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2) if size < 2**16 else b"\x7f" + size.to_bytes(8)
    return bytes([flags]) + length + payload


def _unsearchable(why: str) -> Exception:
    return bad_gateway(f"the answer {why}, so it cannot be searched for the credential")
