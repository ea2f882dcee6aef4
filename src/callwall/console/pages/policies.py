"""The list of policies, a new one, and a policy's ordered rules."""

from collections.abc import Sequence
from typing import Any

from callwall.admin import events
from callwall.admin.errors import Invalid
from callwall.admin.in_force import MOST_RULES_REVIEWED, in_force
from callwall.admin.policies import catalog, policies, rules, transfer
from callwall.admin.policies.saved import SavedPolicy
from callwall.console.rendering import link
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.ids import DAY
from callwall.policy.model import Document
from callwall.policy.write.sentences import describe_rule
from callwall.store import now

RULES_PER_PAGE = 100
_WEEK = 7 * DAY


def show_tab(visit: PageRequest, tab: str, policy: SavedPolicy, **values: Any) -> Answer:
    editable = visit.actor.can("developer") and not policy.source
    return visit.show(f"policy/{tab}.html", tab=tab, policy=policy, editable=editable, **values)


def confirm(
    visit: PageRequest, path: str, done: str, policy_id: str, rule_id: int | None = None, caveats: Sequence[str] = ()
) -> Answer:
    """Says what was done, and then what is and is not in force as a result."""
    status = in_force(visit.actor, policy_id, rule_id)
    return visit.go(path, f"{done} {status.summary}".strip(), [*status.caveats, *caveats])


def place_of(policy: SavedPolicy, rule_id: int) -> int:
    return next(index for index, saved in enumerate(policy.rules) if saved.id == rule_id)


def rule_address(policy: SavedPolicy, rule_id: int, control: str | None) -> str:
    """The page that lists the rule, at one of its controls if that is given."""
    start = place_of(policy, rule_id) // RULES_PER_PAGE * RULES_PER_PAGE
    return link(f"/policies/{policy.id}", start=start) + (f"#{control}-{rule_id}" if control else "")


def policy_choices(visit: PageRequest) -> dict[str, str]:
    return {policy.id: policy.name for policy in policies.list_policies(visit.actor) if policy.enabled}


@page("/policies", "member")
def list_policies(visit: PageRequest) -> Answer:
    return visit.show("policies.html", policies=policies.list_policies(visit.actor))


@page("/policies/new", "developer")
def new_policy_form(visit: PageRequest) -> Answer:
    has_default = any(policy.is_default for policy in policies.list_policies(visit.actor))
    return visit.show("policy/new.html", templates=catalog.list_templates(visit.actor), has_default=has_default)


@action("/policies/new", "developer", form_on=new_policy_form)
def create_policy(visit: PageRequest) -> Answer:
    start, name, is_default = visit.typed("start"), visit.typed("name").strip() or None, visit.ticked("is_default")
    if start in ("blank", "file"):
        document = transfer.read_text(visit.typed("text")) if start == "file" else Document()
        policy = policies.create_policy(visit.actor, document, name=name, is_default=is_default)
    else:
        policy = catalog.apply_template(visit.actor, start, name=name, is_default=is_default)
    return confirm(visit, f"/policies/{policy.id}", "The policy is created.", policy.id)


@page("/policies/{policy_id:str}", "member")
def list_rules(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    wanted, start = visit.asked("find").casefold(), visit.number("start") or 0
    found = [
        (place, saved)
        for place, saved in enumerate(policy.rules)
        if not wanted or wanted in f"{saved.rule.name} {describe_rule(saved.rule)}".casefold()
    ]
    return show_tab(
        visit,
        "rules",
        policy,
        rows=found[start : start + RULES_PER_PAGE],
        start=start,
        MOST_RULES_REVIEWED=MOST_RULES_REVIEWED,
        later=start + RULES_PER_PAGE if start + RULES_PER_PAGE < len(found) else None,
        hits=events.rule_hits(visit.actor, policy.id, now() - _WEEK) if visit.actor.can("developer") else None,
    )


@action("/policies/{policy_id:str}/arrange", "developer", form_on=list_rules)
def arrange(visit: PageRequest, policy_id: str) -> Answer:
    """One form serves the whole list: each button names a change and a rule."""
    change, _, rule = visit.typed("change").partition(" ")
    policy, version = policies.get_policy(visit.actor, policy_id), visit.number("version")
    saved = next((saved for saved in policy.rules if str(saved.id) == rule), None)
    if saved is None:
        raise Invalid("that rule is no longer in the policy")
    if change in ("up", "down"):
        index = place_of(policy, saved.id) + (1 if change == "down" else -1)
        rules.move_rule(visit.actor, saved.id, max(index, 0), version)
    elif change == "move":
        rules.move_rule(visit.actor, saved.id, visit.number("place") or 0, version)
    elif change in ("enabled", "shadow"):
        rules.update_rule(visit.actor, saved.id, {change: not getattr(saved.rule, change)}, version)
    else:
        raise Invalid("the change must be up, down, move, enabled or shadow")
    policy = policies.get_policy(visit.actor, policy_id)
    address = rule_address(policy, saved.id, "up" if change == "move" else change)
    return confirm(
        visit, address, f"`{saved.rule.name}` is rule {place_of(policy, saved.id) + 1}.", policy.id, saved.id
    )
