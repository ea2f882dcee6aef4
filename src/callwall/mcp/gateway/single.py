"""The endpoint of one server. Client and server agree on the revision between themselves.

The session id that the client gets is the server's own, encrypted with the key and the run that it belongs to.
Any worker can open it, and no other key can use it.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from callwall.errors import UserError
from callwall.ids import new_id
from callwall.mcp.gateway.context import RequestContext
from callwall.mcp.gateway.tasks import check_tasks, open_cursor, own_tasks_only, seal_cursor, shows_tasks
from callwall.mcp.interceptor import Interceptor
from callwall.mcp.protocol.filter import CallMessage
from callwall.mcp.protocol.headers import SESSION, VERSION, param_headers, passed_on, routing_headers
from callwall.mcp.protocol.messages import INVALID_REQUEST, Message, own_request
from callwall.mcp.protocol.tasks import LIST_TASKS, tasks_named
from callwall.mcp.upstreams.client_session import fetch
from callwall.mcp.upstreams.exchange import Exchange, Rejected, Verb
from callwall.shared_state import Store
from callwall.shared_state.mcp_servers import Registration

_PURPOSE = "mcp-session"


class Session(NamedTuple):
    id: str
    key_id: str
    scope: str
    upstream: str | None


@lru_cache(maxsize=4096)
def _open_session(store: Store, token: str) -> Session:
    """Raises Rejected."""
    try:
        return msgspec.json.decode(store.decrypt(token, _PURPOSE), type=Session)
    except (UserError, ValueError):
        raise Rejected(404, INVALID_REQUEST, "the session has ended") from None


class FilteringSink(NamedTuple):
    """Passes a server's reply through the interceptor to the client."""

    endpoint: "SingleEndpoint"
    opening: bool = False
    call: CallMessage | None = None

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None:
        responder = self.endpoint.context.responder
        if self.opening and status == 200:
            responder.session = self.endpoint.new_session(session)
        await responder.begin(status, None, streamed)

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        if message is not None and (message.method or not self.call) and shows_tasks(message):
            message = await own_tasks_only(self.endpoint.interceptor, message)
            message = message and seal_cursor(self.endpoint.context.pool.store, message)
        if message is not None:
            message = await self.endpoint.interceptor.to_client(message, self.call)
        await self.endpoint.context.responder.deliver(message, event_id, retry)


class SingleEndpoint:
    interceptor: Interceptor

    def __init__(self, context: RequestContext, server: Registration) -> None:
        self.context = context
        self._server = server
        self._upstream = context.pool.upstream(server)
        self._upstream_session: str | None = None

    async def open(self, sessionless: bool) -> None:
        context = self.context
        if not sessionless and (token := context.headers.get(SESSION)):
            session = _open_session(context.pool.store, token)
            # With no grant nothing reaches the server, and the answer says where to connect.
            unconnected = self._server.grant is not None and self._server.grant.id is None
            if session.key_id != context.firewall.key_id or not (
                unconnected or session.scope == self._server.session_scope
            ):
                raise Rejected(404, INVALID_REQUEST, "the session has ended")
            context.session, self._upstream_session = session.id, session.upstream
        self.interceptor = context.interceptor(self._server)

    def new_session(self, upstream_session: str | None) -> str:
        session = Session(new_id("mcp"), self.context.firewall.key_id, self._server.session_scope, upstream_session)
        return self.context.pool.store.encrypt(msgspec.json.encode(session), _PURPOSE)

    async def post(self, message: Message, call: CallMessage | None) -> None:
        headers = passed_on(self.context.headers, message)
        fetched = await check_tasks(self.interceptor, message) if tasks_named(message) else None
        if call is not None:
            if refusal := await self.context.admit(self.interceptor, call, partial(self._ask, message)):
                await self.context.responder.deliver(refusal)
                return
            message = call.forwarded()
            if message.stateless and call.permit.masked_arguments is not None:
                headers |= param_headers(call.schema, call.permit.masked_arguments)
        elif message.method == LIST_TASKS:
            message = open_cursor(self.context.pool.store, message)
        sink = FilteringSink(self, message.method == "initialize", call or fetched)
        await self._upstream.exchange(self._exchange("POST", message, headers), sink)

    async def listen(self) -> None:
        await self._bodiless("GET")

    async def end_session(self) -> None:
        await self._bodiless("DELETE")

    async def _bodiless(self, verb: Verb) -> None:
        exchange = self._exchange(verb, None, passed_on(self.context.headers))
        await self._upstream.exchange(exchange, FilteringSink(self))

    def _exchange(self, verb: Verb, message: Message | None, headers: dict[str, str]) -> Exchange:
        return Exchange(verb, message, self._upstream_session, headers, self.context.firewall.key_id)

    async def _ask(self, like: Message, method: str, params: dict[str, Any]) -> Message:
        own = own_request(method, params, like)
        headers = {VERSION: self.context.headers[VERSION]} if VERSION in self.context.headers else {}
        exchange = self._exchange("POST", own, routing_headers(own) if own.stateless else headers)
        return (await fetch(self._upstream, exchange, self._pass_question)).answer()

    async def _pass_question(self, message: Message | None) -> None:
        """A server may need the client's roots before it can list its tools."""
        if message is not None and message.is_request:
            await self.context.responder.deliver(message)
