"""The compiled policy: one pure function from a call to a decision."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from callwall.engine.assessment import Assessment, Match, internal_error
from callwall.engine.call import STAGES, Call, InvalidCall, normalise, read_call, refuse_unknown_fields, start_of
from callwall.engine.decision import Decision
from callwall.engine.history import MAX_AMOUNT, Increment, NoHistory
from callwall.engine.index import Plan, RuleIndex
from callwall.engine.misreadings import Misreadings, misspelling, stray_directory
from callwall.engine.provenance.watching import Watcher
from callwall.engine.rules import CompiledRule, Occasion
from callwall.engine.schema import Conversion, PartialSchema
from callwall.guards.cascade import Guards
from callwall.guards.finding import Finding
from callwall.guards.suspects import may_endanger
from callwall.policy.globs import Globs, ToolNames, split_tool
from callwall.policy.model import CALL_STAGES, CONTENT_STAGES, Document, Stage
from callwall.readers.arguments import Arguments, RefusedArguments

if TYPE_CHECKING:
    from callwall.effects.reading import Effects

MAX_INNER_CALLS = 256
MAX_INNER_TEXT = 1024 * 1024
_NO_HISTORY = NoHistory()
_NO_ARGUMENTS = Arguments({})
_QUICK_TO_SEARCH = 1024  # in longer text, it is quicker to look at the names of the arguments


class Policy:
    """Immutable, and safe to share between threads."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._index = RuleIndex(document)
        self._plans = self._index.plans
        self._tools = self._index.tools
        self._guards = Guards(document, self._tools, self._effects)
        self.watcher = Watcher(document, self._tools, self._effects)
        self._misreadings = Misreadings(document)
        self._plain_names = self._misreadings.plain_names
        rules = [rule for rule in document.rules if rule.enabled]
        conditions = [condition for rule in rules for condition in rule.conditions]
        caps = [rule for rule in rules if rule.verdict == "cap_cost"]
        self.keeps_history = any(rule.reads_history for rule in rules)
        self.reads_hours = any(rule.reads_clock for rule in rules)
        self.reads_context = any(condition.path.startswith("context") for condition in conditions)
        self.reads_paths = any(each.op in ("path_in", "touches", "writes") or each.on_effects for each in conditions)
        self.request_rules = tuple(rule for rule in rules if rule.request)
        self.caps_spend = bool(caps)
        self.enforces_caps = not document.shadow_mode and not all(rule.shadow for rule in caps)
        self._spend_scopes = {"run", *(rule.per for rule in caps)}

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

        `fields` are agent, server, skill, call_id, context, schema, destination, method, addresses, run_id, cost_cents
        and at; and `text` for a prompt, or `result`.
        """
        if not fields and type(tool) is str and (stage == "mcp" or stage in STAGES):
            call = Call(tool, {} if arguments is None else arguments, stage)
        else:
            refuse_unknown_fields(fields)
            try:
                call = read_call({"tool": tool, "arguments": arguments, "stage": stage, **fields})
            except InvalidCall as error:
                return Decision("deny", str(error), "refused")
        return self.assess(call, trace).finish(_NO_HISTORY)

    def decide(self, call: Call, *, trace: bool = False) -> Decision:
        return self.assess(call, trace).finish(_NO_HISTORY)

    def assess(self, call: Call, trace: bool = False, nested: bool = False) -> Assessment:
        """Reads, guards and matches: all of which needs no history, and so no lock."""
        stage = call.stage
        if stage != "mcp" and stage in CONTENT_STAGES:
            return self._assess_content(call, trace)
        try:
            names: ToolNames = call.tool
            if call.place or call.server:
                call = normalise(call, self.reads_paths)
                names = call.names
            occasion = "provider" if call.provider_run else stage
            plan = self._plans[occasion].get(names) or self._index.plan(names, occasion)
            if plan.needs_time or call.cost:
                call = _timed(call)
            arguments = sent = Arguments(call.arguments)
            conversion = None
            if call.schema and sent.value is not None:
                conversion = Conversion(call.schema)
                converted = conversion.convert(sent.value)
                arguments = sent if converted is sent.value else Arguments(converted)
                if isinstance(call.schema, PartialSchema):
                    pass  # what the whole one showed is among the call's findings
                elif conversion.misspelt:
                    call = call.with_finding(misspelling(*conversion.misspelt))
                elif plan.acts and (stray := stray_directory(self._tools[names], conversion.undeclared(sent.value))):
                    call = call.with_finding(stray)
            matches: list[Match] = []
            assessment = Assessment(self.document, self._tools, call, sent, arguments, matches)
            if trace:
                assessment.traced = self._index
            if stage != "mcp":
                self._prepare_stage(assessment)
            if self._guards.active and (call.tool or stage != "inbound"):
                assessment.findings = self._guards.inspect(
                    names, call.agent, stage, arguments, call.destination, call.addresses, call
                )
            for rule in plan.shortlist.of(arguments.value) if plan.shortlist else plan.rules:
                holds = rule.test(call, arguments)
                if holds is False:
                    continue
                if rule.reads_history:
                    assessment.reads_history = True
                    matches.append(_asking_history(rule, holds, call, arguments))
                    if rule.rule.reads_provenance:
                        from callwall.engine.provenance.inquiry import Inquiry

                        assessment.inquiry = arguments.read(Inquiry)
                    continue
                matches.append(Match(rule, holds))
                if holds and rule.ends_search:
                    break
            if plan.markers or call.cost:
                assessment.marks = self._marks(plan, call, arguments)
            if plan.reads_values:
                misspelt = False
                for fields in arguments.objects:
                    if not self._plain_names.issuperset(fields):
                        misspelt |= self._misreadings.resembles(fields)
                if misspelt or arguments.mistyped or arguments.value is None:
                    self._find_misreadings(assessment, plan, misspelt, conversion.declared if conversion else ())
            # Of a tool that is not known to run or change anything, elsewhere, only what is plain to see counts.
            text = arguments.joined
            if (
                plan.acts
                or call.installation
                or len(text) > _QUICK_TO_SEARCH
                or "callwall" in text
                or ".json" in text
                or ".toml" in text
            ) and may_endanger(arguments, call.installation is not None, plan.described):
                self._protect_self(assessment)
            if call.run_id or call.conversation or "[" in text:
                self._watch_provenance(assessment)
            if call.aliases:
                self._match_aliases(assessment, plan, occasion)
            if plan.runs_code and stage in CALL_STAGES:
                self._assess_inner(assessment, nested)
            return assessment
        except RefusedArguments as error:
            refusal = Decision("deny", str(error), "refused", public_reason=error.public_reason)
        except Exception as error:
            refusal = internal_error(error)
        refusal = replace(refusal, trace=[] if trace else None)
        return Assessment(self.document, self._tools, call, _NO_ARGUMENTS, _NO_ARGUMENTS, refusal=refusal)

    def _assess_content(self, call: Call, trace: bool) -> Assessment:
        from callwall.engine.content import ContentAssessment, read_content

        document = replace(self.document, default_verdict="allow")
        call = _timed(normalise(replace(call, cost=0), self.reads_paths))
        assessment = ContentAssessment(document, self._tools, call, _NO_ARGUMENTS, _NO_ARGUMENTS)
        assessment.traced, assessment.words = self._index if trace else None, self.watcher.words
        try:
            arguments = Arguments(call.arguments)
        except RefusedArguments:
            arguments, assessment.unread_arguments = Arguments(None), True
        assessment.sent = assessment.arguments = arguments
        assessment.unread_arguments |= call.arguments is None  # a result whose call is not known
        try:
            content = read_content(call)
            if call.stage == "result":
                assessment.inspect_result(content)
            tested = ((rule, rule.test(call, arguments)) for rule in self._index.plan(call.names, call.stage).rules)
            assessment.matches = [Match(rule, holds) for rule, holds in tested if holds is not False]
        except RefusedArguments as error:
            assessment.refusal = Decision("deny", str(error), "refused")
        except Exception as error:
            assessment.refusal = internal_error(error)
        return assessment

    def _find_misreadings(self, assessment: Assessment, plan: Plan, misspelt: bool, declared: Sequence[str]) -> None:
        call, arguments, misreadings = assessment.call, assessment.arguments, self._misreadings
        found = [misreadings.misspelt(plan, call, arguments, declared) if misspelt else None]
        if arguments.mistyped or arguments.value is None:
            found.append(misreadings.mistyped(plan, call, arguments))
        assessment.findings = [*assessment.findings, *filter(None, found)]

    def _protect_self(self, assessment: Assessment) -> None:
        call = assessment.call
        if call.stage in CALL_STAGES and not call.self_protected:
            from callwall.guards.self_protection import inspect_call

            effects = self._effects(call, assessment.arguments)
            if finding := inspect_call(effects, start_of(call), call.installation):
                assessment.call = call.with_finding(finding)

    def _watch_provenance(self, assessment: Assessment) -> None:
        call, arguments, watcher = assessment.call, assessment.arguments, self.watcher
        if call.stage in CALL_STAGES:
            if (call.run_id or call.conversation) and watcher.is_used:
                assessment.inquiry = watcher.watch(call, arguments) or assessment.inquiry
            assessment.inquiry = watcher.watch_masks(call, arguments) or assessment.inquiry

    def _match_aliases(self, assessment: Assessment, plan: Plan, occasion: Occasion) -> None:
        """Providers spell one tool several ways, and a rule must not be lost for using the other one."""
        met, aliases = set(plan.rules), []
        for alias in assessment.call.aliases:
            plan = self._index.plan(alias, occasion)
            if any(rule.rule.restricts and rule not in met for rule in (*plan.rules, *plan.counting)):
                met.update(plan.rules, plan.counting)
                other = self.assess(replace(assessment.call, tool=alias, server=None, aliases=()))
                assessment.refusal = assessment.refusal or other.refusal
                aliases.append(other)
        assessment.aliases = aliases
        assessment.reads_history |= any(alias.reads_history for alias in aliases)
        assessment.marks = list({mark.series: mark for each in (*aliases, assessment) for mark in each.marks}.values())

    def effects(self, call: Call) -> "Effects":
        """What the call does, as the rules see it."""
        return self._effects(call, self.assess(call).arguments)

    def _effects(self, call: Call, arguments: Arguments) -> "Effects":
        from callwall.engine.matchers.effects import effects_of

        return effects_of(self._tools, call, arguments)

    def _assess_inner(self, assessment: Assessment, nested: bool) -> None:
        """Each call that the code makes to another tool, as if it were made directly."""
        effects = self._effects(assessment.call, assessment.arguments)
        made, scripts = effects.activity.calls, [each for each in effects.programs if each.language == "javascript"]
        # A call that cannot be seen could be to any tool, so no rule that names one may be lost.
        unseen = next(filter(None, (each.activity.doubt_on("calls") for each in scripts if each.sure)), None)
        if unseen and self._may_stop_a_call():
            assessment.findings = [*assessment.findings, Finding("pending_approval", str(unseen), "refused")]
        if not made:
            return
        if nested or len(made) > MAX_INNER_CALLS:
            limit = "one level of code that calls tools" if nested else f"{MAX_INNER_CALLS} calls to other tools"
            raise RefusedArguments(f"the code is over the limit of {limit}: split it into several calls")
        outer = assessment.call = _timed(assessment.call)
        base = replace(outer, server=None, aliases=(), schema=None, skill=None, cost=0, findings=(), can_rewrite=False)
        inner, room = [], MAX_INNER_TEXT
        for each in made:
            inner.append(self.assess(replace(base, tool=each.tool, arguments=each.given), nested=True))
            if (room := room - len(inner[-1].sent.joined)) < 0:
                raise RefusedArguments("the code's calls to other tools are over the limit of 1 MB: split them up")
            # What was found on a disk goes into the log with the outer call.
            for finding in inner[-1].call.findings:
                assessment.call = assessment.call.with_finding(finding)
        assessment.inner = inner
        assessment.reads_history |= any(each.reads_history for each in inner)
        marks = {mark.series: mark for mark in assessment.marks}
        for mark in (mark for each in inner for mark in each.marks if not mark.is_prerequisite):
            earlier = marks[mark.series].amount if mark.series in marks else 0
            marks[mark.series] = mark._replace(amount=min(mark.amount + earlier, MAX_AMOUNT))
        assessment.marks = list(marks.values())

    def _may_stop_a_call(self) -> bool:
        document = self.document
        restricts = any(rule.restricts and not rule.shadow and rule.verdict != "cap_cost" for rule in document.rules)
        return restricts or document.allowed_tools is not None or document.default_verdict not in ("allow", "audit")

    def _prepare_stage(self, assessment: Assessment) -> None:
        call = assessment.call
        if call.stage == "egress":
            from callwall.readers.hosts import read_destination

            if not call.destination or assessment.arguments.read(read_destination, call.destination) is None:
                raise RefusedArguments("the destination is missing, or is not a host that all parsers read alike")
        elif call.stage == "inbound" and call.tool and not call.provider_run:
            rules = [r for r in self._index.plan(call.names, "response").rules if r.rule.stage in ("all", "call")]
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
        """The series that a model request's cost goes to, for settling a reservation."""
        from callwall.engine.matchers.stateful import spend_series

        return sorted({spend_series(per, _timed(call), _NO_ARGUMENTS) for per in self._spend_scopes})

    def never_allows(self, call: Call) -> bool:
        """Whether every call of this tool at stage `mcp` would be denied, whatever its arguments, context and time."""
        if any(finding.verdict == "deny" for finding in call.findings):
            return True
        if self.document.shadow_mode:
            return False
        deciding = _first_foreseeable(self._index.plan(call.names, "mcp").rules, call, ("caller",))
        verdict = deciding.verdict if deciding else self.document.default_verdict
        return verdict == "deny" or not self._guards.lists_tool(call.names, call.agent)

    def restricted_tools(self, server: str, switched_off: frozenset[str]) -> tuple[str, ...]:
        """Those that a server may have, when the provider runs it and the request lists none."""
        rules = (rule for rule in self.document.rules if rule.restricts and not rule.reads_arguments)
        parts = (split_tool(glob) for rule in rules for glob in rule.tools)
        names = {name for owner, name in parts if owner and name not in switched_off and Globs([owner]).match(server)}
        return tuple(f"mcp__{server}__{name}" for name in sorted(names))


def _timed(call: Call) -> Call:
    return call if call.at is not None else replace(call, at=time.time_ns() // 1000)


def _asking_history(rule: CompiledRule, holds: bool | None, call: Call, arguments: Arguments) -> Match:
    from callwall.engine.matchers.stateful import spend_series

    spend = spend_series(rule.rule.per, call, arguments) if rule.rule.verdict == "cap_cost" else None
    return Match(rule, holds, [matcher.ask(call, arguments) for matcher in rule.stateful], spend)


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
