"""A saved policy's rules, one at a time. `fields` is a rule as a file would hold it, in any format.

An edit of one rule conflicts only with another edit of that rule; one that places a rule conflicts with any.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.policies.policies import editable, get_policy, refuse_if_read_only, refuse_if_stale
from callwall.admin.policies.revisions import Entry, Revision, entries_of, revise, save_one, stored_text
from callwall.admin.policies.saved import SavedPolicy, SavedRule, load, parse_stored, policy_of_rule
from callwall.policy.boundary_format import ACTIONS, FIRST_PRIORITY
from callwall.policy.load.documents import read_rule
from callwall.policy.model import Document, Rule
from callwall.policy.write.documents import boundary_data, rule_data

PRIORITY_STEP = 10
_PART_OF_VERDICT = {"sanitize": "sanitize", "cap_cost": "cap_cost_cents"}


def get_rule(actor: Actor, rule_id: int) -> tuple[SavedPolicy, SavedRule]:
    with actor.reading("member") as tx:
        policy = load(tx, policy_of_rule(tx, actor, rule_id))
    return policy, policy.rule(rule_id)


def add_rule(
    actor: Actor, policy_id: str, fields: dict[str, Any], version: int | None = None, *, index: int | None = None
) -> tuple[SavedPolicy, SavedRule]:
    """`index` is a place in the order tried, from 0. Without it the rule's own priority places it."""

    def draw_up() -> Revision:
        policy, rule = editable(actor, policy_id, version), read_rule(fields)
        return revise(policy, f"Added {_mention(rule)}", entries=_with_new_rule(policy, rule, index))

    policy = save_one(actor, "rule.add", draw_up)
    return policy, max(policy.rules, key=lambda saved: saved.rule.position)


def update_rule(
    actor: Actor,
    rule_id: int,
    fields: dict[str, Any],
    version: int | None = None,
    *,
    replace: bool = False,
    updated_at: datetime | None = None,
) -> tuple[SavedPolicy, SavedRule]:
    """Changes only the fields that are given, unless `replace`. `updated_at` may stand in for `version`."""

    def draw_up() -> Revision:
        policy, saved = _editable_rule(actor, rule_id, version, updated_at)
        rule = _edited(saved.rule, fields, replace)
        return revise(policy, f"Changed {_mention(rule)}", entries=_with_rules(policy, {rule_id: rule}))

    policy = save_one(actor, "rule.update", draw_up)
    return policy, policy.rule(rule_id)


def delete_rule(actor: Actor, rule_id: int, version: int | None = None) -> SavedPolicy:
    def draw_up() -> Revision:
        policy, saved = _editable_rule(actor, rule_id, version)
        others = [entry for entry in entries_of(policy) if entry[0] != rule_id]
        return revise(policy, f"Deleted {_mention(saved.rule)}", entries=others)

    return save_one(actor, "rule.delete", draw_up)


def move_rule(actor: Actor, rule_id: int, index: int, version: int | None = None) -> SavedPolicy:
    def draw_up() -> Revision:
        policy, moved = _editable_rule(actor, rule_id, None)
        refuse_if_stale(policy, version)
        others = [(saved.id, saved.rule) for saved in policy.rules if saved is not moved]
        place = min(max(index, 0), len(others))
        changed = {} if policy.rules[place] is moved else _placed(others, (rule_id, moved.rule), place)
        summary = f"Moved {_mention(moved.rule)} to place {place + 1}"
        return revise(policy, summary, entries=_with_rules(policy, changed))

    return save_one(actor, "rule.move", draw_up)


def reorder_rules(actor: Actor, policy_id: str, rule_ids: Sequence[int], version: int | None = None) -> SavedPolicy:
    def draw_up() -> Revision:
        policy = editable(actor, policy_id, version)
        rules = {saved.id: saved.rule for saved in policy.rules}
        if sorted(rule_ids) != sorted(rules):
            raise Invalid(f"`rule_ids` must name each of the policy's {len(rules)} rules once", "rule_ids")
        changed = {} if list(rule_ids) == list(rules) else _renumbered([(each, rules[each]) for each in rule_ids])
        return revise(policy, "Reordered the rules", entries=_with_rules(policy, changed))

    return save_one(actor, "rule.reorder", draw_up)


def draft_with_rule(
    actor: Actor, policy_id: str, fields: dict[str, Any], rule_id: int | None = None, *, index: int | None = None
) -> Document:
    """The policy as it would be with this rule added, or put in the place of `rule_id`. Nothing is saved."""
    actor.require("developer")
    policy = get_policy(actor, policy_id)
    if rule_id is None:
        entries = _with_new_rule(policy, read_rule(fields), index)
    else:
        entries = _with_rules(policy, {rule_id: _edited(policy.rule(rule_id).rule, fields, replace=True)})
    return parse_stored(stored_text(policy.document, (rule for _, rule in entries)))


def _editable_rule(
    actor: Actor, rule_id: int, version: int | None, updated_at: datetime | None = None
) -> tuple[SavedPolicy, SavedRule]:
    policy, saved = get_rule(actor, rule_id)
    refuse_if_read_only(policy)
    stale = version is not None and not saved.version <= version <= policy.version
    if stale or updated_at not in (None, saved.updated_at):
        raise Conflict(
            f"{_mention(saved.rule)} has changed since you read it, in version {saved.version} of the policy."
            " Read it again, and then repeat your change",
            code="stale_version",
        )
    return policy, saved


def _edited(rule: Rule, fields: dict[str, Any], replace: bool) -> Rule:
    kept: dict[str, Any] = {}
    if not replace and "action" not in fields:
        given = set(map(_part, fields))
        if str(fields.get("verdict", rule.verdict)).lower() != rule.verdict:
            given.add(_PART_OF_VERDICT.get(rule.verdict, ""))
        kept = {key: value for key, value in rule_data(rule).items() if _part(key) not in given} | {"stage": rule.stage}
    return structs.replace(read_rule(kept | fields), id=rule.id)


def _part(key: str) -> str:
    """One name for all the keys that spell the same part of a rule."""
    return "hours" if key.endswith("side_hours") else key.removesuffix("_json").removesuffix("_name_glob")


def _with_rules(policy: SavedPolicy, changed: dict[int | None, Rule]) -> list[Entry]:
    return [(rule_id, changed.get(rule_id, rule)) for rule_id, rule in entries_of(policy)]


def _with_new_rule(policy: SavedPolicy, rule: Rule, index: int | None) -> list[Entry]:
    others = [(saved.id, saved.rule) for saved in policy.rules]
    own = [entry for entry in others if entry[1].priority < FIRST_PRIORITY]
    changed: dict[int | None, Rule]
    place = min(max(index or 0, 0), len(others))
    if index is None:
        changed = {}
    elif not any(boundary_data(other) for _, other in others):
        changed = _placed(others, (None, rule), place)
    elif place > len(own):
        changed = {None: _among_boundary_rules(rule, others[place - 1][1], last=place == len(others))}
    else:
        changed = _placed(own, (None, rule), place)
    return [*_with_rules(policy, changed), (None, changed.get(None, rule))]


def _among_boundary_rules(rule: Rule, above: Rule, last: bool) -> Rule:
    """That format orders its rules by action, and renumbering would take them out of it.

    So a rule that the format can say joins its action, unless that would weaken it. Any other follows `above`'s.
    """
    if rule.verdict in (verdicts := list(ACTIONS.values())):
        priority = FIRST_PRIORITY + verdicts.index(rule.verdict)
        placed = structs.replace(rule, priority=priority, alert=rule.alert or rule.verdict == "deny")
        sound = rule.restricts if priority < above.priority else last or priority == above.priority
        if sound and boundary_data(placed):
            return placed
    return structs.replace(
        rule, priority=max(above.priority, FIRST_PRIORITY + len(ACTIONS)) if last else above.priority
    )


def _placed(others: Sequence[Entry], entry: Entry, place: int) -> dict[int | None, Rule]:
    """Gives the entry a priority between its neighbours. Only where there is no room do the others change."""
    above = others[place - 1][1].priority if place else None
    below = others[place][1].priority if place < len(others) else None
    if above is None:
        priority = PRIORITY_STEP if below is None else min(below - PRIORITY_STEP, PRIORITY_STEP)
    else:
        priority = above + (PRIORITY_STEP if below is None else min((below - above) // 2, PRIORITY_STEP))
    if priority == above or abs(priority) >= FIRST_PRIORITY:
        return _renumbered([*others[:place], entry, *others[place:]])
    return {entry[0]: structs.replace(entry[1], priority=priority)}


def _renumbered(order: Sequence[Entry]) -> dict[int | None, Rule]:
    return {
        rule_id: structs.replace(rule, priority=number * PRIORITY_STEP)
        for number, (rule_id, rule) in enumerate(order, 1)
    }


def _mention(rule: Rule) -> str:
    return f"the rule `{rule.name}`" if rule.label or rule.id else f"a `{rule.verdict}` rule"
