"""Saved policies as they are read from the store. The services check the role before they come here."""

from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.engine.call import moment_of
from callwall.policy.load.documents import read_document
from callwall.policy.model import Document, Rule
from callwall.readers.json_text import read_json
from callwall.store.db.database import Transaction
from callwall.store.tables import POLICY_VERSIONS
from callwall.store.tables.policies import live_policies, owner_of_rule

MAX_NUMBER = 2**63 - 1  # of a version or a rule: what a database column holds


class PolicySummary(Struct, frozen=True):
    id: str
    name: str
    version: int
    enabled: bool
    is_default: bool
    source: str | None  # the file that a read-only policy comes from
    default_verdict: str
    shadow_mode: bool
    rule_count: int
    key_count: int  # live keys that name this policy
    created_at: datetime
    updated_at: datetime
    updated_by: str
    follows: list[str] | None  # the templates whose upgrades it takes in


class SavedRule(Struct, frozen=True):
    """`id` is unique in the workspace, and stays with the rule through edits, moves and reverts."""

    id: int
    rule: Rule
    version: int  # of the policy, when this rule last changed
    updated_at: datetime


class SavedPolicy(PolicySummary, frozen=True):
    document: Document
    rules: tuple[SavedRule, ...]  # in the order in which they are tried

    def rule(self, rule_id: int) -> SavedRule:
        for saved in self.rules:
            if saved.id == rule_id:
                return saved
        raise NotFound(f"the policy `{self.name}` has no rule {rule_id}")


def summaries(tx: Transaction, actor: Actor, **columns: str | bool) -> list[PolicySummary]:
    return live_policies(tx, actor.workspace, **columns).find(PolicySummary)


def find_policy(tx: Transaction, actor: Actor, policy: str) -> PolicySummary:
    """By id or name."""
    found = summaries(tx, actor, id=policy) or summaries(tx, actor, name=policy)
    if not found:
        raise NotFound(f"there is no policy `{policy}`")
    return found[0]


def policy_of_rule(tx: Transaction, actor: Actor, rule_id: int) -> PolicySummary:
    """The policy that was given this id. It may since have lost the rule."""
    owner = 0 < rule_id <= MAX_NUMBER and owner_of_rule(tx, actor.workspace, rule_id)
    found = summaries(tx, actor, id=owner) if owner else []
    if not found:
        raise NotFound(f"there is no rule {rule_id}")
    return found[0]


def load(tx: Transaction, policy: PolicySummary, version: int | None = None) -> SavedPolicy:
    """The policy as it is, or with the document that it had at an earlier version."""
    version = policy.version if version is None else version
    stored = POLICY_VERSIONS.where(tx, policy_id=policy.id, version=version)
    rows = 0 < version <= MAX_NUMBER and stored.tuples("source", "rule_stamps", "author", "created_at")
    if not rows:
        raise NotFound(f"the policy `{policy.name}` has no version {version}; its newest is {policy.version}")
    ((source, rule_stamps, author, created_at),) = rows
    document = parse_stored(source)
    stamps = msgspec.json.decode(rule_stamps, type=list[tuple[int, int, datetime]])
    stamped = ((rule, stamps[rule.position - 1]) for rule in document.rules)
    of_version = {
        "version": version,
        "default_verdict": document.default_verdict,
        "shadow_mode": document.shadow_mode,
        "rule_count": len(document.rules),
        "updated_by": author,
        "updated_at": moment_of(created_at),
        "document": document,
        "rules": tuple(SavedRule(rule_id, rule, changed_in, at) for rule, (rule_id, changed_in, at) in stamped),
    }
    return SavedPolicy(**msgspec.structs.asdict(policy) | of_version)


@lru_cache(maxsize=16)
def parse_stored(source: str) -> Document:
    """Reads a version's text exactly as enforcement does."""
    return read_document(read_json(source))
