"""The ASGI application: sends each request to its part, and turns what escapes into an answer."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any

from callwall.enforcement.client import Unavailable
from callwall.errors import UserError
from callwall.relay.routes import PREFIXES as RELAYED
from callwall.server.decision_api import DecisionApi
from callwall.server.device_api import device_routes
from callwall.server.metrics import CONTENT_TYPE
from callwall.server.node import Node
from callwall.server.rates import KeyRates
from callwall.store.db.database import StoreError
from callwall.web.agents import as_http_error
from callwall.web.asgi import (
    AGENT_API,
    ClientLeft,
    Handler,
    HttpError,
    Receive,
    Request,
    Scope,
    Send,
    send_bytes,
    send_error,
    send_json,
)
from callwall.web.in_flight import NoRoom

_APPROVAL = re.compile(rf"{AGENT_API}/approvals/[^/]+(/callback)?")
_READY_SECONDS = 2
_log = logging.getLogger("callwall.server")


class App:
    def __init__(self, node: Node) -> None:
        self._node, self._options = node, node.options
        self._rates = KeyRates(node.keys, node.options.key_rate) if node.options.key_rate else None
        self._in_flight = node.in_flight
        api = DecisionApi(node.keys)
        self._exact = {
            f"{AGENT_API}/evaluate": ("evaluate", _only("POST", api.evaluate)),
            f"{AGENT_API}/evaluate_plan": ("evaluate_plan", _only("POST", api.evaluate_plan)),
            f"{AGENT_API}/epoch": ("epoch", _only("GET", api.epoch)),
            f"{AGENT_API}/request_rules": ("request_rules", _only("GET", api.request_rules)),
            **{path: ("device", _only("POST", respond)) for path, respond in device_routes(node.service).items()},
            **dict.fromkeys(("/chat/completions", "/responses", "/embeddings"), ("relay", _without_version)),
            "/healthz": ("health", _only("GET", self._alive)),
            "/readyz": ("health", _only("GET", self._ready)),
            "/metrics": ("metrics", _only("GET", self._metrics)),
        }
        self._approval, self._callback = _only("GET", api.approval), _only("POST", api.callback)
        self._slack_click = _only("POST", api.slack_click)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan":
            return self._node.lifespan(scope, receive, send)
        route, handler = self._exact.get(scope["path"]) or self._route(scope["path"])
        scope["callwall.draining"], scope["callwall.in_flight"] = self._node.draining, self._in_flight
        if tracing := self._node.tracing:
            return tracing.trace(route, scope, receive, send, partial(self._serve, route, handler, scope))
        return self._serve(route, handler, scope, receive, send)

    def _route(self, path: str) -> tuple[str, Handler]:
        if path.startswith(RELAYED):
            return "relay", self._node.relay
        if path == f"{AGENT_API}/mcp" or path.startswith(f"{AGENT_API}/mcp/"):
            return "mcp", self._mcp
        if path.startswith(f"{AGENT_API}/slack/"):
            return "slack", self._slack_click
        if approval := _APPROVAL.fullmatch(path):
            return ("callback", self._callback) if approval[1] else ("approval", self._approval)
        return "management" if path.startswith("/api/") else "console", self._node.management

    async def _serve(self, route: str, handler: Handler, scope: Scope, receive: Receive, send: Send) -> None:
        status, started, connection = 0, time.perf_counter(), scope["state"].pop("connection")

        def noting_status(message: MutableMapping[str, Any]) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                connection.output.keep_next = message.get("callwall.body") and scope["method"] != "HEAD"
            return send(message)

        connection.answering += 1
        try:
            if self._rates:
                await self._rates.admit(scope)
            await handler(scope, receive, noting_status)
        except ClientLeft:
            pass
        except Exception as error:
            if status:
                raise  # the answer has begun, so only a broken connection can tell the client
            await send_error(noting_status, _answer_to(error))
        finally:
            connection.answering -= 1
            if "callwall.held" in scope:
                self._in_flight.release(scope.pop("callwall.held"))
            scope["callwall.status"], scope["callwall.decided"] = status, _take_decided(scope)
            seconds = time.perf_counter() - started
            self._node.metrics.count_request(route, status, seconds)
            if self._options.access_log:
                # No query: keys and sign-in tokens travel there.
                fields = {"method": scope["method"], "path": scope["path"], "status": status}
                _log.info(
                    "request", extra={"fields": fields | {"ms": round(seconds * 1000, 2)} | scope["callwall.decided"]}
                )

    async def _mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if refusal := self._node.site.refusal(request.header(b"host"), request.header(b"origin")):
            raise HttpError(403, "foreign_origin", refusal)
        await self._node.gateway(scope, receive, send)

    async def _alive(self, request: Request, send: Send) -> None:
        await send_json(send, 200, {"status": "ok"})

    async def _ready(self, request: Request, send: Send) -> None:
        if self._node.draining.is_set():
            raise HttpError(503, "not_ready", "the server is shutting down")
        try:
            await asyncio.wait_for(self._node.store_answers(), _READY_SECONDS)
        except (StoreError, TimeoutError):
            raise HttpError(503, "not_ready", "the store does not answer") from None
        await send_json(send, 200, {"status": "ready"})

    async def _metrics(self, request: Request, send: Send) -> None:
        self._node.metrics.publish(self._node.service.queued)
        await send_bytes(send, 200, self._node.metrics.page(), [(b"content-type", CONTENT_TYPE)])


def _only(method: str, respond: Callable[[Request, Send], Awaitable[None]]) -> Handler:
    def handler(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["method"] != method and (scope["method"], method) != ("HEAD", "GET"):
            raise HttpError(405, "method_not_allowed", f"this route takes {method}", [(b"allow", method.encode())])
        return respond(Request(scope, receive), send)

    return handler


async def _without_version(scope: Scope, receive: Receive, send: Send) -> None:
    raise HttpError(404, "not_found", "this client's base URL must end in /v1")


def _answer_to(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, NoRoom):
        return as_http_error(error)
    if isinstance(error, Unavailable | StoreError):
        return as_http_error(error if isinstance(error, Unavailable) else Unavailable(str(error)))
    if isinstance(error, UserError):
        return HttpError(400, "invalid_request", str(error))
    _log.error("a request failed", exc_info=error)
    return HttpError(500, "internal_error", "the firewall failed, so the call must not run; its log has the cause")


def _take_decided(scope: Scope) -> dict[str, str]:
    """An idle connection keeps its last scope, and an outcome holds the whole request."""
    outcome = scope.pop("callwall.outcome", None)
    return {"verdict": outcome.decision.verdict, "event_id": outcome.event_id} if outcome else {}
