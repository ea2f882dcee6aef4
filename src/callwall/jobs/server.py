"""A server's scheduler. Each job has a loop of its own, so that a slow one holds up no other."""

import asyncio
import logging

from callwall.jobs import PeriodicJob
from callwall.jobs.periodic import JOBS, checkpoint_all
from callwall.notifications.sender import deliver_due
from callwall.store import Store, now
from callwall.store.db.database import StoreError
from callwall.store.query.rollups import catch_up, progress
from callwall.store.tables.jobs import take_lease

# Pages catch up by themselves, so this only bounds what they have left to do.
_ROLLUP_SECONDS = 3
_log = logging.getLogger("callwall.maintenance")


async def run_jobs(store: Store, *others: PeriodicJob) -> None:
    """With no server, calls start the sender and pages roll the log up, so those two jobs are only here."""
    own = (
        PeriodicJob("sending notifications", 0.25, deliver_due),
        PeriodicJob("rolling up the log", _ROLLUP_SECONDS, _roll_up),
    )
    await asyncio.gather(*(_repeat(store, job) for job in (*own, *others, *JOBS)))


async def leave_checkpoints(store: Store) -> None:
    try:
        await asyncio.to_thread(checkpoint_all, store)
    except (StoreError, OSError) as error:
        _log.warning("writing checkpoints failed: %s", error)


async def _repeat(store: Store, job: PeriodicJob) -> None:
    """A failure is logged once, until it changes or ends."""
    told = ""
    while True:
        try:
            await asyncio.to_thread(job.run, store)
            told = ""
        except Exception as error:
            if told != (told := str(error)):
                _log.warning("%s failed: %s", job.name, error, exc_info=not isinstance(error, StoreError | OSError))
        await asyncio.sleep(job.seconds)


def _roll_up(store: Store) -> None:
    for workspace in store.workspaces():
        with store.read() as tx:
            done, last = progress(tx, workspace)
        if done < last and take_lease(store, f"summarise {workspace}", now(), _ROLLUP_SECONDS):
            catch_up(store, workspace)
