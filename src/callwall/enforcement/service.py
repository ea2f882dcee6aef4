"""What the local clients of one store share: callers' contexts, group commit and background jobs."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from callwall.enforcement.approvals.holds import expire_holds
from callwall.enforcement.caller import (
    LOCAL_KEY,
    CallerContext,
    Configuration,
    LivePolicy,
    PolicyCache,
    read_configuration,
)
from callwall.enforcement.commit.batch import Batch
from callwall.enforcement.commit.threads import Committer
from callwall.engine.policy import Policy
from callwall.ids import token_digest
from callwall.jobs import PeriodicJob
from callwall.jobs.in_process import Scheduler
from callwall.store import DEFAULT_WORKSPACE, Store, now
from callwall.store.db.database import StoreError, Transaction
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable_name
from callwall.store.tables import AGENT_KEYS, WORKSPACES

if TYPE_CHECKING:
    from callwall.enforcement.commit.loop import LoopCommits
    from callwall.enforcement.conversations import Judged
    from callwall.enforcement.destinations import Resolver
    from callwall.guards.self_protection import Installation

_EXPIRY = PeriodicJob("expiring holds", 1, lambda store: expire_holds(store, now()))


class DecisionService:
    def __init__(self, store: Store, clock: Callable[[], int] = now, *, unattended: bool = False) -> None:
        """`unattended`: no server runs the jobs, so they are run in the background as calls come."""
        self.store = store
        self.clock = clock
        self.unattended = unattended
        self.on_commit: Callable[[Sequence[Event]], None] | None = None  # called from any thread, for metrics
        self.resolve: Resolver | None = None  # in place of the system's
        self._configurations: dict[str, Configuration] = {}
        self._policies = PolicyCache()
        self.start_afresh()
        _services.add(self)

    def start_afresh(self) -> None:
        """Makes what must not be inherited through a fork: locks, queues and threads."""
        self.loading = threading.Lock()
        self.committer = Committer(self.store, lambda: self.clock(), self._committed)
        self._by_thread = threading.local()
        self.__dict__.pop("judged", None)
        self._scheduler = Scheduler(self.store, _EXPIRY) if self.unattended else None

    @cached_property
    def judged(self) -> "Judged":
        from callwall.enforcement.conversations import Judged

        return Judged()

    def _committed(self, batch: Batch) -> None:
        if self._scheduler:
            self._scheduler.after(batch.at, batch.chain.checkpoint_at, batch.queued_notifications)
        if self.on_commit:
            self.on_commit(batch.chain.events)

    def loop_commits(self) -> "LoopCommits":
        commits: LoopCommits | None = getattr(self._by_thread, "commits", None)
        if commits is None or not commits.loop.is_running():
            from callwall.enforcement.commit import loop as loop_commits

            commits = self._by_thread.commits = loop_commits.LoopCommits(self.committer)
        return commits

    @property
    def queued(self) -> int:
        """How many calls of this thread's event loop wait for a commit."""
        commits: LoopCommits | None = getattr(self._by_thread, "commits", None)
        return commits.queued if commits else 0

    def local_caller(self, policy: Policy, agent: str | None, installation: "Installation") -> CallerContext:
        with self.store.read() as tx:
            configuration = self._configuration(tx, DEFAULT_WORKSPACE)
        document = policy.document
        live = LivePolicy(policy, loggable_name(document.files[0] if document.files else document.name or ""))
        return CallerContext(configuration, live, LOCAL_KEY, "", agent, installation)

    def key_caller(self, token: str) -> CallerContext | None:
        with self.store.read() as tx:
            keys = AGENT_KEYS.where(tx, digest=token_digest(token), revoked_at=None)
            if not (found := keys.tuples("id", "workspace", "name", "agent", "policy_id", "owner", "expires_at")):
                self.store.check_same(tx)
                return None
            key_id, workspace, name, agent, policy_id, owner, expires_at = found[0]
            live = self._policies.governing(tx, workspace, policy_id)
            configuration = self._configuration(tx, workspace)
        return CallerContext(
            configuration, live, key_id, name, agent or None, person=owner or "", expires_at=expires_at
        )

    def _configuration(self, tx: Transaction, workspace: str) -> Configuration:
        epoch = WORKSPACES.where(tx, id=workspace).scalar("epoch")
        if epoch is None:
            raise StoreError(f"there is no workspace `{workspace}`")
        known = self._configurations.get(workspace)
        if known is None or known.epoch != epoch:
            known = self._configurations[workspace] = read_configuration(tx, workspace, epoch)
        return known

    async def run_jobs(self, *others: PeriodicJob) -> None:
        """Runs until cancelled. Every worker and node may run it."""
        from callwall.jobs.server import run_jobs

        await run_jobs(self.store, _EXPIRY, *others)

    def close(self) -> None:
        if self._scheduler:
            self._scheduler.finish()
        self.store.close()


_services: weakref.WeakSet[DecisionService] = weakref.WeakSet()


def _start_afresh() -> None:
    for service in list(_services):
        service.start_afresh()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)
