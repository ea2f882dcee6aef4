"""Durable state: the database, its secret, the sealed log and the queries over it."""

from callwall.ids import DEFAULT_WORKSPACE, new_id, now
from callwall.store.opening import open_store
from callwall.store.store import Store

__all__ = ["DEFAULT_WORKSPACE", "Store", "new_id", "now", "open_store"]
