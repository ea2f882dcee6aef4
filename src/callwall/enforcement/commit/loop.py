"""Group commit for an event loop.

A quick SQLite commit runs on the loop itself, since a thread would wait for the interpreter's lock at each statement.
Whatever may wait (PostgreSQL, a store that another writer holds, a slow disk) goes to a thread.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from callwall.enforcement.commit.batch import Job, Unprepared
from callwall.enforcement.commit.threads import MAX_BATCH, MAX_WAITING, Committer
from callwall.enforcement.outcome import Overloaded
from callwall.store.db.database import Busy, StoreError

MAX_READING = 1024
# Reading is bound to one core however many threads there are. These are so that a call shares that core with the slow
# ones ahead of it, instead of waiting for their end.
_READING_THREADS = 64
_ENOUGH_FOR_A_SYNC = 64
_LOOP_TIMEOUT_SECONDS = 0.003
_STEADY_SECONDS, _STEADY_JOBS = 0.02, 16
_SLOW_DISK_SECONDS = 0.005
_WORK_SECONDS = 0.0002  # what a job may take of a commit's time and not count as waiting
_SECONDS_OFF_THE_LOOP = 1.0

_Waiting = tuple[Job, "asyncio.Future[Any]"]


class LoopCommits:
    def __init__(self, committer: Committer) -> None:
        self.loop = asyncio.get_running_loop()
        self._committer = committer
        self._waiting: list[tuple[Job | Unprepared, asyncio.Future[Any]]] = []
        self._active = False
        self._lone = False  # whether no other job came during the last one's commit
        self._thread = ThreadPoolExecutor(1, "callwall-commit")
        # Threads of their own, so that slow parsing cannot starve the loop's default ones.
        self._readers = ThreadPoolExecutor(_READING_THREADS, "callwall-read")
        self._reading = 0
        self._streak, self._streak_at = 0, 0.0
        self._usual_wait = 0.0
        self._off_loop_until = 0.0 if committer.store.database.embedded else float("inf")

    def submit(self, job: Job | Unprepared, *, bounded: bool = True) -> "asyncio.Future[Any]":
        """The future's result is the job's, or the exception that stands for it."""
        if bounded and len(self._waiting) >= MAX_WAITING:
            raise Overloaded(MAX_WAITING)
        future = self.loop.create_future()
        self._waiting.append((job, future))
        self._lone = not self._active
        if not self._active:
            self._active = True
            self.loop.call_soon(self._gather, len(self._waiting))
        return future

    def commit(self, job: Job | Unprepared) -> "asyncio.Future[Any]":
        """For a job whose caller waits. While they come one at a time, each is committed at once.

        That is one in a turn of the loop: others that come in the same turn share a commit, which ends the habit.
        """
        if time.monotonic() < self._off_loop_until:
            return self.submit(job.prepare() if isinstance(job, Unprepared) else job)  # while the thread waits
        if self._active or not self._lone:
            return self.submit(job)
        future = self.loop.create_future()
        self._active = True
        self.loop.call_soon(self._continue)
        taken = _prepared([*self._waiting, (job, future)])
        self._waiting = [*self._commit_here(taken)] if taken else []
        return future

    def submit_unhurried(self, job: Job) -> "asyncio.Future[Any]":
        """For a job that nobody waits for. In a steady stream of them, each shares the next call's commit."""
        at = time.monotonic()
        self._streak, self._streak_at = self._streak + 1 if at - self._streak_at < _STEADY_SECONDS else 0, at
        if self._active or self._streak < _STEADY_JOBS:
            return self.submit(job, bounded=False)
        self._waiting.append((job, future := self.loop.create_future()))
        self.loop.call_later(_STEADY_SECONDS, self._wake, future)
        return future

    def _wake(self, future: "asyncio.Future[Any]") -> None:
        if not future.done() and not self._active:
            self._continue()

    def _gather(self, seen: int) -> None:
        """While calls keep coming, a sync waits for them. A lone call waits for nothing."""
        waiting = len(self._waiting)
        if seen < waiting < _ENOUGH_FOR_A_SYNC:
            # Two turns: one for the loop to read a request, and one for its task to get here.
            self.loop.call_soon(self.loop.call_soon, self._gather, waiting)
        else:
            self._flush()

    async def prepare(self, make_job: Callable[[], Job]) -> Job:
        """In a thread, for a call so large that reading it would keep the loop."""
        if self._reading >= MAX_READING:
            raise Overloaded(MAX_READING)
        self._reading += 1
        try:
            return await self.loop.run_in_executor(self._readers, make_job)
        finally:
            self._reading -= 1

    @property
    def queued(self) -> int:
        return len(self._waiting) + self._reading

    async def drain(self) -> None:
        while self._active or self._waiting or self._reading:
            await asyncio.sleep(0.005)

    def _flush(self) -> None:
        taken = _prepared(self._waiting[:MAX_BATCH])
        del self._waiting[:MAX_BATCH]
        if taken and time.monotonic() >= self._off_loop_until:
            taken = self._commit_here(taken)
        if not taken:
            self._continue()
            return
        try:
            done = self.loop.run_in_executor(self._thread, self._committer.commit, [job for job, _ in taken])
        except RuntimeError as error:  # the interpreter is shutting down
            self._finish(taken, [error] * len(taken))
        else:
            done.add_done_callback(lambda _: self._finish(taken, done.result()))

    def _commit_here(self, taken: list[_Waiting]) -> list[_Waiting]:
        """Returns the jobs that would have had to wait."""
        started = time.monotonic()
        results = self._committer.commit([job for job, _ in taken], _LOOP_TIMEOUT_SECONDS)
        ended = time.monotonic()
        self._usual_wait += (ended - started - len(taken) * _WORK_SECONDS - self._usual_wait) / 8
        if self._usual_wait > _SLOW_DISK_SECONDS:
            self._usual_wait, self._off_loop_until = _SLOW_DISK_SECONDS, ended + _SECONDS_OFF_THE_LOOP
        postponed = []
        for entry, result in zip(taken, results, strict=True):
            if type(result) is Busy:
                postponed.append(entry)
            else:
                entry[1].set_result(result)
        return postponed

    def _finish(self, taken: list[_Waiting], results: list[Any]) -> None:
        futures = [future for _, future in taken]
        if all(isinstance(result, StoreError) for result in results):
            # The store is down. Those behind would each wait as long again, only to learn the same.
            workspace = taken[0][0].caller.configuration.workspace
            futures += [future for job, future in self._waiting if job.caller.configuration.workspace == workspace]
            results = results + [results[0]] * (len(futures) - len(results))
        for future, result in zip(futures, results, strict=True):
            if not future.done():
                future.set_result(result)
        self._continue()

    def _continue(self) -> None:
        self._active = bool(self._waiting)
        if self._active:
            self.loop.call_soon(self._flush)


def _prepared(waiting: list[tuple[Job | Unprepared, "asyncio.Future[Any]"]]) -> list[_Waiting]:
    taken = []
    for job, future in waiting:
        if not future.done():  # a caller that has left must not use up an approval or a budget
            try:
                taken.append((job.prepare() if isinstance(job, Unprepared) else job, future))
            except Exception as error:
                future.set_exception(error)
    return taken
