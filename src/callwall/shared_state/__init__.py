"""What workers keep in the store apart from decisions, as small services that entry points may use.

An entry point holds a `Store` only to hand it to these services.
"""

from callwall.store import Store
from callwall.store.db.database import StoreError

__all__ = ["Store", "StoreError"]
