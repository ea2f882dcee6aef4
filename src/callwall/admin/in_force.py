"""What a saved policy protects right now, read from the store: for which keys, and what of it is not enforced.

Whoever confirms a change asks here afterwards, so that no confirmation claims more than is so.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.identity.keys import AgentKey, list_keys
from callwall.admin.policies.policies import get_policy, list_policies
from callwall.admin.policies.saved import PolicySummary, SavedPolicy
from callwall.admin.settings import get_settings
from callwall.analysis.lint.checks import lint
from callwall.analysis.lint.examples import example_call
from callwall.analysis.lint.findings import LintFinding, about
from callwall.analysis.lint.known_tools import KnownTools
from callwall.engine.call import InvalidCall, read_call
from callwall.engine.policy import Policy
from callwall.plurals import counted
from callwall.policy.faults import quoted
from callwall.policy.model import Document, Rule, without_shadow

MOST_RULES_REVIEWED = 1_000  # without being asked: a review of more takes time from the calls being judged
IDLE_KINDS = ("hidden", "outranked", "contradiction", "idle")
_NAMED = 3


class InForce(Struct, frozen=True):
    policy_id: str
    version: int
    key_ids: list[str]  # of the live keys whose next call it judges
    summary: str  # empty if it judges nobody's
    caveats: list[str]  # what is saved, and yet not enforced


def policy_of_key(actor: Actor, key_id: str | None) -> SavedPolicy | None:
    """The policy that would judge this key's next call. For no key, or an unknown one, it is the default."""
    own = next((key.firewall_policy_id for key in list_keys(actor) if key.id == key_id), None)
    usable = (each for each in list_policies(actor) if each.enabled and (each.id == own if own else each.is_default))
    return next((get_policy(actor, each.id) for each in usable), None)


def governed_keys(actor: Actor, policy: PolicySummary | None) -> list[AgentKey]:
    """For None, the live keys that name no policy."""
    named = {None} if policy is None else {policy.id, None} if policy.is_default else {policy.id}
    live = [key for key in list_keys(actor) if key.live and key.firewall_policy_id in named]
    return live if policy is None or policy.enabled else []


def in_force(actor: Actor, policy_id: str, rule_id: int | None = None) -> InForce:
    """Say which keys a policy governs, and what of it, or of one of its rules, is not enforced."""
    actor.require("developer")
    policy = get_policy(actor, policy_id)
    keys, name, summary = governed_keys(actor, policy), quoted(policy.name), ""
    caveats = list(_rule_caveats(policy, policy.rule(rule_id).rule) if rule_id else _rules_in_shadow(policy))
    if policy.shadow_mode:
        caveats.insert(0, f"The whole policy {name} is in shadow mode, so it stops nothing.")
    if keys:
        summary = f"Version {policy.version} of {name} judges the next call of {named_keys(keys)}."
        summary = " ".join([summary, *laptop_delay(actor, keys)])
    elif not policy.enabled:
        caveats.insert(0, f"The policy {name} is disabled, so it judges no call.")
    elif policy.is_default:
        summary = f"The policy {name} is the default, though no key follows the default yet."
    else:
        caveats.insert(0, f"The policy {name} judges no call: it is not the default, and no key names it.")
    return InForce(policy.id, policy.version, [key.id for key in keys], summary, caveats + keys_without_policy(actor))


def keys_without_policy(actor: Actor) -> list[str]:
    """A sentence, if there are any."""
    keys = governed_keys(actor, None)
    if not keys or any(policy.is_default and policy.enabled for policy in list_policies(actor)):
        return []
    return [f"No policy is the default, so no rule applies to {named_keys(keys)}."]


def laptop_delay(actor: Actor, keys: Sequence[AgentKey]) -> list[str]:
    """A sentence, if a change reaches any of these keys only with its next bundle."""
    if not any(key.is_device for key in keys):
        return []
    hours = counted(get_settings(actor)["device_offline_hours"], "hour")
    return [f"A laptop learns of this within a minute, but one that is offline can go on as before for {hours}."]


def named_keys(keys: Sequence[AgentKey]) -> str:
    names = _listed([key.name for key in keys])
    return f"the key {names}" if len(keys) == 1 else f"{len(keys):,} keys ({names})"


def overruled_permits(document: Document, rules: Sequence[Rule]) -> Iterator[LintFinding]:
    """Those of the rules that allow a call which a guard stops all the same."""
    permits = [rule for rule in rules if rule.enabled and rule.verdict == "allow" and rule.conditions]
    policy = Policy(without_shadow(document)) if permits else None
    for rule in permits:
        example = example_call(rule, KnownTools(()))
        with suppress(InvalidCall):
            decision = policy and policy.decide(read_call(example))
            if decision and decision.guard and not decision.goes_ahead and decision.rule == rule.name:
                message = f"does not let its call through: the {decision.guard} guard stops it ({decision.reason})"
                hint = "no rule lifts a guard: make the exception under Guards and settings"
                yield about(rule, "idle", message, hint)


def _rule_caveats(policy: SavedPolicy, rule: Rule) -> Iterator[str]:
    if not rule.enabled:
        yield f"The rule {quoted(rule.name)} is switched off."
        return
    if rule.shadow:
        yield f"The rule {quoted(rule.name)} is in shadow, so it only records what it would do."
    if policy.rule_count <= MOST_RULES_REVIEWED:
        # Only earlier rules can hide it.
        upto = structs.replace(policy.document, rules=policy.document.rules[: policy.document.rules.index(rule) + 1])
        for finding in (*lint(upto), *overruled_permits(policy.document, [rule])):
            if finding.position == rule.position and finding.kind in IDLE_KINDS:
                yield f"The rule {quoted(rule.name)} {finding.message}."


def _rules_in_shadow(policy: SavedPolicy) -> Iterator[str]:
    if names := [rule.name for rule in policy.document.rules if rule.shadow and rule.enabled]:
        yield f"{counted(len(names), 'rule is', 'rules are')} in shadow, and not enforced: {_listed(names)}."


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:_NAMED])) + (f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED))
