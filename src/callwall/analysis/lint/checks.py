"""Finds rules that do not do what they seem to. A sound policy gives no finding."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, groupby

from msgspec import structs

from callwall.analysis.lint.bypasses import find_bypasses
from callwall.analysis.lint.descriptions import check_descriptions
from callwall.analysis.lint.examples import example_call
from callwall.analysis.lint.findings import LintFinding, about
from callwall.analysis.lint.hidden_rules import OCCASIONS, find_hidden
from callwall.analysis.lint.known_tools import KnownTool, KnownTools, find_unknown_names
from callwall.analysis.lint.predicates import contradict, predicates_of
from callwall.engine.call import read_call
from callwall.engine.policy import Policy
from callwall.engine.rules import why_skipped
from callwall.policy.faults import did_you_mean, quoted
from callwall.policy.glob_relations import ToolIndex, globs_overlap
from callwall.policy.model import Document, Rule
from callwall.policy.write.sentences import describe_condition

# Signs that a glob was written as a regex or as a list, or pasted from a word processor.
_NOT_A_NAME = re.compile(r"[|,“”‘’\\]|^\^|\$$|(?:^|[_-])\.\*|\{.*\}|\[.+\]|\?")
_SOURCES = ("user", "context", "trusted")


def lint(document: Document, tools: Iterable[KnownTool] = (), *, strict: bool = False) -> list[LintFinding]:
    """In the order of the rules. `strict` also looks for calls that get past a rule."""
    catalog = KnownTools(tools)
    rules = [rule for rule in document.rules if rule.enabled]
    findings = [finding for rule in rules for check in (_idle, _odd_globs, _contradictions) for finding in check(rule)]
    findings += find_hidden(document)
    findings += _idle_sources(document, catalog)
    findings += _unlisted_tools(document)
    findings += _whole_requests(document, catalog)
    if catalog.tools:
        findings += find_unknown_names(document, catalog)
        findings += check_descriptions(document, catalog)
    if strict:
        findings += find_bypasses(document, catalog)
    return sorted(findings, key=lambda finding: finding.position)


def _idle(rule: Rule) -> Iterator[LintFinding]:
    occasions = {occasion for occasion in OCCASIONS if not why_skipped(rule, occasion)}
    if not occasions:
        why = why_skipped(rule, "inbound" if rule.stage == "inbound" else "egress")
        yield about(rule, "idle", f"can never fire: {why}", "use `stage: call`")
    elif rule.expires and datetime.fromisoformat(rule.expires) <= datetime.now(UTC):
        yield about(rule, "idle", f"expired at {rule.expires}", "remove the rule, or give it a later `expires`")
    elif rule.sequence:
        last = rule.sequence.steps[-1]
        if not (("egress" in occasions) if last.egress else occasions & {"response", "mcp"}):
            kind = "a connection" if last.egress else "a call"
            message = f"can never fire: its last step is {kind}, which the rule never judges"
            yield about(rule, "idle", message, "remove `stage`")
        elif rule.tools and not any(globs_overlap(glob, last.match) for glob in rule.tools):
            message = f"can never fire: its last step is {quoted(last.match)}, which is not among its tools"
            yield about(rule, "idle", message, "remove `tool`: the steps name the tools")


def _odd_globs(rule: Rule) -> Iterator[LintFinding]:
    for glob in (*rule.tools, *rule.agents, *rule.skills):
        if _NOT_A_NAME.search(glob):
            message = f"{quoted(glob)} matches only a name with that very punctuation"
            yield about(rule, "idle", message, "only `*` is special in a glob; write several names as a list: [a, b]")


def _contradictions(rule: Rule) -> Iterator[LintFinding]:
    if len(rule.clauses) + len(rule.conditions) < 2:
        return
    predicates = sorted(predicates_of(rule), key=lambda predicate: str(predicate.path))
    for path, group in groupby(predicates, key=lambda predicate: predicate.path):
        together = list(group)
        # In a restriction, each condition may be met by another item of the list, or another effect.
        several = None in path.steps or path.root == "effects"
        if len(together) > 1 and not (rule.fires_on_doubt and several) and contradict(together):
            tests = " and ".join(describe_condition(predicate.written) for predicate in together)
            hint = "all of a rule's conditions must hold; for either of two, write two rules"
            yield about(rule, "contradiction", f"its conditions contradict each other: no value fits {tests}", hint)


def _idle_sources(document: Document, catalog: KnownTools) -> Iterator[LintFinding]:
    """Entries of `from` that no value can come from, and `run.private` where nothing is."""
    described = document.tools or {}
    for rule in (rule for rule in document.rules if rule.enabled):
        for condition in rule.conditions:
            if condition.path == "run.private" and not any(tool.private for tool in described.values()):
                message = "reads `run.private`, but no tool's result is private"
                yield about(rule, "idle", message, "add `private: true` to a tool's description under `tools`")
            for entry in condition.value if condition.op == "from" else ():
                if entry in _SOURCES or any(globs_overlap(entry, glob) for glob in described):
                    continue
                near = "did you mean `user`?" if entry in ("prompt", "system") else did_you_mean(entry, _SOURCES)
                if (near or catalog.tools) and not catalog.matching(entry):
                    message = f"takes {quoted(entry)} in `from` for a tool, and none of that name is known"
                    yield about(rule, "idle", message, near or "use `user`, `context`, `trusted` or a tool's name")


def _unlisted_tools(document: Document) -> Iterator[LintFinding]:
    """Rules that mean to let a call through, for tools that `allowed_tools` denies to every agent."""
    guard = document.guards.allowed_tools
    if document.allowed_tools is None or not guard.enabled or guard.verdict != "deny":
        return
    globs = (*chain.from_iterable(document.allowed_tools.values()), *guard.except_tools)
    listed = ToolIndex(Rule(verdict="allow", tools=(glob,)) for glob in globs)
    for rule in document.rules:
        passes = rule.enabled and rule.verdict not in ("deny", "cap_cost")
        if passes and rule.tools and not any(listed.overlapping(rule.tools)):
            message = f"lets no call through: `allowed_tools` does not list {quoted(rule.tools[0])}"
            yield about(rule, "idle", message, "add the tool there: no rule lifts a guard")


def _whole_requests(document: Document, catalog: KnownTools) -> Iterator[LintFinding]:
    """Rules that act on a tool's offer, where their author most likely meant its call."""
    strips = document.on_inbound_deny == "strip"
    suspects = [
        rule
        for rule in document.rules
        if not why_skipped(rule, "inbound")
        and (rule.stage == "all" or rule.verdict == "sanitize")
        and (rule.verdict in ("sanitize", "pending_approval") or (rule.verdict == "deny" and not strips))
    ]
    policy = Policy(structs.replace(document, shadow_mode=False)) if suspects else None
    for rule in suspects:
        offer = {**example_call(rule, catalog), "stage": "inbound"}
        offer.pop("schema", None)
        if policy is None or (decision := policy.decide(read_call(offer))).deciding_rule != rule or decision.goes_ahead:
            continue
        effect = "is held for approval" if rule.verdict == "pending_approval" else "loses it" if strips else "fails"
        message = f"also applies on `inbound`, so every model request that only offers the tool {effect}"
        hint = "add `stage: call` to judge the call itself"
        if rule.verdict == "deny":
            hint += ", or set `on_inbound_deny: strip` to take the tool out of the request"
        yield about(rule, "whole_request", message, hint, proof=offer, fails=rule.verdict != "deny")
