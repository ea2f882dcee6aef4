"""Replays the log under a draft: which calls it would decide differently, and which the log cannot tell.

The draft is compared with what was logged, or with a baseline policy that is replayed beside it.
Nothing is dispatched or stored, and memory does not grow with the log.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import structs

from callwall.analysis.replay.differences import (
    RANKS,
    Change,
    Difference,
    Gap,
    Loss,
    Simulation,
    difference_of,
    seriousness,
)
from callwall.analysis.replay.groups import Groups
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
from callwall.policy.glob_relations import ToolIndex
from callwall.policy.globs import Globs, ToolNames, tool_names
from callwall.policy.model import CALL_STAGES, CONTENT_STAGES, Document, GuardSettings, Rule, without_shadow
from callwall.policy.value_paths import ValuePath, parse_path
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.json_text import read_json
from callwall.store.log.events import Event
from callwall.store.log.redaction import CUT_MARK, MASK_MARKS

_Lack = tuple[Loss, str | None, str | None]  # and the rule or the guard that would have read it

_MARKS: dict[Loss, tuple[str, ...]] = {"masked": MASK_MARKS, "cut": (CUT_MARK,)}
_DROPPED_FIELDS = '"…":'
_POLICY_CAUSES = ("rule", "cap", "default", "guard", "hold_limit")
_READING_GUARDS = frozenset(GuardSettings.__struct_fields__) - {"allowed_tools"}
_REMEMBERED_REQUESTS = 10_000


class Simulator:
    def __init__(self, document: Document, baseline: Document | None = None, live: tuple[str, int] = ("", -1)) -> None:
        """`live` is the id and version of the baseline, if it is saved."""
        self._baseline, self._live = Simulator(baseline) if baseline else None, live
        self._ends_shadow = baseline is not None and live[1] > 0 and document == without_shadow(baseline) != baseline
        self._shared_guards: set[str] = set()  # whatever one of these found, it finds under both policies
        self._other_guards: list[str] = []  # on here, and not set alike there
        if self._baseline and baseline:
            theirs, own = structs.asdict(baseline.guards), structs.asdict(document.guards)
            alike = {name for name in own if own[name] == theirs[name]}
            if baseline.shadow_mode == document.shadow_mode:
                self._shared_guards = self._baseline._shared_guards = alike
            self._other_guards = [name for name in sorted(_READING_GUARDS - alike) if own[name].enabled]
        self._policy = Policy(document)
        self.keeps_history: bool = self._policy.keeps_history or bool(self._baseline and self._baseline.keeps_history)
        # Only then can the rules that cover a tool tell that both policies judge it alike.
        self._differs_only_in_rules = bool(
            self._baseline
            and not self.keeps_history
            and _settings_of(document) == _settings_of(self._baseline._policy.document)
        )
        self._index = ToolIndex(document.rules)
        self._corrections = MemoryLedger()
        self._run = DryRun(self._policy, earlier=self._corrections)
        self._spend_series: OrderedDict[str, list[str]] = OrderedDict()
        self._runs_with_content: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._offers: dict[Any, Any] = {}
        self._readers = lru_cache(maxsize=4096)(self._find_readers)
        self._alike = lru_cache(maxsize=4096)(self._judge_alike)
        self._changes: Groups[Difference] = Groups()
        self._gaps: Groups[_Lack] = Groups()
        self._calls = self._changed = self._newly_stopped = self._newly_passed = 0

    def replay(self, events: Iterable[Event]) -> Simulation:
        """`events` come oldest first."""
        for event in events:
            if event.kind == "spend":
                self._settle(event)
                if self._baseline:
                    self._baseline._settle(event)
            elif event.stage in CONTENT_STAGES:
                self._runs_with_content[event.key_id, event.run_id] = None
                if len(self._runs_with_content) > _REMEMBERED_REQUESTS:
                    self._runs_with_content.popitem(last=False)
            elif event.kind == "decision" and _decided_by_policy(event):
                self._calls += 1
                self._judge(event)
        changes = [Change(*structs.astuple(key), *structs.astuple(group)) for key, group in self._changes.items()]
        changes.sort(key=lambda change: (-seriousness(change), -change.calls))
        gaps = [Gap(*key, *structs.astuple(group)) for key, group in self._gaps.items()]
        gaps.sort(key=lambda gap: -gap.calls)
        unjudged = sum(gap.calls for gap in gaps)
        return Simulation(self._calls, self._changed, self._newly_stopped, self._newly_passed, unjudged, changes, gaps)

    def _judge(self, event: Event) -> None:
        call = event.as_call()
        call.self_protected = True
        call.conversation = "replay" if call.answers else None
        call.can_ask &= not event.approval_id  # a reviewer's answer settled it, so nobody was asked
        if event.request:
            self._record(event, list(self._judge_request(event, call)))
            return
        if (
            call.stage in CALL_STAGES
            and not (call.aliases or call.provider_run)
            and self._alike(call.names, call.stage)
        ):
            return
        # A reviewer's answer is not the policy's: what the policy said was to hold the call.
        logged = "pending_approval" if event.approval_id or event.cause == "hold_limit" else event.verdict
        decision, gap = self._decide(event, call)
        was: Decision | tuple[str, str] = logged, event.would_verdict
        # Where the baseline itself judged the call, and its history plays no part, the log says what it decided.
        known = (event.policy_id, event.policy_version) == self._live and not self.keeps_history
        if self._baseline and not (known and not gap and was == (decision.verdict, decision.would_verdict or "")):
            replayed, old_gap = self._baseline._decide(event, call)
            if not (known and old_gap):
                was, gap = self._with_lost_finding(event, replayed), gap or old_gap
            decision = self._with_lost_finding(event, decision)
        difference = None if gap else difference_of(was, decision, offers=False)
        if difference := difference or self._witnessed(event, logged):
            self._record(event, [(difference, event.tool or event.destination)])
        elif gap:
            self._gaps.count(gap, event.tool, event.event_id)

    def _with_lost_finding(self, event: Event, decision: Decision) -> Decision:
        """A guard that both policies have would again find what the log has since masked, cut or erased."""
        lost = event.cause == "guard" and (event.masked or event.cut or not event.arguments)
        verdict: Any = "pending_approval" if event.approval_id else event.verdict
        if not (lost and event.guard in self._shared_guards & _READING_GUARDS):
            return decision
        if getattr(self._policy.document.guards, event.guard).enabled and RANKS[verdict] > RANKS[decision.verdict]:
            return structs.replace(decision, verdict=verdict, guard=event.guard)
        return decision

    def _judge_alike(self, tool: ToolNames, stage: Any) -> bool:
        """Whether both policies have the same to say of this tool, so that its calls need not be replayed."""
        if self._baseline is None or not self._differs_only_in_rules:
            return False
        return self._about(tool, stage) == self._baseline._about(tool, stage)

    def _about(self, tool: ToolNames, stage: Any) -> str:
        """As text, because to Python `true` equals 1."""
        rules = (structs.replace(rule, position=0, priority=0, line=None) for rule, _ in self._readers(tool, stage))
        return repr(tuple(rules))

    def _decide(self, event: Event, call: Call) -> tuple[Decision, _Lack | None]:
        if not self._policy.keeps_history:
            # Its run then matters only through what the log says of the run's provenance.
            call = structs.replace(call, cost=0, run_id=call.run_id if call.answers else None)
        evaluation = Evaluation(self._policy, call)
        remembers = self._policy.keeps_history and evaluation.needs_ledger
        had_record = call.answers or (event.run_id and (event.key_id, event.run_id) in self._runs_with_content)
        if had_record and (rule := _unanswered(evaluation)):
            return evaluation.decision, ("unrecorded", *rule)
        if event.masked or event.cut or not event.arguments:
            if remembers:
                evaluation.weigh(self._run.ledger)
            if gap := self._gap(event, call, evaluation.decision):
                # Later calls are judged after what really happened to this one, not after a guess.
                asked = call.can_ask and event.verdict == "pending_approval"
                if remembers and (asked or event.verdict in GOES_AHEAD):
                    evaluation.count(self._run.ledger, self._run.next_entry(call), event.approval_id, unsure=asked)
                return evaluation.decision, gap
        decision = self._run.conclude(evaluation, _was_approved(event)) if remembers else evaluation.decision
        return structs.replace(decision, verdict="pending_approval") if decision.reviewed else decision, None

    def _witnessed(self, event: Event, logged: str) -> Difference | None:
        """What was found in shadow at the time, with the whole call and its whole history, which a replay may lack."""
        would = event.would_verdict
        own = self._ends_shadow and (event.policy_id, event.policy_version) == self._live
        if not own or RANKS[would or None] <= RANKS[logged]:
            return None
        guard = event.guard if event.shadowed else ""
        names = () if guard else (event.rule,) if event.shadowed else event.fired
        verdicts = (would, "cap_cost")
        rules = (rule for rule in self._policy.document.rules if rule.name in names and rule.verdict in verdicts)
        name, position = next(((rule.name, rule.position) for rule in rules), (None, 0))
        return Difference(name, guard or None, logged, would, would, None, False, position, None)

    def _judge_request(self, event: Event, call: Call) -> Iterator[tuple[Difference, str]]:
        past = self._baseline._decide_request(event, call) if self._baseline else _logged_offers(event)
        for name, decision in self._decide_request(event, call).items():
            if difference := difference_of(past.get(name, ("audit", "")), decision, offers=True):
                yield difference, name

    def _decide_request(self, event: Event, call: Call) -> dict[str, Decision]:
        """By tool, with the request's own decision under no name."""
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
        evaluation = RequestEvaluation(self._policy, request, tools, self._offers)
        self._run.conclude(evaluation, _was_approved(event))
        return dict(zip(["", *names], [evaluation.own, *evaluation.offers.decisions], strict=True))

    def _record(self, event: Event, differences: list[tuple[Difference, str]]) -> None:
        for difference, tool in dict(differences).items():
            self._changes.count(difference, tool, event.event_id)
        moves = {(difference.before in GOES_AHEAD, difference.after in GOES_AHEAD) for difference, _ in differences}
        self._changed += bool(differences)
        self._newly_stopped += (True, False) in moves
        self._newly_passed += (False, True) in moves

    def _settle(self, event: Event) -> None:
        for series in self._spend_series.get((event.details or {}).get("request_event_id", ""), ()):
            self._corrections.add(Increment(series, event.cost), Entry(event.seq, event.at))

    def _gap(self, event: Event, call: Call, decision: Decision) -> _Lack | None:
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
        # A mask hides only what the dlp guard looks for.
        if unsure := [name for name in self._other_guards if whole_loss != "masked" or name == "dlp"]:
            return whole_loss, None, unsure[0]
        # In shadow mode, an enforced finding takes the place of the guard that gave `would_verdict`.
        hidden = event.masked and event.would_verdict and event.cause not in _POLICY_CAUSES
        guard = event.guard if event.cause == "guard" else "dlp" if hidden else ""
        if (
            guard not in _READING_GUARDS
            or guard in self._shared_guards
            or (decision.cause, decision.guard) == ("guard", guard)
        ):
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


def _settings_of(document: Document) -> str:
    return repr(structs.replace(document, rules=(), name=None, tests=(), extends=()))


def _decided_by_policy(event: Event) -> bool:
    """A suspension, a limit or the like would deny the call under any draft. The log lacks the rest of a `reply`."""
    return event.cause in _POLICY_CAUSES or (
        bool(event.inputs)
        and event.cause not in ("reply", "exception")
        and (event.verdict != "deny" or bool(event.approval_id))
    )


def _unanswered(evaluation: Evaluation) -> tuple[str | None, str | None] | None:
    """The rule or the guard that asks the run's provenance something that the policy of the time did not."""
    rules = [match.rule.name for match in evaluation.assessment.matches if match.rule.rule.reads_provenance]
    if evaluation.call.answers and any(inquiry.unanswered for inquiry in evaluation.assessment.inquiries):
        return (rules[0], None) if rules else (None, "provenance")
    return (rules[0], None) if rules and not evaluation.call.answers else None


def _was_approved(event: Event) -> bool:
    return bool(event.approval_id) and event.verdict in GOES_AHEAD


def _loss(values: list[Any], whole_loss: Loss) -> Loss | None:
    if UNREADABLE in values:
        return whole_loss if whole_loss == "cut" else None
    texts = Arguments({"": values}).texts
    return next((loss for loss, marks in _MARKS.items() if any(mark in text for text in texts for mark in marks)), None)


def _logged_offers(event: Event) -> dict[str, tuple[str, str]]:
    restricted = (event.details or {}).get("restricted", {}).items()
    past = {
        name: (was.get("verdict", "audit"), was.get("would_verdict") or "")
        for name, was in restricted
        if isinstance(was, dict)
    }
    own = "pending_approval" if event.approval_id else event.verdict
    return past if event.tool else past | {"": (own, event.would_verdict)}
