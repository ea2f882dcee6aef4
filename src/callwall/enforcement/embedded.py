"""Enforcement inside the caller's own process, on the store that the environment names."""

import os

from callwall.enforcement.client import Unavailable
from callwall.enforcement.local import LocalClient
from callwall.enforcement.service import DecisionService
from callwall.engine.policy import Policy
from callwall.store import DEFAULT_WORKSPACE, open_store
from callwall.store.db.database import StoreError

_VARIABLES = ("CALLWALL_HOME", "CALLWALL_DATABASE_URL", "CALLWALL_SECRET")
# Gates on one store share an enforcer, and so their commits.
_latest: dict[tuple[str | None, ...], DecisionService] = {}


def local_gate(policy: Policy, agent: str | None = None, *, migrate: bool = True) -> LocalClient:
    """The store is opened on first use, and tried again at each call until that succeeds."""
    opened: list[DecisionService] = []

    def service() -> DecisionService:
        if not opened:
            opened.append(_shared_enforcer(migrate))
        return opened[0]

    return LocalClient(service, lambda service: service.local_standing(policy, agent, DEFAULT_WORKSPACE))


def _shared_enforcer(migrate: bool) -> DecisionService:
    environment = tuple(map(os.environ.get, _VARIABLES))
    service = _latest.get(environment)
    if service is None or not os.path.isdir(service.store.home):
        try:
            service = DecisionService(open_store(migrate=migrate), unattended=True)
        except StoreError as error:
            raise Unavailable(str(error)) from error
        _latest.clear()
        _latest[environment] = service
    return service
