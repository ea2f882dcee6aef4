"""The gate of a callwall server, over HTTP with an agent key. Any answer but a clear decision is Unavailable."""

import http.client
import os
import select
import time
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from callwall.enforcement.client import HoldState, Outcome, Unavailable
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call, call_fields
from callwall.engine.decision import Decision
from callwall.errors import UserError
from callwall.policy.model import Severity, Verdict
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.json_text import read_json, write_json

STATUS_OF: dict[Verdict, int] = {"allow": 200, "audit": 200, "sanitize": 200, "pending_approval": 202, "deny": 403}

_LONGEST_POLL_SECONDS = 30
_ASYNC_POLL_SECONDS = 0.25
_IDLE_SECONDS = 30


class _Answer(msgspec.Struct):
    verdict: Verdict
    reason: str
    event_id: str
    seal: str
    arguments: Any = None
    rule: str | None = None
    guard: str | None = None
    severity: Severity | None = None
    would_verdict: Verdict | None = None
    approval_id: str | None = None
    masked: bool = False
    addresses: tuple[str, ...] = ()


class _HoldAnswer(msgspec.Struct):
    state: HoldState


class RemoteClient:
    """Safe across threads and fork: a connection is used by one request at a time, in the process that opened it."""

    def __init__(self, url: str, key: str, *, timeout: float = 15) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError as error:
            raise UserError(f"the server's URL is not valid: {error}") from None
        if parts.scheme not in ("http", "https") or not self._host or parts.username:
            raise UserError("the server's URL must look like http://127.0.0.1:8484 or https://callwall.example.com")
        key = key.strip()
        if not key or not key.isascii() or not key.isprintable():
            raise UserError("an agent key is needed; `callwall key add NAME` makes one on the server")
        self.url, self._secure, self._timeout = url, parts.scheme == "https", timeout
        self._prefix = parts.path.rstrip("/") + "/api/v1/firewall"
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._idle: list[tuple[int, float, http.client.HTTPConnection]] = []

    def judge(
        self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None, ask: bool = False
    ) -> Outcome:
        body = call_fields(call)
        try:
            Arguments(call.arguments)
        except RefusedArguments as error:
            # JSON may not carry them faithfully: a NaN would arrive as an innocent null.
            body["arguments"], floor = {}, Floor("deny", str(error))
        body |= {key: value for key, value in (("approval_id", approval_id), ("floor", floor), ("ask", ask)) if value}
        status, payload = self.request("POST", "/evaluate", body)
        answer = self._read(status, payload, _Answer)
        if status != STATUS_OF[answer.verdict] or (status == 202 and not (answer.approval_id or ask)):
            raise Unavailable(f"{self.url} gave a decision that contradicts itself")
        decision = Decision(
            answer.verdict, answer.reason, answer.arguments, answer.rule, answer.severity,
            guard=answer.guard, would_verdict=answer.would_verdict, masked=answer.masked,
        )  # fmt: skip
        return Outcome(decision, answer.event_id, answer.seal, answer.approval_id, answer.addresses)

    async def judge_async(self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None) -> Outcome:
        import asyncio

        return await asyncio.to_thread(self.judge, call, approval_id, floor=floor)

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        deadline = time.monotonic() + seconds
        while True:
            poll = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL_SECONDS)
            path = f"/approvals/{quote(approval_id, safe='')}?wait={poll:.3f}"
            answer: _HoldAnswer = self._read(*self.request("GET", path, patience=poll), _HoldAnswer)
            if answer.state != "pending" or time.monotonic() >= deadline:
                return answer.state

    async def wait_async(self, approval_id: str, seconds: float) -> HoldState:
        """Short polls, since a long one would keep a thread from the calls that are not held."""
        import asyncio

        deadline = time.monotonic() + seconds
        while (state := await asyncio.to_thread(self.wait, approval_id, 0)) == "pending":
            if (left := deadline - time.monotonic()) <= 0:
                break
            await asyncio.sleep(min(left, _ASYNC_POLL_SECONDS))
        return state

    def request(self, method: str, path: str, body: Any = None, *, patience: float = 0) -> tuple[int, Any]:
        """Any route under /api/v1/firewall. Never sent twice: the first may have used an approval."""
        connection = self._connection()
        try:
            connection.request(method, self._prefix + path, None if body is None else write_json(body), self._headers)
            connection.sock.settimeout(self._timeout + patience)
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(f"the firewall at {self.url} cannot be reached: {error}") from None
        self._idle.append((os.getpid(), time.monotonic(), connection))
        try:
            return response.status, read_json(data)
        except ValueError:
            raise Unavailable(f"{self.url} answered HTTP {response.status}, and not as a callwall server") from None

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _, _, connection in idle:
            connection.close()

    def _connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                process, since, connection = self._idle.pop()
            except IndexError:
                kind = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
                return kind(self._host, self._port, timeout=self._timeout)
            if process == os.getpid() and time.monotonic() - since < _IDLE_SECONDS and _is_open(connection):
                return connection
            connection.close()

    def _read(self, status: int, payload: Any, shape: type[Any]) -> Any:
        try:
            return msgspec.convert(payload, shape)
        except msgspec.ValidationError:
            error = payload.get("error") if isinstance(payload, dict) else None
            cause = error.get("message") if isinstance(error, dict) else "it is not a callwall answer"
            raise Unavailable(f"the firewall at {self.url} answered HTTP {status}: {cause}") from None


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """An idle connection that has something to read has been closed by the server."""
    try:
        return connection.sock is not None and not select.select([connection.sock], [], [], 0)[0]
    except ValueError:
        return False
