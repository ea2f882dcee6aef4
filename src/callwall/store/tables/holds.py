"""Queries about holds, and about the model responses that wait for them."""

from callwall.store.db.database import Database, Row, Transaction
from callwall.store.tables import HOLDS, Rows, Table

# A hold has expired as soon as its time is up, whether or not any process has recorded that yet.
STATES = {
    "pending": "state = 'pending' AND expires_at > ?",
    "approved": "state = 'approved' AND expires_at > ?",
    "expired": "(state = 'expired' OR state IN ('pending', 'approved') AND expires_at <= ?)",
    "rejected": "state = 'rejected' AND ? > 0",
    "used": "state = 'used' AND ? > 0",
}


def holds_in(tx: Transaction, workspace: str, state: str | None, at: int, before: Row | None = None) -> Rows:
    """`before` is the creation time and the id of a hold."""
    rows = HOLDS.where(tx, workspace=workspace)
    rows = rows.narrowed(STATES[state], at) if state else rows
    return rows.narrowed("(created_at, id) < (?, ?)", *before) if before else rows


def most_urgent_holds(tx: Transaction, workspace: str, at: int) -> Rows:
    """The pending ones, by severity and then by how soon they expire."""
    order = "CASE severity WHEN 'critical' THEN 0 WHEN 'high' THEN 1 ELSE 2 END, expires_at, id"
    return holds_in(tx, workspace, "pending", at)._replace(table=Table("holds", order))


def epoch_and_any_reply(database: Database, workspace: str, key_id: str) -> Row | None:
    """And whether any file, or the like, has a known maker."""
    sql = (
        "SELECT epoch, EXISTS (SELECT 1 FROM held_replies WHERE key_id = ?),"
        " EXISTS (SELECT 1 FROM stored_owners WHERE erase_at IS NULL) FROM workspaces WHERE id = ?"
    )
    return database.one(sql, (key_id, workspace))


def reply_to(tx: Transaction, key_id: str, request: str, at: int) -> Row | None:
    """Of the replies that identical requests got, an approved one first."""
    return tx.one(
        "SELECT r.id, content_type, reply_encrypted, hide_usage"
        " FROM held_replies r JOIN holds h ON h.id = r.approval_id"
        " WHERE r.key_id = ? AND request = ? AND erase_at > ? AND state IN ('approved', 'pending', 'rejected')"
        " ORDER BY state, erase_at LIMIT 1",
        (key_id, request, at),
    )
