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

MAX_NUMBER = 2**63 - 1  # of a version or a rule: what a database column holds

_SUMMARIES = """
    SELECT p.id, p.name, p.version, p.enabled, p.is_default, p.file AS source, v.default_verdict, v.shadow_mode,
        v.rule_count, p.created_at, p.updated_at, v.author AS updated_by,
        (SELECT count(*) FROM agent_keys k WHERE k.policy_id = p.id AND k.revoked_at IS NULL) AS key_count
    FROM policies p JOIN policy_versions v ON v.policy_id = p.id AND v.version = p.version
    WHERE p.workspace = ? AND p.deleted_at IS NULL
"""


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


def summaries(tx: Transaction, actor: Actor, condition: str = "", *parameters: str) -> list[PolicySummary]:
    rows = tx.records(f"{_SUMMARIES} {condition} ORDER BY p.created_at, p.id", (actor.workspace, *parameters))
    for row in rows:
        row |= {flag: bool(row[flag]) for flag in ("enabled", "is_default", "shadow_mode")}
        row |= {time: moment_of(row[time]) for time in ("created_at", "updated_at")}
    return [PolicySummary(**row) for row in rows]


def find_policy(tx: Transaction, actor: Actor, policy: str) -> PolicySummary:
    """By id or name."""
    found = summaries(tx, actor, "AND p.id = ?", policy) or summaries(tx, actor, "AND p.name = ?", policy)
    if not found:
        raise NotFound(f"there is no policy `{policy}`")
    return found[0]


def policy_of_rule(tx: Transaction, actor: Actor, rule_id: int) -> PolicySummary:
    """The policy that was given this id. It may since have lost the rule."""
    owner = 0 < rule_id <= MAX_NUMBER and tx.value(
        "SELECT policy_id FROM rule_id_ranges WHERE workspace = ? AND last_id >= ? ORDER BY last_id LIMIT 1",
        (actor.workspace, rule_id),
    )
    found = summaries(tx, actor, "AND p.id = ?", owner) if owner else []
    if not found:
        raise NotFound(f"there is no rule {rule_id}")
    return found[0]


def load(tx: Transaction, policy: PolicySummary, version: int | None = None) -> SavedPolicy:
    """The policy as it is, or with the document that it had at an earlier version."""
    version = policy.version if version is None else version
    row = 0 < version <= MAX_NUMBER and tx.one(
        "SELECT source, rule_stamps, author, created_at FROM policy_versions WHERE policy_id = ? AND version = ?",
        (policy.id, version),
    )
    if not row:
        raise NotFound(f"the policy `{policy.name}` has no version {version}; its newest is {policy.version}")
    document = parse_stored(row[0])
    stamps = msgspec.json.decode(row[1], type=list[tuple[int, int, datetime]])
    stamped = ((rule, stamps[rule.position - 1]) for rule in document.rules)
    of_version = {
        "version": version,
        "default_verdict": document.default_verdict,
        "shadow_mode": document.shadow_mode,
        "rule_count": len(document.rules),
        "updated_by": row[2],
        "updated_at": moment_of(row[3]),
        "document": document,
        "rules": tuple(SavedRule(rule_id, rule, changed_in, at) for rule, (rule_id, changed_in, at) in stamped),
    }
    return SavedPolicy(**msgspec.structs.asdict(policy) | of_version)


@lru_cache(maxsize=16)
def parse_stored(source: str) -> Document:
    """Reads a version's text exactly as enforcement does."""
    return read_document(read_json(source))
