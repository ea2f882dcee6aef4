"""What must be done now and then. Any number of processes may ask at once: each chore is done by one of them."""

from callwall.enforcement.approvals.review import expire_holds
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store, now
from callwall.store.audit.checkpoints import Checkpoint, last_checkpoint, write_checkpoint
from callwall.store.audit.retention import prune_log
from callwall.store.discovered import FORGET_AFTER
from callwall.store.history import prune_history
from callwall.store.query.rollups import forget_minutes
from callwall.store.settings import read_settings
from callwall.store.tokens import DAY, SECOND

_KEEP_FAILED_NOTIFICATIONS = 7 * DAY


def do_chores(store: Store) -> None:
    expire_holds(store, now())
    checkpoint_all(store)
    prune_when_due(store, now())


def prune_when_due(store: Store, at: int) -> None:
    if take_lease(store, "erase", at, 55):
        _erase_due_rows(store, at)
    if take_lease(store, "prune", at, 3600):
        _prune(store, at)


def take_lease(store: Store, name: str, at: int, seconds: int) -> bool:
    """True for one caller in each period, across all processes and nodes."""
    with store.read() as tx:
        if tx.one("SELECT 1 FROM leases WHERE name = ? AND until > ?", (name, at)):
            return False
    with store.write() as tx:
        return (
            tx.run(
                "INSERT INTO leases (name, until) VALUES (?, ?)"
                " ON CONFLICT (name) DO UPDATE SET until = excluded.until WHERE leases.until <= ?",
                (name, at + seconds * SECOND, at),
            )
            > 0
        )


def make_checkpoint(store: Store, workspace: str) -> Checkpoint:
    """Writes it to this machine's file, and queues it for the targets that asked for checkpoints."""
    with store.write() as tx:
        checkpoint = write_checkpoint(store, tx, workspace)
        facts = {"Workspace": workspace, "Seal": checkpoint.seal}
        title = f"The log has {checkpoint.seq} events"
        queue_notification(tx, workspace, Notification("checkpoint", title, facts=facts, data=checkpoint.as_json()))
    return checkpoint


def checkpoint_all(store: Store) -> None:
    """Of each workspace whose log has moved since this machine's last checkpoint."""
    with store.read() as tx:
        heads = tx.all("SELECT id, seal FROM workspaces WHERE seq > 0")
    for workspace, seal in heads:
        last = last_checkpoint(store, workspace)
        if last is None or last.seal != seal:
            make_checkpoint(store, workspace)


def _erase_due_rows(store: Store, at: int) -> None:
    """A table that has a column `erase_at` loses each row at that time."""
    with store.read() as tx:
        tables = [table for table in tx.tables() if "erase_at" in tx.columns(table)]
        due = [table for table in tables if tx.one(f"SELECT 1 FROM {table} WHERE erase_at <= ? LIMIT 1", (at,))]
    for table in due:
        with store.write() as tx:
            tx.run(f"DELETE FROM {table} WHERE erase_at <= ?", (at,))


def _prune(store: Store, at: int) -> None:
    prune_history(store, at)
    with store.write() as tx:
        tx.run("DELETE FROM outbox WHERE due_at IS NULL AND created_at < ?", (at - _KEEP_FAILED_NOTIFICATIONS,))
        tx.run("DELETE FROM discovered_tools WHERE last_seen_at < ?", (at - FORGET_AFTER,))
    for workspace in store.workspaces():
        with store.write() as tx:
            forget_minutes(tx, workspace, at)
            days = read_settings(tx, workspace).retention_days
        if days:
            prune_log(store, workspace, at - days * DAY, "retention")
