"""A rule in plain English, for people who review it."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from callwall.plurals import counted
from callwall.policy.model import RUN_PATHS, Clause, Condition, Egress, Hours, Rule, Sequence
from callwall.policy.write.documents import clock_text, flow_text

_MAX_LISTED = 8
_VERBS = {
    "allow": "Allow",
    "audit": "Allow and record",
    "deny": "Deny",
    "sanitize": "Mask",
    "pending_approval": "Hold for approval",
    "cap_cost": "Deny",
}
_SUBJECTS = {
    "all": "any use of {}",
    "call": "calls to {}",
    "mcp": "calls to {} that are about to run",
    "response": "a model's calls to {}",
    "inbound": "offers of {} to a model",
    "egress": "connections made by {}",
    "prompt": "prompts",
    "result": "results of {}",
}
# What each operator says, and what it says with `not_`.
_PREDICATES = {
    "eq": ("is", "is not"),
    "in": ("is", "is anything but"),
    "gt": ("is over", "is not over"),
    "gte": ("is at least", "is under"),
    "lt": ("is under", "is not under"),
    "lte": ("is at most", "is over"),
    "contains": ("contains", "does not contain"),
    "regex": ("matches", "does not match"),
    "cidr_match": ("is an address in", "is an address outside"),
    "host_in": ("points to", "points anywhere but"),
    "path_in": ("is a path in", "is a path outside"),
    "runs": ("runs", "runs anything but"),
    "touches": ("touches", "touches a path outside"),
    "writes": ("changes", "changes a path outside"),
    "sql_kind": ("is SQL of kind", "is SQL of any kind but"),
    "sql_table": ("uses the table", "uses any table but"),
    "sql_function": ("calls the function", "calls any function but"),
    "from": ("came from", "did not come from"),
    "email_in": ("is an address like", "is an address unlike"),
}
# What a call does to meet a condition on each effect, and with `not_`.
_EFFECTS = {
    "effects.commands": ("it runs", "it runs anything but"),
    "effects.reads": ("it reads a path in", "it reads a path outside"),
    "effects.writes": ("it changes a path in", "it changes a path outside"),
    "effects.deletes": ("it deletes a path in", "it deletes a path outside"),
    "effects.destroys": ("it destroys a file in", "it destroys a file outside"),
    "effects.connects": ("it connects to", "it connects anywhere but"),
    "effects.recipients": ("it sends to", "it sends to anyone but"),
    "effects.links": ("it sends a link to", "it sends a link to anywhere but"),
    "effects.risks": ("it has the risk", "it has any risk but"),
}
_SCOPES = {"run": "the run", "agent": "the agent", "key": "the key"}


def describe_rule(rule: Rule) -> str:
    words = ["Allow and flag" if rule.verdict == "audit" and rule.alert else _VERBS[rule.verdict]]
    if rule.sanitize:
        words.append(f"{_listed([*rule.sanitize.presets, *map(_literal, rule.sanitize.custom)], 'and')} in")
    on_effects = any(condition.on_effects for condition in rule.conditions)
    subject = _SUBJECTS["call" if on_effects and rule.stage == "all" else rule.stage]
    if rule.request:
        subject = f"{_listed(list(rule.request.method), 'or') or 'all'} requests" + " made by {}" * bool(rule.tools)
    words.append(subject.format(_names(rule.tools) or "any tool"))
    if skills := _names(rule.skills):
        words.append(f"of the skill {skills}")
    if agents := _names(rule.agents):
        words.append(f"by {agents}")
    if rule.egress:
        words.append(_destinations(rule.egress, rule.verdict))
    if rule.request:
        words.append(f"to {_names(rule.request.host) or 'any host'}")
        words += [f"for {_names(rule.request.path)}"] if rule.request.path else []
    if rule.hours:
        words.append(_hours(rule.hours))
    tests = [*map(describe_condition, rule.clauses), *map(describe_condition, rule.conditions), *_history(rule)]
    if tests:
        words.append(f"when {' and '.join(tests)}")
    if rule.approvers:
        words.append(f"(only {_listed([f'`{name}`' for name in rule.approvers], 'or')} can approve)")
    state = "" if rule.enabled and not rule.shadow else " (in shadow)" if rule.enabled else " (disabled)"
    covering = " and it does nothing else" if on_effects and not rule.fires_on_doubt else ""
    doubt = f" If that cannot be told, {_VERBS[rule.on_doubt].lower()}." if rule.on_doubt else ""
    reviewer = " Only a reviewer can answer." * rule.reviewer
    expiry = f" Expires at {rule.expires}." if rule.expires else ""
    return f"{' '.join(words)}{covering}{state}.{doubt}{reviewer}{expiry}"


def describe_condition(condition: Condition | Clause) -> str:
    subject = "an argument" if condition.path in ("$", "arguments") else f"`{condition.path}`"
    if condition.path in RUN_PATHS:
        return f"the run has been given {'a' if condition.value else 'no'} result that is {condition.path[4:]}"
    if condition.op == "exists":
        return f"{subject} is {'present' if condition.value else 'absent'}"
    values = condition.value if isinstance(condition.value, list | tuple) else [condition.value]
    negated = isinstance(condition, Condition) and condition.negated
    subject = "its query" if condition.path == "effects.queries" else subject
    claim = _EFFECTS[condition.path][negated] if condition.path in _EFFECTS and condition.op != "from" else ""
    claim = claim or f"{subject} {_PREDICATES[condition.op][negated]}"
    return f"{claim} {_listed(list(map(_literal, values)), 'or') or 'one of an empty list'}"


def describe_list_rule(rule: Rule) -> str | None:
    """What a rule with IN_LIST or NOT_IN_LIST does: their names suggest more than the plain tests that they are."""
    if len(rule.conditions) != 1 or rule.conditions[0].op != "in":
        return None
    negated = rule.conditions[0].negated
    fired_on, spared = ("outside", "in") if negated else ("in", "outside")
    if rule.restricts:
        kind = "an allow-list" if negated else "a deny-list"
        return f"It is {kind}: it stops values {fired_on} the list, and leaves those {spared} it alone."
    effect = "exempts" if rule.verdict == "allow" else "flags"
    return f"It stops nothing: it {effect} values {fired_on} the list, and leaves those {spared} it to other rules."


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return f"`{value}`"
    return flow_text(int(value) if isinstance(value, float) and value.is_integer() else value)


def _listed(items: list[str], joiner: str) -> str:
    if len(items) > _MAX_LISTED:
        items = [*items[: _MAX_LISTED - 1], f"{len(items) - _MAX_LISTED + 1} more"]
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)


def _names(globs: Iterable[str]) -> str:
    return "" if "*" in globs else _listed(list(map(_literal, globs)), "or")


def _destinations(egress: Egress, verdict: str) -> str:
    listed, excepted = (egress.allow, egress.deny) if verdict == "allow" else (egress.deny, egress.allow)
    exceptions = f", except {_listed(list(map(_literal, excepted)), 'and')}" if excepted else ""
    return f"to {_names(listed) or 'any host'}{exceptions}"


def _hours(hours: Hours) -> str:
    days = f" on {_listed([day.title() for day in hours.days], 'and')}" if hours.days else ""
    zone = f" ({hours.timezone})" if hours.timezone else ""
    side = "within" if hours.inside else "outside"
    return f"{side} {clock_text(hours.start)} to {clock_text(hours.end)}{days}{zone}"


def _history(rule: Rule) -> list[str]:
    scope = _SCOPES.get(rule.per) or f"the same `{rule.per}`"
    tests = []
    if rule.cap_cost_cents is not None:
        tests.append(f"the spend of {scope} goes over ${Decimal(rule.cap_cost_cents) / 100:,.2f}")
    if rule.sequence:
        tests.append(f"{scope} reaches {_steps(rule.sequence)}{_within(rule.sequence.window_seconds)}")
    if total := rule.total:
        tests.append(f"`{total.path}` adds up to over {total.over:f} for {scope}{_within(total.window_seconds)}")
    if after := rule.unless_after:
        same = f" with the same {_listed(list(map(_literal, after.same)), 'and')}" if after.same else ""
        tests.append(f"{scope} has not yet called {_names(after.tools) or 'any tool'}{same}")
    return tests


def _steps(sequence: Sequence) -> str:
    return ", then ".join(
        f"{counted(step.min_count, 'connection' if step.egress else 'call')} "
        f"{'by' if step.egress else 'to'} {_names([step.match]) or 'any tool'}"
        for step in sequence.steps
    )


def _within(seconds: int) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, length = next(unit for unit in units if seconds % unit[1] == 0)
    return f" within {counted(seconds // length, unit)}" if seconds else ""
