"""The trace of a dry run: each rule up to the one that ended the search, and what became of it."""

from callwall.engine.call import Call
from callwall.engine.decision import TraceStep
from callwall.engine.index import RuleIndex
from callwall.engine.matchers.check import Fact
from callwall.engine.rules import why_skipped
from callwall.readers.arguments import Arguments


def trace_rules(
    index: RuleIndex, call: Call, arguments: Arguments, outcomes: dict[int, tuple[Fact, str]]
) -> list[TraceStep]:
    """`outcomes` has the rules that the search weighed; the others failed earlier, and their own checks say where."""
    steps = []
    for order, rule in enumerate(index.document.rules):
        if rule.enabled and not index.covers(order, call.names):
            tools = ", ".join(f"`{glob}`" for glob in rule.tools)
            steps.append(TraceStep(rule.name, rule.position, "passed", f"it is for tool {tools}", covers_tool=False))
            continue
        holds, why = outcomes.get(order) or (False, _why_passed(index, call, arguments, order))
        if holds is False:
            steps.append(TraceStep(rule.name, rule.position, "passed", why))
        elif rule.shadow:
            steps.append(TraceStep(rule.name, rule.position, "shadow", why or "it matches, but is in shadow"))
        elif holds is None:
            steps.append(TraceStep(rule.name, rule.position, "doubt", why))
        else:
            steps.append(TraceStep(rule.name, rule.position, "fired", why or "all its matchers hold"))
            break
    return steps


def _why_passed(index: RuleIndex, call: Call, arguments: Arguments, order: int) -> str:
    rule = index.document.rules[order]
    if idle := why_skipped(rule, "provider" if call.provider_run else call.stage):
        return idle
    if call.stage == "inbound" and not call.tool and rule.verdict != "cap_cost":
        return "the request offers no tool"
    return index.compiled(order).explain(False, call, arguments)
