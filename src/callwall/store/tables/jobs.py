"""Queries for periodic work."""

from callwall.ids import SECOND
from callwall.store.db.database import Transaction
from callwall.store.store import Store
from callwall.store.tables import Table, at_most


def take_lease(store: Store, name: str, at: int, seconds: int) -> bool:
    """True for one caller in each period, across all processes and nodes."""
    with store.read() as tx:
        if tx.one("SELECT 1 FROM leases WHERE name = ? AND until > ?", (name, at)):
            return False
    sql = "INSERT INTO leases VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET until = excluded.until"
    with store.write() as tx:
        return tx.run(f"{sql} WHERE leases.until <= ?", (name, at + seconds * SECOND, at)) > 0


def erase_due_rows(store: Store, at: int) -> None:
    """A table that has a column `erase_at` loses each row at that time."""
    with store.read() as tx:
        tables = [Table(name) for name in tx.tables() if "erase_at" in tx.columns(name)]
        due = [table for table in tables if table.where(tx, erase_at=at_most(at)).exists()]
    for table in due:
        with store.write() as tx:
            table.where(tx, erase_at=at_most(at)).delete()


def waiting_targets(tx: Transaction) -> list[str]:
    return [target for (target,) in tx.all("SELECT DISTINCT target_id FROM outbox WHERE due_at IS NOT NULL")]
