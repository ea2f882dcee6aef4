"""Queries about tool pins and the gateway's message queue."""

from callwall.store.db.database import Row, Transaction


def trim_waiting_pins(tx: Transaction, workspace: str, server: str, source: str, tool: str, keep: int) -> None:
    waiting = "FROM mcp_pins WHERE workspace = ? AND server = ? AND source = ? AND tool = ? AND reason != ''"
    sql = f"DELETE {waiting} AND digest NOT IN (SELECT digest {waiting} ORDER BY seen_at DESC LIMIT ?)"
    tx.run(sql, (*(workspace, server, source, tool) * 2, keep))


def put_message(tx: Transaction, address: str, label: str, body: str, expires_at: int, replaces_until: int) -> None:
    tx.run(
        "INSERT INTO mcp_mail (address, label, body_encrypted, expires_at) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (address, label)"
        " DO UPDATE SET body_encrypted = excluded.body_encrypted, expires_at = excluded.expires_at"
        " WHERE mcp_mail.expires_at <= ?",
        (address, label, body, expires_at, replaces_until),
    )


def take_messages(tx: Transaction, address: str, at: int, limit: int) -> list[Row]:
    """Deletes the first ones, and returns the label and the body of each."""
    first = "SELECT label FROM mcp_mail WHERE address = ? AND expires_at > ? ORDER BY label LIMIT ?"
    sql = f"DELETE FROM mcp_mail WHERE address = ? AND label IN ({first}) RETURNING label, body_encrypted"
    return sorted(tx.all(sql, (address, address, at, limit)))
