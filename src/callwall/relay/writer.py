"""The answer to one client: whole or streamed, with back-pressure, and ended in its API's own terms if it fails."""

import asyncio
import time
from collections.abc import Sequence

from callwall.enforcement.local import LocalClient
from callwall.relay.dialect import Dialect, Problem
from callwall.relay.errors import UNINSPECTABLE
from callwall.relay.reply import StreamedReply
from callwall.web.asgi import Request, Send, send_bytes, send_json

_QUIET_SECONDS = 10
_WAIT_STEP_SECONDS = 1


class ResponseWriter:
    __slots__ = ("_dialect", "_finished", "_last_sent", "_request", "_send", "begun", "headers", "status", "stream")

    def __init__(self, request: Request, send: Send, dialect: Dialect) -> None:
        self._request, self._send, self._dialect = request, send, dialect
        self.status = 200
        self.headers: list[tuple[bytes, bytes]] = []
        self.stream: StreamedReply | None = None
        self.begun = self._finished = False
        self._last_sent = time.monotonic()

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Returns once the connection can take more."""
        whole = last and not self.begun
        if not self.begun and not whole:
            await self._send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        self.begun, self._last_sent, self._finished = True, time.monotonic(), last
        if whole:
            await send_bytes(self._send, self.status, data, self.headers)
        else:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def keep_alive(self) -> None:
        """Clients give up on a silent stream, and a long call may be held back for minutes."""
        if self.stream and time.monotonic() - self._last_sent > _QUIET_SECONDS:
            await self.write(self.stream.keep_alive())

    async def wait_for_reviewer(self, firewall: LocalClient, approval_ids: Sequence[str], deadline: float) -> bool:
        """Whether all those holds were decided in time."""
        draining: asyncio.Event | None = self._request.scope.get("callwall.draining")
        for approval_id in approval_ids:
            while True:
                left = deadline - time.monotonic()
                if left <= 0 or (draining and draining.is_set()):
                    return False
                if await firewall.wait_async(approval_id, min(left, _WAIT_STEP_SECONDS)) != "pending":
                    break
                if self.stream:
                    await self.write(self.stream.keep_alive())
        return True

    async def fail(self, problem: Problem) -> None:
        if self._finished:
            return
        if self.stream and (self.begun or problem.approval_id):
            await self.write(self.stream.failure(problem), last=True)
        elif self.begun:
            raise ConnectionAbortedError(problem.message)  # only a broken connection can tell the client now
        else:
            passing = problem.status >= 500 and problem.code != UNINSPECTABLE
            headers = [] if passing else [(b"x-should-retry", b"false")]
            self._finished = True
            await send_json(self._send, problem.status, self._dialect.error(problem), headers)
