"""What a replay finds: how two decisions of one call differ, and the counts of those differences."""

from typing import Literal

from msgspec import Struct

from callwall.engine.decision import GOES_AHEAD, Decision
from callwall.policy.model import STRICTNESS, Rule

Loss = Literal["masked", "cut", "erased", "unrecorded"]
RANKS: dict[str | None, int] = {None: 0, **{str(verdict): rank for verdict, rank in STRICTNESS.items()}}


class Difference(Struct, frozen=True):
    rule: str | None  # in the draft; with no rule and no guard, its default decides
    guard: str | None
    before: str
    after: str
    would_before: str | None
    would_after: str | None
    offers: bool  # whether these are tools offered to a model, not calls
    position: int  # of `rule` as written, since two rules may share a name; else 0
    rule_before: str | None  # the baseline's rule or guard that stopped these calls


class Change(Difference, frozen=True):
    """Calls that the draft decides differently, all for one reason."""

    calls: int
    tools: list[str]
    event_ids: list[str]


class Gap(Struct, frozen=True):
    """Calls that cannot be judged, since the log lacks what a rule or a guard would read."""

    why: Loss
    rule: str | None
    guard: str | None
    calls: int
    tools: list[str]
    event_ids: list[str]


class Simulation(Struct, frozen=True):
    calls: int
    changed: int
    newly_stopped: int
    newly_passed: int
    unjudged: int
    changes: list[Change]
    gaps: list[Gap]


def difference_of(was: Decision | tuple[str, str], now: Decision, offers: bool) -> Difference | None:
    """`was` is the baseline's decision, or the logged verdict with what it would have been."""
    before, would = (was.verdict, was.would_verdict) if isinstance(was, Decision) else (was[0], was[1] or None)
    # The log tells only which of a request's tools were restricted, so there `allow` and `audit` count as one.
    same = before == now.verdict or (offers and before in GOES_AHEAD and now.goes_ahead)
    if same and (would == now.would_verdict or (isinstance(was, Decision) and not now.would_verdict)):
        return None
    rule = _rule_behind(now)
    name, position = (rule.name, rule.position) if rule else (None, 0)
    stopper = (was.guard or was.rule) if isinstance(was, Decision) and not was.goes_ahead else None
    return Difference(name, now.guard, before, now.verdict, would, now.would_verdict, offers, position, stopper)


def _rule_behind(decision: Decision) -> Rule | None:
    if decision.would_verdict and decision.goes_ahead and not decision.shadowed:
        return next((rule for rule in decision.fired if rule.shadow), decision.deciding_rule)
    return None if decision.guard else decision.deciding_rule


def rule_behind(decision: Decision) -> str | None:
    """The rule to name for a decision: where the call goes ahead, one in shadow that would have acted on it."""
    rule = _rule_behind(decision)
    return rule.name if rule else None


def seriousness(change: Change) -> int:
    stops_differently = (change.before in GOES_AHEAD) != (change.after in GOES_AHEAD)
    verdicts = change.before, change.after, change.would_before, change.would_after
    return 8 * stops_differently + max(RANKS.get(verdict, 0) for verdict in verdicts)
