"""Replays the log under a draft: which calls it would decide differently, and which the log cannot tell.

Nothing is dispatched or stored, and memory does not grow with the log.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct, structs

from callwall.analysis.replay.groups import Groups
from callwall.analysis.replay.shadow import rule_behind
from callwall.enforcement.dry_run import DryRun, MemoryLedger
from callwall.enforcement.evaluation import Evaluation
from callwall.enforcement.model_requests import RequestEvaluation
from callwall.engine.call import Call
from callwall.engine.decision import GOES_AHEAD, Decision
from callwall.engine.history import Entry, Increment
from callwall.engine.inputs import with_inputs
from callwall.engine.matchers.values import UNREADABLE, select
from callwall.engine.policy import Policy
from callwall.engine.rules import why_skipped
from callwall.guards.self_protection import ALREADY_JUDGED
from callwall.policy.glob_relations import ToolIndex
from callwall.policy.globs import Globs, ToolNames, tool_names
from callwall.policy.model import CONTENT_STAGES, STRICTNESS, Document, GuardSettings, Rule
from callwall.policy.value_paths import ValuePath, parse_path
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.json_text import read_json
from callwall.store.log.events import Event
from callwall.store.log.redaction import CUT_MARK, MASK_MARKS

Loss = Literal["masked", "cut", "erased", "unrecorded"]

_MARKS: dict[Loss, tuple[str, ...]] = {"masked": MASK_MARKS, "cut": (CUT_MARK,)}
_DROPPED_FIELDS = '"…":'
_POLICY_CAUSES = ("rule", "cap", "default", "guard", "hold_limit")
_READING_GUARDS = frozenset(GuardSettings.__struct_fields__) - {"allowed_tools"}
_REMEMBERED_REQUESTS = 10_000
_RANKS: dict[str | None, int] = {None: 0, **{str(verdict): rank for verdict, rank in STRICTNESS.items()}}


class _Difference(Struct, frozen=True):
    rule: str | None  # in the draft; with no rule and no guard, its default decides
    guard: str | None
    before: str
    after: str
    would_before: str | None
    would_after: str | None
    offers: bool  # whether these are tools offered to a model, not calls


class Change(_Difference, frozen=True):
    """Calls that the draft decides differently, all for one reason."""

    calls: int
    tools: list[str]
    event_ids: list[str]


class Gap(Struct, frozen=True):
    """Calls that cannot be judged, since the log lacks what a rule or a guard would read."""

    why: Loss
    rule: str | None
    guard: str | None
    calls: int
    tools: list[str]
    event_ids: list[str]


class Simulation(Struct, frozen=True):
    calls: int
    changed: int
    newly_stopped: int
    newly_passed: int
    unjudged: int
    changes: list[Change]
    gaps: list[Gap]


class Simulator:
    def __init__(self, document: Document) -> None:
        self._policy = Policy(document)
        self._index = ToolIndex(document.rules)
        self._corrections = MemoryLedger()
        self._run = DryRun(self._policy, earlier=self._corrections)
        self._spend_series: OrderedDict[str, list[str]] = OrderedDict()
        self._offers: dict[Any, Any] = {}
        self._readers = lru_cache(maxsize=4096)(self._find_readers)
        self._changes: Groups[_Difference] = Groups()
        self._gaps: Groups[tuple[Loss, str | None, str | None]] = Groups()
        self._calls = self._changed = self._newly_stopped = self._newly_passed = 0

    def replay(self, events: Iterable[Event]) -> Simulation:
        """`events` come oldest first."""
        for event in events:
            if event.kind == "spend":
                self._settle(event)
            elif event.kind == "decision" and event.stage not in CONTENT_STAGES and _decided_by_policy(event):
                self._calls += 1
                self._judge(event)
        changes = [Change(*structs.astuple(key), *structs.astuple(group)) for key, group in self._changes.items()]
        changes.sort(key=lambda change: (-_seriousness(change), -change.calls))
        gaps = [Gap(*key, *structs.astuple(group)) for key, group in self._gaps.items()]
        gaps.sort(key=lambda gap: -gap.calls)
        unjudged = sum(gap.calls for gap in gaps)
        return Simulation(self._calls, self._changed, self._newly_stopped, self._newly_passed, unjudged, changes, gaps)

    def _judge(self, event: Event) -> None:
        call = event.as_call()
        call.installation = ALREADY_JUDGED
        call.conversation = "replay" if call.answers else None
        call.can_ask &= not event.approval_id  # a reviewer's answer settled it, so nobody was asked
        if event.request:
            self._record(event, list(self._judge_request(event, call)))
            return
        # A reviewer's answer is not the policy's: what the policy said was to hold the call.
        before = "pending_approval" if event.approval_id or event.cause == "hold_limit" else event.verdict
        if not self._policy.keeps_history:
            call.cost = 0
        evaluation = Evaluation(self._policy, call)
        remembers = self._policy.keeps_history and evaluation.needs_ledger
        if call.answers and (rule := _unanswered(evaluation)):
            self._gaps.count(("unrecorded", *rule), event.tool, event.event_id)
            return
        if event.masked or event.cut or not event.arguments:
            if remembers:
                evaluation.weigh(self._run.ledger)
            if gap := self._gap(event, call, evaluation.decision):
                self._gaps.count(gap, event.tool, event.event_id)
                # Later calls are judged after what really happened to this one, not after a guess.
                asked = call.can_ask and event.verdict == "pending_approval"
                if remembers and (asked or event.verdict in GOES_AHEAD):
                    evaluation.count(self._run.ledger, self._run.next_entry(call), event.approval_id, unsure=asked)
                return
        decision = self._run.conclude(evaluation, _was_approved(event)) if remembers else evaluation.decision
        decision = structs.replace(decision, verdict="pending_approval") if decision.reviewed else decision
        if before != decision.verdict or event.would_verdict != (decision.would_verdict or ""):
            difference = _difference(before, event.would_verdict, decision, offers=False)
            self._record(event, [(difference, event.tool or event.destination)])

    def _judge_request(self, event: Event, call: Call) -> Iterator[tuple[_Difference, str]]:
        """The log tells only which of a request's tools were restricted, so `allow` and `audit` count as one."""
        listed = call.arguments.get("tools", ()) if isinstance(call.arguments, dict) else ()
        names = [name for name in listed if isinstance(name, str)]
        request = structs.replace(call, tool="", arguments={})
        tools = [Call(name, stage="inbound") for name in names]
        for offer in read_json(event.inputs or "{}").get("offers", ()):
            match offer:
                case [int(number), dict(inputs)] if number < len(tools):
                    tools[number] = with_inputs(structs.replace(tools[number], skill=inputs.get("skill")), inputs)
        if self._policy.keeps_history:
            self._spend_series[event.event_id] = self._policy.spend_series(request)
            if len(self._spend_series) > _REMEMBERED_REQUESTS:
                self._spend_series.popitem(last=False)
        past = dict((event.details or {}).get("restricted", {}))
        if not event.tool:
            past[""] = {
                "verdict": "pending_approval" if event.approval_id else event.verdict,
                "would_verdict": event.would_verdict,
            }
        evaluation = RequestEvaluation(self._policy, request, tools, self._offers)
        self._run.conclude(evaluation, _was_approved(event))
        decisions = [evaluation.own, *evaluation.decisions]
        for name, decision in zip(["", *names], decisions, strict=True):
            was = past[name] if isinstance(past.get(name), dict) else {}
            before, would_before = was.get("verdict", "audit"), was.get("would_verdict") or ""
            same = before == decision.verdict or (before in GOES_AHEAD and decision.goes_ahead)
            if not same or would_before != (decision.would_verdict or ""):
                yield _difference(before, would_before, decision, offers=True), name

    def _record(self, event: Event, differences: list[tuple[_Difference, str]]) -> None:
        for difference, tool in dict(differences).items():
            self._changes.count(difference, tool, event.event_id)
        moves = {(difference.before in GOES_AHEAD, difference.after in GOES_AHEAD) for difference, _ in differences}
        self._changed += bool(differences)
        self._newly_stopped += (True, False) in moves
        self._newly_passed += (False, True) in moves

    def _settle(self, event: Event) -> None:
        for series in self._spend_series.get((event.details or {}).get("request_event_id", ""), ()):
            self._corrections.add(Increment(series, event.cost), Entry(event.seq, event.at))

    def _gap(self, event: Event, call: Call, decision: Decision) -> tuple[Loss, str | None, str | None] | None:
        """What the draft would have read, before it decided, that the log no longer has."""
        whole_loss: Loss = "erased" if not event.arguments else "cut" if event.cut else "masked"
        try:
            arguments = Arguments(call.arguments)
        except RefusedArguments:
            return None  # refused then, and refused now
        for rule, paths in self._readers(call.names, call.stage):
            for path in paths:
                loss = "erased" if not event.arguments else _loss(select(path, call, arguments), whole_loss)
                if not loss and event.cut and _DROPPED_FIELDS in event.arguments:
                    loss = "cut"
                if loss:
                    return loss, rule.name, None
            if rule is decision.deciding_rule:
                break
        if decision.verdict == "deny":
            return None
        # In shadow mode, an enforced finding takes the place of the guard that gave `would_verdict`.
        hidden = event.masked and event.would_verdict and event.cause not in _POLICY_CAUSES
        guard = event.guard if event.cause == "guard" else "dlp" if hidden else ""
        if guard not in _READING_GUARDS or (decision.cause, decision.guard) == ("guard", guard):
            return None
        if getattr(self._policy.document.guards, guard).enabled:
            return whole_loss, None, guard
        # A rule's mask that could not be passed on held the call, and now finds nothing to mask.
        masking = (rule for rule in decision.fired if rule.verdict == "sanitize" and guard == "dlp")
        return next(((whole_loss, rule.name, None) for rule in masking), None)

    def _find_readers(self, tool: ToolNames, stage: Any) -> list[tuple[Rule, list[ValuePath]]]:
        """The rules that cover the tool, each with the paths that it reads."""
        near = {(rule.priority, rule.position): rule for rule in self._index.overlapping(tool_names(tool))}
        rules = (near[order] for order in sorted(near))
        covering = (
            rule for rule in rules if Globs(rule.tools or "*").match_tool(tool) and not why_skipped(rule, stage)
        )
        return [(rule, list(map(parse_path, rule.paths))) for rule in covering]


def _decided_by_policy(event: Event) -> bool:
    """A suspension, a limit or the like would deny the call under any draft. The log lacks the rest of a `reply`."""
    return event.cause in _POLICY_CAUSES or (
        bool(event.inputs) and event.cause != "reply" and (event.verdict != "deny" or bool(event.approval_id))
    )


def _unanswered(evaluation: Evaluation) -> tuple[str | None, str | None] | None:
    """The rule or the guard that asks where a value came from, if the policy of the time did not."""
    if not any(inquiry.unanswered for inquiry in evaluation.assessment.inquiries):
        return None
    rules = (match.rule.name for match in evaluation.assessment.matches if match.rule.rule.reads_provenance)
    return next(((name, None) for name in rules), (None, "provenance"))


def _was_approved(event: Event) -> bool:
    return bool(event.approval_id) and event.verdict in GOES_AHEAD


def _loss(values: list[Any], whole_loss: Loss) -> Loss | None:
    if UNREADABLE in values:
        return whole_loss if whole_loss == "cut" else None
    texts = Arguments({"": values}).texts
    return next((loss for loss, marks in _MARKS.items() if any(mark in text for text in texts for mark in marks)), None)


def _difference(before: str, would_before: str, decision: Decision, offers: bool) -> _Difference:
    cause = rule_behind(decision), decision.guard
    return _Difference(*cause, before, decision.verdict, would_before or None, decision.would_verdict, offers)


def _seriousness(change: Change) -> int:
    stops_differently = (change.before in GOES_AHEAD) != (change.after in GOES_AHEAD)
    verdicts = change.before, change.after, change.would_before, change.would_after
    return 8 * stops_differently + max(_RANKS.get(verdict, 0) for verdict in verdicts)
