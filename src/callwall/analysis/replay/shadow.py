"""What ending a policy's shadow would change: the comparison of the policy with itself, all enforced, by rule."""

from msgspec import Struct

from callwall.analysis.replay.differences import Simulation
from callwall.policy.model import Rule


class Shadowed(Struct, frozen=True):
    rule: str | None  # with no rule and no guard, it is the default verdict
    rule_id: int | None  # of a rule that is itself in shadow
    guard: str | None
    would_verdict: str
    calls: int
    tools: list[str]
    event_ids: list[str]
    verdict: str | None = None  # what those calls get now


class ShadowReport(Struct, frozen=True):
    policy_id: str
    version: int
    shadow_mode: bool
    calls: int  # that would have been decided otherwise
    complete: bool  # False if older ones were left out
    entries: list[Shadowed]
    comparison: Simulation


def shadow_entries(rules: dict[int, Rule], comparison: Simulation) -> list[Shadowed]:
    """`rules` are by id. A rule in shadow that would change nothing is listed too."""
    in_shadow = {rule.position: rule_id for rule_id, rule in rules.items() if rule.shadow and rule.enabled}
    entries = [
        Shadowed(c.rule, in_shadow.get(c.position), c.guard, c.after, c.calls, c.tools, c.event_ids, c.before)
        for c in comparison.changes
    ]
    for rule_id in sorted(set(in_shadow.values()) - {entry.rule_id for entry in entries}):
        verdict = rules[rule_id].verdict
        entries.append(Shadowed(rules[rule_id].name, rule_id, None, verdict.replace("cap_cost", "deny"), 0, [], []))
    return sorted(entries, key=lambda entry: -entry.calls)
