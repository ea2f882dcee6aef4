"""What must be done now and then. Any number of processes may ask at once: each job is done by one of them."""

from msgspec.structs import asdict

from callwall.ids import DAY
from callwall.jobs import CHECKPOINT_SECONDS, PeriodicJob
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store, now
from callwall.store.audit.checkpoints import Checkpoint, last_checkpoint, write_checkpoint
from callwall.store.audit.retention import prune_log
from callwall.store.discovered import FORGET_AFTER
from callwall.store.history import prune_history
from callwall.store.query.rollups import forget_minutes
from callwall.store.settings import read_settings
from callwall.store.tables import DISCOVERED_TOOLS, OUTBOX, WORKSPACES, above, at_most
from callwall.store.tables.jobs import erase_due_rows, take_deleting_lease

_KEEP_FAILED_NOTIFICATIONS = 7 * DAY


def _prune_when_due(store: Store) -> None:
    at = now()
    if due := take_deleting_lease(store, "erase", at, 55):
        erase_due_rows(store, due)
    if due := take_deleting_lease(store, "prune", at, 3600):
        _prune(store, due)


def make_checkpoint(store: Store, workspace: str) -> Checkpoint:
    """Writes it to this machine's file, and queues it for the targets that asked for checkpoints."""
    with store.write() as tx:
        checkpoint = write_checkpoint(store, tx, workspace)
        facts = {"Workspace": workspace, "Seal": checkpoint.seal}
        title = f"The log has {checkpoint.seq} events"
        queue_notification(tx, workspace, Notification("checkpoint", title, facts=facts, data=asdict(checkpoint)))
    return checkpoint


def checkpoint_all(store: Store) -> None:
    """Of each workspace whose log has moved since this machine's last checkpoint."""
    with store.read() as tx:
        heads = WORKSPACES.where(tx, seq=above(0)).tuples("id", "seal")
    for workspace, seal in heads:
        last = last_checkpoint(store, workspace)
        if last is None or last.seal != seal:
            make_checkpoint(store, workspace)


def _prune(store: Store, at: int) -> None:
    prune_history(store, at)
    with store.write() as tx:
        OUTBOX.where(tx, due_at=None, created_at=at_most(at - _KEEP_FAILED_NOTIFICATIONS)).delete()
        DISCOVERED_TOOLS.where(tx, last_seen_at=at_most(at - FORGET_AFTER)).delete()
    for workspace in store.workspaces():
        with store.write() as tx:
            forget_minutes(tx, workspace, at)
            days = read_settings(tx, workspace).retention_days
        if days:
            prune_log(store, workspace, at - days * DAY, "retention")


JOBS = (
    PeriodicJob("writing checkpoints", CHECKPOINT_SECONDS, checkpoint_all),
    PeriodicJob("pruning", 60, _prune_when_due),
)
