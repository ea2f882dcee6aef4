"""What enforcement answers, and the ways in which it gives no answer."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from callwall.engine.decision import Decision
from callwall.errors import UserError
from callwall.policy.model import Requests, Rule

HoldState = Literal["pending", "approved", "rejected", "expired", "used"]


class Outcome(Struct, gc=False):
    """A decision whose event is committed."""

    decision: Decision
    event_id: str
    seal: str
    approval_id: str | None = None  # the hold that this call waits on, or has just used
    addresses: tuple[str, ...] = ()  # for `egress`: the only ones to connect to
    wait_seconds: float | None = None  # for a held call: the policy's `hold_wait_seconds`

    def as_json(self) -> dict[str, Any]:
        fields = self.decision.as_json()
        fields["event_id"], fields["seal"] = self.event_id, self.seal
        if self.approval_id is not None:
            fields["approval_id"] = self.approval_id
        if self.addresses:
            fields["addresses"] = self.addresses
        if self.wait_seconds is not None:
            fields["wait_seconds"] = self.wait_seconds
        return fields


class RequestRule(Struct, frozen=True):
    """What a proxy must know of a rule on requests: which they are, and whether a reviewer may be shown one."""

    request: Requests
    holds: bool

    @classmethod
    def all_of(cls, rules: Iterable[Rule]) -> "tuple[RequestRule, ...]":
        return tuple(cls(r.request, "pending_approval" in (r.verdict, r.on_doubt)) for r in rules if r.request)


class Unavailable(Exception):
    """The store or the server gave no decision, so the call must not run."""


class Overloaded(Unavailable):
    def __init__(self, limit: int) -> None:
        super().__init__(f"more than {limit} calls are waiting to be logged; try again shortly")


class KeyRevoked(Unavailable):
    def __init__(self, fate: str = "been revoked") -> None:
        super().__init__(f"this agent key has {fate}")


class LinksNeeded(Unavailable):
    """The rules read paths on the caller's machine, and it has not yet said where these lead. Nothing is logged."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__("resolve each of `paths`, add it to `links`, and send the call again")
        self.paths = paths


class UnknownHold(UserError):
    def __init__(self, hold_id: str) -> None:
        super().__init__(f"there is no hold `{hold_id[:80]}`")
