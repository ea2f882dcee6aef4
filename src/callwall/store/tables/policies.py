"""Queries about saved policies."""

from typing import Any

from callwall.store.db.database import Row, Transaction
from callwall.store.tables import Rows, Table

_CURRENT = Table(
    "policies p JOIN policy_versions v ON v.policy_id = p.id AND v.version = p.version",
    "p.created_at, p.id",
    version="p.version",
    source="p.file",
    created_at="p.created_at",
    updated_by="v.author",
    key_count="(SELECT count(*) FROM agent_keys k WHERE k.policy_id = p.id AND k.revoked_at IS NULL)",
)
_CONTENT = "source, rule_stamps, rule_count, default_verdict, shadow_mode"


def live_policies(tx: Transaction, workspace: str, **columns: Any) -> Rows:
    """Each with its current version. Only for reading."""
    return _CURRENT.where(tx, workspace=workspace, deleted_at=None, **columns)


def policies_state(tx: Transaction, workspace: str) -> Row | None:
    """Differs after any change to any of the workspace's policies."""
    return tx.one("SELECT sum(version), count(deleted_at) FROM policies WHERE workspace = ?", (workspace,))


def last_rule_id(tx: Transaction, workspace: str) -> int:
    return tx.value("SELECT max(last_id) FROM rule_id_ranges WHERE workspace = ?", (workspace,)) or 0


def owner_of_rule(tx: Transaction, workspace: str, rule_id: int) -> str | None:
    sql = "SELECT policy_id FROM rule_id_ranges WHERE workspace = ? AND last_id >= ? ORDER BY last_id LIMIT 1"
    return tx.value(sql, (workspace, rule_id)) or None


def copy_version(tx: Transaction, policy_id: str, version: int, author: str, summary: str, at: int) -> None:
    """As the next version."""
    tx.run(
        f"INSERT INTO policy_versions (policy_id, version, author, summary, created_at, {_CONTENT})"
        f" SELECT policy_id, version + 1, ?, ?, ?, {_CONTENT} FROM policy_versions WHERE policy_id = ? AND version = ?",
        (author, summary, at, policy_id, version),
    )
