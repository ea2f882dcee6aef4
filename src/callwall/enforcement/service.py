"""The enforcement service that every entry point uses: it turns a key into a gate, and commits what gates decide."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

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
from callwall.enforcement.local import LocalClient
from callwall.enforcement.refusals import KeyRevoked
from callwall.engine.policy import Policy
from callwall.ids import AGENT_KEY, token_digest
from callwall.jobs.in_process import Scheduler
from callwall.store import DEFAULT_WORKSPACE, Store, now
from callwall.store.db.database import StoreError, Transaction
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable_name

if TYPE_CHECKING:
    from callwall.enforcement.commit.loop import LoopCommits

_MAX_GATES = 10_000


class _Process:
    """What must not be inherited through a fork: locks, queues and threads."""

    def __init__(self, service: "DecisionService") -> None:
        self.loading = threading.Lock()
        self.by_thread = threading.local()
        self.scheduler = Scheduler(service.store) if service.unattended else None
        self.committer = Committer(service.store, lambda: service.clock(), self._committed)
        self._service = service

    def _committed(self, batch: Batch) -> None:
        if self.scheduler:
            self.scheduler.after(batch)
        if self._service.on_commit:
            self._service.on_commit(batch.chain.events)


class DecisionService:
    def __init__(self, store: Store, clock: Callable[[], int] = now, *, unattended: bool = False) -> None:
        """`unattended`: nothing runs `run_jobs`, so jobs are run in the background as calls come."""
        self.store = store
        self.clock = clock
        self.unattended = unattended
        self.on_commit: Callable[[Sequence[Event]], None] | None = None  # called from any thread, for metrics
        self.process = _Process(self)
        self._gates: dict[str, LocalClient] = {}
        self._configurations: dict[str, Configuration] = {}
        self._policies = PolicyCache()
        _enforcers.add(self)

    def loop_commits(self) -> "LoopCommits":
        process = self.process
        commits: LoopCommits | None = getattr(process.by_thread, "commits", None)
        if commits is None or not commits.loop.is_running():
            from callwall.enforcement.commit import loop as loop_commits

            commits = process.by_thread.commits = loop_commits.LoopCommits(process.committer)
        return commits

    @property
    def queued(self) -> int:
        """How many calls of this thread's event loop wait for a commit."""
        commits: LoopCommits | None = getattr(self.process.by_thread, "commits", None)
        return commits.queued if commits else 0

    def authenticate(self, token: str) -> LocalClient | None:
        """The gate of an agent key. If the key is revoked later, that gate raises KeyRevoked."""
        client = self._gates.get(token)
        if client is None and token.startswith(AGENT_KEY):
            client = LocalClient(lambda: self, lambda _: self._key_standing(token))
            try:
                client.refresh()
            except KeyRevoked:
                return None
            if len(self._gates) >= _MAX_GATES:
                self._gates.clear()
            client = self._gates.setdefault(token, client)  # a key's first requests may come together
        return client

    async def authenticate_async(self, token: str) -> LocalClient | None:
        if client := self._gates.get(token):
            return client
        import asyncio

        return await asyncio.to_thread(self.authenticate, token)

    def local_gate(self, policy: Policy, agent: str | None = None, workspace: str = DEFAULT_WORKSPACE) -> LocalClient:
        return LocalClient(lambda: self, lambda _: self.local_standing(policy, agent, workspace))

    def local_standing(self, policy: Policy, agent: str | None, workspace: str) -> CallerContext:
        with self.store.read() as tx:
            configuration = self._configuration(tx, workspace)
        document = policy.document
        live = LivePolicy(policy, loggable_name(document.files[0] if document.files else document.name or ""))
        return CallerContext(configuration, live, LOCAL_KEY, "", agent, trusts_names=True)

    def _key_standing(self, token: str) -> CallerContext:
        with self.store.read() as tx:
            key = tx.one(
                "SELECT id, workspace, name, agent, policy_id FROM agent_keys WHERE digest = ? AND revoked_at IS NULL",
                (token_digest(token),),
            )
            if key is None:
                self._gates.pop(token, None)
                raise KeyRevoked
            key_id, workspace, name, agent, policy_id = key
            live = self._policies.governing(tx, workspace, policy_id)
            return CallerContext(self._configuration(tx, workspace), live, key_id, name, agent or None)

    def _configuration(self, tx: Transaction, workspace: str) -> Configuration:
        epoch = tx.value("SELECT epoch FROM workspaces WHERE id = ?", (workspace,))
        if epoch is None:
            raise StoreError(f"there is no workspace `{workspace}`")
        known = self._configurations.get(workspace)
        if known is None or known.epoch != epoch:
            known = self._configurations[workspace] = read_configuration(tx, workspace, epoch)
        return known

    def send_notifications(self) -> None:
        """Says that the outbox has something new. A server's `run_jobs` finds that out by itself."""
        if scheduler := self.process.scheduler:
            scheduler.send_notifications()

    async def run_jobs(self) -> None:
        """Runs until cancelled. Every worker and node may run it."""
        from callwall.jobs.server import run_jobs

        await run_jobs(self.store)

    async def drain(self) -> None:
        """Waits for queued commits, and leaves a checkpoint."""
        from callwall.jobs.server import leave_checkpoints

        await self.loop_commits().drain()
        await leave_checkpoints(self.store)

    def close(self) -> None:
        if scheduler := self.process.scheduler:
            scheduler.finish()
        self.store.close()


_enforcers: weakref.WeakSet[DecisionService] = weakref.WeakSet()


def _start_afresh() -> None:
    for service in list(_enforcers):
        service.process = _Process(service)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)
