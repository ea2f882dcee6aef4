"""The compiled policy: one pure function from a call to a decision."""

import os
import time
from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from callwall.engine.assessment import Assessment, Match, internal_error
from callwall.engine.call import STAGES, Call, InvalidCall, read_call, refuse_unknown_fields
from callwall.engine.decision import Decision
from callwall.engine.history import Increment, NoHistory
from callwall.engine.index import Plan, RuleIndex
from callwall.engine.rules import CompiledRule
from callwall.engine.schema import as_the_tool_reads
from callwall.guards.cascade import Guards
from callwall.policy.model import Document, Stage
from callwall.readers.arguments import Arguments, RefusedArguments

_NO_HISTORY = NoHistory()
_NO_ARGUMENTS = Arguments({})


class Policy:
    """Immutable, and safe to share between threads."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._index = RuleIndex(document)
        self._guards = Guards(document)
        rules = [rule for rule in document.rules if rule.enabled]
        self.keeps_history = any(rule.reads_history for rule in rules)
        self.reads_paths = any(c.op in ("path_in", "touches", "writes") for rule in rules for c in rule.conditions)
        self._spend_scopes = {"run", *(rule.per for rule in rules if rule.verdict == "cap_cost")}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Raises PolicyError, which lists every fault."""
        from callwall.policy.load.documents import load_document

        return cls(load_document(path))

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """From a whole policy, a list of rules or one rule. Raises PolicyError."""
        from callwall.policy.load.documents import read_document

        return cls(read_document(data))

    def evaluate(
        self, tool: str = "", arguments: Any = None, stage: Stage = "mcp", *, trace: bool = False, **fields: Any
    ) -> Decision:
        """Judges one call as the first of its run: no log, no hold.

        `fields` are agent, skill, context, schema, destination, addresses, run_id, cost_cents and at.
        """
        if not fields and type(tool) is str and stage in STAGES:
            call = Call(tool, {} if arguments is None else arguments, stage)
        else:
            refuse_unknown_fields(fields)
            try:
                call = read_call({"tool": tool, "arguments": arguments, "stage": stage, **fields})
            except InvalidCall as error:
                return Decision("deny", str(error))
        return self.assess(call, trace).finish(_NO_HISTORY)

    def decide(self, call: Call, *, trace: bool = False) -> Decision:
        return self.assess(call, trace).finish(_NO_HISTORY)

    def assess(self, call: Call, trace: bool = False) -> Assessment:
        """Reads, guards and matches: all of which needs no history, and so no lock."""
        try:
            index = self._index
            occasion = "provider" if call.provider_run else call.stage
            plan = index.plans[occasion].get(call.tool) or index.plan(call.tool, occasion)
            if plan.needs_time or call.cost:
                call = _timed(call)
            arguments = sent = Arguments(call.arguments)
            if call.schema and sent.value is not None:
                converted = as_the_tool_reads(sent.value, call.schema)
                arguments = sent if converted is sent.value else Arguments(converted)
            matches: list[Match] = []
            assessment = Assessment(self.document, call, sent, arguments, matches)
            if trace:
                assessment.traced = index
            if call.stage != "mcp":
                self._prepare_stage(assessment)
            if self._guards.active and (call.tool or call.stage != "inbound"):
                assessment.findings = self._guards.inspect(
                    call.tool, call.agent, call.stage, arguments, call.destination, call.addresses
                )
            for rule in plan.rules:
                holds = rule.test(call, arguments)
                if holds is False:
                    continue
                if rule.reads_history:
                    assessment.reads_history = True
                    matches.append(_asking_history(rule, holds, call, arguments))
                    continue
                matches.append(Match(rule, holds))
                if holds and rule.ends_search:
                    break
            if plan.markers or call.cost:
                assessment.marks = self._marks(plan, call, arguments)
            return assessment
        except RefusedArguments as error:
            refusal = str(error)
        except Exception as error:
            refusal = internal_error(error)
        traced = self._index if trace else None
        return Assessment(self.document, call, _NO_ARGUMENTS, _NO_ARGUMENTS, traced=traced, refusal=refusal)

    def _prepare_stage(self, assessment: Assessment) -> None:
        call = assessment.call
        if call.stage == "egress":
            from callwall.readers.hosts import read_destination

            if not call.destination or assessment.arguments.read(read_destination, call.destination) is None:
                raise RefusedArguments("the destination is missing, or is not a host that all parsers read alike")
        elif call.stage == "inbound" and call.tool and not call.provider_run:
            rules = [r for r in self._index.plan(call.tool, "response").rules if r.rule.stage in ("all", "call")]
            deciding = _first_foreseeable(rules, _timed(call), ("caller", "circumstances"))
            if deciding and deciding.verdict != "deny":
                assessment.passable_from = deciding.order

    def _marks(self, plan: Plan, call: Call, arguments: Arguments) -> list[Increment]:
        from callwall.engine.matchers.stateful import spend_series

        marks = [Increment(spend_series(per, call, arguments), call.cost) for per in self._spend_scopes if call.cost]
        for marker, covering in plan.markers:
            if covering is None or covering.test(call, arguments) is not False:
                marks += marker(call, arguments)
        # Rules that count the same thing share a series, which is kept as long as any of them looks back.
        marks.sort(key=lambda mark: (not mark.keep_seconds, mark.keep_seconds))
        return list({mark.series: mark for mark in marks}.values())

    def spend_series(self, call: Call) -> list[str]:
        """The series that this call's cost goes to, for settling a reservation."""
        from callwall.engine.matchers.stateful import spend_series

        call, arguments = _timed(call), Arguments(call.arguments)
        return sorted({spend_series(per, call, arguments) for per in self._spend_scopes})

    def never_allows(self, tool: str, agent: str | None = None, skill: str | None = None) -> bool:
        """Whether every call of this tool at stage `mcp` would be denied, whatever its arguments, context and time."""
        if self.document.shadow_mode:
            return False
        call = Call(tool, agent=agent, skill=skill)
        deciding = _first_foreseeable(self._index.plan(tool, "mcp").rules, call, ("caller",))
        verdict = deciding.verdict if deciding else self.document.default_verdict
        return verdict == "deny" or not self._guards.lists_tool(tool, agent)

    def restricts_by_arguments(self, tool: str, agent: str | None = None, skill: str | None = None) -> bool:
        """Whether an enforced restricting rule that reads arguments covers this tool at stage `response`."""
        call = Call(tool, agent=agent, skill=skill)
        return not self.document.shadow_mode and any(
            compiled.rule.restricts
            and not compiled.rule.shadow
            and compiled.rule.reads_arguments
            and False not in [c.test(call, _NO_ARGUMENTS) for c in compiled.checks if c.reads == "caller"]
            for compiled in self._index.plan(tool, "response").rules
        )


def _timed(call: Call) -> Call:
    return call if call.at is not None else replace(call, at=time.time_ns() // 1000)


def _asking_history(rule: CompiledRule, holds: bool | None, call: Call, arguments: Arguments) -> Match:
    from callwall.engine.matchers.stateful import ask_cap

    questions = [recall.ask(call, arguments) for recall in rule.recalls]
    return Match(
        rule, holds, questions, ask_cap(rule.rule, call, arguments) if rule.rule.verdict == "cap_cost" else None
    )


def _first_foreseeable(rules: Sequence[CompiledRule], call: Call, known: tuple[str, ...]) -> CompiledRule | None:
    """Before the call is made: the first rule that might let it through, or that is sure to deny it."""
    for rule in rules:
        if rule.rule.shadow or rule.rule.verdict == "cap_cost":
            continue
        facts = [check.test(call, _NO_ARGUMENTS) for check in rule.checks if check.reads in known]
        if rule.verdict != "deny":
            if all(facts):
                return rule
        elif False not in facts and len(facts) == len(rule.checks) and not rule.reads_history:
            return rule
    return None
