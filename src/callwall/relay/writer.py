"""The answer to one client: whole or streamed, with back-pressure, and ended in its API's own terms if it fails."""

import asyncio
import time

from callwall.enforcement.client import Outcome
from callwall.relay.dialect import Dialect, Problem
from callwall.relay.errors import UNINSPECTABLE
from callwall.relay.reply import StreamedReply
from callwall.web.asgi import Request, Send, send_bytes, send_head, send_json
from callwall.web.in_flight import SMALL_BYTES

_QUIET_SECONDS = 10
_HELD_QUIET_SECONDS = 0.9


class ResponseWriter:
    def __init__(self, request: Request, send: Send, dialect: Dialect) -> None:
        self._request, self._send, self._dialect = request, send, dialect
        self.status = 200
        self.request_bytes = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.stream: StreamedReply | None = None
        self.in_lines = False  # the client reads a JSON object from each line
        self.begun = self._finished = False
        self.has_content = False  # beside keep-alives
        self.abandoned = False  # the client has left, and nothing more is sent
        self._last_sent = time.monotonic()

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Returns once the connection can take more."""
        if self.abandoned:
            self.begun = True
            return
        whole = last and not self.begun
        self.has_content = self.has_content or not data.isspace()
        if not self.begun and not whole:
            await send_head(self._send, self.status, self.headers, data)
        self.begun, self._last_sent, self._finished = True, time.monotonic(), last
        if whole:
            await send_bytes(self._send, self.status, data, self.headers)
        else:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    def hold(self, size: int) -> None:
        """Counts that much of the reply among the bytes in flight. Raises NoRoom."""
        if size > SMALL_BYTES:
            self._request.hold(self.request_bytes + size, for_reply=True)

    async def keep_alive(self, quiet_seconds: float = _QUIET_SECONDS) -> None:
        """Clients give up on a silent stream, and a long call may be held back for minutes."""
        if self.stream and time.monotonic() - self._last_sent > quiet_seconds:
            await self.write(self.stream.keep_alive)

    async def while_held(self, held: Outcome | None) -> bool:
        """Keeps a stream open. False once the server is stopping."""
        draining: asyncio.Event | None = self._request.scope.get("callwall.draining")
        await self.keep_alive(_HELD_QUIET_SECONDS)
        return held is None or not (draining and draining.is_set())

    async def fail(self, problem: Problem) -> None:
        if self._finished or self.abandoned:
            return
        if self.stream and (self.begun or problem.approval_id):
            await self.write(self.stream.failure(problem), last=True)
        elif self.begun:
            raise ConnectionAbortedError(problem.message)  # only a broken connection can tell the client now
        else:
            passing = problem.status >= 500 and problem.status != 501 and problem.code != UNINSPECTABLE
            headers = [] if passing else [(b"x-should-retry", b"false")]
            self._finished = True
            status = self._dialect.status_of_unreadable if problem.status == 502 and not passing else problem.status
            await send_json(self._send, status, self._dialect.error(problem), headers)
