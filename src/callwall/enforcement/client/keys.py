"""The clients of a server's agent keys, which also serve model requests and their replies."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from callwall.enforcement.budget import ModelRequest, Reservation, ReserveRequest, Settlement
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.charges import Bookkeeper, Charge, Cost, account_awaiting, stored_tokens
from callwall.enforcement.client import pauses
from callwall.enforcement.client.local import LARGE, LocalClient, is_large
from callwall.enforcement.commit.batch import Batch, Job
from callwall.enforcement.commit.threads import refusal_for
from callwall.enforcement.conversations import AfterConversation, DecideConversation, Recalled, identity_of
from callwall.enforcement.model_requests import RequestEvaluation
from callwall.enforcement.outcome import KeyRevoked, Outcome
from callwall.enforcement.replies import DecideTogether
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.ids import AGENT_KEY
from callwall.store.db.database import Transaction
from callwall.store.log.redaction import loggable_name

__all__ = ["AgentKeys", "Cost", "KeyClient", "ModelRequest", "Recalled", "Reservation", "identity_of"]

BUDGET_WAIT_SECONDS = 240  # coding agents give up on a silent request after five minutes
_MAX_CLIENTS = 10_000
_MANY_TOOLS, _MANY_CALLS = 512, 32
_MUCH_TEXT = 8 * LARGE


class _Write:
    def __init__(self, caller: CallerContext, write: Callable[[Transaction], None]) -> None:
        self.caller, self._write = caller, write

    def apply(self, batch: Batch) -> None:
        self._write(batch.tx)


def _has_much(recalled: Recalled) -> bool:
    """Prompts and results are only scanned, so they may be longer than arguments, which are parsed."""
    room = max(LARGE, _MUCH_TEXT // len(recalled.new))
    return len(recalled.new) > _MANY_CALLS or any(
        is_large(part, room) or is_large(Call("", part.arguments, context=part.context)) for part, _ in recalled.new
    )


class KeyClient(LocalClient):
    """If its key is revoked or has expired, it raises KeyRevoked."""

    def __init__(self, service: DecisionService, token: str, books: Bookkeeper) -> None:
        self.service, self._token, self._books = service, token, books
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self.revoked = False

    def _read_caller(self) -> CallerContext:
        caller = self.service.key_caller(self._token)
        if caller is None or caller.expired(self.service.clock()):
            self.revoked = True
            raise KeyRevoked("expired") if caller else KeyRevoked()
        return caller

    @property
    def expired(self) -> bool:
        """As last seen: the key may have been given more time since."""
        caller = self.caller
        return caller.expires_at is not None and caller.expired(self.service.clock())

    async def current_epoch(self) -> int:
        if self.expired:
            await asyncio.to_thread(self.refresh, self.caller)
        return await super().current_epoch()

    async def decide_many(self, groups: Sequence[Sequence[Call]]) -> list[Outcome]:
        """The calls of one reply, in order: see `DecideTogether`."""
        calls = [call for group in groups for call in group]
        outcomes: list[Outcome] = await self._commit(
            DecideTogether, groups, len(calls) > _MANY_CALLS or any(map(is_large, calls))
        )
        return outcomes

    def recall_conversation(self, parts: Sequence[Call]) -> Recalled:
        """All the prompts and results of a model request, oldest first. See `Call` for how to write each.

        Each part is logged and learned once however often it comes, and always gets the same decision. What is new is
        decided by `decide_recalled`, or by `reserve` in its own commit. All parts have the same caller, `run_id` and
        `conversation`, and so must the calls of the reply. The epoch must be current.
        """
        return Recalled(self.service.judged, self.caller, parts, self.service.clock())

    async def decide_recalled(self, recalled: Recalled) -> None:
        if recalled.new:
            recalled.uncommitted = await self._commit(DecideConversation, recalled.new, _has_much(recalled))
            recalled.remember()

    async def decide_conversation(self, parts: Sequence[Call]) -> list[Decision]:
        """Both steps. Give the model each decision's `result`."""
        await self.current_epoch()
        await self.decide_recalled(recalled := self.recall_conversation(parts))
        return recalled.decisions()

    def write_unhurried(self, write: Callable[[Transaction], None]) -> "asyncio.Future[Any]":
        """For a write that may share any commit. The result is None, or the exception that stands for it."""
        return self.service.loop_commits().submit_unhurried(_Write(self.caller, write))

    async def stop_if_barred(self, call: Call) -> Outcome | None:
        """For a request that no rule judges: if its caller may do nothing at all, the logged denial."""
        return await self.decide_async(call) if self.caller.admit(call, 0).findings else None

    def foresee_offers(self, request: ModelRequest) -> list[Decision]:
        """What each tool would get, leaving history aside. Nothing is logged."""
        caller = self.caller
        call = caller.admit(request.call, self.service.clock())
        evaluation = RequestEvaluation(caller.live.policy, call, request.tools, caller.offered, caller.with_skill)
        return evaluation.offers.decisions

    async def reserve(self, request: ModelRequest, recalled: Recalled | None = None) -> Reservation:
        """Decides a model request. Where its cap has no room, it waits for the requests in flight."""
        run = request.call.run_id
        reservation = None if run in self._turns else await self._reserve(request, recalled, may_wait=True)
        if reservation is None:
            waits = pauses(BUDGET_WAIT_SECONDS)
            pause = next(waits)  # the time in the queue counts
            async with self._turns.setdefault(run, asyncio.Lock()):
                while (reservation := await self._reserve(request, recalled, may_wait=pause > 0)) is None:
                    await asyncio.sleep(pause := next(waits))
        return reservation

    async def _reserve(self, request: ModelRequest, recalled: Recalled | None, *, may_wait: bool) -> Reservation | None:
        large = len(request.tools) > _MANY_TOOLS or is_large(request.call)
        prepare: Callable[..., Job] = partial(ReserveRequest, may_wait=may_wait)
        if recalled and recalled.new:
            prepare, large = partial(AfterConversation, recalled, prepare), large or _has_much(recalled)
        reservation = await self._hold_cost(request, self._commit(prepare, request, large))
        if recalled:
            recalled.remember()
        return reservation

    async def _hold_cost(self, request: ModelRequest, commit: Awaitable[Reservation | None]) -> Reservation | None:
        if not request.call.cost:
            return await commit
        committing = asyncio.ensure_future(commit)
        try:
            made = await asyncio.shield(committing)
        except asyncio.CancelledError:
            committing.add_done_callback(self._refund)  # the client has left, but a commit cannot be called back
            raise
        if made and made.cost:
            self._books.in_flight.add(made.event_id)
        return made

    def _refund(self, committed: "asyncio.Future[Reservation | None]") -> None:
        if not committed.cancelled() and not committed.exception() and (made := committed.result()) and made.cost:
            self.settle(made, Cost(0, {"refunded": True}))

    def settle(self, reservation: Reservation, cost: Cost) -> "asyncio.Future[Any]":
        """Queues the request's real cost, once."""
        operation = reservation.operation
        counted = None if operation.limited else reservation.cost
        return self._charge(Charge(operation.account(reservation.event_id), cost, self.service.clock(), counted))

    async def correct(self, reply: str, cost: Cost) -> None:
        """For a background response that has ended. Only the first correction counts."""
        if account := await self.read_async(account_awaiting, self.store, reply):
            await asyncio.shield(self._charge(Charge(account, cost, self.service.clock(), None)))

    async def stored_tokens(self, context: str) -> int | None:
        """The size that a `Cost` gave for it."""
        return await self.read_async(stored_tokens, self.store, context)

    def _charge(self, charge: Charge) -> "asyncio.Future[Any]":
        def written(commit: "asyncio.Future[Any]") -> None:
            self._books.in_flight.discard(charge.account.event_id)
            if isinstance(error := commit.result(), Exception):
                self._books.put_aside(charge, refusal_for(error))

        charge.cost.amount = max(charge.cost.amount, 0)
        if model := charge.cost.details.get("model"):
            charge.cost.details["model"] = loggable_name(model)
        commits, job = self.service.loop_commits(), Settlement(self.caller, charge)
        committed = commits.submit(job, bounded=False) if self.policy.caps_spend else commits.submit_unhurried(job)
        committed.add_done_callback(written)
        return committed


class AgentKeys:
    def __init__(self, service: DecisionService, new_client: Callable[..., KeyClient] = KeyClient) -> None:
        self.service, self._new_client = service, new_client
        self.books = Bookkeeper(service.store)
        self._clients: dict[str, KeyClient] = {}

    def authenticate(self, token: str) -> KeyClient | None:
        client = self._clients.get(token)
        if client and client.expired:
            self._clients.pop(token, None)
            client = None
        if client is None and token.startswith(AGENT_KEY):
            client = self._new_client(self.service, token, self.books)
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
        if (client := self._clients.get(token)) and not client.expired:
            return self.authenticate(token)
        return await asyncio.to_thread(self.authenticate, token)
