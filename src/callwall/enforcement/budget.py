"""A model request's cost: reserved when the request is let through, and settled once it is known.

A request reserves the most that it can cost. One that leaves this open takes what is left under its caps, if that is
less, and the relay then limits it to that. Since most of this comes back, a request that finds too little room may
wait for those in flight.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.charges import LEASE_SECONDS, Account, Charge, open_bill
from callwall.enforcement.commit.batch import Batch
from callwall.enforcement.model_requests import RequestEvaluation
from callwall.enforcement.operations import DecideCall
from callwall.enforcement.outcome import Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.ids import SECOND
from callwall.store import Store
from callwall.store.log.events import Event
from callwall.store.log.redaction import Logged, loggable, loggable_name

_IN_FLIGHT = 3600 * SECOND  # nobody waits for an older reservation


class ModelRequest(Struct, frozen=True):
    call: Call  # its caller; the cost is the least to reserve
    tools: Sequence[Call]
    body: bytes  # what an approval of it is bound to
    most: int = 0  # the most to reserve, if that is more
    enough: int = 0  # rather than take less, it waits for the requests in flight
    if_lost: int = 0  # what it counts for if its worker dies
    loose: bool = False  # much of even the least is likely to come back


class Reservation(Outcome, kw_only=True):
    """If the request goes ahead, its cost is reserved until it is settled."""

    decisions: list[Decision]  # one for each tool
    operation: "ReserveRequest"

    @property
    def tool(self) -> str:
        """The one that the decision is about, if any."""
        return self.operation.evaluation.tool

    @property
    def cost(self) -> int:
        return self.operation.evaluation.call.cost if self.decision.goes_ahead else 0


class ReserveRequest(DecideCall):
    """One event and at most one hold. With `may_wait`, the result is None where room may yet come free."""

    evaluation: RequestEvaluation

    def __init__(self, store: Store, caller: CallerContext, request: ModelRequest, at: int, may_wait: bool) -> None:
        self._request, self._may_wait = request, may_wait
        self.limited = request.call.cost > 0 and caller.live.policy.enforces_caps
        self._most = max(request.most, request.call.cost) if self.limited else request.call.cost
        super().__init__(store, caller, request.call, at)

    def _evaluate(self, call: Call, cost: int | None = None) -> RequestEvaluation:
        caller, self._admitted = self.caller, call
        call = replace(call, cost=self._most if cost is None else cost)
        return RequestEvaluation(caller.live.policy, call, self._request.tools, caller.offered, caller.with_skill)

    def apply(self, batch: Batch) -> Any:
        open_ended = self._request.loose or self._most > self._request.call.cost
        series = self.caller.live.policy.spend_series(self.evaluation.call) if self.limited else ()
        no_room = self.limited and not self._fit(batch)
        short = no_room or (self.limited and self.evaluation.call.cost < self._request.enough)
        if short and self._may_wait and batch.history.in_flight(series, batch.at, open_ended=not open_ended):
            return None
        outcome = super().apply(batch)
        if not isinstance(outcome, Outcome):
            return outcome
        if self.limited and outcome.decision.goes_ahead:
            batch.history.open_reservation(outcome.event_id, series, open_ended, batch.at + _IN_FLIGHT)
            cost, lease = self.evaluation.call.cost, batch.at + LEASE_SECONDS * SECOND
            account, if_lost = self.account(outcome.event_id), min(self._request.if_lost, cost)
            open_bill(self.store, batch.tx, account, batch.at, counted=cost, lease_until=lease, if_lost=if_lost)
        return Reservation(*astuple(outcome), decisions=self.evaluation.offers.decisions, operation=self)

    def account(self, event_id: str) -> Account:
        call, workspace = self.evaluation.call, self.caller.configuration.workspace
        agent, run = loggable_name(call.agent or call.claimed_agent or ""), loggable_name(call.run_id or "")
        series = self.caller.live.policy.spend_series(call)
        return Account(workspace, event_id, call.key, agent, run, call.claimed_agent is not None, series)

    def _fit(self, batch: Batch) -> bool:
        """Lowers the cost until every cap has room for it. False if one has none even for the least."""
        while True:
            evaluation, least = self.evaluation, self._request.call.cost
            evaluation.weigh(batch.history)
            excess = max(decision.excess for decision in (evaluation.own, *evaluation.offers.decisions))
            if not excess or evaluation.call.cost == least:
                return not excess
            self.evaluation = self._evaluate(self._admitted, max(evaluation.call.cost - excess, least))

    def _substance(self, decision: Decision) -> tuple[Any, ...]:
        return "request", self.evaluation.offers.names, self.store.digest("request", self._request.body)

    def _discover(self, batch: Batch) -> None:
        note = batch.discoveries.note
        for tool in self._request.tools:
            note(tool.tool, tool.skill, tool.schema)

    def _inputs_read(self) -> dict[str, Any]:
        offers = self.evaluation.offers.inputs
        return super()._inputs_read() | ({"offers": offers} if offers else {})

    def _logged(self, arguments: Any, secret_free: bool) -> Logged:
        offers = self.evaluation.offers
        if arguments is not offers.names:
            return super()._logged(arguments, secret_free)
        offers.logged = offers.logged or super()._logged(arguments, secret_free)
        return offers.logged

    def event(self, decision: Decision) -> Event:
        event = super().event(decision)
        event.request, event.tool = True, loggable_name(self.evaluation.tool)
        if self.evaluation.offers.restricted:
            restricted = {
                tool: {"verdict": own.verdict, "would_verdict": own.would_verdict, "reason": own.reason}
                for tool, own in self.evaluation.offers.restricted.items()
            }
            event.details = loggable({"restricted": restricted}, self.store.digest_value)
        return event


class Settlement(Struct, gc=False):
    """A charge, as a job for the group commit."""

    caller: CallerContext
    charge: Charge

    def apply(self, batch: Batch) -> None:
        self.charge.write(batch.store, batch.chain, batch.history, batch.at)
