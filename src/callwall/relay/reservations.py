"""How much of a cap a request takes while it is in flight.

One that states an output limit takes what that limit would cost. One that states none is *open-ended*: it needs room
for a short answer, and takes that of a long one, or all that is left. Since most of this comes back, a request that
finds no room waits for those in flight.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from callwall.enforcement.local import LocalClient
from callwall.enforcement.model_requests import Offer
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.ids import SECOND
from callwall.store import now
from callwall.store.log.redaction import loggable_name
from callwall.store.query.search import EventFilter, find_events

WAIT_SECONDS = 30
_POLL_SECONDS = 0.25
_HALVINGS = 6
_ATTEMPTS = 4
_RECENT, _EVENTS_READ = 300 * SECOND, 512

Commit = Callable[[int], Awaitable[Offer]]  # judges the request at that cost


def is_over_cap(decision: Decision) -> bool:
    rule = decision.deciding_rule
    return decision.verdict == "deny" and rule is not None and rule.verdict == "cap_cost"


class Budget:
    """The requests of this worker that share a key and a run."""

    def __init__(self, firewall: LocalClient) -> None:
        self._firewall = firewall
        self._turn = asyncio.Lock()
        self._wanted = 0  # by the requests that are being admitted
        self._open_ended = 0
        self._committing: set[asyncio.Future[Offer]] = set()
        self._returned = asyncio.Event()

    async def admit(self, request: Call, least: int, most: int, commit: Commit) -> Offer:
        """If it goes ahead and `most` is over `least`, `give_back` is due once its real cost is committed."""
        if most == least and not (self._open_ended or self._wanted):
            return await self._commit(commit, least, open_ended=False)
        deadline, open_ended = time.monotonic() + WAIT_SECONDS, most > least
        self._wanted += most
        try:
            if not is_over_cap((await self._dry_run(request, [self._wanted]))[0]) and not self._turn.locked():
                offer = await self._commit(commit, most, open_ended=open_ended)
                if not is_over_cap(offer.outcome.decision):
                    return offer
            # Near the cap, one at a time. Another run or worker may still take the room after it is measured.
            async with self._turn:
                for _ in range(_ATTEMPTS):
                    if not (room := await self._room(request, least, most, deadline)):
                        break
                    offer = await self._commit(commit, room, open_ended=open_ended)
                    if not is_over_cap(offer.outcome.decision):
                        return offer
                return await self._commit(commit, least, open_ended=open_ended)
        finally:
            self._wanted -= most

    def give_back(self) -> None:
        self._open_ended -= 1
        self._returned.set()

    async def _commit(self, commit: Commit, cost: int, *, open_ended: bool) -> Offer:
        committing = asyncio.ensure_future(commit(cost))
        self._committing.add(committing)
        committing.add_done_callback(self._committing.discard)
        try:
            offer = await asyncio.shield(committing)
        except asyncio.CancelledError:
            committing.add_done_callback(self._refund)  # the client has left, but a commit cannot be called back
            raise
        self._open_ended += open_ended and offer.outcome.decision.goes_ahead
        return offer

    def _refund(self, committed: "asyncio.Future[Offer]") -> None:
        if not committed.cancelled() and not committed.exception() and committed.result().outcome.decision.goes_ahead:
            self._firewall.settle(committed.result(), 0, {"refunded": True})

    async def _room(self, request: Call, least: int, most: int, deadline: float) -> int:
        """From `least` to `most`, or 0 if there is no room and none comes by the deadline."""
        # A dry run adds up the amounts that fit, so halving ones measure the room.
        amounts = [least, *((most - least) >> halving for halving in range(1, _HALVINGS + 1))]
        more_may_come = True
        while True:
            if self._committing:  # a dry run does not see them yet
                await asyncio.wait(self._committing)
            self._returned.clear()
            decisions = await self._dry_run(request, amounts)
            if not is_over_cap(decisions[0]):
                fitting = (amount for amount, decision in zip(amounts, decisions, strict=True) if decision.goes_ahead)
                return max(sum(fitting), least)
            if not more_may_come or time.monotonic() > deadline:
                return 0
            # If not, the room is measured a last time: a request may have ended just now.
            more_may_come = self._open_ended > 0 or (most > least and await asyncio.to_thread(self._in_flight, request))
            if more_may_come:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._returned.wait()

    def _in_flight(self, request: Call) -> bool:
        """Whether the log shows a recent reservation of this run, by whatever worker, that is not yet settled."""
        firewall, run_id = self._firewall, loggable_name(request.run_id or "")
        wanted = EventFilter(key_id=firewall.key_id, run_id=run_id, since=now() - _RECENT)
        events = find_events(firewall.store, firewall.workspace, wanted, limit=_EVENTS_READ).items
        settled = {event.details.get("request_event_id") for event in events if event.details}
        return any(
            (event.kind, event.stage, event.run_id) == ("decision", "inbound", run_id)
            and event.cost > 0
            and event.verdict not in ("deny", "pending_approval")
            and event.event_id not in settled
            for event in events
        )

    async def _dry_run(self, request: Call, costs: list[int]) -> list[Decision]:
        plan = partial(self._firewall.plan, trace=False)
        return await self._firewall.read_async(plan, [replace(request, cost=cost) for cost in costs])


_BUDGETS: WeakValueDictionary[tuple[LocalClient, str | None], Budget] = WeakValueDictionary()


def budget_of(firewall: LocalClient, run_id: str | None) -> Budget:
    return _BUDGETS.get((firewall, run_id)) or _BUDGETS.setdefault((firewall, run_id), Budget(firewall))
