"""Moving a judged connection's bytes. Each side is read only as fast as the other takes it."""

import asyncio
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Coroutine
from typing import Any

from callwall.egress.messages import ProxyRequest, Refusal, closing_head, response_status
from callwall.readers.hosts import Destination

Stream = tuple[StreamReader, StreamWriter]

BUFFER = 256 * 1024
IDLE_SECONDS = 900


class Forwarder:
    def __init__(self, client: Stream, origin: Stream) -> None:
        self._from_client, self._to_client = client
        self._from_origin, self._to_origin = origin
        self._active_at = time.monotonic()
        self._answered = False
        self._switched = False

    async def tunnel(self) -> None:
        self._answered = self._switched = True
        self._to_client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await self._run(self._copy(self._from_client, self._to_origin), self._copy(self._from_origin, self._to_client))

    async def exchange(self, request: ProxyRequest, destination: Destination) -> None:
        self._to_origin.write(request.head_for(destination))
        await self._run(self._send_body(request), self._send_response(request))

    async def _run(self, upward: Coroutine[Any, Any, None], downward: Coroutine[Any, Any, None]) -> None:
        """Until both directions end, or the response does, or one fails, or nothing moves for too long."""
        sending, receiving = asyncio.create_task(upward), asyncio.create_task(downward)
        pending = {sending, receiving}
        try:
            while pending and (idle_left := self._active_at + IDLE_SECONDS - time.monotonic()) > 0:
                done, pending = await asyncio.wait(pending, timeout=idle_left, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                if receiving.done() and not self._switched:
                    break
        except Refusal:
            if not self._answered:
                raise
        finally:
            for task in (sending, receiving):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # else asyncio would log a second failure as unseen

    async def _copy(self, reader: StreamReader, writer: StreamWriter) -> None:
        while data := await reader.read(BUFFER):
            await self._pass(data, writer)
        if not writer.is_closing():
            writer.write_eof()

    async def _pass(self, data: bytes, writer: StreamWriter) -> None:
        if writer.is_closing():
            raise ConnectionResetError
        self._active_at = time.monotonic()
        writer.write(data)
        await writer.drain()

    async def _send_body(self, request: ProxyRequest) -> None:
        while data := await self._from_client.read(BUFFER):
            if self._switched or not request.complete:
                try:
                    await self._pass(data if self._switched else request.body_from(data), self._to_origin)
                except ConnectionError:
                    return  # an origin may answer, and close, before it has read the whole body
        if not self._to_origin.is_closing():
            self._to_origin.write_eof()

    async def _send_response(self, request: ProxyRequest) -> None:
        while not self._answered:
            try:
                head = await self._from_origin.readuntil(b"\r\n\r\n")
            except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ConnectionError):
                raise Refusal(502, "bad_gateway", "the destination closed the connection without an answer") from None
            status = response_status(head)
            self._switched = status == 101 and request.is_websocket
            self._answered = status >= 200 or self._switched
            await self._pass(closing_head(head) if status >= 200 else head, self._to_client)
        await self._copy(self._from_origin, self._to_client)
