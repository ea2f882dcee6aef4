"""What a guard, the workspace or an entry point reports about a call. A finding can only raise its verdict."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from callwall.policy.model import Severity, Verdict

if TYPE_CHECKING:
    from callwall.readers.secrets import Masker

# Why a call got its verdict. Code branches on this, never on a reason's text.
Cause = Literal[
    "rule",
    "cap",  # a `cap_cost` rule whose cap the call would pass
    "default",
    "guard",
    "self_protection",
    "skill",
    "suspension",
    "configuration",  # the caller's policy is missing or unreadable
    "earlier_denial",  # the policy has already denied the tool's offer, or the destination's name
    "protocol",  # the entry point could not pass the call on as it came
    "caller",  # the decision API's `floor`
    "unresolved",  # the destination has no address
    "refused",  # past a limit, or not a call that every parser reads alike
    "reply",  # a rule that reads history, supposing that the earlier calls of a held reply go ahead
    "hold_limit",
    "project",  # the project's own policy, which tightens the server's
    "no_reviewer",  # a hold that only a reviewer may answer, and the server took no request
    "exception",  # a reviewer let a denied call run once
    "error",
]
CREDENTIAL_GUARD = "credential"  # the proxy saw a placeholder on its way to another host, which is always an alert


APPROVAL_LASTS = ". An approval trusts what is named here for the rest of the run"


class Finding(Struct, frozen=True, gc=False):
    verdict: Verdict
    reason: str  # names the setting that would exempt the call, and quotes no secret
    cause: Cause = "guard"
    guard: str = ""
    severity: Severity | None = None
    enforced: bool = False  # in shadow mode too
    masker: "Masker | None" = None
    public_reason: str | None = None  # where `reason` quotes the arguments


def fault(reason: str, guard: str = "", cause: Cause = "protocol") -> Finding:
    """A denial that no policy lifts."""
    return Finding("deny", reason, cause, guard, enforced=True)
