"""Periodic jobs, and their two schedulers: a server's, and one beside an embedded client."""

from collections.abc import Callable

from msgspec import Struct

from callwall.store import Store

CHECKPOINT_SECONDS = 60


class PeriodicJob(Struct):
    name: str  # for the server's log
    seconds: float  # between two runs in a server
    run: Callable[[Store], object]
