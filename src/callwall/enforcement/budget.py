"""A model request's cost: reserved when the request is let through, and settled once it is known.

A request that states an output limit reserves what that limit would cost. One that states none is *open-ended*: it
needs room for a short answer, and takes that of a long one, or all that is left. Since most of this comes back, a
request that finds no room may wait for those in flight.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.commit.batch import Batch
from callwall.enforcement.model_requests import RequestEvaluation
from callwall.enforcement.operations import DecideCall
from callwall.enforcement.outcome import Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry, Increment
from callwall.ids import SECOND
from callwall.store import Store
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable, loggable_name

_IN_FLIGHT = 300 * SECOND  # nobody waits for an older reservation


class ModelRequest(Struct, frozen=True):
    call: Call  # its caller; the cost is the least to reserve
    tools: Sequence[Call]
    body: bytes  # what an approval of it is bound to
    most: int = 0  # the most to reserve, if that is more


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
        open_ended = self._most > self._request.call.cost
        series = self.caller.live.policy.spend_series(self.evaluation.call) if self.limited else ()
        no_room = self.limited and not self._fit(batch)
        if no_room and self._may_wait and batch.history.in_flight(series, batch.at, open_ended=not open_ended):
            return None
        outcome = super().apply(batch)
        if not isinstance(outcome, Outcome):
            return outcome
        if self.limited and outcome.decision.goes_ahead:
            batch.history.open_reservation(outcome.event_id, series, open_ended, batch.at + _IN_FLIGHT)
        fields = (getattr(outcome, name) for name in Outcome.__struct_fields__)
        return Reservation(*fields, decisions=self.evaluation.decisions, operation=self)

    def _fit(self, batch: Batch) -> bool:
        """Lowers the cost until every cap has room for it. False if one has none even for the least."""
        while True:
            evaluation, least = self.evaluation, self._request.call.cost
            evaluation.weigh(batch.history)
            excess = max(decision.excess for decision in (evaluation.own, *evaluation.decisions))
            if not excess or evaluation.call.cost == least:
                return not excess
            self.evaluation = self._evaluate(self._admitted, max(evaluation.call.cost - excess, least))

    def _substance(self, decision: Decision) -> tuple[Any, ...]:
        return "request", self.evaluation.names, self.store.digest("request", self._request.body)

    def _discover(self, batch: Batch) -> None:
        note = batch.discoveries.note
        for tool in self._request.tools:
            note(tool.tool, tool.skill, tool.schema)

    def _inputs_read(self) -> dict[str, Any]:
        offers = [[number, inputs] for number, (_, inputs) in enumerate(self.evaluation.offered) if inputs]
        return super()._inputs_read() | ({"offers": offers} if offers else {})

    def event(self, decision: Decision) -> Event:
        event = super().event(decision)
        event.request, event.tool = True, loggable_name(self.evaluation.tool)
        restricted = {
            tool.tool: {"verdict": own.verdict, "would_verdict": own.would_verdict, "reason": own.reason}
            for tool, own in zip(self._request.tools, self.evaluation.decisions, strict=True)
            if own.would_verdict or not own.goes_ahead
        }
        if restricted:
            event.details = loggable({"restricted": restricted}, self.store.digest_value)
        return event


class Settlement:
    """Corrects the spend that a request reserved, once its real cost is known."""

    def __init__(self, reservation: Reservation, cost: int, details: dict[str, Any] | None, at: int) -> None:
        self._reservation, operation = reservation, reservation.operation
        self.caller, call = operation.caller, operation.evaluation.call
        self._series = self.caller.live.policy.spend_series(call)
        self._event = Event(
            at,
            "spend",
            call.key,
            loggable_name(call.agent or call.claimed_agent or ""),
            loggable_name(call.run_id or ""),
            cost=max(cost, 0) - reservation.cost,
            claimed=call.claimed_agent is not None,
            details=loggable(
                {**(details or {}), "request_event_id": reservation.event_id}, operation.store.digest_value
            ),
        )

    def apply(self, batch: Batch) -> None:
        batch.chain.append(self._event)
        if self._reservation.operation.limited:
            batch.history.close_reservation(self._reservation.event_id)
        if self._event.cost:
            for series in self._series:
                batch.history.add(Increment(series, self._event.cost), Entry(batch.chain.seq, batch.at))
