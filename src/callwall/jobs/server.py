"""A server's background work. Each kind has a loop of its own, so that a slow one holds up no other."""

import asyncio
import logging
from collections.abc import Callable

from callwall.enforcement.approvals.review import expire_holds
from callwall.jobs.in_process import CHECKPOINT_SECONDS
from callwall.jobs.periodic import checkpoint_all, prune_when_due
from callwall.notifications.sender import deliver_due
from callwall.store import Store, now
from callwall.store.db.database import StoreError
from callwall.store.query.rollups import catch_up, progress
from callwall.store.tables.jobs import take_lease

# Pages catch up by themselves, so this only bounds what they have left to do.
_SUMMARY_SECONDS = 3
_log = logging.getLogger("callwall.maintenance")


async def maintain(store: Store) -> None:
    await asyncio.gather(
        _repeat("sending notifications", 0.25, lambda: deliver_due(store)),
        _repeat("expiring holds", 1, lambda: expire_holds(store, now())),
        _repeat("summarising the log", _SUMMARY_SECONDS, lambda: _summarise(store)),
        _repeat("writing checkpoints", CHECKPOINT_SECONDS, lambda: checkpoint_all(store)),
        _repeat("pruning", 60, lambda: prune_when_due(store, now())),
    )


async def leave_checkpoints(store: Store) -> None:
    try:
        await asyncio.to_thread(checkpoint_all, store)
    except (StoreError, OSError) as error:
        _log.warning("writing checkpoints failed: %s", error)


async def _repeat(name: str, seconds: float, chore: Callable[[], object]) -> None:
    """A failure is logged once, until it changes or ends."""
    told = ""
    while True:
        try:
            await asyncio.to_thread(chore)
            told = ""
        except Exception as error:
            if told != (told := str(error)):
                _log.warning("%s failed: %s", name, error, exc_info=not isinstance(error, StoreError | OSError))
        await asyncio.sleep(seconds)


def _summarise(store: Store) -> None:
    for workspace in store.workspaces():
        with store.read() as tx:
            summarised, last = progress(tx, workspace)
        if summarised < last and take_lease(store, f"summarise {workspace}", now(), _SUMMARY_SECONDS):
            catch_up(store, workspace)
