"""The limits on slow and oversized requests that uvicorn lacks, as an asyncio protocol around uvicorn's own.

A parser of its own tells it how far a request has come. The application finds it in the request's state, and says
when it is answering.
"""

import asyncio
from typing import Any, Literal, cast

import httptools
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from callwall.web.asgi import MAX_BODY_BYTES

MAX_HEAD_BYTES = 128 * 1024
# A request has the client timeout, and one more second for each of these that it has sent.
SLOWEST_BYTES_A_SECOND = 16 * 1024
# Longer than load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n"
    b"The request's headers are over the limit of %d KB." % (MAX_HEAD_BYTES // 1024)
)


class _Output:
    """The transport, except that it can keep one write back for the next, which saves a system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._kept, self.keep_next = b"", False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.keep_next:
            self._kept, self.keep_next = data, False
        else:
            self._transport.write(self._kept + data)
            self._kept = b""

    def close(self) -> None:
        if self._kept and not self.is_closing():
            self.write(b"")
        self._transport.close()


class Connection(asyncio.Protocol):
    """Reads `client_timeout` from the application's lifespan state."""

    def __init__(self, *, app_state: dict[str, Any], **more: Any) -> None:
        self._http: asyncio.Protocol = cast(Any, AutoHTTPProtocol)(app_state={**app_state, "connection": self}, **more)
        self._parser = httptools.HttpRequestParser(self)
        self._timeout: float = app_state["client_timeout"]
        self._reading: Literal["head", "body", None] = "head"
        self.answering = self._request_bytes = self._unsent = 0
        self._sending_seconds = self._idle_seconds = self._stalled_seconds = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.output = _Output(self._transport)
        self._http.connection_made(cast(asyncio.Transport, self.output))
        self._watch = asyncio.get_running_loop().call_later(self._timeout / 4, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        self._http.connection_lost(exc)
        del self._http, self._parser  # both refer back, and would wait for the collector

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        try:  # noqa: SIM105 - `suppress` would cost as much as the parsing
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass  # uvicorn answers these
        if self._reading:
            if self._reading == "head" and self._request_bytes > MAX_HEAD_BYTES:
                self.output.write(_HEAD_TOO_LARGE)
                return self.output.close()
            # Trailers and chunk extensions never reach the application, which counts only the body.
            if self._request_bytes > 2 * MAX_BODY_BYTES:
                return self._transport.abort()
            self._request_bytes += len(data)
        return self._http.data_received(data)

    def on_message_begin(self) -> None:
        # The next look may come at once, so it must not count.
        self._reading, self._request_bytes, self._sending_seconds = "head", 0, -self._timeout / 4

    def on_headers_complete(self) -> None:
        self._reading = "body"

    def on_message_complete(self) -> None:
        self._reading, self._idle_seconds = None, -self._timeout / 4

    def _look(self) -> None:
        """One timer a connection, where one a request would cost the busy ones."""
        step, transport = self._timeout / 4, self._transport
        if self._reading:
            # What follows an early answer is thrown away, and earns no time.
            if self._reading == "body" and not self.answering:
                self._request_bytes = 0
            self._sending_seconds += step if transport.is_reading() else 0
        elif not self.answering:
            self._idle_seconds += step
        unsent = transport.get_write_buffer_size()
        self._stalled_seconds = self._stalled_seconds + step if unsent and unsent >= self._unsent else 0
        self._unsent = unsent
        allowed = self._timeout + self._request_bytes / SLOWEST_BYTES_A_SECOND
        if (self._reading and self._sending_seconds >= allowed) or self._stalled_seconds >= 2 * self._timeout:
            transport.abort()
        elif not self._reading and self._idle_seconds >= KEEP_ALIVE_SECONDS and not unsent:
            transport.close()
        else:
            self._watch = asyncio.get_running_loop().call_later(step, self._look)
