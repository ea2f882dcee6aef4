"""A span for each decision on a call, whichever entry point asked."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Tracer

from callwall.enforcement.client import LinksNeeded, Outcome, Unavailable
from callwall.enforcement.client.keys import Cost, KeyClient, ModelRequest, Recalled, Reservation
from callwall.engine.call import Call
from callwall.server.tracing.exchange import CURRENT, caller_of, describe, fail


class TracedClient(KeyClient):
    """A denial is the firewall at work, so only a missing decision is an error."""

    def __init__(self, tracer: Tracer, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tracer = tracer

    async def decide_sized(self, call: Call, size: int) -> Outcome:
        started = time.time_ns()
        try:
            outcome = await super().decide_sized(call, size)
        except Unavailable as error:
            self._record(started, call, error)
            raise
        self._record(started, call, outcome)
        return outcome

    async def decide_many(self, groups: Sequence[Sequence[Call]]) -> list[Outcome]:
        started = time.time_ns()
        outcomes = await super().decide_many(groups)
        for call, outcome in zip((call for group in groups for call in group), outcomes, strict=True):
            self._record(started, call, outcome)
        return outcomes

    async def reserve(self, request: ModelRequest, recalled: Recalled | None = None) -> Reservation:
        started = time.time_ns()
        reservation = await super().reserve(request, recalled)
        self._record(started, request.call, reservation)
        if reservation.decision.goes_ahead and (exchange := CURRENT.get()):
            exchange.ask_model(self.caller.admit(request.call, 0))
        return reservation

    def settle(self, reservation: Reservation, cost: Cost) -> "asyncio.Future[Any]":
        if exchange := CURRENT.get():
            exchange.settle(cost)
        return super().settle(reservation, cost)

    def _record(self, started: int, call: Call, outcome: Outcome | Unavailable) -> None:
        if isinstance(outcome, LinksNeeded):
            return
        about = {"gen_ai.tool.name": call.full_name, "gen_ai.tool.call.id": call.call_id, "callwall.stage": call.stage}
        about |= caller_of(self.caller.admit(call, 0))
        if isinstance(outcome, Outcome):
            for name in ("verdict", "would_verdict", "cause", "rule", "guard"):
                about[f"callwall.{name}"] = getattr(outcome.decision, name)
            about |= {"callwall.event_id": outcome.event_id, "callwall.approval_id": outcome.approval_id}
        exchange = CURRENT.get()
        parent = exchange.parent if exchange else Context()
        span = self._tracer.start_span(f"decide {call.stage}", parent, attributes=describe(about), start_time=started)
        fail(span, None if isinstance(outcome, Outcome) else type(outcome).__qualname__)
        span.end()
