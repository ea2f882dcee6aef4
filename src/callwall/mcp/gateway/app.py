"""The HTTP gateway, a bare ASGI handler: `/mcp` for all servers, `/mcp/{server}` for one."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from callwall.enforcement.client import KeyRevoked, Unavailable
from callwall.enforcement.client.keys import AgentKeys, KeyClient
from callwall.mcp.gateway.combined import CombinedEndpoint
from callwall.mcp.gateway.context import RequestContext
from callwall.mcp.gateway.single import SingleEndpoint
from callwall.mcp.interceptor import answer_to_failure
from callwall.mcp.protocol.filter import CallMessage, named_entries, screen
from callwall.mcp.protocol.headers import check_routing, is_stateless
from callwall.mcp.protocol.messages import (
    CANCELLED,
    INVALID_REQUEST,
    LISTEN,
    METHOD_NOT_FOUND,
    TOOLS_CHANGED,
    Message,
    ProtocolError,
    failure,
    notification,
    read_messages,
)
from callwall.mcp.records import StoredRecords
from callwall.mcp.upstreams.exchange import Rejected, Unreachable
from callwall.mcp.upstreams.pool import UpstreamPool
from callwall.shared_state.pins import PROXY
from callwall.shared_state.server_names import checked_server_name
from callwall.web.agents import agent_client
from callwall.web.asgi import AGENT_API, HttpError, Receive, Request, Scope, Send, parse_json, send_json
from callwall.web.in_flight import InFlight
from callwall.web.watching import run_until

PATH = f"{AGENT_API}/mcp"
MAX_BATCH = 100
_ALLOW = [(b"allow", b"POST, GET, DELETE")]
_CONFIGURATION_SECONDS = 2
# Most requests are over by then, and never need a task that watches for their end.
_UNWATCHED_SECONDS = 0.01

Endpoint = SingleEndpoint | CombinedEndpoint


class Gateway:
    _pool: UpstreamPool

    def __init__(self, agent_keys: AgentKeys, in_flight: InFlight) -> None:
        self._agent_keys, self._in_flight = agent_keys, in_flight

    async def start(self) -> None:
        self._pool = UpstreamPool(self._agent_keys.service.store, self._in_flight)
        self._pool.background.spawn(self._pool.keep_tidy())

    async def close(self) -> None:
        await self._pool.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        firewall = await agent_client(self._agent_keys, request.bearer_token())
        name, _, action = scope["path"].removeprefix(PATH).strip("/").partition("/")
        verb = scope["method"]
        if verb not in ("POST", "GET", "DELETE"):
            raise HttpError(405, "method_not_allowed", "MCP uses POST, GET and DELETE", _ALLOW)
        body = await request.body()
        if (verb, action) == ("POST", "review"):
            await self._review(firewall, name, body, send)
            return
        servers = await self._pool.servers(firewall)
        if action or (name and name not in servers):
            raise HttpError(404, "unknown_server", "no enabled MCP server is registered under this name")
        context = RequestContext(self._pool, firewall, request, send)
        if name and servers[name].grant:
            context.granted = servers[name]
        endpoint = SingleEndpoint(context, servers[name]) if name else CombinedEndpoint(context, servers)
        try:
            if verb == "POST":
                await _post(context, endpoint, request, body)
            else:
                await endpoint.open(sessionless=False)
                await (
                    _while_listened_to(context, request, endpoint.listen()) if verb == "GET" else endpoint.end_session()
                )
        except ProtocolError as error:
            if not context.responder.streaming:
                await _refuse(context, failure(None, error), error, 400)
        except Unavailable:
            if not context.responder.streaming:
                raise
        await context.responder.finish()

    async def _review(self, firewall: KeyClient, name: str, body: bytes, send: Send) -> None:
        """For `callwall mcp --server`, whose pins and policy are here."""
        listing = parse_json(body)
        if not isinstance(listing, dict) or not isinstance(listing.get("tools"), list):
            raise HttpError(400, "invalid_request", "the body must be an object with a list `tools`")
        records = StoredRecords(firewall, self._pool.queue, checked_server_name(name), PROXY)
        await firewall.current_epoch()
        await send_json(send, 200, await records.review(named_entries(listing["tools"])))


async def _post(context: RequestContext, endpoint: Endpoint, request: Request, body: bytes) -> None:
    read = read_messages(body)
    if isinstance(read, Message):
        context.responder.stateless = is_stateless(read, context.headers)
        try:
            await endpoint.open(sessionless=context.responder.stateless or read.method == "initialize")
        except Rejected as error:
            await _refuse(context, failure(read.id, error), error, error.status)
            return
        if read.method == LISTEN:
            await _while_listened_to(context, request, _take(context, endpoint, read))
        else:
            await run_until(request.disconnected, _take(context, endpoint, read), _UNWATCHED_SECONDS)
        return
    if len(read) > MAX_BATCH:
        raise ProtocolError(INVALID_REQUEST, f"the batch is over the limit of {MAX_BATCH} messages")
    if any(message.method == "initialize" or is_stateless(message, context.headers) for message in read):
        raise ProtocolError(INVALID_REQUEST, "neither `initialize` nor a stateless request may be in a batch")
    await endpoint.open(sessionless=False)
    context.responder.batch = True
    batch = asyncio.gather(*(_take(context, endpoint, message) for message in read))
    await run_until(request.disconnected, batch, _UNWATCHED_SECONDS)


async def _take(context: RequestContext, endpoint: Endpoint, message: Message) -> None:
    call: CallMessage | None = None
    status = 400
    try:
        call = screen(message)
        if context.responder.stateless and message.is_request:
            check_routing(message, context.headers)
        status = 200
        if message.method == "initialize" and message.stateless:
            raise ProtocolError(METHOD_NOT_FOUND, "a stateless request needs no `initialize`")
        if message.method == CANCELLED:
            await context.note_cancellation(message)
        await endpoint.post(message, call)
    except (ProtocolError, Unavailable) as error:
        if isinstance(error, KeyRevoked) and not context.responder.streaming:
            raise
        await _refuse(context, answer_to_failure(message, call, error), error, status if message.is_request else 400)


async def _refuse(context: RequestContext, answer: Message, error: Exception, status: int) -> None:
    """A server that is down for one request gets a plain error, since some clients end the session on a 5xx."""
    if isinstance(error, Rejected):
        status = error.status
    elif isinstance(error, Unreachable | Unavailable) and answer.id is None:
        status = 502
    await context.responder.begin(status)
    await context.responder.deliver(answer)


async def _while_listened_to(context: RequestContext, request: Request, stream: Awaitable[None]) -> None:
    """An endless stream ends when the client leaves, the server drains, or the key or its grant is revoked."""
    announce = request.scope["method"] == "GET"
    ends = request.disconnected(), _follow_configuration(context, announce), context.draining.wait()
    tasks = [asyncio.create_task(end) for end in ends]
    try:
        await run_until(lambda: asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED), stream, _UNWATCHED_SECONDS)
    finally:
        for task in tasks:
            task.cancel()


async def _follow_configuration(context: RequestContext, announce: bool) -> None:
    """A new rule, mode or pin may change which tools are offered."""
    epoch = context.firewall.epoch
    with suppress(Unavailable):
        while True:
            await asyncio.sleep(_CONFIGURATION_SECONDS)
            servers = await context.pool.servers(context.firewall)
            if context.granted and servers.get(context.granted.name) != context.granted:
                return
            if announce and context.firewall.epoch != epoch and context.responder.streaming:
                epoch = context.firewall.epoch
                await context.responder.deliver(notification(TOOLS_CHANGED))
