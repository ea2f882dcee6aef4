"""Enforcement inside the caller's own process, on the store that the environment names."""

import os
from contextlib import suppress
from functools import cached_property

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client.local import LocalClient
from callwall.enforcement.outcome import RequestRule, Unavailable
from callwall.enforcement.service import DecisionService
from callwall.engine.policy import Policy
from callwall.machine import LocalInstallation
from callwall.policy.model import Document
from callwall.store import open_store
from callwall.store.db.database import StoreError

_VARIABLES = ("CALLWALL_HOME", "CALLWALL_DATABASE_URL", "CALLWALL_SECRET")
# Clients on one store share a service, and so their commits.
_latest: dict[tuple[str | None, ...], DecisionService] = {}


class EmbeddedClient(LocalClient):
    def __init__(self, policy: Policy, agent: str | None = None) -> None:
        self._policy, self._agent = policy, agent
        self._replacements = 0

    def use(self, document: Document) -> None:
        """Judges by this policy from the next call on. Raises Unavailable, and is then to be called again."""
        self._policy = Policy(document)
        while self.policy is not self._policy:  # another thread may be reading the old one at this moment
            self.refresh(self.caller)
        self._replacements += 1

    async def current_epoch(self) -> int:
        return await super().current_epoch() + self._replacements

    async def request_rules(self) -> tuple[RequestRule, ...]:
        return RequestRule.all_of(self._policy.request_rules)  # a run can start before its store is opened

    @cached_property
    def service(self) -> DecisionService:  # type: ignore[override]
        """The store is opened on first use, and tried again at each call until that succeeds."""
        environment = tuple(map(os.environ.get, _VARIABLES))
        service = _latest.get(environment)
        if service is None or not os.path.isdir(service.store.home):
            try:
                service = DecisionService(open_store(), unattended=True)
            except StoreError as error:
                raise Unavailable(str(error)) from error
            _latest.clear()
            _latest[environment] = service
        return service

    def _read_caller(self) -> CallerContext:
        return self.service.local_caller(self._policy, self._agent, LocalInstallation(self._policy.document.files))

    def review(self, approval_id: str, approved: bool, reviewer: str, note: str = "") -> None:
        """Passes on an answer that a person gave in the agent's own framework."""
        from callwall.enforcement.approvals.review import AlreadyDecided, MayNotApprove, decide_hold

        # The first decision stands, and an answer that is refused or lost leaves the call held.
        with suppress(AlreadyDecided, MayNotApprove, StoreError):
            decide_hold(self.store, self.workspace, approval_id, approved, reviewer, note)
