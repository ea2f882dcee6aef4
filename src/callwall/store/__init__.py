"""Durable state: the database, its secret, the sealed log and the queries over it.

The store itself loads on first use, so that finding its home costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from callwall.ids import DEFAULT_WORKSPACE, new_id, now

if TYPE_CHECKING:
    from callwall.store.opening import open_store
    from callwall.store.store import Store

__all__ = ["DEFAULT_WORKSPACE", "Store", "new_id", "now", "open_store"]

_MODULES = {"Store": "store", "open_store": "opening"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'callwall.store' has no attribute {name!r}")
    return getattr(import_module(f"callwall.store.{_MODULES[name]}"), name)
