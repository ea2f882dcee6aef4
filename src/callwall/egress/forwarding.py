"""Moving a judged connection's bytes. Each side is read only as fast as the other takes it."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any

from callwall.egress.channels import Channel, stop
from callwall.egress.messages import (
    CHUNKED,
    LAST_CHUNK,
    UNTIL_CLOSED,
    CutOff,
    ProxyRequest,
    Refusal,
    Response,
    bad_gateway,
    chunk,
    framing,
    read_body,
    read_response,
    write_head,
)

if TYPE_CHECKING:
    from callwall.egress.replies import ReplyScrubber

_Work = Coroutine[Any, Any, None]

IDLE_SECONDS = 900
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Forwarder:
    """For one tunnel, or one request with its response."""

    def __init__(self, client: Channel, origin: Channel, scrubber: "ReplyScrubber | None" = None) -> None:
        self._client, self._origin, self._scrubber = client, origin, scrubber
        self._answered = self._switched = False
        self._failure: BaseException | None = None
        self.sent = self.client_reusable = self.origin_reusable = False

    async def tunnel(self, upward: AsyncIterator[bytes] | None = None) -> None:
        """`upward` is what the client sends, if it is not passed on unread."""
        self._answered = True
        await self._client.write(ESTABLISHED)
        await self._both_ways(upward, None)

    async def exchange(self, request: ProxyRequest, head: bytes, body: AsyncIterator[bytes]) -> None:
        if await self._offer(head) and not request.length:
            self._finish_request()
        sending = self._send_body(request, body) if request.length else None
        await self._run(sending, self._send_response(request), until_both=False)
        if self._switched:
            await self._both_ways(None, self._scrubber.frames(self._origin) if self._scrubber else None)

    async def _both_ways(self, upward: AsyncIterator[bytes] | None, downward: AsyncIterator[bytes] | None) -> None:
        client, origin = self._client, self._origin
        await self._run(_copy(client, upward, origin), _copy(origin, downward, client), until_both=True)

    async def _run(self, upward: _Work | None, downward: _Work, *, until_both: bool) -> None:
        """Until the response ends, or both directions do, or one fails, or nothing moves for too long."""
        if sending := upward and asyncio.create_task(upward):
            sending.add_done_callback(self._fail_with)
        self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._fail_if_idle)
        try:
            await downward
            if sending and until_both:
                await sending
        except (OSError, Refusal) as error:
            cause = self._failure or error
            raise CutOff(cause) if self._answered and isinstance(cause, Refusal) else cause from None
        finally:
            self._timer.cancel()
            self._client.wire.on_end = None
            if sending:
                await stop(sending)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._origin.wire.abort()

    def _fail_with(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail_if_idle(self) -> None:
        active_at = max(self._client.wire.active_at, self._origin.wire.active_at)
        if (left := active_at + IDLE_SECONDS - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._fail_if_idle)
        else:
            self._fail(TimeoutError())
            self._client.wire.abort()

    async def _send_body(self, request: ProxyRequest, body: AsyncIterator[bytes]) -> None:
        async for piece in body:
            if not await self._offer(chunk(piece) if request.length == CHUNKED else piece):
                return
        if request.length != CHUNKED or await self._offer(LAST_CHUNK):
            self._finish_request()

    def _finish_request(self) -> None:
        self.sent, self._client.wire.on_end = True, self._pass_on_end
        if self._client.wire.ended:
            self._pass_on_end()

    def _pass_on_end(self) -> None:
        """So that the origin stops working for a client that has left."""
        if error := self._client.wire.error:
            self._fail(error)
        else:
            self._origin.end()

    async def _offer(self, data: bytes) -> bool:
        """An origin may answer, and close, before it has read the whole body."""
        try:
            await self._origin.write(data)
        except OSError:
            return False
        return True

    async def _send_response(self, request: ProxyRequest) -> None:
        while (response := await read_response(self._origin, request.method)).status < 200:
            if response.status == 101:
                await self._switch(request, response)
                return
            await self._client.write(self._head(response.line, response.passed_on()))
        headers, length = response.passed_on(), response.length
        body = read_body(self._origin, length if response.has_body else 0)
        if self._scrubber:
            headers, length, body = await self._scrubber.reply(response, body)
        if length < 0:
            length = CHUNKED if response.has_body and request.version == b"1.1" else UNTIL_CLOSED
        goes_on = request.keeps_alive and self.sent and not self._client.wire.ended
        headers += framing(length) + ([] if goes_on else [(b"Connection", b"close")])
        head = self._head(b"HTTP/1.1" + response.line[8:], headers)
        if length > 0 and (self._scrubber or self._origin.at_hand):
            head += await anext(body, b"")  # one write, where that needs no waiting
        self._answered = True
        await self._client.write(head)
        async for piece in body:
            await self._client.write(chunk(piece) if length == CHUNKED else piece)
        if length == CHUNKED:
            await self._client.write(LAST_CHUNK)
        self.client_reusable = goes_on
        self.origin_reusable = goes_on and request.shares_origin and response.keeps_alive

    async def _switch(self, request: ProxyRequest, response: Response) -> None:
        if not request.is_websocket or (self._scrubber and response.header(b"sec-websocket-extensions")):
            raise bad_gateway("the destination switched to a protocol that was not asked for")
        self._answered = self._switched = True
        await self._client.write(self._head(response.line, response.headers))

    def _head(self, line: bytes, headers: list[tuple[bytes, bytes]]) -> bytes:
        head = write_head(line, headers)
        return self._scrubber.whole(head) if self._scrubber else head


async def _copy(source: Channel, pieces: AsyncIterator[bytes] | None, sink: Channel) -> None:
    async for piece in pieces or read_body(source, UNTIL_CLOSED):
        await sink.write(piece)
    sink.end()
