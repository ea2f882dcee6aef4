"""Carries an exchange to the worker that runs its server's process, on this node or another, through the store.

Each worker polls its own address while it has processes or transfers. Both ends of a transfer send a sign of life
every few seconds, and give up on the other after a longer silence, or at once if it has died on this machine.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from callwall.enforcement.client import Unavailable
from callwall.ids import new_id
from callwall.mcp.protocol.messages import Message, read_server_messages
from callwall.mcp.upstreams.exchange import Exchange, Sink, Unreachable
from callwall.mcp.upstreams.presence import Presence, has_died
from callwall.shared_state.queue import MessageQueue
from callwall.web.background import Background

_POLL_SECONDS = (0.003, 0.1)  # just after traffic, and at rest
_SIGN_OF_LIFE_SECONDS = 2
_PICKUP_SECONDS = 5
_SILENCE_SECONDS = 8
_PACKET_SECONDS = 60

Handler = Callable[[str, str, Exchange, Sink], Awaitable[None]]
"""Serves an exchange for a child's id and scope."""


class WorkerGone(Exception):
    """The other worker never took the exchange, and now cannot."""


class ForwardedExchange:
    """One end of a carried exchange. As a Sink it sends the reply back."""

    def __init__(self, queue: MessageQueue, transfer_id: str, peer: str) -> None:
        self._queue = queue
        self._id = transfer_id
        self.peer = peer
        self._peer_died = False
        self._inbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._heard = asyncio.Event()

    async def tell(self, kind: str, **fields: Any) -> str:
        return await self._queue.post(self.peer, {"transfer": self._id, "kind": kind, **fields}, _PACKET_SECONDS)

    async def try_to_tell(self, kind: str, **fields: Any) -> None:
        with suppress(Unavailable):  # the peer then gives up after the silence
            await self.tell(kind, **fields)

    async def open(self, **fields: Any) -> None:
        """Returns once the peer has it. Raises WorkerGone."""
        label = await self.tell("open", **fields)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PICKUP_SECONDS):
                await self._heard.wait()
        if (self._peer_died or not self._heard.is_set()) and await self._queue.withdraw(self.peer, label):
            raise WorkerGone

    def receive(self, packet: dict[str, Any]) -> None:
        self._peer_died |= packet["kind"] == "died"
        self._heard.set()
        self._inbox.put_nowait(packet)

    async def hear(self) -> dict[str, Any]:
        """The peer's next packet. Raises TimeoutError if it has fallen silent or died."""
        while True:
            async with asyncio.timeout(_SILENCE_SECONDS):
                packet = await self._inbox.get()
            if packet["kind"] == "died":
                raise TimeoutError
            if packet["kind"] != "alive":
                return packet

    async def show_life(self) -> None:
        while True:
            await asyncio.sleep(_SIGN_OF_LIFE_SECONDS)
            await self.try_to_tell("alive")

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None:
        await self.tell("begin", status=status, session=session, streamed=streamed)

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        await self.tell("message", text=_pack(message))


class WorkerForwarder:
    def __init__(self, queue: MessageQueue, handler: Handler, has_children: Callable[[], bool]) -> None:
        self.address = new_id("worker")
        self._presence = Presence(self.address)
        self._queue = queue
        self._handler = handler
        self._has_children = has_children
        self._transfers: dict[str, ForwardedExchange] = {}
        self._background = Background()
        self._poller: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Starts polling, or polls fast again."""
        self._presence.show()
        self._woken.set()
        if self._poller is None or self._poller.done():
            self._poller = self._background.spawn(self._poll())

    async def close(self) -> None:
        await self._background.cancel()
        self._presence.end()

    async def carry(self, worker: str, child_id: str, scope: str, exchange: Exchange, sink: Sink) -> None:
        """Raises WorkerGone or Unreachable."""
        transfer_id = new_id("exchange")
        transfer = self._transfers[transfer_id] = ForwardedExchange(self._queue, transfer_id, worker)
        life = self._background.spawn(transfer.show_life())
        ended = False
        try:
            fields = exchange._replace(message=None)._asdict() | {"message": _pack(exchange.message)}
            self.wake()
            await transfer.open(sender=self.address, child=child_id, scope=scope, exchange=fields)
            while (packet := await transfer.hear())["kind"] != "end":
                if packet["kind"] == "begin":
                    await sink.begin(packet["status"], packet["session"], packet["streamed"])
                else:
                    await sink.deliver(_unpack(packet["text"]))
            ended = True
            if packet["cause"]:
                raise Unreachable(packet["cause"])
        except Unavailable as error:  # the call may have run, so this must not read as a denial
            raise Unreachable(f"the worker that runs the server is out of reach: {error}") from None
        except TimeoutError:
            raise Unreachable("the worker that ran the server has gone") from None
        finally:
            life.cancel()
            del self._transfers[transfer_id]
            if not ended:
                self._background.spawn(transfer.try_to_tell("leave"))

    async def _poll(self) -> None:
        fastest, slowest = _POLL_SECONDS
        active_at = time.monotonic()
        while self._transfers or self._has_children():
            # Looked at first, so that a worker's last packets are still delivered.
            dead = set(filter(has_died, {transfer.peer for transfer in self._transfers.values()}))
            packets = []
            with suppress(Unavailable):
                packets = await self._queue.take(self.address)
            for transfer in self._transfers.values():
                if transfer.peer in dead and not packets:
                    transfer.receive({"kind": "died"})
            for packet in packets:
                if packet["kind"] == "open":
                    transfer = self._transfers[packet["transfer"]] = ForwardedExchange(
                        self._queue, packet["transfer"], packet["sender"]
                    )
                    self._background.spawn(self._serve(transfer, packet))
                elif packet["transfer"] in self._transfers:
                    self._transfers[packet["transfer"]].receive(packet)
            if self._woken.is_set() or any(packet["kind"] != "alive" for packet in packets):
                self._woken.clear()
                active_at = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(slowest, fastest + (time.monotonic() - active_at) / 10)):
                    await self._woken.wait()

    async def _serve(self, transfer: ForwardedExchange, packet: dict[str, Any]) -> None:
        exchange = Exchange(**packet["exchange"] | {"message": _unpack(packet["exchange"]["message"])})
        work = asyncio.ensure_future(self._handler(packet["child"], packet["scope"], exchange, transfer))
        left = asyncio.ensure_future(transfer.hear())
        tasks: list[asyncio.Future[Any]] = [work, left, self._background.spawn(transfer.show_life())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                await transfer.try_to_tell("end", cause=str(work.exception() or ""))
        finally:
            del self._transfers[packet["transfer"]]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _pack(message: Message | None) -> str | None:
    return None if message is None else message.as_received().decode()


def _unpack(text: str | None) -> Message | None:
    return None if text is None else read_server_messages(text.encode())[0]
