"""A policy's history. A version never changes; a revert makes a new one."""

from datetime import datetime
from difflib import unified_diff

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.admin.policies.policies import editable
from callwall.admin.policies.revisions import Revision, entries_of, revise, same_rule, save_one
from callwall.admin.policies.saved import MAX_NUMBER, SavedPolicy, SavedRule, find_policy, load
from callwall.policy.globs import Globs
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data, rule_data, yaml_text
from callwall.readers.json_text import write_json
from callwall.store.log.events import Event
from callwall.store.tables import POLICY_VERSIONS, at_most

_MAX_LINES_COMPARED = 2000  # difflib is quadratic


class Version(Struct, frozen=True):
    version: int
    author: str
    summary: str
    created_at: datetime


class Diff(Struct, frozen=True):
    text: str  # a unified diff with one hunk for the settings, and one for each rule that differs
    added: list[int]  # rule ids
    removed: list[int]
    changed: list[int]
    settings: list[str]
    reordered: bool


def list_versions(actor: Actor, policy_id: str, before: int | None = None, limit: int = 100) -> list[Version]:
    """Newest first."""
    with actor.reading("member") as tx:
        newest = at_most(MAX_NUMBER if before is None else max(before, 1) - 1)
        versions = POLICY_VERSIONS.where(tx, policy_id=find_policy(tx, actor, policy_id).id, version=newest)
        return versions.find(Version, limit)


def get_version(actor: Actor, policy_id: str, version: int) -> SavedPolicy:
    with actor.reading("member") as tx:
        return load(tx, find_policy(tx, actor, policy_id), version)


def deciding_rule(actor: Actor, event: Event) -> SavedRule | None:
    """The rule that decided a logged call, as it was then. None if none did, or its policy is gone."""
    actor.require("member")
    if event.cause not in ("rule", "cap") or not event.policy_id:
        return None
    try:
        rules = get_version(actor, event.policy_id, event.policy_version).rules
    except NotFound:
        return None
    named = [saved for saved in rules if saved.rule.name == event.rule and saved.rule.enabled and not saved.rule.shadow]
    names = event.as_call().names
    return max(named, key=lambda saved: Globs(saved.rule.tools or "*").match_tool(names), default=None)


def revert(actor: Actor, policy_id: str, to_version: int, version: int | None = None) -> SavedPolicy:
    """Brings back the rules and settings. The name, and whether it is enabled or the default, stay as they are."""

    def draw_up() -> Revision:
        policy, earlier = editable(actor, policy_id, version), get_version(actor, policy_id, to_version)
        document = structs.replace(earlier.document, name=policy.name)
        return revise(policy, f"Reverted to version {to_version}", document=document, entries=entries_of(earlier))

    return save_one(actor, "policy.revert", draw_up)


def diff_versions(actor: Actor, policy_id: str, old: int, new: int) -> Diff:
    """Version 0 stands for no policy at all."""
    after = get_version(actor, policy_id, new)
    nothing = structs.replace(after, document=Document(), rules=())
    before = get_version(actor, policy_id, old) if old else nothing
    was, is_now = ({saved.id: saved for saved in policy.rules} for policy in (before, after))
    kept = [rule_id for rule_id in is_now if rule_id in was]
    added = [rule_id for rule_id in is_now if rule_id not in was]
    removed = [rule_id for rule_id in was if rule_id not in is_now]
    edited = [rule_id for rule_id in kept if was[rule_id].version != is_now[rule_id].version]
    changed = [rule_id for rule_id in edited if not same_rule(was[rule_id].rule, is_now[rule_id].rule)]
    kept_as_they_were = [rule_id for rule_id in was if rule_id in is_now]
    old_settings, new_settings = (document_data(structs.replace(each.document, rules=())) for each in (before, after))
    del old_settings["rules"], new_settings["rules"]

    lines = _hunk("settings", yaml_text(old_settings), yaml_text(new_settings))
    for rule_id in (*removed, *changed, *added):
        lines += _hunk(f"rule {rule_id}", _rule_text(was.get(rule_id)), _rule_text(is_now.get(rule_id)))
    lines += _hunk("order of rules", str(kept_as_they_were), str(kept))
    settings = [
        name
        for name in sorted(old_settings.keys() | new_settings.keys())
        if write_json(old_settings.get(name)) != write_json(new_settings.get(name))
    ]
    text = "\n".join([f"--- version {old}", f"+++ version {new}", *lines, ""]) if lines else ""
    return Diff(text, added, removed, changed, settings, kept != kept_as_they_were)


def _rule_text(saved: SavedRule | None) -> str:
    return yaml_text([rule_data(saved.rule)]) if saved else ""


def _hunk(title: str, old: str, new: str) -> list[str]:
    if old == new:
        return []
    old_lines, new_lines = old.splitlines(), new.splitlines()
    size = len(old_lines) + len(new_lines)
    if size > _MAX_LINES_COMPARED:
        lines = [f"-{line}" for line in old_lines] + [f"+{line}" for line in new_lines]
    else:
        lines = list(unified_diff(old_lines, new_lines, n=size, lineterm=""))[3:]
    return [f"@@ {title} @@", *lines]
