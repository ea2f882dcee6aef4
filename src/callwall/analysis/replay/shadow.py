"""What a policy's shadow mode, and its rules in shadow, would have stopped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from callwall.analysis.replay.groups import Groups
from callwall.engine.decision import Decision
from callwall.policy.model import Document

if TYPE_CHECKING:
    from callwall.admin.policies.saved import SavedPolicy, SavedRule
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


def without_shadow(document: Document) -> Document:
    """The policy as it will be once all of it is enforced."""
    rules = tuple(structs.replace(rule, shadow=False) for rule in document.rules)
    return structs.replace(document, rules=rules, shadow_mode=False)


def rule_behind(decision: Decision) -> str | None:
    """The rule to name for a decision: where the call goes ahead, one in shadow that would have acted on it."""
    if decision.would_verdict and decision.goes_ahead and not decision.reason.startswith("[shadow]"):
        return next((rule.name for rule in decision.fired if rule.shadow), decision.rule)
    return None if decision.guard else decision.rule


def report_shadow(policy: SavedPolicy, events: Iterable[Event], complete: bool) -> ShadowReport:
    """Only what is still in shadow is reported, a rule that never fired included."""
    in_shadow = {saved.rule.name: saved for saved in policy.rules if saved.rule.shadow and saved.rule.enabled}
    groups: Groups[_Cause] = Groups()
    calls = 0
    for event in events:
        causes = list(_causes(event, policy.shadow_mode, in_shadow))
        calls += bool(causes)
        for cause in causes:
            groups.count(cause, event.tool or event.destination, event.event_id)
    entries = [Shadowed(*cause, group.calls, group.tools, group.examples) for cause, group in groups.items()]
    entries += [Shadowed(*cause, 0, [], []) for cause in map(_of_rule, in_shadow.values()) if cause not in groups]
    entries.sort(key=lambda entry: -entry.calls)
    return ShadowReport(policy.id, policy.version, policy.shadow_mode, calls, complete, entries)


def _of_rule(saved: SavedRule) -> _Cause:
    return saved.rule.name, saved.id, None, "deny" if saved.rule.verdict == "cap_cost" else saved.rule.verdict


def _causes(event: Event, shadow_mode: bool, in_shadow: dict[str, SavedRule]) -> Iterator[_Cause]:
    if shadow_mode and event.reason.startswith("[shadow]"):
        yield None if event.guard else event.rule or None, None, event.guard or None, event.would_verdict
    yield from (_of_rule(in_shadow[name]) for name in event.fired if name in in_shadow)
