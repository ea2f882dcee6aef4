"""Queries about users and their credentials."""

from callwall.store.db.database import Row, Transaction
from callwall.store.tables import USERS


def credential_holder(tx: Transaction, digest: str, kind: str, at: int) -> Row | None:
    """The workspace's id and name; the user's name, role and id; and how they proved who they are."""
    return tx.one(
        "SELECT w.id, w.name, u.name, u.role, u.id, CASE c.kind WHEN 'session' THEN c.name ELSE c.kind END"
        " FROM credentials c JOIN users u ON u.id = c.user_id JOIN workspaces w ON w.id = u.workspace"
        " WHERE c.digest = ? AND c.kind = ? AND (c.expires_at IS NULL OR c.expires_at > ?)",
        (digest, kind, at),
    )


def bind_subject(tx: Transaction, user_id: str, subject: str) -> bool:
    """False if the user is bound to another."""
    user = USERS.where(tx, id=user_id).narrowed("(oidc_subject IS NULL OR oidc_subject = ?)", subject)
    return user.update(oidc_subject=subject) > 0


def count_attempt(tx: Transaction, subject: str, expires_at: int) -> Row:
    """The attempts so far, and when they are forgotten."""
    return tx.all(
        "INSERT INTO sign_in_attempts (subject, attempts, expires_at) VALUES (?, 1, ?)"
        " ON CONFLICT (subject) DO UPDATE SET attempts = sign_in_attempts.attempts + 1"
        " RETURNING attempts, expires_at",
        (subject, expires_at),
    )[0]


def uncount_attempt(tx: Transaction, subject: str) -> None:
    tx.run("UPDATE sign_in_attempts SET attempts = attempts - 1 WHERE subject = ?", (subject,))
