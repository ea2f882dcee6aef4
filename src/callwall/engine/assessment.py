"""A call that has been read, guarded and matched. All that is left is to ask history and weigh the results.

The rules give a verdict, and findings can only raise it. Nothing else anywhere changes a verdict but a reviewer.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from callwall.effects.tools import Tools
from callwall.engine.call import MICROCENTS, Call
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, History, HistoryAfter, HistoryWithout, Increment
from callwall.engine.index import RuleIndex
from callwall.engine.matchers.check import Fact
from callwall.engine.rules import CompiledRule
from callwall.engine.schema import Conversion
from callwall.guards.finding import APPROVAL_LASTS, Cause, Finding
from callwall.policy.model import STRICTNESS, Document, Rule, Verdict
from callwall.readers.arguments import Arguments

if TYPE_CHECKING:
    from callwall.engine.matchers.stateful import Question
    from callwall.engine.provenance.inquiry import Inquiry
    from callwall.readers.secrets import Masker

_DEFAULT_REASONS = {verdict: f"no rule matches, and the default verdict is {verdict}" for verdict in STRICTNESS}
_DEFERRED = "the call will be judged when it is made, since an earlier rule may let it through"
# Masking a command or an edit would quietly run or save something that nobody wrote.
_UNMASKABLE = Finding(
    "pending_approval",
    "the call holds a secret or other data that the policy masks, and it cannot be rewritten safely. "
    "Use a placeholder, or read the value from the environment when the code runs",
    guard="dlp",
)
_MASKED_NAME = Finding("deny", "the name of an argument holds data that the policy masks", guard="dlp")

Outcomes = dict[int, tuple[Fact, str]]


class Match(Struct, gc=False):
    """A rule whose matchers hold, for certain or through doubt, apart from those that read history."""

    rule: CompiledRule
    certain: Fact
    questions: "Sequence[Question]" = ()
    spend: str | None = None  # the series that its cap is on


class Assessment(Struct, gc=False):
    document: Document
    tools: Tools
    call: Call
    sent: Arguments
    arguments: Arguments  # as the tool will read them
    matches: Sequence[Match] = ()
    findings: Sequence[Finding] = ()  # those of the guards, before the call's own
    marks: Sequence[Increment] = ()
    reads_history: bool = False
    passable_from: int | None = None  # on `inbound`: the place of the first rule that could let the call through
    aliases: "Sequence[Assessment]" = ()  # the same call under the other names that rules restrict
    inner: "Sequence[Assessment]" = ()  # the calls that its code makes to other tools
    traced: RuleIndex | None = None
    refusal: Decision | None = None
    maskers: "tuple[Masker, ...]" = ()  # those that the rules asked for
    masks: "dict[tuple[Masker, ...], Any] | None" = None  # so that finishing under a lock masks nothing again
    inquiry: "Inquiry | None" = None  # what it asks of its run's provenance

    @property
    def inquiries(self) -> "list[Inquiry]":
        """Its own, and those of its aliases and of the calls that its code makes."""
        return [each.inquiry for each in (self, *self.aliases, *self.inner) if each.inquiry]

    def finish(self, history: History, counted: Counted | None = None) -> Decision:
        if self.refusal:
            return self.refusal
        try:
            if counted:
                history = HistoryWithout(history, counted)
            decision = self._traced(self.traced, history) if self.traced else self._by_rules(history)
            if self.aliases or self.inner:
                return replace(self._with_others(decision, history), trace=decision.trace)
            if self.findings or self.call.findings or self.maskers or self.inquiry or self.document.shadow_mode:
                return self._raised(decision)
            return decision
        except Exception as error:
            if self.reads_history and not isinstance(error, (ArithmeticError, RecursionError)):
                raise  # history could not be read: the store must not commit this batch
            return internal_error(error)

    def _traced(self, index: RuleIndex, history: History) -> Decision:
        from callwall.engine.trace import trace_rules

        outcomes: Outcomes = {}
        decision = self._weighed(history, outcomes)
        return replace(decision, trace=trace_rules(index, self.call, self.arguments, outcomes))

    def _with_others(self, decision: Decision, history: History) -> Decision:
        for alias in self.aliases:
            decision = _stricter(decision, alias._by_rules(history))
        return self._with_inner(decision, history)

    def _with_inner(self, own: Decision, history: History) -> Decision:
        """The code runs as a whole or not at all, so the strictest of its calls decides."""
        after, decisions = HistoryAfter(history, self.call.at or 0), []
        for inner in self.inner:
            decisions.append((inner.call.tool, inner.finish(after)))
            after.add(inner.marks)
        decision = self._raised(own)
        for tool, other in decisions:
            fired = decision.fired + tuple(rule for rule in other.fired if rule not in decision.fired)
            if _rank(other) > _rank(decision):
                reason = f"{other.reason} (in the code's call to `{tool[:100]}`)"
                decision = replace(other, reason=reason, arguments=decision.arguments, logged=decision.logged)
            decision = replace(decision, fired=fired)
        return decision

    def _by_rules(self, history: History) -> Decision:
        """The rules' decision."""
        sent = self.sent.value
        if sent is not None and self.call.stage != "inbound":
            if not self.matches:
                default = self.document.default_verdict
                return Decision(default, _DEFAULT_REASONS[default], "default", sent, sent)
            if (first := self.matches[0]).certain and (rule := first.rule).settles:
                by = rule.rule
                return Decision(rule.verdict, rule.reason, "rule", sent, sent, rule.name, by.severity, by, rule.alone)
        return self._weighed(history, None)

    def _weighed(self, history: History, outcomes: Outcomes | None) -> Decision:
        """Where more than the first match may count: doubt, shadow, history, masks and offers. Sets `maskers`."""
        sent = self.call.arguments if self.sent.value is None else self.sent.value
        self.maskers = ()
        fired: tuple[Rule, ...] = ()
        deciding: CompiledRule | None = None
        under_cap: tuple[CompiledRule, str] | None = None
        would: Verdict | None = None
        verdict: Verdict = "allow"
        reason, excess, shadow_settled, unread = "", 0, False, None
        for match in self.matches:
            rule, certain, why, over = match.rule, match.certain, "", 0
            if certain is None:
                why = rule.explain(None, self.call, self.arguments)
            if rule.reads_history:
                certain, why, over = _ask_history(match, history, why, self.call.cost)
                if over < 0 and not rule.rule.shadow:
                    under_cap = under_cap or (rule, why)
            if outcomes is not None:
                outcomes[rule.order] = certain, why
            if certain is False:
                continue
            fired += rule.alone
            own = rule.verdict
            if rule.masker or self.passable_from is not None:
                own, why = self._adjusted(rule, why)
            if certain is None and rule.rule.on_doubt and why is not _DEFERRED:
                own = rule.rule.on_doubt
            if own == "pending_approval" and rule.rule.request and not self.call.method:
                own = "deny"  # a reviewer would approve requests that nobody sees
            if rule.rule.shadow:
                if not shadow_settled:
                    would, shadow_settled = max(would or own, own, key=STRICTNESS.__getitem__), bool(certain)
                continue
            if rule.masker:
                self.maskers += (rule.masker,)
            # Of two equal verdicts, a certain one says more than one that only `on_doubt` gave.
            if (
                deciding is None
                or STRICTNESS[own] + bool(certain and unread and deciding.rule.on_doubt) > STRICTNESS[verdict]
            ):
                deciding, verdict, reason, excess = rule, own, f"{rule.reason} ({why})" if why else rule.reason, over
                unread = None if match.certain else rule.unreadable(self.call, self.arguments)
            if certain:
                break
        else:
            default = self.document.default_verdict
            why = _DEFAULT_REASONS[default]
            if (
                default == "deny"
                and self.call.stage == "inbound"
                and (self.passable_from is not None or not self.call.tool)
            ):
                default, why = "audit", _DEFERRED if self.call.tool else "the request offers no tool"
            if under_cap and self.document.default_verdict != "deny":
                if deciding is None:
                    deciding, reason = under_cap[0], f"rule `{under_cap[0].name}`: {under_cap[1]}"
            elif deciding is None:
                verdict, reason = default, why
            elif STRICTNESS[default] > STRICTNESS[verdict]:
                deciding, verdict, reason = None, default, f"no rule matches for certain, and the default is {default}"
        if deciding is None:
            return Decision(verdict, reason, "default", sent, sent, None, None, None, fired, would)
        cause: Cause = "cap" if excess else "rule"
        by = deciding.rule
        decision = Decision(verdict, reason, cause, sent, sent, deciding.name, by.severity, by, fired, would, excess)
        return _in_doubt(decision, unread) if unread else decision

    def _adjusted(self, rule: CompiledRule, why: str) -> tuple[Verdict, str]:
        if rule.masker and self.call.stage == "inbound":
            return "deny", "an offered tool has no arguments to mask"
        if rule.masker and self.arguments.value is None:
            return "deny", "malformed arguments cannot be masked"
        stageless_denial = rule.rule.verdict == "deny" and rule.rule.stage == "all"
        if stageless_denial and self.passable_from is not None and self.passable_from < rule.order:
            return "audit", _DEFERRED
        return rule.verdict, why

    def _raised(self, decision: Decision) -> Decision:
        findings = (*self.findings, *self.call.findings)
        if self.inquiry:
            decision, findings = _with_origins(decision, findings, self.inquiry)
        if self.document.shadow_mode:
            decision = _raised_by(decision, [finding for finding in findings if not finding.enforced])
            if decision.verdict not in ("allow", "audit"):
                reason = f"[shadow] would {decision.verdict}: {decision.reason}"
                decision = replace(
                    decision, verdict="audit", would_verdict=decision.verdict, reason=reason, shadowed=True
                )
            return _raised_by(decision, [finding for finding in findings if finding.enforced])
        return self._masking(_raised_by(decision, findings), findings)

    def _masking(self, decision: Decision, findings: tuple[Finding, ...]) -> Decision:
        maskers = tuple(masker for each in (self, *self.aliases, *self.inner) for masker in each.maskers)
        maskers += tuple(finding.masker for finding in findings if finding.masker)
        sent = decision.arguments
        if not maskers or (masked := self._masked(sent, maskers)) is sent:
            return decision
        from callwall.engine.matchers.effects import effects_of

        if decision.cause == "rule" and decision.public_reason:  # the reason's quote may hold what is masked
            decision = replace(decision, reason=decision.public_reason)
        elif decision.guard == "provenance":
            decision = replace(decision, reason=mask(decision.reason, maskers))
        if decision.verdict != "deny" and (
            not self.call.can_rewrite or effects_of(self.tools, self.call, self.arguments).saves_or_runs
        ):
            return _raised_by(replace(decision, logged=masked), [_UNMASKABLE])
        decision = replace(decision, arguments=masked, logged=masked, masked=True)
        renames = not self.call.can_rename and isinstance(sent, dict) and masked.keys() != sent.keys()
        return _raised_by(decision, [_MASKED_NAME]) if renames else decision

    def _masked(self, sent: Any, maskers: "tuple[Masker, ...]") -> Any:
        self.masks = self.masks or {}
        if maskers not in self.masks:
            masked = mask(sent, maskers)
            if self.arguments is not self.sent and self.call.schema:
                # JSON inside a string can spell a secret with escapes, which shows only once it is converted.
                converted = Conversion(self.call.schema).convert(masked)
                remasked = mask(converted, maskers)
                masked = masked if remasked == converted else remasked
            self.masks[maskers] = masked
        return self.masks[maskers]


def mask(value: Any, maskers: "tuple[Masker, ...]") -> Any:
    for masker in maskers:
        value = masker.mask(value)
    return value


def _raised_by(decision: Decision, findings: Sequence[Finding]) -> Decision:
    for finding in findings:
        if STRICTNESS[finding.verdict] > STRICTNESS[decision.verdict]:
            decision = replace(
                decision,
                verdict=finding.verdict,
                reason=finding.reason,
                public_reason=finding.public_reason,
                cause=finding.cause,
                guard=finding.guard or None,
                severity=finding.severity or decision.severity,
                shadowed=False,
            )
    return decision


def _with_origins(
    decision: Decision, findings: tuple[Finding, ...], inquiry: "Inquiry"
) -> tuple[Decision, tuple[Finding, ...]]:
    """Whatever else holds the call, its reviewer is also told where a destination came from."""
    own = inquiry.findings()
    if decision.cause == "rule" and inquiry.named_in(decision.reason):
        decision = replace(decision, public_reason=f"rule `{decision.rule}`: a value is from no source that it trusts")
        if decision.held and inquiry.has_record and not any(APPROVAL_LASTS in finding.reason for finding in own):
            decision = replace(decision, reason=decision.reason + APPROVAL_LASTS)
    for finding in own:
        if decision.held and finding.verdict == "pending_approval":
            public = decision.public_reason or decision.reason
            decision = replace(decision, reason=f"{decision.reason}. Also, {finding.reason}", public_reason=public)
    return decision, (*own, *findings)


def _in_doubt(decision: Decision, unread: str) -> Decision:
    """The rule's notes are left out, since nothing shows that the call does what they speak of."""
    ending = f". As it stands, rule `{decision.rule}` cannot be ruled out"
    unquoted = unread if unread.startswith(("`arguments", "`context")) else re.sub(r"`.*`", "`...`", unread)
    return replace(decision, reason=unread + ending, public_reason=None if unquoted == unread else unquoted + ending)


def _rank(decision: Decision) -> tuple[int, int]:
    return STRICTNESS[decision.verdict], STRICTNESS[decision.would_verdict or "allow"]


def _stricter(own: Decision, alias: Decision) -> Decision:
    """Only a rule's restriction carries over from an alias."""
    restricts = (
        alias.cause != "default" and STRICTNESS[alias.verdict] > STRICTNESS[own.verdict] and alias.verdict != "audit"
    )
    would = max(own.would_verdict, alias.would_verdict, key=lambda verdict: STRICTNESS[verdict] if verdict else -1)
    fired = own.fired + tuple(rule for rule in alias.fired if rule not in own.fired)
    return replace(alias if restricts else own, fired=fired, would_verdict=would)


def _ask_history(match: Match, history: History, doubt: str, cost: int) -> tuple[Fact, str, int]:
    """Whether the rule holds, why, and by how much its cap is passed: -1 for one that surely applies and is not."""
    certain, reasons, over = match.certain, [doubt] if doubt else [], 0
    for question in match.questions:
        holds, why = question(history)
        if holds is False or (holds is None and not match.rule.rule.fires_on_doubt):
            return False, why, 0
        certain = certain and holds
        reasons.append(why)
    if match.spend:
        spend, cap = history.total(match.spend, None) + cost, match.rule.rule.cap_cost_cents or 0
        over, cents = spend - cap * MICROCENTS, f"{spend / MICROCENTS:f}".rstrip("0").rstrip(".")
        why = f"spend would be {cents} cents, {'over' if over > 0 else 'within'} the cap of {cap}"
        if over <= 0:
            return False, why, -1 if certain else 0
        reasons.append(why)
    return certain, "; ".join(reasons), over


def internal_error(error: Exception) -> Decision:
    """The message could quote the arguments, so only the kind of error is told."""
    return Decision("deny", f"internal error while judging the call ({type(error).__name__})", "error")
