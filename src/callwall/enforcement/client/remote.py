"""The client of a callwall server, over HTTP with an agent key. Any answer but a clear decision is Unavailable."""

import http.client
import os
import select
import time
from decimal import Decimal
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from callwall.effects.reading import Effects
from callwall.effects.tools import SHIPPED
from callwall.enforcement.client import Client, HoldState, Outcome, RequestRule, Unavailable, in_thread
from callwall.enforcement.client.wire import (
    LINKS_NEEDED,
    STATUS_OF,
    Extras,
    WireDecision,
    WireFinding,
    WirePlace,
)
from callwall.engine.call import Call, call_fields, start_of, worktrees_of
from callwall.engine.matchers.effects import effects_of
from callwall.errors import UserError
from callwall.guards.finding import fault
from callwall.guards.self_protection import inspect_call
from callwall.machine import LocalInstallation
from callwall.outbound.connection import Connection
from callwall.outbound.proxies import Proxies
from callwall.outbound.trust import authorities_as_text
from callwall.policy.model import CALL_STAGES, STRICTNESS
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.json_text import read_json, write_json
from callwall.readers.place import Links
from callwall.store.home import authorities_file, home_directory, make_home, write_durably

_MAX_ROUNDS = 16  # of questions about links: each answer may bring the search to a further rule
_LONGEST_POLL_SECONDS = 30
_IDLE_SECONDS = 30
_RULES_SECONDS = 2
_Shape = TypeVar("_Shape")


class RemoteClient(Client):
    """Safe across threads and fork: a connection is used by one request at a time, in the process that opened it.

    A project can set a hook's environment, and with a proxy and a CA of its own could stand in for the server. So a
    client that is `for_hooks` takes a proxy only with the CAs that `keep_authorities` has written down.
    """

    def __init__(
        self, url: str, key: str, *, timeout: float = 15, key_file: str | None = None, for_hooks: bool = False
    ) -> None:
        try:
            parts = urlsplit(url)
            host, _ = parts.hostname, parts.port
        except ValueError as error:
            raise UserError(f"the server's URL is not valid: {error}") from None
        if parts.scheme not in ("http", "https") or not host or parts.username:
            raise UserError("the server's URL must look like http://127.0.0.1:8484 or https://callwall.example.com")
        key = key.strip()
        if not key or not key.isascii() or not key.isprintable():
            raise UserError(
                "an agent key is needed (commands read CALLWALL_KEY); `callwall key add NAME` makes one on the server"
            )
        self.url, self._timeout, self._proxies = url, timeout, Proxies(to_firewall=True)
        self._authorities = authorities_file(home_directory()) if for_hooks and self._proxies else None
        if self._authorities and not os.path.exists(self._authorities):
            self._proxies = Proxies({})
        self._prefix = parts.path.rstrip("/") + "/api/v1/firewall"
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._installation = LocalInstallation(key_file=key_file)
        self._idle: list[tuple[int, float, http.client.HTTPConnection]] = []
        self._rules: tuple[RequestRule, ...] = ()
        self._rules_until = 0.0

    def decide(self, call: Call) -> Outcome:
        body, extras = self._fields(call)
        for _ in range(_MAX_ROUNDS):
            status, payload = self.request("POST", "/evaluate", body | msgspec.to_builtins(extras))
            if status != LINKS_NEEDED or not (call.place and call.place.resolve_links and extras.place):
                break
            paths = self._read(status, payload, list[str], "paths")
            resolve = Links(call.place.resolve_links)
            extras.place.links = (extras.place.links or {}) | {path: resolve(path) for path in paths}
        answer: WireDecision = self._read(status, payload, WireDecision)
        holdless = status == 202 and not (answer.approval_id or call.can_ask)
        unusable = answer.masked and not call.can_rewrite and answer.verdict != "deny"
        if status != STATUS_OF[answer.verdict] or holdless or unusable:
            raise Unavailable(f"{self.url} gave a decision that contradicts itself, or is an older callwall")
        return answer.as_outcome()

    def _fields(self, call: Call) -> tuple[dict[str, Any], Extras]:
        """Only this machine sees callwall's files on it, so that part of self-protection runs here."""
        body, findings = call_fields(call), list(call.findings)
        try:
            arguments = Arguments(call.arguments)
            if call.place and call.stage in CALL_STAGES:
                effects = effects_of(SHIPPED, call, arguments)
                made = effects.activity.calls if effects.tool.runs_code else []
                inner = (Effects(SHIPPED[each.tool], Arguments(each.given)) for each in made)
                findings += filter(
                    None, (inspect_call(each, start_of(call), self._installation) for each in (effects, *inner))
                )
        except RefusedArguments as error:
            # JSON may not carry them faithfully: a NaN would arrive as an innocent null.
            body["arguments"] = {}
            findings.append(fault(str(error), cause="refused"))
        if call.stage == "result":
            try:
                Arguments({"": call.result})
            except RefusedArguments as error:
                body["result"] = "unread"
                findings.append(fault(f"the result is refused as arguments would be: {error}", cause="refused"))
        extras = Extras(None, call.can_ask, call.can_rewrite, call.can_rename, call.run_made_up)
        if call.place:
            extras.place = WirePlace(**call.place.stated(), links={} if call.place.resolve_links else None)
            extras.place.worktrees = worktrees_of(call)
        if findings:
            # The first goes in `floor`, which every version of the server reads.
            findings.sort(key=lambda finding: -STRICTNESS[finding.verdict])
            extras.floor, extras.findings = WireFinding.of(findings[0]), tuple(map(WireFinding.of, findings[1:]))
        return body, extras

    async def decide_async(self, call: Call) -> Outcome:
        return await in_thread(self.decide, call)

    async def current_epoch(self) -> int:
        return int(self._read(*await in_thread(self.request, "GET", "/epoch"), int, "epoch"))

    async def request_rules(self) -> tuple[RequestRule, ...]:
        if time.monotonic() >= self._rules_until:
            status, payload = await in_thread(self.request, "GET", "/request_rules")
            # A server without the route has no such rules.
            self._rules = () if status == 404 else self._read(status, payload, tuple[RequestRule, ...], "rules")
            self._rules_until = time.monotonic() + _RULES_SECONDS
        return self._rules

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        deadline = time.monotonic() + seconds
        while True:
            poll = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL_SECONDS)
            path = f"/approvals/{quote(approval_id, safe='')}?wait={poll:.3f}"
            state: HoldState = self._read(*self.request("GET", path, wait=poll), HoldState, "state")
            if state != "pending" or time.monotonic() >= deadline:
                return state

    async def _state_async(self, approval_id: str) -> HoldState:
        return await in_thread(self.wait, approval_id, 0)

    def request(self, method: str, path: str, body: Any = None, *, wait: float = 0) -> tuple[int, Any]:
        """Any route under /api/v1/firewall. Never sent twice: the first may have used an approval."""
        connection = self._connection()
        try:
            connection.request(method, self._prefix + path, None if body is None else write_json(body), self._headers)
            connection.sock.settimeout(self._timeout + wait)
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(f"the firewall at {self.url} cannot be reached: {_cause(error)}") from None
        self._idle.append((os.getpid(), time.monotonic(), connection))
        try:
            return response.status, read_json(data)
        except ValueError:
            raise Unavailable(f"{self.url} answered HTTP {response.status}, and not as a callwall server") from None

    def exchange(self, path: str, message: Any, shape: type[_Shape]) -> _Shape:
        """Posts one message, and reads the answer as that shape."""
        status, payload = self.request("POST", path, msgspec.to_builtins(message, builtin_types=(Decimal,)))
        answer: _Shape = self._read(status, payload, shape if status == 200 else None)
        return answer

    def keep_authorities(self) -> None:
        """Call it from a person's own command, once the server has answered."""
        if urlsplit(self.url).scheme == "https" and (text := authorities_as_text()):
            write_durably(authorities_file(make_home()), text, replace=True)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for _, _, connection in idle:
            connection.close()

    def _connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                process, since, connection = self._idle.pop()
            except IndexError:
                return Connection(self.url, self._timeout, proxies=self._proxies, kept_authorities=self._authorities)
            if process == os.getpid() and time.monotonic() - since < _IDLE_SECONDS and _is_open(connection):
                return connection
            connection.close()

    def _read(self, status: int, payload: Any, shape: Any, field: str = "") -> Any:
        try:
            return msgspec.convert(payload[field] if field else payload, shape)
        except (msgspec.ValidationError, LookupError, TypeError):
            error = payload.get("error") if isinstance(payload, dict) else None
            cause = error.get("message") if isinstance(error, dict) else "it is not a callwall answer"
            raise Unavailable(f"the firewall at {self.url} answered HTTP {status}: {cause}") from None


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """An idle connection that has something to read has been closed by the server."""
    try:
        return connection.sock is not None and not select.select([connection.sock], [], [], 0)[0]
    except ValueError:
        return False


def _cause(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there; is `callwall serve` running?"
    if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS; start it with --tls-cert"
    return str(error)
