"""Brings saved policies up to the templates that they extend, as this release ships them.

A saved version has the templates written out, so that it always gives the same verdicts. An upgrade is a new version,
merged three ways: whatever the policy has changed, added or removed since it took the templates in stays so.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import structs

from callwall.admin.actor import Actor, local_admin
from callwall.admin.policies.policies import get_policy, list_policies
from callwall.admin.policies.revisions import Revision, recognised, revise, save_one, shipped_text
from callwall.errors import UserError
from callwall.policy.load.documents import read_document
from callwall.policy.write.documents import document_data
from callwall.readers.json_text import canonical_json, read_json, write_json
from callwall.store import Store
from callwall.store.tables import POLICIES

_Data = dict[str, Any]
_MERGED_BY_KEY = ("guards", "tools")


def upgrade_policies(store: Store) -> Iterator[str]:
    """Yields a sentence on each policy that has changed, or could not."""
    for workspace in store.workspaces():
        actor = structs.replace(local_admin(store, workspace), name="upgrade")
        for policy in (each for each in list_policies(actor) if each.follows):
            try:
                upgraded = save_one(actor, "policy.upgrade", partial(_upgraded, actor, policy.id))
            except UserError as error:
                yield f"The policy `{policy.name}` stays as it is, since its templates no longer fit it: {error}"
                continue
            if upgraded.version != policy.version:
                yield f"The policy `{policy.name}` has taken in its upgraded templates, as version {upgraded.version}."


def _upgraded(actor: Actor, policy_id: str) -> Revision:
    policy = get_policy(actor, policy_id)
    with actor.reading("developer") as tx:
        followed = POLICIES.where(tx, id=policy.id).scalar("followed")
    if not policy.follows or followed == (shipped := shipped_text(tuple(policy.follows))):
        return revise(policy, "")
    own, old, new = read_json(write_json(document_data(policy.document))), read_json(followed), read_json(shipped)
    rules = _merged_rules(*(each.pop("rules") for each in (own, old, new)))
    document = read_document(_merged(own, old, new) | {"name": policy.name, "rules": rules})
    entries = recognised(document.rules, policy.rules)
    summary = f"Took in the upgraded {', '.join(f'`{name}`' for name in policy.follows)}"
    return revise(policy, summary, document=document, entries=entries, follows=policy.follows)


def _merged(own: _Data, old: _Data, new: _Data, nested: tuple[str, ...] = _MERGED_BY_KEY) -> _Data:
    merged = {}
    for key in own | old | new:
        if key in nested:
            merged[key] = _merged(own.get(key, {}), old.get(key, {}), new.get(key, {}), ()) or None
        else:
            merged[key] = (new if _same(own.get(key), old.get(key)) else own).get(key)
    return {key: value for key, value in merged.items() if value is not None}


def _merged_rules(own: list[_Data], old: list[_Data], new: list[_Data]) -> list[_Data]:
    """A template's rules are known by their labels. A new one goes before the rule that follows it there."""
    was, now = ({rule["label"]: rule for rule in rules} for rules in (old, new))
    merged = []
    for rule in own:
        label, identity = rule.get("label"), {"id": rule["id"]} if "id" in rule else {}
        if label not in was or not _same(rule, was[label] | identity):
            merged.append(rule)
        elif label in now:
            merged.append(now[label] | identity)
    place = len(merged)
    for label, rule in reversed(now.items()):
        labels = [each.get("label") for each in merged]
        if label in labels:
            place = labels.index(label)
        elif label not in was:
            merged.insert(place, rule)
    return merged


def _same(one: Any, other: Any) -> bool:
    """As text, because to Python `true` equals 1."""
    return canonical_json(one) == canonical_json(other)
