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

_MAX_KNOWN_OFFERS = 1024
_OFFER_FIELDS = ("tool", "skill", "aliases", "provider_run", "can_rewrite", "findings")
_offer_values = attrgetter(*_OFFER_FIELDS)

# An offered tool's evaluation, and what the log needs beside its name.
Offered = tuple[Evaluation, dict[str, Any]]


class RequestEvaluation(Evaluation):
    """`own` is the decision on the request alone, `decisions` those on its tools, and `tool` the one that decides."""

    __slots__ = ("_asking_history", "_strips", "_tools", "decisions", "names", "offered", "own", "tool")

    def __init__(
        self,
        policy: Policy,
        request: Call,
        tools: Sequence[Call],
        known: dict[Any, Offered],
        admit: Callable[[Call], Call] = lambda call: call,
    ) -> None:
        """Every request offers the same tools again, and an offer has no arguments, so `known` keeps its verdict."""
        super().__init__(policy, request)
        self._tools, self.names = tools, {"tools": [tool.tool for tool in tools]}
        self._strips = policy.document.on_inbound_deny == "strip"
        if policy.reads_hours or (request.context and policy.reads_context):
            known = {}
        if len(known) > _MAX_KNOWN_OFFERS:
            known.clear()
        self._asking_history: list[Evaluation] = []
        self.offered: list[Offered] = []
        for tool in tools:
            identity = _offer_values(tool), request.agent
            self.offered.append(known.get(identity) or self._offer(policy, admit(tool), known, identity))
        self._combine()
        self.needs_ledger = self.needs_ledger or bool(self._asking_history) or self.decision.held

    def _offer(self, policy: Policy, tool: Call, known: dict[Any, Offered], identity: Any) -> Offered:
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
        self._combine()

    def _combine(self) -> None:
        self.own = request = self.decision
        self.decisions = decisions = [evaluation.decision for evaluation, _ in self.offered]
        # What decides a request without tools matters beside them only if it restricts.
        deciding, strips, self.tool = request, False, ""
        rank = -1 if request.goes_ahead and not request.would_verdict else _rank(request, strips=False)
        for tool, decision in zip(self._tools, decisions, strict=True):
            removable = self._strips and tool.can_rewrite
            if (own := _rank(decision, removable)) > rank:
                deciding, rank, strips = decision, own, removable
                self.tool = tool.tool if decision.would_verdict or not decision.goes_ahead else ""
        if deciding.verdict == request.verdict and deciding.deciding_rule is request.deciding_rule is not None:
            deciding = request  # only its reason tells the real spend
        fired = {id(rule): rule for decision in (request, *decisions) for rule in decision.fired}
        combined = replace(deciding, arguments=self.names, logged=self.names, fired=tuple(fired.values()))
        if self.tool and deciding.verdict == "deny" and strips:
            combined = replace(combined, verdict="sanitize", reason=f"`{self.tool}` was not offered: {deciding.reason}")
        elif self.tool and deciding.verdict == "deny" and self._strips:
            combined = replace(combined, reason=f"`{self.tool}` cannot be taken out of the request: {deciding.reason}")
        self.decision = combined


def _rank(decision: Decision, strips: bool) -> int:
    """By verdict, then by what a shadowed rule would have done. To strip a tool is to mask the request."""
    verdict = "sanitize" if strips and decision.verdict == "deny" else decision.verdict
    return 8 * STRICTNESS[verdict] + STRICTNESS[decision.would_verdict or "allow"]
