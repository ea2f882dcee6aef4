"""A model request and all the tools that it offers, as one decision."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from callwall.enforcement.evaluation import Evaluation, Ledger
from callwall.engine.call import MAX_NAME, Call
from callwall.engine.decision import Decision
from callwall.engine.inputs import inputs_of
from callwall.engine.policy import Policy
from callwall.policy.model import STRICTNESS
from callwall.store.log.redaction import Logged

_MAX_KNOWN_OFFERS = 1024
_OFFER_FIELDS = ("tool", "skill", "aliases", "provider_run", "can_rewrite", "findings")
_offer_values = attrgetter(*_OFFER_FIELDS)
_LAST_OFFERS = "last"

# An offered tool's evaluation, and what the log needs beside its name.
Offered = tuple[Evaluation, dict[str, Any]]


class Offers:
    """A request's tools as they stand, and what the request and its event need to know of them all."""

    def __init__(self, tools: Sequence[Call], offered: list[Offered], strips: bool) -> None:
        self.offered, self.names = offered, {"tools": [tool.tool for tool in tools]}
        self.decisions = [evaluation.decision for evaluation, _ in offered]
        self.inputs = [[number, inputs] for number, (_, inputs) in enumerate(offered) if inputs]
        self.fired = {id(rule): rule for decision in self.decisions for rule in decision.fired}
        self.logged: Logged | None = None  # `names`, once an event has needed them
        self.restricted: dict[str, Decision] = {}
        # The first of the strictest: its rank, its decision, whether it can be taken out, and its name if it matters.
        self.strictest: tuple[int, Decision | None, bool, str] = -1, None, False, ""
        for tool, decision in zip(tools, self.decisions, strict=True):
            if matters := decision.would_verdict or not decision.goes_ahead:
                self.restricted[tool.tool] = decision
            if (rank := _rank(decision, removable := strips and tool.can_rewrite)) > self.strictest[0]:
                self.strictest = rank, decision, removable, tool.tool if matters else ""


class RequestEvaluation(Evaluation):
    """`own` is the decision on the request alone, `offers` has those on its tools, and `tool` decides."""

    __slots__ = ("_asking_history", "_strips", "_tools", "offers", "own", "tool")

    def __init__(
        self,
        policy: Policy,
        request: Call,
        tools: Sequence[Call],
        known: dict[Any, Any],
        admit: Callable[[Call], Call] = lambda call: call,
    ) -> None:
        """Every request offers the same tools again, and an offer has no arguments, so `known` keeps its verdict."""
        super().__init__(policy, request)
        self._tools, self._strips = tools, policy.document.on_inbound_deny == "strip"
        self._asking_history: list[Evaluation] = []
        if policy.reads_hours or (request.context and policy.reads_context):
            known = {}
        offer = list(map(_offer_values, tools)), request.agent
        last, offers = known.get(_LAST_OFFERS) or (None, None)
        if offers is None or last != offer:
            identities = [(values, request.agent) for values in offer[0]]
            if len(known) > _MAX_KNOWN_OFFERS:
                known.clear()
            pairs = zip(tools, identities, strict=True)
            offered = [known.get(each) or self._offer(policy, admit(tool), known, each) for tool, each in pairs]
            offers = Offers(tools, offered, self._strips)
            if all(map(known.__contains__, identities)):
                known[_LAST_OFFERS] = offer, offers
        self.offers: Offers = offers
        self._combine()
        self.needs_ledger = self.needs_ledger or bool(self._asking_history) or self.decision.held

    def _offer(self, policy: Policy, tool: Call, known: dict[Any, Any], identity: Any) -> Offered:
        own = {name: getattr(tool, name) for name in _OFFER_FIELDS}
        evaluation = Evaluation(policy, replace(self.call, **own, cost=0))
        assessment = evaluation.assessment
        inputs = inputs_of(assessment) | ({"skill": tool.skill} if tool.skill else {})
        # A cap that covers the whole request is asked once, for the request.
        asked = [match.rule for match in self.assessment.matches]
        matches = [match for each in (assessment, *assessment.aliases) for match in each.matches]
        if any(match.rule.reads_history and match.rule not in asked for match in matches):
            self._asking_history.append(Evaluation(policy, replace(self.call, **own)))
            return self._asking_history[-1], inputs
        if not assessment.refusal and len(tool.tool) <= MAX_NAME:
            assessment.call.context = None  # so that what is kept stays small
            known[identity] = evaluation, inputs
        return evaluation, inputs

    def weigh(self, ledger: Ledger) -> None:
        for evaluation in self._asking_history:
            evaluation.weigh(ledger)
        super().weigh(ledger)
        if self._asking_history:
            self.offers = Offers(self._tools, self.offers.offered, self._strips)
        self._combine()

    def _combine(self) -> None:
        self.own = request = self.decision
        rank, deciding, strips, self.tool = self.offers.strictest
        # What decides a request without tools matters beside them only if it restricts.
        restricts = request.would_verdict or not request.goes_ahead
        if deciding is None or (restricts and rank <= _rank(request, strips=False)):
            deciding, strips, self.tool = request, False, ""
        if deciding.verdict == request.verdict and deciding.deciding_rule is request.deciding_rule is not None:
            deciding = request  # only its reason tells the real spend
        names, fired = self.offers.names, {id(rule): rule for rule in request.fired} | self.offers.fired
        combined = replace(deciding, arguments=names, logged=names, fired=tuple(fired.values()))
        if self.tool and deciding.verdict == "deny" and strips:
            combined = replace(combined, verdict="sanitize", reason=f"`{self.tool}` was not offered: {deciding.reason}")
        elif self.tool and deciding.verdict == "deny" and self._strips:
            combined = replace(combined, reason=f"`{self.tool}` cannot be taken out of the request: {deciding.reason}")
        self.decision = combined


def _rank(decision: Decision, strips: bool) -> int:
    """By verdict, then by what a shadowed rule would have done. To strip a tool is to mask the request."""
    verdict = "sanitize" if strips and decision.verdict == "deny" else decision.verdict
    return 8 * STRICTNESS[verdict] + STRICTNESS[decision.would_verdict or "allow"]
