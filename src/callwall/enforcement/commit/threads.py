"""Group commit: the jobs that are waiting share one transaction, and so one sync of the disk."""

from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock
from typing import Any

from callwall.enforcement.commit.batch import Batch, Job
from callwall.enforcement.outcome import Overloaded, Unavailable
from callwall.store import Store
from callwall.store.db.database import LOCK_TIMEOUT_SECONDS, StoreError
from callwall.store.discovered import Discoveries

MAX_BATCH = 256
MAX_WAITING = 4096

_UNDONE = object()


class Committer:
    def __init__(self, store: Store, clock: Callable[[], int], committed: Callable[[Batch], None]) -> None:
        self.store = store
        self._clock = clock
        self._committed = committed
        self._discoveries = cache(Discoveries)  # one for each workspace
        self._waiting: list[list[Any]] = []  # each a job and its result
        self._turn = Lock()

    def commit(self, jobs: Sequence[Job], timeout: float = LOCK_TIMEOUT_SECONDS) -> list[Any]:
        """Each job's result, or the exception that stands for it. A result is given only once it is durable."""
        workspaces = [job.caller.configuration.workspace for job in jobs]
        if workspaces.count(workspaces[0]) == len(jobs):
            return self._commit_in(workspaces[0], jobs, timeout)
        groups: dict[str, list[Job]] = {}
        for workspace, job in zip(workspaces, jobs, strict=True):
            groups.setdefault(workspace, []).append(job)
        results = {workspace: iter(self._commit_in(workspace, group, timeout)) for workspace, group in groups.items()}
        return [next(results[workspace]) for workspace in workspaces]

    def _commit_in(self, workspace: str, jobs: Sequence[Job], timeout: float) -> list[Any]:
        try:
            with self.store.write(timeout, any(getattr(job, "needs_sync", True) for job in jobs)) as tx:
                batch = Batch(self.store, tx, self._discoveries(workspace), jobs, self._clock())
        except StoreError as error:
            return [error] * len(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [error]
            # One call that cannot be logged must not take the others with it.
            return [self._commit_in(workspace, [job], timeout)[0] for job in jobs]
        self._committed(batch)
        return batch.results

    def submit(self, job: Job) -> Any:
        """Blocks until the job is committed. Whichever thread has the turn commits for all that wait."""
        if len(self._waiting) >= MAX_WAITING:
            raise Overloaded(MAX_WAITING)
        place = [job, _UNDONE]
        self._waiting.append(place)
        while place[1] is _UNDONE:
            with self._turn:
                if place[1] is _UNDONE:
                    self._commit_waiting()
        return place[1]

    def _commit_waiting(self) -> None:
        taken = self._waiting[:MAX_BATCH]
        del self._waiting[: len(taken)]
        results: list[Any] = [Unavailable("the commit was interrupted")] * len(taken)
        try:
            results = self.commit([job for job, _ in taken])
        finally:
            for place, result in zip(taken, results, strict=True):
                place[1] = result


def refusal_for(error: Exception) -> Unavailable:
    if isinstance(error, Unavailable):
        return error
    # Another error's message could quote the arguments.
    told = str(error) if isinstance(error, StoreError) else f"the call could not be logged ({type(error).__name__})"
    refusal = Unavailable(told)
    refusal.__cause__ = error
    return refusal
