"""What the decision API takes beside a call's public fields, and what it answers."""

from typing import Annotated, Any, Literal, Self, get_args

from msgspec import Meta, Struct

from callwall.enforcement.outcome import Outcome
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.guards.finding import Cause, Finding
from callwall.policy.model import STRICTNESS, Severity, Verdict
from callwall.readers.place import KnownLinks, Place

STATUS_OF: dict[Verdict, int] = {"allow": 200, "audit": 200, "sanitize": 200, "pending_approval": 202, "deny": 403}
LINKS_NEEDED = 428
_MAX_REASON = 4096
_CallersCause = Literal["caller", "protocol", "self_protection", "refused", "error"]


class WireFinding(Struct, omit_defaults=True):
    """The decision is at least this strict. With `shadowed`, a policy in shadow mode only reports it."""

    verdict: Verdict
    reason: Annotated[str, Meta(max_length=_MAX_REASON)]
    guard: Annotated[str, Meta(max_length=64)] = ""
    cause: _CallersCause = "caller"
    shadowed: bool = False
    if_masked: bool = False  # how version 0.1.0's hooks say `can_rewrite: false`

    @classmethod
    def of(cls, finding: Finding) -> Self:
        cause: Any = finding.cause if finding.cause in get_args(_CallersCause) else "caller"
        return cls(finding.verdict, finding.reason[:_MAX_REASON], finding.guard, cause, not finding.enforced)


class WirePlace(Struct, omit_defaults=True):
    """Where the tool runs. A caller that can resolve paths gives `links`, empty at first: see status 428."""

    cwd: str | None = None
    root: str | None = None
    home: str | None = None
    tmpdir: str | None = None
    shell: str | None = None
    links: dict[str, str] | None = None
    worktrees: Annotated[tuple[str, ...], Meta(max_length=257)] = ()  # the other checkouts of the repository


class Extras(Struct, omit_defaults=True):
    floor: WireFinding | None = None
    ask: bool = False
    can_rewrite: bool = True
    can_rename: bool = True
    run_made_up: bool = False
    place: WirePlace | None = None
    findings: Annotated[tuple[WireFinding, ...], Meta(max_length=16)] = ()  # each counts as `floor` does

    def complete(self, call: Call) -> None:
        call.can_ask, call.can_rewrite, call.can_rename = self.ask, self.can_rewrite, self.can_rename
        call.run_made_up = self.run_made_up
        if place := self.place:
            links = None if place.links is None else KnownLinks(place.links)
            call.place = Place(place.cwd, place.root, place.home, links, place.tmpdir, place.shell, place.worktrees)
        for each in filter(None, (self.floor, *self.findings)):
            if each.if_masked:
                call.can_rewrite &= STRICTNESS[each.verdict] < STRICTNESS["pending_approval"]
            else:
                call.findings += (Finding(each.verdict, each.reason, each.cause, each.guard, None, not each.shadowed),)


class WireDecision(Struct):
    """`arguments` are what to forward, and `result` what to give the model. `wait_seconds` is the policy's.

    At `egress`, connect only to `addresses`.
    """

    verdict: Verdict
    reason: str
    event_id: str
    seal: str
    cause: Cause = "rule"
    arguments: Any = None
    result: Any = None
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
