"""One HTTP request to the gateway, and the steps that both kinds of endpoint take with it."""

import asyncio
from functools import partial

from msgspec import structs

from callwall.enforcement.client.keys import KeyClient
from callwall.engine.call import Call
from callwall.machine import local_place
from callwall.mcp.catalog import Ask
from callwall.mcp.gateway.responder import Responder
from callwall.mcp.interceptor import Interceptor
from callwall.mcp.protocol.filter import CallMessage
from callwall.mcp.protocol.headers import check_params
from callwall.mcp.protocol.messages import INVALID_REQUEST, Message, ProtocolError, as_id
from callwall.mcp.records import StoredRecords
from callwall.mcp.upstreams.exchange import Rejected
from callwall.mcp.upstreams.pool import UpstreamPool
from callwall.shared_state.mcp_servers import Registration
from callwall.shared_state.pins import GATEWAY
from callwall.web.asgi import Request, Send

_CANCELLATION_SECONDS = 60


class RequestContext:
    def __init__(self, pool: UpstreamPool, firewall: KeyClient, request: Request, send: Send) -> None:
        self.pool = pool
        self.firewall = firewall
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1").strip() for name, value in request.headers.items()
        }
        self.responder = Responder(send, self.headers.get("accept", "*/*"))
        self.draining: asyncio.Event = request.scope["callwall.draining"]
        self.session: str | None = None  # our own id for it, which is also the run unless the client names one
        self.granted: Registration | None = None  # the one server that it reaches, if under a user's grant
        self._caller = request.fill(Call())

    def interceptor(self, server: Registration) -> Interceptor:
        firewall, run_id = self.firewall, self._caller.run_id
        caller = structs.replace(
            self._caller, server=server.name, run_id=run_id or self.session, run_made_up=not run_id
        )
        if server.connection.command:
            place = local_place(None)
            caller.place = structs.replace(place, home=server.connection.env.get("HOME") or place.home)
        records = StoredRecords(firewall, self.pool.queue, server.name, GATEWAY, server.grant is not None)
        return Interceptor(firewall, caller, records, self.pool.catalog(firewall, server, self.session))

    def address(self, purpose: str, *more: object) -> str:
        """Where the queue keeps something of this key's and this session's."""
        return self.pool.store.digest(purpose, ascii([self.firewall.key_id, self.session, *more]).encode())

    async def admit(self, interceptor: Interceptor, call: CallMessage, ask: Ask) -> Message | None:
        """The answer to give in the server's place, or None if the call may be forwarded."""
        await interceptor.find_schema(call, ask)
        if call.message.stateless and call.fault is None:
            try:
                check_params(call.schema, call.arguments, self.headers)
            except ProtocolError as error:
                raise Rejected(400, error.code, str(error)) from None
        verdict = await interceptor.admit(call, partial(self._while_held, interceptor, call.message))
        if call.message.id is None:
            raise Rejected(400, INVALID_REQUEST, "a call needs an id")
        return verdict

    async def note_cancellation(self, cancellation: Message) -> None:
        """The call may be held on another worker, which must not release it."""
        address = self.address("mcp-cancel", as_id(cancellation.params.get("requestId")))
        await self.pool.queue.post(address, True, _CANCELLATION_SECONDS, label="")

    async def _while_held(self, interceptor: Interceptor, held: Message, progress: Message | None) -> None:
        if not held.stateless and await self.pool.queue.take(self.address("mcp-cancel", held.id)):
            raise ProtocolError(INVALID_REQUEST, "the call was cancelled while it was held, and has not run")
        if self.draining.is_set():
            interceptor.stopping = True
        if progress is not None:
            await self.responder.deliver(progress)
