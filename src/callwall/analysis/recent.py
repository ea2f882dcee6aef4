"""The newest part of the log, so that an analysis costs the same however long the log is."""

from collections.abc import Iterator

from callwall.store import Store
from callwall.store.log.events import Event
from callwall.store.query.search import EventFilter, iter_events
from callwall.store.tables import WORKSPACES


def log_length(store: Store, workspace: str) -> int:
    with store.read() as tx:
        return int(WORKSPACES.where(tx, id=workspace).scalar("seq"))


def last_entries(store: Store, workspace: str, count: int, *, agent: str | None = None) -> Iterator[Event]:
    """Oldest first."""
    after = max(log_length(store, workspace) - count, 0)
    return iter_events(store, workspace, EventFilter(after=after, agent=agent))
