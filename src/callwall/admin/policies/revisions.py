"""The one way in which policies change: a plan says what they should become, and `save` makes it so, all or nothing.

Reading and checking a large policy takes long, and calls wait while the workspace is locked. So a plan is drawn up
outside the lock, and drawn up again if another editor got there first.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict
from callwall.admin.names import checked_name
from callwall.admin.policies.saved import (
    PolicySummary,
    SavedPolicy,
    SavedRule,
    find_policy,
    load,
    parse_stored,
    summaries,
)
from callwall.engine.call import moment_of
from callwall.notifications.outbox import Notification, queue_notification
from callwall.policy.faults import Fault, PolicyError
from callwall.policy.load.documents import read_document
from callwall.policy.model import Document, Rule
from callwall.policy.source_text import MAX_BYTES, TOO_LARGE
from callwall.policy.write.documents import document_data, rule_data
from callwall.readers.json_text import write_json
from callwall.store import new_id, now
from callwall.store.db.database import Transaction, storable
from callwall.store.settings import served_policy
from callwall.store.tables import AGENT_KEYS, POLICIES, POLICY_VERSIONS, RULE_ID_RANGES
from callwall.store.tables.policies import copy_version, last_rule_id, policies_state

Entry = tuple[int | None, Rule]  # a rule with its id, or None for a new one
_MAX_SUMMARY = 300
_editing: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # spares this process's editors the redoing


class Revision(Struct, frozen=True, kw_only=True):
    base: SavedPolicy | None
    summary: str
    document: Document  # its name and settings
    entries: Sequence[Entry]  # its rules, in the order written
    enabled: bool = True
    is_default: bool = False
    source: str | None = None
    takes_keys_of: str | None = None  # the id of a policy whose keys pass to this one
    follows: Sequence[str] | None = None  # the templates that the document has just taken in; None changes nothing


class PolicyChanges(Struct, frozen=True):
    revisions: Sequence[Revision] = ()
    removals: Sequence[PolicySummary] = ()


class RevisionResult(Struct, frozen=True):
    """What became of one revision."""

    revision: Revision
    changed: bool
    policy: PolicySummary | None  # None for a new policy in a rehearsal


class _Prepared(Struct, frozen=True):
    revision: Revision
    policy_id: str
    version: int
    at: int
    document: Document
    text: str
    stamps: str
    last_new_id: int | None
    changed: bool


class _Overtaken(Exception):
    """A policy changed after the plan was drawn up."""


class _Rehearsed(Exception):
    """Rolls a rehearsal back."""


def revise(base: SavedPolicy, summary: str, **changes: Any) -> Revision:
    """The policy as it stands, but for `changes` to the fields of Revision."""
    unchanged = Revision(
        base=base,
        summary=summary,
        document=base.document,
        entries=entries_of(base),
        enabled=base.enabled,
        is_default=base.is_default,
        source=base.source,
    )
    return structs.replace(unchanged, **changes)


def entries_of(policy: SavedPolicy) -> list[Entry]:
    return [(saved.id, saved.rule) for saved in sorted(policy.rules, key=lambda saved: saved.rule.position)]


def recognised(rules: Iterable[Rule], known: Sequence[SavedRule] = ()) -> list[Entry]:
    """Entries for rules that come from outside. One that is known by its id, label or content keeps that id."""
    written = sorted(rules, key=lambda rule: rule.position)
    entries: list[Entry] = [(None, rule) for rule in written]
    unclaimed = {saved.id: saved for saved in known}
    marks: tuple[tuple[Callable[[SavedRule], Any], Callable[[Rule], Any]], ...] = (
        (lambda saved: saved.rule.id, lambda rule: rule.id),
        (lambda saved: str(saved.id), lambda rule: rule.id),
        (lambda saved: _content(saved.rule), _content),
        (lambda saved: saved.rule.label, lambda rule: rule.label),
    )
    for mark_of_saved, mark_of in marks:
        by_mark = defaultdict(list)
        for saved in reversed(unclaimed.values()):
            by_mark[mark_of_saved(saved)].append(saved.id)
        for index, (rule_id, rule) in enumerate(entries):
            if rule_id is None and unclaimed and (mark := mark_of(rule)) and by_mark[mark]:
                entries[index] = unclaimed.pop(by_mark[mark].pop()).id, rule
    return entries


def same_rule(one: Rule, other: Rule) -> bool:
    return one is other or (one.id == other.id and _content(one) == _content(other))


def _content(rule: Rule) -> bytes:
    """As text, because to Python `true` equals 1."""
    return write_json(rule_data(structs.replace(rule, id=None)))


def stored_text(document: Document, rules: Iterable[Rule]) -> str:
    placed = tuple(structs.replace(rule, position=position) for position, rule in enumerate(rules, 1))
    return write_json(document_data(structs.replace(document, rules=placed))).decode()


@cache
def shipped_text(templates: tuple[str, ...]) -> str:
    """What extending them brings, in this release."""
    return write_json(document_data(read_document({"extends": list(templates), "rules": []}))).decode()


def save_one(actor: Actor, action: str, draw_up: Callable[[], Revision]) -> SavedPolicy:
    (result,) = save(actor, action, lambda: PolicyChanges([draw_up()]))
    assert result.policy is not None
    with actor.reading("developer") as tx:
        return load(tx, result.policy)


def save(
    actor: Actor, action: str, draw_up: Callable[[], PolicyChanges], *, rehearse: bool = False
) -> list[RevisionResult]:
    """`draw_up` may be called more than once. A rehearsal meets every refusal, and keeps nothing."""
    actor.require("developer")
    with _editing[actor.workspace]:
        while True:
            with suppress(_Overtaken):
                return _attempt(actor, action, draw_up, rehearse)


def _attempt(actor: Actor, action: str, draw_up: Callable[[], PolicyChanges], rehearse: bool) -> list[RevisionResult]:
    with actor.reading("developer") as tx:
        state = policies_state(tx, actor.workspace)
        last_id = last_rule_id(tx, actor.workspace)
    plan, prepared = draw_up(), []
    for revision in plan.revisions:
        prepared.append(_prepare(revision, last_id))
        last_id = prepared[-1].last_new_id or last_id
    results = [RevisionResult(each.revision, each.changed, each.revision.base) for each in prepared]
    changed = [each for each in prepared if each.changed]
    if not changed and not plan.removals:
        return results
    details: dict[str, Any] = {}
    with suppress(_Rehearsed), actor.changing("developer", action, details) as tx:
        if policies_state(tx, actor.workspace) != state:
            raise _Overtaken
        former, served = _default(tx, actor), served_policy(tx, actor.workspace)
        logged = [_remove(tx, actor, policy) for policy in plan.removals] + _write_all(tx, actor, changed)
        details |= logged[0] if len(logged) == 1 else {"policies": logged}
        if former and former.id == served and actor.proof != "local":
            _protect_served_file(tx, actor, former)
        if former:
            _protect_followers(tx, actor, former)
        if rehearse:
            raise _Rehearsed
        results = [
            RevisionResult(each.revision, each.changed, find_policy(tx, actor, each.policy_id)) for each in prepared
        ]
    return results


def _default(tx: Transaction, actor: Actor) -> PolicySummary | None:
    return next(iter(summaries(tx, actor, is_default=True, enabled=True)), None)


def _protect_served_file(tx: Transaction, actor: Actor, served: PolicySummary) -> None:
    present = _default(tx, actor)
    if present is None or (present.id, present.source) != (served.id, served.source):
        raise Conflict(
            f"the server was started with `--policy {served.source}`, so `{served.name}` stays the default;"
            " edit that file, or start the server without it",
            code="read_only",
        )


def _protect_followers(tx: Transaction, actor: Actor, former: PolicySummary) -> None:
    """Keys that name no policy follow the default. They never lose it, and a new one does not go unnoticed."""
    keys = AGENT_KEYS.where(tx, workspace=actor.workspace, policy_id=None, revoked_at=None).total()
    present = _default(tx, actor)
    if keys and present is None:
        raise Conflict(
            f"the policy `{former.name}` must stay the enabled default while keys follow it ({keys});"
            " make another policy the default first, or give those keys a policy",
            code="keys_attached",
        )
    if keys and present and present.id != former.id:
        title, text = "Another policy is the default", "It now governs the keys that name no policy."
        facts = {"Before": former.name, "Now": present.name, "Author": actor.name, "Keys": str(keys)}
        queue_notification(tx, actor.workspace, Notification("policy", title, text, facts, "/policies"))


def _prepare(revision: Revision, last_id: int) -> _Prepared:
    base, at = revision.base, now()
    version = base.version + 1 if base else 1
    before = {saved.id: saved for saved in base.rules} if base else {}
    rules, stamps, newest = [], [], last_id
    for rule_id, rule in revision.entries:
        if rule_id is None:
            rule_id = newest = newest + 1
        old = before.get(rule_id)
        # A file's rules stay as written, so that decisions name them alike whichever way the file is loaded.
        if not revision.source and (rule.id is None or rule.id.isdecimal()):
            rule = _with_id(rule, old.rule.id if old else str(rule_id))
        rules.append(rule)
        kept = old if old and same_rule(old.rule, rule) else None
        stamps.append((rule_id, kept.version, kept.updated_at) if kept else (rule_id, version, moment_of(at)))
    text = stored_text(structs.replace(revision.document, name=checked_name(revision.document.name or "")), rules)
    if not revision.source and len(text.encode()) > MAX_BYTES:
        raise PolicyError([Fault(TOO_LARGE)])
    changed = (
        base is None
        or revision.takes_keys_of is not None
        or (revision.follows is not None and list(revision.follows) != (base.follows or []))
        or (revision.enabled, revision.is_default, revision.source) != (base.enabled, base.is_default, base.source)
        or any(changed_in == version for _, changed_in, _ in stamps)
        or text != stored_text(base.document, (rule for _, rule in entries_of(base)))
    )
    policy_id, last_new_id = base.id if base else new_id("pol"), newest if newest > last_id else None
    encoded = msgspec.json.encode(stamps).decode()
    return _Prepared(revision, policy_id, version, at, parse_stored(text), text, encoded, last_new_id, changed)


def _with_id(rule: Rule, rule_id: str | None) -> Rule:
    return rule if rule.id == rule_id else structs.replace(rule, id=rule_id)


def _write_all(tx: Transaction, actor: Actor, changed: Sequence[_Prepared]) -> list[dict[str, Any]]:
    # Names and the default may pass between these policies, so each lets go of both before any takes them.
    for each in changed:
        POLICIES.where(tx, id=each.policy_id).update(name=each.policy_id, is_default=False)
    return [_write(tx, actor, each) for each in changed]


def _write(tx: Transaction, actor: Actor, prepared: _Prepared) -> dict[str, Any]:
    revision, document, policy_id = prepared.revision, prepared.document, prepared.policy_id
    name = document.name or ""
    if summaries(tx, actor, name=name):
        raise Conflict(f"there is already a policy `{name}`", code="name_taken")
    if revision.base and not revision.enabled:
        _refuse_if_attached(find_policy(tx, actor, policy_id), name, "disabled")
    if revision.is_default:
        _unseat_default(tx, actor, name, prepared.at)
    live = {
        "name": name,
        "version": prepared.version,
        "enabled": int(revision.enabled),
        "is_default": int(revision.is_default),
        "file": revision.source,
        "updated_at": prepared.at,
    }
    if revision.follows is not None:
        live["follows"] = write_json(revision.follows).decode() if revision.follows else None
        live["followed"] = shipped_text(tuple(revision.follows)) if revision.follows else None
    if revision.base:
        POLICIES.where(tx, id=policy_id).update(**live)
    else:
        POLICIES.insert(tx, id=policy_id, workspace=actor.workspace, created_at=prepared.at, **live)
    summary = storable(revision.summary[:_MAX_SUMMARY])
    POLICY_VERSIONS.insert(
        tx,
        policy_id=policy_id,
        version=prepared.version,
        author=actor.name,
        summary=summary,
        created_at=prepared.at,
        source=prepared.text,
        rule_stamps=prepared.stamps,
        rule_count=len(document.rules),
        default_verdict=document.default_verdict,
        shadow_mode=document.shadow_mode,
    )
    if revision.takes_keys_of:
        AGENT_KEYS.where(tx, workspace=actor.workspace, policy_id=revision.takes_keys_of).update(policy_id=policy_id)
    if prepared.last_new_id:
        RULE_ID_RANGES.insert(tx, workspace=actor.workspace, last_id=prepared.last_new_id, policy_id=policy_id)
    return {"policy_id": policy_id, "name": name, "version": prepared.version, "summary": summary}


def _unseat_default(tx: Transaction, actor: Actor, successor: str, at: int) -> None:
    """It gets a version too, so that someone who is editing it does not take the default back unawares."""
    for policy in summaries(tx, actor, is_default=True):
        POLICIES.where(tx, id=policy.id).update(is_default=False, version=policy.version + 1, updated_at=at)
        copy_version(tx, policy.id, policy.version, actor.name, f"Gave way to `{successor}` as the default", at)


def _remove(tx: Transaction, actor: Actor, policy: PolicySummary) -> dict[str, Any]:
    """Its versions stay, since events refer to them."""
    _refuse_if_attached(find_policy(tx, actor, policy.id), policy.name, "deleted")
    POLICIES.where(tx, id=policy.id).update(deleted_at=now(), is_default=False)
    return {"policy_id": policy.id, "name": policy.name, "summary": "Deleted"}


def _refuse_if_attached(policy: PolicySummary, name: str, fate: str) -> None:
    if policy.key_count:
        message = f"the policy `{name}` cannot be {fate} while keys are attached to it ({policy.key_count})"
        raise Conflict(f"{message}; move or revoke them first", code="keys_attached")
