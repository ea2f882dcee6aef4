"""The gateway as a server's client: it finds the revision that the server speaks, and adapts messages to it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from msgspec import Struct

from callwall.mcp.protocol.headers import LAST_EVENT, VERSION, encode_value, routing_headers
from callwall.mcp.protocol.messages import (
    CANCELLED,
    CAPABILITIES_KEY,
    CLIENT_KEY,
    ENVELOPE_KEYS,
    HANDSHAKE_VERSIONS,
    INITIALIZED,
    INVALID_REQUEST,
    LOG,
    LOG_LEVEL_KEY,
    METHOD_NOT_FOUND,
    STATELESS_VERSION,
    UNCACHED,
    VERSION_KEY,
    Message,
    ProtocolError,
    failure,
    notification,
    object_at,
    own_request,
)
from callwall.mcp.upstreams.exchange import Exchange, Rejected, Unreachable, Upstream, Verb
from callwall.web.watching import run_until

IDENTITY = {"name": "callwall", "version": version("callwall")}
# With no capabilities, a server asks nothing that a client of the other revision could not be asked.
PLAIN_HELLO = {"protocolVersion": HANDSHAKE_VERSIONS[-1], "capabilities": {}, "clientInfo": IDENTITY}
_PLAIN_ENVELOPE = {VERSION_KEY: STATELESS_VERSION, CAPABILITIES_KEY: {}, CLIENT_KEY: IDENTITY}
_DISCOVERY_SECONDS = 10
_FAREWELL_SECONDS = 3

News = Callable[[Message | None], Awaitable[None]]
"""Takes what a server sends besides the response. None is a keep-alive."""


class Bond(Struct, frozen=True):
    """What was agreed with a server."""

    version: str
    session: str | None
    capabilities: dict[str, Any]
    instructions: str

    @property
    def stateless(self) -> bool:
        return self.version == STATELESS_VERSION


class ServerReply:
    """A Sink that keeps the response, and passes on the rest."""

    def __init__(self, news: News | None) -> None:
        self._news = news
        self.status = 0
        self.session: str | None = None
        self.response: Message | None = None
        self.answered = asyncio.Event()
        self.last_event: str | None = None
        self.retry_seconds = 1.0

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None:
        self.status, self.session = status, session or self.session

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        self.last_event = event_id or self.last_event
        if retry is not None:
            self.retry_seconds = min(retry / 1000, 30)
        if message is not None and message.is_response:
            self.response = self.response or message
            self.answered.set()
        elif self._news is not None:
            await self._news(message)

    def answer(self) -> Message:
        if self.response is None:
            raise Unreachable("the server ended its reply without an answer")
        return self.response

    @property
    def session_lost(self) -> bool:
        """404 by the protocol; many servers say it with a 400."""
        said = str(self.response.error.get("message")) if self.response else ""
        return self.status == 404 or (self.status == 400 and "session" in said.lower())


async def fetch(upstream: Upstream, exchange: Exchange, news: News | None) -> ServerReply:
    """Resumes a stream that ends before its response. Raises Rejected if the session is lost, or Unreachable."""
    reply = ServerReply(news)
    await upstream.exchange(exchange, reply)
    if exchange.session and reply.session_lost:
        raise Rejected(404, INVALID_REQUEST, "the session has ended")
    while reply.response is None and reply.last_event and reply.status == 200 and exchange.verb == "POST":
        await asyncio.sleep(reply.retry_seconds)
        resumed = exchange._replace(verb="GET", message=None, headers=exchange.headers | {LAST_EVENT: reply.last_event})
        # A server may leave a resumed stream open after the response.
        await run_until(reply.answered.wait, upstream.exchange(resumed, reply), 0)
    return reply


class ClientSession:
    """A `shared` link serves all of a key's clients that have no session of their own."""

    def __init__(self, upstream: Upstream, key_id: str, bond: Bond, shared: bool = False) -> None:
        self._shared = shared
        self._upstream = upstream
        self._key_id = key_id
        self.bond = bond

    @classmethod
    async def connect(cls, upstream: Upstream, key_id: str, hello: dict[str, Any] | None) -> "ClientSession":
        """`hello` is the client's `initialize`, if it sent one: its own revision is tried first."""
        link = cls(upstream, key_id, Bond(STATELESS_VERSION, None, {}, ""), shared=hello is None)
        if hello is None:
            with suppress(ProtocolError, TimeoutError):
                return await link._discover()
            return await link._shake_hands(PLAIN_HELLO)
        try:
            return await link._shake_hands(hello)
        except Unreachable:
            raise
        except ProtocolError:
            with suppress(ProtocolError, TimeoutError):
                return await link._discover()
            raise

    async def ask(self, message: Message, news: News | None = None, headers: dict[str, str] | None = None) -> Message:
        """The response to a request, in that request's revision. Raises ProtocolError."""
        if self.bond.stateless:
            sent = message if message.stateless else message.with_params(_meta=message.meta | _PLAIN_ENVELOPE)
            reply = await self._fetch("POST", sent, news, (headers or {}) | routing_headers(sent))
        elif self._shared:
            return await self._ask_in_session(message, news, headers)
        else:
            reply = await self._fetch("POST", message, news, headers)
        response = reply.answer()
        as_asked = type(response.id) is type(message.id) and response.id == message.id and not response.doubt
        return response if as_asked else response.changed(id=message.id)

    async def tell(self, message: Message) -> None:
        """A notification or a response, neither of which the stateless revision has a place for."""
        if not self.bond.stateless:
            await self._fetch("POST", message)

    async def listen(self, news: News) -> bool:
        """Until the session's own stream ends. False if the server offers none."""
        return not self.bond.stateless and (await self._fetch("GET", None, news)).status == 200

    async def close(self) -> None:
        if self.bond.session:
            await self.farewell("DELETE", None)

    async def _ask_in_session(self, message: Message, news: News | None, headers: dict[str, str] | None) -> Message:
        """Clients that share a session may use the same ids, so those are replaced. They cancel by leaving."""
        takes_logs = not message.stateless or LOG_LEVEL_KEY in message.meta

        async def without_questions(update: Message | None) -> None:
            if update is not None and update.is_request:
                await self.tell(update.answer({}) if update.method == "ping" else _unanswerable(update))
            elif news is not None and (update is None or update.method != LOG or takes_logs):
                await news(update)

        meta = {key: value for key, value in message.meta.items() if key not in ENVELOPE_KEYS}
        params = {key: value for key, value in message.params.items() if key != "_meta"}
        sent = own_request(message.method or "", params | {"_meta": meta} if meta else params)
        try:
            response = (await self._fetch("POST", sent, without_questions, headers)).answer()
        except asyncio.CancelledError:
            await self.farewell("POST", notification(CANCELLED, requestId=sent.id))
            raise
        if "result" not in response.fields:
            return response.changed(id=message.id)
        cacheable = message.stateless and message.method == "resources/read"
        return message.answer((UNCACHED if cacheable else {}) | response.result)

    async def farewell(self, verb: Verb, message: Message | None) -> None:
        with suppress(ProtocolError, TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self._fetch(verb, message)

    def _fetch(
        self, verb: Verb, message: Message | None, news: News | None = None, headers: dict[str, str] | None = None
    ) -> Awaitable[ServerReply]:
        headers = {VERSION: encode_value(self.bond.version)} | (headers or {})
        return fetch(self._upstream, Exchange(verb, message, self.bond.session, headers, self._key_id), news)

    async def _discover(self) -> "ClientSession":
        async with asyncio.timeout(_DISCOVERY_SECONDS):
            response = await self.ask(own_request("server/discover", {}))
        response.raise_if_error()
        versions = response.result.get("supportedVersions")
        if not isinstance(versions, list) or STATELESS_VERSION not in versions:
            raise Unreachable("the server speaks no revision of MCP that callwall knows")
        self.bond = _bond(STATELESS_VERSION, None, response)
        return self

    async def _shake_hands(self, hello: dict[str, Any]) -> "ClientSession":
        opening = Exchange("POST", own_request("initialize", hello), None, {}, self._key_id)
        reply = await fetch(self._upstream, opening, None)
        response = reply.answer()
        response.raise_if_error()
        agreed = response.result.get("protocolVersion")
        self.bond = _bond(agreed if agreed in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1], reply.session, response)
        await self.tell(notification(INITIALIZED))
        return self


def _bond(agreed: str, session: str | None, response: Message) -> Bond:
    instructions = response.result.get("instructions")
    capabilities = object_at(response.result, "capabilities")
    return Bond(agreed, session, capabilities, instructions if isinstance(instructions, str) else "")


def _unanswerable(asked: Message) -> Message:
    return failure(asked.id, ProtocolError(METHOD_NOT_FOUND, "this client takes no requests"))
