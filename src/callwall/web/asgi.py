"""Bare ASGI for the agent routes, where a framework would cost more than the decision."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import parse_qs

from callwall.engine.call import MAX_NAME, Call
from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json, write_json
from callwall.web.in_flight import SMALL_BYTES

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Handler = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

AGENT_API = "/api/v1/firewall"
MAX_BODY_BYTES = 64 * 1024 * 1024
JSON_TYPE = (b"content-type", b"application/json")


class HttpError(Exception):
    """An answer that ends the request. One that escapes a handler is sent as `{"error": {code, message}}`."""

    def __init__(self, status: int, code: str, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.headers = status, code, message, headers


class ClientLeft(Exception):
    """The client closed the connection before it had sent its request."""


class Request:
    __slots__ = ("headers", "receive", "scope")

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.scope, self.receive = scope, receive
        self.headers: dict[bytes, bytes] = dict(scope["headers"])

    def header(self, name: bytes) -> str | None:
        """`name` is in lower case."""
        value = self.headers.get(name)
        return value.decode(errors="replace") if value else None

    def query(self, name: str) -> str | None:
        values = parse_qs(self.scope["query_string"].decode(errors="replace")).get(name)
        return values[0] if values else None

    def bearer_token(self) -> str | None:
        scheme, _, token = self.headers.get(b"authorization", b"").partition(b" ")
        return token.strip().decode(errors="replace") if scheme.lower() == b"bearer" else None

    async def body(self, limit: int = MAX_BODY_BYTES) -> bytes:
        """Raises HttpError 413 as soon as the limit is known to be passed. The server itself cuts off slow clients."""
        size = int(self.headers.get(b"content-length", 0))
        received, parts = 0, []
        if SMALL_BYTES < size <= limit:
            await self.scope["callwall.in_flight"].wait_for(size)
            self.scope["callwall.held"] = size
        while size <= limit and received <= limit:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            parts.append(message["body"])
            received += len(message["body"])
            if received > size:
                self.hold(received)
            if not message.get("more_body") and received <= limit:
                return b"".join(parts)
        raise HttpError(413, "body_too_large", f"the request body is over the limit of {limit / 2**20:g} MB")

    def hold(self, size: int, *, for_reply: bool = False) -> None:
        """Counts that many bytes in all for this request, until it ends. Raises NoRoom."""
        if size > SMALL_BYTES and (more := size - self.scope.get("callwall.held", 0)) > 0:
            self.scope["callwall.in_flight"].take(more, for_reply=for_reply)
            self.scope["callwall.held"] = size

    async def disconnected(self) -> None:
        """Returns when the client has left. Only for use once the body is read."""
        while (await self.receive())["type"] != "http.disconnect":
            pass

    def fill(self, call: Call) -> Call:
        """Gives the call the run, agent and context of the X-Callwall headers, where it has none of its own."""
        headers = self.headers
        if b"x-callwall-run" in headers:
            call.run_id = call.run_id or self._name(b"x-callwall-run")
        if b"x-callwall-agent" in headers:
            call.agent = call.agent or self._name(b"x-callwall-agent")
        if headers.get(b"x-callwall-context"):
            context = parse_json(headers[b"x-callwall-context"], "X-Callwall-Context")
            if not isinstance(context, dict):
                raise HttpError(400, "invalid_header", "X-Callwall-Context must be a JSON object")
            call.context = {**context, **(call.context or {})}
        return call

    def _name(self, header: bytes) -> str | None:
        value = self.header(header)
        if value and len(value) > MAX_NAME:
            name = header.decode().title()
            raise HttpError(400, "invalid_header", f"{name} is over the limit of {MAX_NAME} characters")
        return value


def parse_json(data: bytes, what: str = "the request body") -> Any:
    try:
        return read_json(data)
    except MalformedJson as error:
        raise HttpError(400, "invalid_json", f"{what} is not JSON: {error}") from None
    except AmbiguousJson as error:
        raise HttpError(400, "ambiguous_json", f"parsers disagree on {what}: {error}") from None


def send_head(send: Send, status: int, headers: Headers, start: bytes) -> Awaitable[None]:
    """Send `start`, the first bytes of the body, next: the server puts both in one write."""
    return send({"type": "http.response.start", "status": status, "headers": headers, "callwall.body": start})


async def send_bytes(send: Send, status: int, body: bytes, headers: Headers = ()) -> None:
    await send_head(send, status, [(b"content-length", b"%d" % len(body)), *headers], body)
    await send({"type": "http.response.body", "body": body})


def send_json(send: Send, status: int, payload: Any, headers: Headers = ()) -> Awaitable[None]:
    return send_bytes(send, status, write_json(payload), (JSON_TYPE, *headers))


def send_error(send: Send, error: HttpError) -> Awaitable[None]:
    payload = {"error": {"code": error.code, "message": error.message, "details": None}}
    return send_json(send, error.status, payload, error.headers)
