"""Policies: their settings and their lives. A `version` argument is the one that the editor last saw."""

from typing import Any

from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.policies.revisions import PolicyChanges, Revision, entries_of, recognised, revise, save, save_one
from callwall.admin.policies.saved import PolicySummary, SavedPolicy, find_policy, load, summaries
from callwall.policy.load.documents import read_document
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data

_SWITCHES = ("enabled", "is_default")
# What a saved policy shows beside its document. A client may send it all back.
_NOT_IN_DOCUMENT = set(PolicySummary.__struct_fields__) - set(Document.__struct_fields__)


def list_policies(actor: Actor) -> list[PolicySummary]:
    """List the policies, without their rules."""
    with actor.reading("member") as tx:
        return summaries(tx, actor)


def get_policy(actor: Actor, policy_id: str) -> SavedPolicy:
    with actor.reading("member") as tx:
        return load(tx, find_policy(tx, actor, policy_id))


def document_of(fields: Any) -> Document:
    """From a policy as a file holds it, or as the API shows it."""
    return read_document(_in_document(fields) if isinstance(fields, dict) and "verdict" not in fields else fields)


def switches_of(fields: dict[str, Any]) -> dict[str, bool]:
    switches = {name: fields[name] for name in _SWITCHES if fields.get(name) is not None}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise Invalid(f"`{name}` must be true or false", name)
    return switches


def create_policy(
    actor: Actor, document: Document, *, name: str | None = None, enabled: bool = True, is_default: bool = False
) -> SavedPolicy:
    revision = Revision(
        base=None,
        summary="Created",
        document=structs.replace(document, name=name or document.name),
        entries=recognised(document.rules),
        enabled=enabled,
        is_default=is_default,
        follows=document.extends,
    )
    return save_one(actor, "policy.create", lambda: revision)


def update_policy(actor: Actor, policy_id: str, fields: dict[str, Any], version: int | None = None) -> SavedPolicy:
    """Changes only the fields that are given; null puts one back to its default. `rules` replaces all rules."""

    def draw_up() -> Revision:
        switches, given = switches_of(fields), _in_document(fields)
        policy = get_policy(actor, policy_id)
        refuse_if_stale(policy, version)
        # Which policy is the default is the workspace's choice, and no part of the file.
        if given or switches.get("enabled", policy.enabled) != policy.enabled:
            refuse_if_read_only(policy)
        if given.get("extends") and given.get("rules") is None:
            raise Invalid("`extends` brings rules, so it needs `rules` beside it: [] for none of your own", "extends")
        before = _settings(policy.document)
        document = read_document(before | given)
        after = _settings(document)
        changed = [name for name in sorted(before.keys() | after.keys()) if before.get(name) != after.get(name)]
        changed += [name for name, value in switches.items() if value != getattr(policy, name)]
        entries = entries_of(policy) if given.get("rules") is None else recognised(document.rules, policy.rules)
        summary = f"Changed {', '.join(changed) or 'the rules'}"
        return revise(policy, summary, document=document, entries=entries, follows=document.extends or None, **switches)

    return save_one(actor, "policy.update", draw_up)


def promote(actor: Actor, policy_id: str, replaces: str | None = None, version: int | None = None) -> SavedPolicy:
    """Puts a candidate in force in one step: out of shadow mode, and with all the keys of the policy that it replaces.

    That is the default policy, unless `replaces` names another. It stays, to be promoted again if need be.
    """

    def draw_up() -> Revision:
        policy = get_policy(actor, policy_id)
        refuse_if_stale(policy, version)
        if policy.shadow_mode or not policy.enabled:
            refuse_if_read_only(policy)
        default = next((each for each in list_policies(actor) if each.is_default), None)
        old = get_policy(actor, replaces) if replaces else default
        if old and old.id == policy.id:
            raise Invalid(f"the policy `{policy.name}` cannot replace itself", "replaces")
        return revise(
            policy,
            f"Took the place of `{old.name}`" if old else "Became the default",
            document=structs.replace(policy.document, shadow_mode=False),
            enabled=True,
            is_default=policy.is_default or old is None or old.is_default,
            takes_keys_of=old and old.id,
        )

    return save_one(actor, "policy.promote", draw_up)


def delete_policy(actor: Actor, policy_id: str, version: int | None = None) -> None:
    def draw_up() -> PolicyChanges:
        with actor.reading("developer") as tx:
            policy = find_policy(tx, actor, policy_id)
        refuse_if_read_only(policy)
        refuse_if_stale(policy, version)
        return PolicyChanges(removals=[policy])

    save(actor, "policy.delete", draw_up)


def detach_policy(actor: Actor, policy_id: str) -> SavedPolicy:
    """Makes a policy that came from a file editable, for when that file is no longer in use."""
    actor.require("admin")
    return save_one(
        actor, "policy.detach", lambda: revise(get_policy(actor, policy_id), "Detached from its file", source=None)
    )


def editable(actor: Actor, policy_id: str, version: int | None) -> SavedPolicy:
    actor.require("developer")
    policy = get_policy(actor, policy_id)
    refuse_if_read_only(policy)
    refuse_if_stale(policy, version)
    return policy


def refuse_if_read_only(policy: PolicySummary) -> None:
    if policy.source:
        raise Conflict(f"the policy `{policy.name}` comes from {policy.source}; edit that file", code="read_only")


def refuse_if_stale(policy: PolicySummary, version: int | None) -> None:
    if version is not None and version != policy.version:
        raise Conflict(
            f"the policy `{policy.name}` is no longer at version {version}: {policy.updated_by} saved version"
            f" {policy.version}. Read it again, and then repeat your change",
            code="stale_version",
        )


def _in_document(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _NOT_IN_DOCUMENT}


def _settings(document: Document) -> dict[str, Any]:
    return document_data(structs.replace(document, rules=()))
