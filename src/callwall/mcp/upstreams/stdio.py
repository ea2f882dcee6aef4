"""Stdio servers as upstreams: a process for each session, and one for each agent key's stateless requests.

Each has one process in the whole cluster, since it may keep state. A child's id starts with its worker's address.
A session's id is its child's; the store says which child takes a key's stateless requests.
"""

import secrets
import time
from collections.abc import Container
from contextlib import suppress

from callwall.enforcement.client import Unavailable
from callwall.mcp.protocol.messages import UNSUPPORTED_VERSION, Message
from callwall.mcp.upstreams.child import Child
from callwall.mcp.upstreams.exchange import Exchange, Sink, Unreachable
from callwall.mcp.upstreams.forwarding import WorkerForwarder, WorkerGone
from callwall.shared_state.mcp_servers import Registration
from callwall.shared_state.queue import MessageQueue
from callwall.web.background import Background

MAX_PROCESSES = 64
MAX_SESSIONS = 4096
IDLE_PROCESS_SECONDS = 30 * 60
IDLE_SESSION_SECONDS = 24 * 60 * 60
_CLAIM_SECONDS = 30 * 24 * 60 * 60
_CLAIM = "child"


class Children:
    """The stdio servers that this worker runs."""

    def __init__(self, queue: MessageQueue) -> None:
        self._children: dict[str, Child] = {}
        self._queue = queue
        self._closing = Background()
        self._forwarder = WorkerForwarder(queue, self._serve, lambda: bool(self._children))

    async def exchange(self, server: Registration, exchange: Exchange, sink: Sink) -> None:
        scope, message = f"{server.revision} {exchange.key_id}", exchange.message
        if message is not None and message.stateless:
            await self._serve_stateless(server, scope, exchange, sink)
        elif message is not None and message.method == "initialize" and message.is_request:
            await self._open_session(server, scope, message, sink)
        elif exchange.session is None:
            await _refuse(exchange, sink, 400, "this server needs a session: start with `initialize`")
        else:
            try:
                await self._reach(exchange.session, scope, exchange, sink)
            except WorkerGone:
                await _refuse(exchange, sink, 404, "the session has ended")

    def retire(self, workspace: str, revisions: Container[str]) -> None:
        """Ends the workspace's children whose server was changed, disabled or removed."""
        for child_id, child in list(self._children.items()):
            revision = child.scope.partition(" ")[0]
            if revision.startswith(f"{workspace}/") and revision not in revisions:
                self._drop(child_id)

    def tidy(self) -> None:
        for child_id, child in list(self._children.items()):
            idle = 0 if child.busy or child.listened_to else time.monotonic() - child.used_at
            if idle > IDLE_SESSION_SECONDS:
                self._drop(child_id)
            elif idle > IDLE_PROCESS_SECONDS:
                child.pause()

    async def close(self) -> None:
        for child_id in list(self._children):
            self._drop(child_id)
        await self._forwarder.close()
        await self._closing.finish()

    async def _open_session(self, server: Registration, scope: str, message: Message, sink: Sink) -> None:
        child_id = self._add(server, scope)
        response = None
        try:
            await sink.begin(200, child_id)
            response = await self._send(self._children[child_id], message, sink)
        finally:
            if response is None or "result" not in response.fields:
                self._drop(child_id)

    async def _serve_stateless(self, server: Registration, scope: str, exchange: Exchange, sink: Sink) -> None:
        for _ in range(2):
            child_id = (await self._queue.read(scope)).get(_CLAIM) or await self._claim(server, scope)
            if child_id in self._children or self._is_elsewhere(child_id):
                with suppress(WorkerGone):
                    return await self._reach(child_id, scope, exchange, sink)
            await self._release(scope, child_id)
        raise Unreachable("the worker that ran the server has gone")

    async def _claim(self, server: Registration, scope: str) -> str:
        """The child that takes the scope's stateless requests: a new one here, unless another came first."""
        own = self._add(server, scope)
        winner: str = await self._queue.claim(scope, own, _CLAIM_SECONDS, _CLAIM)
        if winner != own:
            self._drop(own)
        return winner

    async def _release(self, scope: str, child_id: str) -> None:
        if (await self._queue.read(scope)).get(_CLAIM) == child_id:
            await self._queue.withdraw(scope, _CLAIM)

    def _is_elsewhere(self, child_id: str) -> bool:
        return child_id.partition(".")[0] != self._forwarder.address

    async def _reach(self, child_id: str, scope: str, exchange: Exchange, sink: Sink) -> None:
        if self._is_elsewhere(child_id):
            await self._forwarder.carry(child_id.partition(".")[0], child_id, scope, exchange, sink)
        else:
            await self._serve(child_id, scope, exchange, sink)

    async def _serve(self, child_id: str, scope: str, exchange: Exchange, sink: Sink) -> None:
        child, message = self._children.get(child_id), exchange.message
        if child is None or child.scope != scope:
            await self._release(scope, child_id)
            await _refuse(exchange, sink, 404, "the session has ended")
        elif exchange.verb == "DELETE":
            self._drop(child_id)
            await sink.begin(200)
        elif message is None:
            await sink.begin(200, streamed=True)
            await child.listen(sink)
        else:
            await sink.begin(200 if message.is_request else 202)
            response = await self._send(child, message, sink)
            refused = response and "result" not in response.fields and response.error.get("code") != UNSUPPORTED_VERSION
            # The client will now shake hands, and get a process of its own.
            if message.method == "server/discover" and refused and not child.busy:
                child.pause()

    async def _send(self, child: Child, message: Message, sink: Sink) -> Message | None:
        if not child.running and message.is_request:
            running = [other for other in self._children.values() if other.running]
            if len(running) >= MAX_PROCESSES:
                idle = [other for other in running if not other.busy]
                if not idle:
                    raise Unreachable(f"this worker is at its limit of {MAX_PROCESSES} busy server processes")
                min(idle, key=lambda other: other.used_at).pause()
        return await child.send(message, sink)

    def _add(self, server: Registration, scope: str) -> str:
        if len(self._children) >= MAX_SESSIONS:
            self._drop(min(self._children, key=lambda child_id: self._children[child_id].used_at))
        child_id = f"{self._forwarder.address}.{secrets.token_hex(12)}"
        self._children[child_id] = Child(server.name, server.connection, scope)
        self._forwarder.wake()
        return child_id

    def _drop(self, child_id: str) -> None:
        if (child := self._children.pop(child_id, None)) is not None:
            self._closing.spawn(self._close_child(child_id, child))

    async def _close_child(self, child_id: str, child: Child) -> None:
        with suppress(Unavailable):
            await self._release(child.scope, child_id)
        await child.close()


async def _refuse(exchange: Exchange, sink: Sink, status: int, text: str) -> None:
    await sink.begin(status)
    await sink.deliver(exchange.refusal(text))
