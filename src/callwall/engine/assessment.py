"""A call that has been read, guarded and matched. All that is left is to ask history and weigh the results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, History, HistoryWithout, Increment
from callwall.engine.index import RuleIndex
from callwall.engine.matchers.check import Fact
from callwall.engine.rules import CompiledRule
from callwall.engine.schema import as_the_tool_reads
from callwall.policy.model import STRICTNESS, Document, Verdict
from callwall.readers.arguments import Arguments

if TYPE_CHECKING:
    from callwall.engine.matchers.stateful import Question
    from callwall.guards.cascade import Finding
    from callwall.readers.secrets import Masker

_DEFAULT_REASONS = {verdict: f"no rule matches, and the default verdict is {verdict}" for verdict in STRICTNESS}
_DEFERRED = "the call will be judged when it is made, since an earlier rule may let it through"


class Match(Struct, gc=False):
    """A rule whose matchers hold, for certain or through doubt, apart from those that read history."""

    rule: CompiledRule
    certain: Fact
    questions: "Sequence[Question]" = ()
    cap: "Question | None" = None


class Assessment(Struct, gc=False):
    document: Document
    call: Call
    sent: Arguments
    arguments: Arguments  # as the tool will read them
    matches: Sequence[Match] = ()
    findings: "Sequence[Finding]" = ()
    marks: Sequence[Increment] = ()
    reads_history: bool = False
    passable_from: int | None = None  # on `inbound`: the place of the first rule that could let the call through
    traced: RuleIndex | None = None
    refusal: str | None = None
    masks: "dict[tuple[Masker, ...], Any] | None" = None  # so that finishing under a lock masks nothing again

    def finish(self, history: History, counted: Counted | None = None) -> Decision:
        if self.refusal:
            return Decision("deny", self.refusal, trace=[] if self.traced else None)
        try:
            value = self.sent.value
            decision = Decision("allow", "", self.call.arguments if value is None else value)
            outcomes: dict[int, tuple[Fact, str]] | None = {} if self.traced else None
            maskers = self._apply_rules(decision, HistoryWithout(history, counted) if counted else history, outcomes)
            for finding in self.findings:
                if finding.masker:
                    maskers += (finding.masker,)
                if STRICTNESS[finding.verdict] > STRICTNESS[decision.verdict]:
                    decision.verdict, decision.reason = finding.verdict, finding.reason
                    decision.guard, decision.severity = finding.guard, finding.severity
            if self.document.shadow_mode:
                _only_report(decision)
            elif maskers:
                masked = self._masked(decision.arguments, maskers)
                decision.masked, decision.arguments = masked is not decision.arguments, masked
            if self.traced and outcomes is not None:
                from callwall.engine.trace import trace_rules

                decision.trace = trace_rules(self, self.traced, outcomes)
        except Exception as error:
            if self.reads_history and not isinstance(error, (ArithmeticError, RecursionError)):
                raise  # history could not be read: the store must not commit this batch
            return Decision("deny", internal_error(error))
        return decision

    def _apply_rules(
        self, decision: Decision, history: History, outcomes: dict[int, tuple[Fact, str]] | None
    ) -> "tuple[Masker, ...]":
        """Writes the rules' result into the decision, and returns the masks that they ask for."""
        maskers: tuple[Masker, ...] = ()
        under_cap: tuple[CompiledRule, str] | None = None
        shadow_settled = False
        for match in self.matches:
            rule, certain, why = match.rule, match.certain, ""
            if certain is None:
                why = rule.explain(None, self.call, self.arguments)
            if rule.reads_history:
                certain, why, unreached = _ask_history(match, history, why)
                if unreached and not rule.rule.shadow:
                    under_cap = under_cap or (rule, why)
            if outcomes is not None:
                outcomes[rule.order] = certain, why
            if certain is False:
                continue
            decision.fired += rule.alone
            verdict = rule.verdict
            if rule.masker or self.passable_from is not None:
                verdict, why = self._adjusted(rule, why)
            if rule.rule.shadow:
                if not shadow_settled:
                    decision.would_verdict = max(decision.would_verdict or verdict, verdict, key=STRICTNESS.__getitem__)
                    shadow_settled = bool(certain)
                continue
            if rule.masker:
                maskers += (rule.masker,)
            if decision.rule is None or STRICTNESS[verdict] > STRICTNESS[decision.verdict]:
                decision.verdict, decision.reason = verdict, f"{rule.reason} ({why})" if why else rule.reason
                decision.rule, decision.deciding_rule, decision.severity = rule.name, rule.rule, rule.rule.severity
            if certain:
                return maskers
        self._apply_default(decision, under_cap)
        return maskers

    def _adjusted(self, rule: CompiledRule, why: str) -> tuple[Verdict, str]:
        if rule.masker and self.call.stage == "inbound":
            return "deny", "an offered tool has no arguments to mask"
        if rule.masker and self.arguments.value is None:
            return "deny", "malformed arguments cannot be masked"
        stageless_denial = rule.rule.verdict == "deny" and rule.rule.stage == "all"
        if stageless_denial and self.passable_from is not None and self.passable_from < rule.order:
            return "audit", _DEFERRED
        return rule.verdict, why

    def _apply_default(self, decision: Decision, under_cap: tuple[CompiledRule, str] | None) -> None:
        verdict: Verdict = self.document.default_verdict
        reason = _DEFAULT_REASONS[verdict]
        if verdict == "deny":
            if self.passable_from is not None:
                verdict, reason = "audit", _DEFERRED
            elif self.call.stage == "inbound" and not self.call.tool:
                verdict, reason = "audit", "the request offers no tool"
        elif under_cap:
            if decision.rule is None:
                rule, why = under_cap
                decision.reason, decision.rule, decision.deciding_rule = (
                    f"rule `{rule.name}`: {why}",
                    rule.name,
                    rule.rule,
                )
            return
        if decision.rule is None:
            decision.verdict, decision.reason = verdict, reason
        elif STRICTNESS[verdict] > STRICTNESS[decision.verdict]:
            decision.verdict, decision.reason = verdict, f"no rule matches for certain, and the default is {verdict}"
            decision.rule = decision.deciding_rule = decision.severity = None

    def _masked(self, sent: Any, maskers: "tuple[Masker, ...]") -> Any:
        self.masks = self.masks or {}
        if maskers not in self.masks:
            masked = _mask(sent, maskers)
            if self.arguments is not self.sent and self.call.schema:
                # JSON inside a string can spell a secret with escapes, which shows only once it is converted.
                converted = as_the_tool_reads(masked, self.call.schema)
                remasked = _mask(converted, maskers)
                masked = masked if remasked == converted else remasked
            self.masks[maskers] = masked
        return self.masks[maskers]


def _mask(value: Any, maskers: "tuple[Masker, ...]") -> Any:
    for masker in maskers:
        value = masker.mask(value)
    return value


def _ask_history(match: Match, history: History, doubt: str) -> tuple[Fact, str, bool]:
    """Whether the rule holds, why, and whether it is a cap that applies for certain and is not reached."""
    certain, reasons = match.certain, [doubt] if doubt else []
    for question in match.questions:
        holds, why = question(history)
        if holds is False or (holds is None and not match.rule.rule.fires_on_doubt):
            return False, why, False
        certain = certain and holds
        reasons.append(why)
    if match.cap:
        over, why = match.cap(history)
        if not over:
            return False, why, bool(certain)
        reasons.append(why)
    return certain, "; ".join(reasons), False


def _only_report(decision: Decision) -> None:
    if decision.verdict not in ("allow", "audit"):
        decision.reason = f"[shadow] would {decision.verdict}: {decision.reason}"
        decision.verdict, decision.would_verdict = "audit", decision.verdict


def internal_error(error: Exception) -> str:
    """The message could quote the arguments, so only the kind of error is told."""
    return f"internal error while judging the call ({type(error).__name__})"
