"""What a policy's shadow mode, and its rules in shadow, would have stopped."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from callwall.analysis.replay.groups import Groups
from callwall.engine.decision import Decision
from callwall.policy.model import Rule
from callwall.store.log.events import Event


class Shadowed(Struct, frozen=True):
    rule: str | None  # with no rule and no guard, it is the default verdict
    rule_id: int | None  # of a rule that is itself in shadow
    guard: str | None
    would_verdict: str
    calls: int
    tools: list[str]
    event_ids: list[str]


class ShadowReport(Struct, frozen=True):
    policy_id: str
    version: int
    shadow_mode: bool
    calls: int  # that would have been decided otherwise
    complete: bool  # False if older ones were left out
    entries: list[Shadowed]


_Cause = tuple[str | None, int | None, str | None, str]


def rule_behind(decision: Decision) -> str | None:
    """The rule to name for a decision: where the call goes ahead, one in shadow that would have acted on it."""
    if decision.would_verdict and decision.goes_ahead and not decision.shadowed:
        return next((rule.name for rule in decision.fired if rule.shadow), decision.rule)
    return None if decision.guard else decision.rule


def report_shadow(
    policy_id: str, version: int, shadow_mode: bool, rules: dict[int, Rule], events: Iterable[Event], complete: bool
) -> ShadowReport:
    """`rules` are by id. Only what is still in shadow is reported, a rule that never fired included."""
    in_shadow: dict[str, _Cause] = {
        rule.name: (rule.name, rule_id, None, "deny" if rule.verdict == "cap_cost" else rule.verdict)
        for rule_id, rule in rules.items()
        if rule.shadow and rule.enabled
    }
    groups: Groups[_Cause] = Groups()
    calls = 0
    for event in events:
        causes = list(_causes(event, shadow_mode, in_shadow))
        calls += bool(causes)
        for cause in causes:
            groups.count(cause, event.tool or event.destination, event.event_id)
    entries = [Shadowed(*cause, group.calls, group.tools, group.examples) for cause, group in groups.items()]
    entries += [Shadowed(*cause, 0, [], []) for cause in in_shadow.values() if cause not in groups]
    entries.sort(key=lambda entry: -entry.calls)
    return ShadowReport(policy_id, version, shadow_mode, calls, complete, entries)


def _causes(event: Event, shadow_mode: bool, in_shadow: dict[str, _Cause]) -> Iterator[_Cause]:
    if shadow_mode and event.shadowed:
        yield None if event.guard else event.rule or None, None, event.guard or None, event.would_verdict
    yield from (in_shadow[name] for name in event.fired if name in in_shadow)
