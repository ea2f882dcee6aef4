"""A model request and its reply: the tools on offer, the calls that come back, and what it all cost."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callwall.enforcement.approvals import holds
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client import Outcome
from callwall.enforcement.commit.batch import Batch, Stale
from callwall.enforcement.dry_run import FIRST_POSITION, MemoryLedger
from callwall.enforcement.evaluation import Ledger, Reckoning
from callwall.enforcement.floors import Floor
from callwall.enforcement.jobs import Case
from callwall.engine.call import MAX_NAME, Call
from callwall.engine.decision import Decision
from callwall.engine.history import Entry, Increment
from callwall.policy.model import STRICTNESS
from callwall.store import Store
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable, loggable_name

_MAX_KNOWN_OFFERS = 1024


class Offer(Struct):
    outcome: Outcome
    decisions: list[Decision]  # one for each tool
    case: "OfferCase"


class OfferCase(Case):
    """A request, with all the tools that it offers, as one event and at most one hold."""

    def __init__(
        self,
        store: Store,
        caller: CallerContext,
        request: Call,
        tools: Sequence[Call],
        fingerprint: bytes,
        at: int,
        floor: Floor | None,
    ) -> None:
        self._tools = tools
        self._fingerprint = fingerprint
        self._names = {"tools": [tool.tool for tool in tools]}
        super().__init__(store, caller, request, at, floor)

    def _prepare(self) -> None:
        live, request = self.caller.live, self.call
        steady = not live.reads_hours and not (request.context and live.reads_context)
        known = self.caller.offered if steady else {}
        if len(known) > _MAX_KNOWN_OFFERS:
            known.clear()
        self._offered: list[Reckoning] = []
        self._asking_history: list[Reckoning] = []
        for tool in self._tools:
            identity = tool.tool, tool.skill, tool.provider_run, request.agent
            self._offered.append(known.get(identity) or self._assess(tool, known, identity))
        self.reckoning.needs_ledger |= bool(self._asking_history)
        if self._combine(self.reckoning.decision).verdict == "pending_approval":
            self.reckoning.needs_ledger = True
        super()._prepare()

    def _assess(self, tool: Call, known: dict[Any, Reckoning], identity: Any) -> Reckoning:
        """Every request offers the same tools again, and an offer has no arguments, so its verdict is kept."""
        offered = replace(self.call, tool=tool.tool, skill=tool.skill, provider_run=tool.provider_run)
        call, _, floors = self.caller.admit(offered, self.at)
        assess = self.caller.live.policy.assess
        assessment = assess(replace(call, cost=0))
        # A cap that covers the whole request is asked once, for the request.
        asked = [match.rule for match in self.reckoning.assessment.matches]
        if any(match.rule.reads_history and match.rule not in asked for match in assessment.matches):
            self._asking_history.append(Reckoning(assess(call), floors))
            return self._asking_history[-1]
        reckoning = Reckoning(assessment, floors)
        if not assessment.refusal and len(tool.tool) <= MAX_NAME:
            assessment.call.context = None  # so that what is kept stays small
            known[identity] = reckoning
        return reckoning

    def weigh(self, ledger: Ledger) -> Decision:
        for reckoning in self._asking_history:
            reckoning.weigh(ledger, self.at)
        return self._combine(super().weigh(ledger))

    def _combine(self, request: Decision) -> Decision:
        self.decisions = decisions = [reckoning.decision for reckoning in self._offered]
        strips = self.caller.live.policy.document.on_inbound_deny == "strip"
        # What decides a request without tools matters beside them only if it restricts.
        deciding, self._tool = request, ""
        rank = -1 if request.goes_ahead and not request.would_verdict else _rank(request, strips=False)
        for tool, decision in zip(self._tools, decisions, strict=True):
            if (own := _rank(decision, strips)) > rank:
                deciding, rank = decision, own
                self._tool = tool.tool if decision.would_verdict or not decision.goes_ahead else ""
        if deciding.verdict == request.verdict and deciding.deciding_rule is request.deciding_rule is not None:
            deciding = request  # only its reason tells the real spend
        fired = {id(rule): rule for decision in (request, *decisions) for rule in decision.fired}
        combined = replace(deciding, arguments=self._names, fired=tuple(fired.values()))
        if self._tool and strips and deciding.verdict == "deny":
            combined.verdict, combined.reason = "sanitize", f"`{self._tool}` was not offered: {deciding.reason}"
        self.reckoning.decision = combined
        return combined

    def _substance(self, decision: Decision) -> tuple[Any, ...]:
        return "request", self._names, self.store.digest("request", self._fingerprint)

    def _discover(self, batch: Batch) -> None:
        note = batch.discoveries.note
        for tool in self._tools:
            note(tool.tool, tool.skill, tool.schema)

    def event(self, decision: Decision) -> Event:
        event = super().event(decision)
        event.tool = loggable_name(self._tool)
        restricted = {
            tool.tool: {"verdict": own.verdict, "would_verdict": own.would_verdict, "reason": own.reason}
            for tool, own in zip(self._tools, self.decisions, strict=True)
            if own.would_verdict or not own.goes_ahead
        }
        if restricted:
            event.details = loggable({"restricted": restricted}, self.store.digest_value)
        return event


def _rank(decision: Decision, strips: bool) -> int:
    """By verdict, then by what a shadowed rule would have done. To strip a tool is to mask the request."""
    verdict = "sanitize" if strips and decision.verdict == "deny" else decision.verdict
    return 8 * STRICTNESS[verdict] + STRICTNESS[decision.would_verdict or "allow"]


class Reply:
    """The calls of one reply. They reach the client together, so while one is held, none goes ahead."""

    def __init__(self, caller: CallerContext, cases: Sequence[Case]) -> None:
        self.caller = caller
        self._cases = cases

    def apply(self, batch: Batch) -> list[Outcome | Stale] | Stale:
        if batch.chain.epoch != self.caller.configuration.epoch:
            return Stale()
        if len(self._cases) > 1 and any(case.reckoning.needs_ledger for case in self._cases):
            rehearsed = self._rehearse(batch)
            if any(state == "pending" for _, state in rehearsed):
                return list(self._withhold(batch, rehearsed))
        return [case.apply(batch) for case in self._cases]

    def _rehearse(self, batch: Batch) -> list[tuple[Decision, str]]:
        """Each call's decision and the state of its hold, supposing that those before it go ahead."""
        ledger, rehearsed, seen = MemoryLedger(batch.history), [], Counter[str]()
        for position, case in enumerate(self._cases, FIRST_POSITION):
            decision, state = case.weigh(ledger), ""
            if decision.verdict == "pending_approval":
                case.repeat = 0
                binding = case.binding(decision)
                case.repeat = seen[binding]
                seen[binding] += 1
                hold = holds.find_bound(batch.chain, case.binding(decision), batch.at)
                state = hold.state if hold else "pending"
            if decision.verdict != "deny" and state != "rejected":
                case.reckoning.count(ledger, Entry(position, batch.at))
            rehearsed.append((decision, state))
        return rehearsed

    def _withhold(self, batch: Batch, rehearsed: list[tuple[Decision, str]]) -> list[Outcome]:
        stopped = {
            number: case.conclude(batch, decision)
            for number, (case, (decision, state)) in enumerate(zip(self._cases, rehearsed, strict=True))
            if decision.verdict == "deny" or state in ("pending", "rejected")
        }
        held = [outcome for outcome in stopped.values() if outcome.decision.verdict == "pending_approval"]
        first = held[0] if held else next(iter(stopped.values()))
        waits = Decision(first.decision.verdict, f"another call of this reply is stopped: {first.decision.reason}")
        return [
            stopped.get(number) or replace(first, decision=replace(waits, arguments=decision.arguments))
            for number, (decision, _) in enumerate(rehearsed)
        ]


class Settlement:
    """Corrects the spend that a request reserved, once its real cost is known."""

    def __init__(self, offer: Offer, cost: int, details: dict[str, Any] | None, at: int) -> None:
        case = offer.case
        self.caller = case.caller
        self._series = case.caller.live.policy.spend_series(case.call)
        told = {**(details or {}), "request_event_id": offer.outcome.event_id}
        self._event = Event(
            at,
            "spend",
            case.call.key,
            loggable_name(case.agent),
            loggable_name(case.call.run_id or ""),
            cost=max(cost, 0) - (case.call.cost if offer.outcome.decision.goes_ahead else 0),
            claimed=case.call.agent is None and case.agent != "",
            details=loggable(told, case.store.digest_value),
        )

    def apply(self, batch: Batch) -> None:
        batch.chain.append(self._event)
        if self._event.cost:
            for series in self._series:
                batch.history.add(Increment(series, self._event.cost), Entry(batch.chain.seq, batch.at))
