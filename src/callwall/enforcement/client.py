"""What an entry point sees of enforcement. The embedded store and a remote server both answer to it."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.engine.decision import Decision

HoldState = Literal["pending", "approved", "rejected", "expired", "used"]


class Unavailable(Exception):
    """The store or the server gave no decision, so the call must not run."""


class Outcome(Struct, gc=False):
    """A decision whose event is committed."""

    decision: Decision
    event_id: str
    seal: str
    approval_id: str | None = None  # the hold that this call waits on, or has just used
    addresses: tuple[str, ...] = ()  # for `egress`: the only ones to connect to

    def as_json(self) -> dict[str, Any]:
        fields = self.decision.as_json()
        fields["event_id"] = self.event_id
        fields["seal"] = self.seal
        if self.approval_id:
            fields["approval_id"] = self.approval_id
        if self.addresses:
            fields["addresses"] = self.addresses
        return fields


class Client(Protocol):
    """One caller's way to enforcement. Every method may raise Unavailable."""

    def judge(
        self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None, ask: bool = False
    ) -> Outcome:
        """Decide, hold or redeem, and log. With `ask`, the agent asks its own user and no hold is opened."""

    async def judge_async(
        self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None
    ) -> Outcome: ...

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        """Returns as soon as the hold is no longer pending, or when the time is up."""

    async def wait_async(self, approval_id: str, seconds: float) -> HoldState: ...
