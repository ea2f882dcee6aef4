"""One transaction on one workspace, in which jobs finish in order and their events are sealed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct

from callwall.enforcement.caller import CallerContext
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.discovered import Discoveries
from callwall.store.history import StoredHistory


class Job(Protocol):
    """Prepared before any lock is taken. If its transaction fails, it may be applied again."""

    caller: CallerContext

    def apply(self, batch: "Batch") -> Any: ...


class Unprepared(Struct):
    """A job that is yet to be read and judged. Many in a row are quicker than each amid its own request's I/O."""

    caller: CallerContext
    prepare: Callable[[], Job]


class Stale(Exception):
    """The configuration changed after the job was prepared, so nothing was done."""


class Batch:
    def __init__(self, store: Store, tx: Transaction, discoveries: Discoveries, jobs: Sequence[Job], at: int) -> None:
        self.store = store
        self.tx = tx
        self.discoveries = discoveries
        self.at = at
        self.queued_notifications = False
        self._configuration = jobs[-1].caller.configuration
        self.chain = store.chain(tx, self._configuration.workspace)
        self.results = [job.apply(self) for job in jobs]
        discoveries.save(tx, at)
        self.chain.save()

    @cached_property
    def history(self) -> StoredHistory:
        idle_days = self._configuration.settings.history_days
        return StoredHistory(self.store, self.tx, self.chain.workspace, idle_days, self.at)

    def notify(self, notification: Notification) -> None:
        self.queued_notifications |= queue_notification(self.tx, self.chain.workspace, notification)
