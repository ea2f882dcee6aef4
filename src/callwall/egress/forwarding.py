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

IDLE_SECONDS = 900
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Forwarder:
    """For one tunnel, or one request with its response."""

    def __init__(self, client: Channel, origin: Channel, scrubber: "ReplyScrubber | None" = None) -> None:
        self._client, self._origin, self._scrubber = client, origin, scrubber
        self._answered = self._sent = self._switched = False
        self.client_reusable = self.origin_reusable = False

    async def tunnel(self, upward: AsyncIterator[bytes]) -> None:
        self._answered = True
        await self._client.write(ESTABLISHED)
        await self._both_ways(upward, read_body(self._origin, UNTIL_CLOSED))

    async def exchange(self, request: ProxyRequest, head: bytes, body: AsyncIterator[bytes]) -> None:
        await self._run(self._send_request(request, head, body), self._send_response(request), until_both=False)
        if self._switched:
            frames = self._scrubber.frames(self._origin) if self._scrubber else read_body(self._origin, UNTIL_CLOSED)
            await self._both_ways(read_body(self._client, UNTIL_CLOSED), frames)

    async def _both_ways(self, upward: AsyncIterator[bytes], downward: AsyncIterator[bytes]) -> None:
        await self._run(_copy(upward, self._origin), _copy(downward, self._client), until_both=True)

    async def _run(
        self, upward: Coroutine[Any, Any, None], downward: Coroutine[Any, Any, None], *, until_both: bool
    ) -> None:
        """Until the response ends, or both directions do, or one fails, or nothing moves for too long."""
        sending, receiving = asyncio.create_task(upward), asyncio.create_task(downward)
        pending = {sending, receiving}
        self._client.active_at = time.monotonic()
        try:
            while pending and (until_both or receiving in pending):
                idle_left = max(self._client.active_at, self._origin.active_at) + IDLE_SECONDS - time.monotonic()
                if idle_left <= 0:
                    raise TimeoutError
                done, pending = await asyncio.wait(pending, timeout=idle_left, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
        except Refusal:
            if self._answered:
                raise ConnectionAbortedError from None  # so that half an answer does not pass for a whole one
            raise
        finally:
            await stop(sending, receiving)

    async def _send_request(self, request: ProxyRequest, head: bytes, body: AsyncIterator[bytes]) -> None:
        if not await self._offer(head):
            return
        async for piece in body:
            if not await self._offer(chunk(piece) if request.length == CHUNKED else piece):
                return
        self._sent = request.length != CHUNKED or await self._offer(LAST_CHUNK)
        if not await self._client.peek():
            self._sent = False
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
        goes_on = request.keeps_alive and self._sent
        headers += framing(length) + ([] if goes_on else [(b"Connection", b"close")])
        self._answered = True
        await self._client.write(self._head(b"HTTP/1.1" + response.line[8:], headers))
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


async def _copy(pieces: AsyncIterator[bytes], channel: Channel) -> None:
    async for piece in pieces:
        await channel.write(piece)
    channel.end()
