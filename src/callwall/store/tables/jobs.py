"""Queries for periodic work."""

from callwall.ids import SECOND
from callwall.store.clock import SKEW
from callwall.store.db.database import Transaction
from callwall.store.store import Store
from callwall.store.tables import Table, at_most


def take_lease(store: Store, name: str, at: int, seconds: int) -> bool:
    """True for one caller in each period, across all processes and nodes. One taken under a wrong clock is void."""
    until = at + seconds * SECOND
    with store.read() as tx:
        if tx.one("SELECT 1 FROM leases WHERE name = ? AND until > ? AND until <= ?", (name, at, until + SKEW)):
            return False
    sql = "INSERT INTO leases VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET until = excluded.until"
    with store.write() as tx:
        return tx.run(f"{sql} WHERE leases.until <= ? OR leases.until > ?", (name, until, at, until + SKEW)) > 0


def take_deleting_lease(store: Store, name: str, at: int, seconds: int) -> int | None:
    """The time by which to delete what is old, for the caller that gets the lease.

    After a leap, which may be a pause or a wrong clock, that is the time of the turn before. The next turn tells.
    """
    with store.read() as tx:
        ended: int = tx.value("SELECT until FROM leases WHERE name = ?", (name,)) or at
    if not take_lease(store, name, at, seconds):
        return None
    return at if at <= ended + SKEW else ended - seconds * SECOND


def erase_due_rows(store: Store, at: int) -> None:
    """A table that has a column `erase_at` loses each row at that time."""
    with store.read() as tx:
        tables = [Table(name) for name in tx.tables() if "erase_at" in tx.columns(name)]
        due = [table for table in tables if table.where(tx, erase_at=at_most(at)).exists()]
    for table in due:
        with store.write() as tx:
            table.where(tx, erase_at=at_most(at)).delete()


def waiting_targets(tx: Transaction) -> list[str]:
    """What is queued for a paused target waits until it is resumed."""
    paused = "SELECT id FROM notice_targets WHERE enabled = 0"
    sql = f"SELECT DISTINCT target_id FROM outbox WHERE due_at IS NOT NULL AND target_id NOT IN ({paused})"
    return [target for (target,) in tx.all(sql)]
