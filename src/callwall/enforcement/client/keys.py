"""The clients of a server's agent keys, which also serve model requests and their replies."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from callwall.enforcement.budget import ModelRequest, Reservation, ReserveRequest, Settlement
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client import pauses
from callwall.enforcement.client.local import LocalClient, is_large
from callwall.enforcement.model_requests import RequestEvaluation
from callwall.enforcement.operations import DecideTogether
from callwall.enforcement.outcome import KeyRevoked, Outcome
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.ids import AGENT_KEY

__all__ = ["AgentKeys", "KeyClient", "ModelRequest", "Reservation"]

BUDGET_WAIT_SECONDS = 30
_MAX_CLIENTS = 10_000
_MANY_TOOLS, _MANY_CALLS = 512, 32


class KeyClient(LocalClient):
    """If its key is revoked, it raises KeyRevoked."""

    def __init__(self, service: DecisionService, token: str) -> None:
        self.service, self._token = service, token
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self.revoked = False

    def _read_caller(self) -> CallerContext:
        caller = self.service.key_caller(self._token)
        if caller is None:
            self.revoked = True
            raise KeyRevoked
        return caller

    async def decide_many(self, groups: Sequence[Sequence[Call]]) -> list[Outcome]:
        """The calls of one reply, in order: see `DecideTogether`."""
        calls = [call for group in groups for call in group]
        outcomes: list[Outcome] = await self._commit(
            DecideTogether, groups, len(calls) > _MANY_CALLS or any(map(is_large, calls))
        )
        return outcomes

    async def stop_if_barred(self, call: Call) -> Outcome | None:
        """For a request that no rule judges: if its caller may do nothing at all, the logged denial."""
        return await self.decide_async(call) if self.caller.admit(call, 0).findings else None

    def foresee_offers(self, request: ModelRequest) -> list[Decision]:
        """What each tool would get, leaving history aside. Nothing is logged."""
        caller = self.caller
        call = caller.admit(request.call, self.service.clock())
        return RequestEvaluation(caller.live.policy, call, request.tools, caller.offered, caller.with_skill).decisions

    async def reserve(self, request: ModelRequest) -> Reservation:
        """Decides a model request. Where its cap has no room, it waits for the requests in flight."""
        run = request.call.run_id
        reservation = None if run in self._turns else await self._reserve(request, may_wait=True)
        if reservation is None:
            waits = pauses(BUDGET_WAIT_SECONDS)
            pause = next(waits)  # the time in the queue counts
            async with self._turns.setdefault(run, asyncio.Lock()):
                while (reservation := await self._reserve(request, may_wait=pause > 0)) is None:
                    await asyncio.sleep(pause := next(waits))
        return reservation

    async def _reserve(self, request: ModelRequest, *, may_wait: bool) -> Reservation | None:
        large = len(request.tools) > _MANY_TOOLS or is_large(request.call)
        commit: Awaitable[Reservation | None] = self._commit(partial(ReserveRequest, may_wait=may_wait), request, large)
        if not request.call.cost:
            return await commit
        committing = asyncio.ensure_future(commit)
        try:
            return await asyncio.shield(committing)
        except asyncio.CancelledError:
            committing.add_done_callback(self._refund)  # the client has left, but a commit cannot be called back
            raise

    def _refund(self, committed: "asyncio.Future[Reservation | None]") -> None:
        if not committed.cancelled() and not committed.exception() and (made := committed.result()) and made.cost:
            self.settle(made, 0, {"refunded": True})

    def settle(
        self, reservation: Reservation, cost: int, details: dict[str, Any] | None = None
    ) -> "asyncio.Future[Any]":
        """Queues the request's real cost, once. If the store is down, the reservation stands."""
        settlement = Settlement(reservation, cost, details, self.service.clock())
        return self.service.loop_commits().submit(settlement, bounded=False)


class AgentKeys:
    def __init__(self, service: DecisionService) -> None:
        self.service = service
        self._clients: dict[str, KeyClient] = {}

    def authenticate(self, token: str) -> KeyClient | None:
        client = self._clients.get(token)
        if client is None and token.startswith(AGENT_KEY):
            client = KeyClient(self.service, token)
            try:
                client.refresh()
            except KeyRevoked:
                return None
            if len(self._clients) >= _MAX_CLIENTS:
                self._clients.clear()
            client = self._clients.setdefault(token, client)  # a key's first requests may come together
        if client and client.revoked:
            self._clients.pop(token, None)
            return None
        return client

    async def authenticate_async(self, token: str) -> KeyClient | None:
        return self.authenticate(token) if token in self._clients else await asyncio.to_thread(self.authenticate, token)
