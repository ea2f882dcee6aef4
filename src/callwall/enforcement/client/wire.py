"""What the decision API takes beside a call's public fields, and what it answers."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from callwall.enforcement.outcome import Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.guards.finding import Cause, Finding
from callwall.policy.model import STRICTNESS, Severity, Verdict
from callwall.readers.place import KnownLinks, Place

STATUS_OF: dict[Verdict, int] = {"allow": 200, "audit": 200, "sanitize": 200, "pending_approval": 202, "deny": 403}
LINKS_NEEDED = 428
MAX_FLOOR_TEXT = 4096


class WireFloor(Struct, omit_defaults=True):
    """The decision is at least this strict."""

    verdict: Verdict
    reason: Annotated[str, Meta(max_length=MAX_FLOOR_TEXT)]
    guard: Annotated[str, Meta(max_length=64)] = ""
    cause: Literal["caller", "protocol", "self_protection", "refused", "configuration"] = "caller"
    shadowed: bool = False  # whether the policy's shadow mode turns it into a report
    if_masked: bool = False  # how version 0.1.0's hooks say `can_rewrite: false`


class WirePlace(Struct, omit_defaults=True):
    cwd: str | None = None
    root: str | None = None
    home: str | None = None
    tmpdir: str | None = None
    links: dict[str, str] | None = None  # given, even empty, by a caller that can say where a path leads


class Extras(Struct, omit_defaults=True):
    floor: WireFloor | None = None
    ask: bool = False
    can_rewrite: bool = True
    can_rename: bool = True
    run_made_up: bool = False
    place: WirePlace | None = None

    def complete(self, call: Call) -> None:
        call.can_ask, call.can_rewrite, call.can_rename = self.ask, self.can_rewrite, self.can_rename
        call.run_made_up = self.run_made_up
        if place := self.place:
            links = None if place.links is None else KnownLinks(place.links)
            call.place = Place(place.cwd, place.root, place.home, links, place.tmpdir)
        if (floor := self.floor) and floor.if_masked:
            call.can_rewrite &= STRICTNESS[floor.verdict] < STRICTNESS["pending_approval"]
        elif floor:
            call.findings = (
                Finding(floor.verdict, floor.reason, floor.cause, floor.guard, enforced=not floor.shadowed),
            )


class WireDecision(Struct):
    verdict: Verdict
    reason: str
    event_id: str
    seal: str
    cause: Cause = "rule"
    arguments: Any = None
    rule: str | None = None
    guard: str | None = None
    severity: Severity | None = None
    would_verdict: Verdict | None = None
    masked: bool = False
    approval_id: str | None = None
    addresses: tuple[str, ...] = ()
    wait_seconds: float | None = None

    def as_outcome(self) -> Outcome:
        decision = Decision(**{name: getattr(self, name) for name in self.__struct_fields__ if name in _DECIDED})
        return Outcome(decision, self.event_id, self.seal, self.approval_id, self.addresses, self.wait_seconds)


_DECIDED = frozenset(Decision.__struct_fields__)
