"""The answer to one HTTP request: plain JSON, unless something has to be streamed."""

from callwall.mcp.protocol.headers import SESSION
from callwall.mcp.protocol.messages import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    Message,
)
from callwall.web.asgi import JSON_TYPE, Send, send_bytes
from callwall.web.sse import KEEP_ALIVE, write_event

_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
_STATELESS_STATUS = {HEADER_MISMATCH: 400, MISSING_CAPABILITY: 400, UNSUPPORTED_VERSION: 400, METHOD_NOT_FOUND: 404}


class Responder:
    """A Sink. The session id that the client is told is `session`, never the server's own."""

    def __init__(self, send: Send, accept: str) -> None:
        self.session: str | None = None
        self.batch = False
        self.stateless = False
        self.streaming = False
        self._send = send
        self._may_stream = "text/event-stream" in accept or "*/*" in accept
        self._status = 202
        self._answers: list[bytes] = []

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None:
        if not self.batch or status in (200, 404):
            self._status = status
        if streamed and status == 200:
            await self._start_stream()

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        if not self.streaming and message is not None and message.is_response:
            self._answers.append(message.as_received())
            if self._status in (200, 202):
                code = message.error.get("code") if self.stateless else None
                self._status = _STATELESS_STATUS.get(code, 200) if isinstance(code, int) else 200
            return
        await self._start_stream()
        if not self.streaming:
            return
        if message is None and event_id is None and retry is None:
            await self._write(KEEP_ALIVE)
            return
        mark = None if event_id is None else event_id.encode("latin-1")
        event = write_event(message.as_received(), b"message", mark) if message else write_event(b"", None, mark)
        await self._write(event if retry is None else b"retry: %d\n%b" % (retry, event))

    async def finish(self) -> None:
        if self.streaming:
            await self._send({"type": "http.response.body", "body": b""})
        elif not self._answers:
            await send_bytes(self._send, self._status, b"", self._headers())
        else:
            body = b"[%b]" % b",".join(self._answers) if self.batch else self._answers[0]
            await send_bytes(self._send, self._status, body, [JSON_TYPE, *self._headers()])

    def _headers(self) -> list[tuple[bytes, bytes]]:
        return [(SESSION.encode(), self.session.encode())] if self.session and self._status < 300 else []

    async def _start_stream(self) -> None:
        if self._may_stream and not self.streaming:
            self.streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM + self._headers()})
            for answer in self._answers:
                await self._write(write_event(answer, b"message"))

    async def _write(self, event: bytes) -> None:
        await self._send({"type": "http.response.body", "body": event, "more_body": True})
