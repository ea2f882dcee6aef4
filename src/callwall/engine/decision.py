"""What the engine answers."""

from typing import Any, Literal

from msgspec import Struct, structs

from callwall.guards.finding import Cause
from callwall.policy.model import Rule, Severity, Verdict

GOES_AHEAD = frozenset({"allow", "audit", "sanitize"})
# For the agent, which would otherwise take the result for that of the call it made.
MASKED_NOTICE = (
    "callwall masked sensitive data in this call's arguments: the tool got a placeholder, not the value that was sent."
)


class TraceStep(Struct, frozen=True):
    """What became of one rule in a dry run."""

    rule: str
    position: int
    outcome: Literal["fired", "doubt", "shadow", "passed"]
    why: str
    covers_tool: bool = True


class Decision(Struct, frozen=True, gc=False):
    verdict: Verdict
    reason: str
    cause: Cause = "error"
    arguments: Any = None  # to forward: the object, after masking, or malformed text as it came
    logged: Any = None  # to log: masked even where `arguments` cannot be
    rule: str | None = None
    severity: Severity | None = None
    deciding_rule: Rule | None = None
    fired: tuple[Rule, ...] = ()  # every rule that matched, shadowed and doubtful ones included
    would_verdict: Verdict | None = None
    excess: int = 0  # micro-cents over the cap
    guard: str | None = None
    masked: bool = False  # whether `arguments`, or `result`, differ from what was sent
    shadowed: bool = False  # the policy's shadow mode turned the verdict into `audit`
    reviewed: bool = False  # the call was held, and a reviewer has answered
    public_reason: str | None = None  # where `reason` quotes the arguments
    trace: list[TraceStep] | None = None
    result: Any = None  # of a result or a prompt, what to give the model: as it came, masked, or a notice if denied

    @property
    def approvers(self) -> list[str] | None:
        """Those whom every enforced rule that matched and has approvers names. None if no such rule has any."""
        named = [{*map(str.lower, rule.approvers)} for rule in self.fired if rule.approvers and not rule.shadow]
        return sorted(set.intersection(*named)) if named else None

    @property
    def goes_ahead(self) -> bool:
        return self.verdict in GOES_AHEAD

    @property
    def held(self) -> bool:
        return self.verdict == "pending_approval"

    @property
    def needs_reviewer(self) -> bool:
        """Whether it is a hold that the agent's own user may not answer."""
        return self.held and any((rule.reviewer or rule.approvers) and not rule.shadow for rule in self.fired)

    def as_json(self) -> dict[str, Any]:
        """The public JSON form."""
        fields = {
            "verdict": self.verdict,
            "reason": self.reason,
            "cause": self.cause,
            "rule": self.rule,
            "guard": self.guard,
            "severity": self.severity,
            "would_verdict": self.would_verdict,
            "arguments": self.arguments,
            "masked": self.masked,
        }
        if self.result is not None:
            fields["result"] = self.result
        if self.trace is not None:
            fields["trace"] = [structs.asdict(step) for step in self.trace]
        return fields
