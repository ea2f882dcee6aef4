"""One rule as closures, and the stages at which it applies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from callwall.effects.tools import Tools
from callwall.engine.call import Call
from callwall.engine.matchers.check import Check, Fact, Test
from callwall.engine.matchers.clauses import compile_clause
from callwall.engine.matchers.conditions import compile_condition
from callwall.engine.matchers.hours import compile_expiry, compile_hours
from callwall.policy.globs import Globs
from callwall.policy.model import CALL_STAGES, CONTENT_STAGES, PARSING_OPERATORS, Egress, Rule, Stage, Verdict
from callwall.readers.arguments import Arguments

if TYPE_CHECKING:
    from callwall.engine.matchers.stateful import StatefulMatcher
    from callwall.readers.secrets import Masker

# A stage, or the offer of a tool that the provider runs: its call is never seen, so `call` rules that name it
# judge the offer.
Occasion = Stage | Literal["provider"]


def why_skipped(rule: Rule, occasion: Occasion) -> str | None:
    """Why the rule judges nothing on this occasion, whatever the call; None if it applies."""
    stage = "inbound" if occasion == "provider" else occasion
    if not rule.enabled:
        return "it is switched off"
    if stage in CONTENT_STAGES:
        return None if rule.stage == stage else f"it does not name stage `{stage}`"
    names_tools = rule.verdict != "sanitize" and any(glob.strip("*") for glob in rule.tools)
    judges_call = occasion in CALL_STAGES or (occasion == "provider" and names_tools)
    if rule.stage not in ("all", stage) and not (rule.stage == "call" and judges_call):
        return f"it is for stage `{rule.stage}`"
    if rule.egress and stage != "egress":
        return "it has egress lists, which apply at stage `egress` only"
    if stage not in CALL_STAGES and rule.reads_arguments:
        return f"it reads arguments, and stage `{stage}` has none"
    if stage == "inbound" and rule.reads_provenance:
        return "what a run has read is not asked on `inbound`"
    if rule.sequence and stage == "inbound":
        return "offering a tool is no step of a sequence"
    if (rule.verdict == "cap_cost" and stage in ("response", "egress")) or (
        rule.verdict in ("pending_approval", "sanitize") and stage == "egress" and not rule.request
    ):
        return f"`{rule.verdict}` does nothing at stage `{stage}`"
    return None


class CompiledRule:
    """Everything but the stage and the tool, which the index has already matched."""

    __slots__ = (
        "alone", "checks", "ends_search", "masker", "name", "needs", "order", "reads_history", "reads_values",
        "reason", "rule", "settles", "stateful", "test", "verdict",
    )  # fmt: skip

    def __init__(self, rule: Rule, order: int, timezone: str | None, own_name: str | None, tools: Tools) -> None:
        self.rule, self.order, self.name = rule, order, rule.name
        self.alone = (rule,)
        self.verdict: Verdict = "deny" if rule.verdict == "cap_cost" else rule.verdict
        self.reason = f"rule `{rule.name}`" + (f": {rule.notes.strip()}" if rule.notes else " matches")
        self.checks = _checks(rule, timezone, tools)
        self.test = _all_of([check.test for check in self.checks])
        self.needs = next((check.needs for check in self.checks if check.needs), None)
        self.reads_values = bool(rule.paths)
        self.reads_history = rule.reads_history
        self.ends_search = not (rule.shadow or self.reads_history)
        # As a certain first match, it is the whole decision.
        self.settles = self.ends_search and rule.verdict in ("allow", "audit", "deny")
        self.stateful: Sequence[StatefulMatcher] = ()
        if self.reads_history:
            from callwall.engine.matchers.stateful import compile_stateful

            self.stateful = compile_stateful(rule, own_name)
        if rule.reads_provenance:
            from callwall.engine.provenance.conditions import compile_provenance

            own = (condition for condition in rule.conditions if condition.on_provenance)
            self.stateful = [
                *self.stateful,
                *(compile_provenance(c, tools, fires_on_doubt=rule.fires_on_doubt) for c in own),
            ]
        self.masker: Masker | None = None
        if rule.sanitize:
            from callwall.readers import secrets

            self.masker = secrets.Masker(rule.sanitize.presets, rule.sanitize.custom)

    def explain(self, outcome: Fact, call: Call, arguments: Arguments) -> str:
        """Why the rule's test was false, or in doubt."""
        return next(check for check in self.checks if check.test(call, arguments) is outcome).explain(call, arguments)

    def unreadable(self, call: Call, arguments: Arguments) -> str | None:
        """Where the rule's test is in doubt since something could not be read: what, and how to write it."""
        doubts = (check.doubt for check in self.checks if check.test(call, arguments) is None)
        return next(filter(None, (doubt(call, arguments) for doubt in doubts if doubt)), None)


def _checks(rule: Rule, timezone: str | None, tools: Tools) -> list[Check]:
    """Cheapest first."""
    checks = [compile_expiry(rule.expires)] if rule.expires else []
    if rule.skills:
        checks.append(_skill(rule.skills))
    if rule.agents:
        checks.append(_agent(rule.agents, rule.fires_on_doubt))
    checks += map(compile_clause, sorted(rule.clauses, key=lambda clause: clause.op in ("regex", "cidr_match")))
    if rule.hours:
        checks.append(compile_hours(rule.hours, timezone))
    for condition in sorted(rule.conditions, key=lambda condition: condition.op in PARSING_OPERATORS):
        if not condition.on_effects and not condition.on_provenance:
            checks.append(compile_condition(condition, fires_on_doubt=rule.fires_on_doubt))
    if on_effects := [condition for condition in rule.conditions if condition.on_effects]:
        from callwall.engine.matchers.effects import compile_coverage, compile_effect

        own = (condition for condition in on_effects if not condition.on_provenance)
        checks += [compile_effect(condition, tools, fires_on_doubt=rule.fires_on_doubt) for condition in own]
        checks += [] if rule.fires_on_doubt else [compile_coverage(on_effects, tools)]
    if rule.egress:
        checks.append(_egress(rule.egress, rule.verdict == "allow"))
    if rule.request:
        from callwall.engine.matchers.requests import compile_request

        checks.append(compile_request(rule.request, fires_on_doubt=rule.fires_on_doubt))
    return checks


def _all_of(tests: list[Test]) -> Test:
    if len(tests) < 2:
        return tests[0] if tests else lambda call, arguments: True
    # Halves, so that a rule with thousands of conditions nests only a dozen calls deep.
    first, rest = _all_of(tests[: len(tests) // 2]), _all_of(tests[len(tests) // 2 :])

    def test(call: Call, arguments: Arguments) -> Fact:
        holds = first(call, arguments)
        if holds is False:
            return False
        return rest(call, arguments) and holds

    return test


def _listed(globs: Sequence[str]) -> str:
    return ", ".join(f"`{glob}`" for glob in globs)


def _skill(skills: Sequence[str]) -> Check:
    globs = Globs(skills)
    return Check(
        lambda call, _: globs.everything or any(map(globs.match, call.skills)),
        lambda *_: f"it is for skill {_listed(skills)}",
        "caller",
    )


def _agent(agents: Sequence[str], fires_on_doubt: bool) -> Check:
    globs = Globs(agents)
    when_absent = True if globs.everything else None if fires_on_doubt else False
    return Check(
        lambda call, _: globs.match(call.agent) if call.agent else when_absent,
        lambda call, _: f"it is for agent {_listed(agents)}" + ("" if call.agent else ", and the agent is not known"),
        "caller",
    )


def _egress(egress: Egress, allows: bool) -> Check:
    from callwall.readers.hosts import EgressLists, read_destination

    lists = EgressLists(egress.deny, egress.allow)

    def test(call: Call, arguments: Arguments) -> bool:
        destination = arguments.read(read_destination, call.destination)
        assert destination is not None  # a call without one is denied before any rule is tried
        sides = lists.sides(destination, call.addresses)
        return sides == {"allow"} if allows else "deny" in sides

    why = f"the most specific entry for the destination is not on its `{'allow' if allows else 'deny'}` list"
    return Check(test, lambda *_: why, "circumstances")
