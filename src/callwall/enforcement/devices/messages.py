"""What an enrolled machine and its server say to each other. Each is a POST under /api/v1/firewall/device."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from callwall.enforcement.devices.bundles import Signed
from callwall.enforcement.evaluation import Review
from callwall.enforcement.outcome import HoldState
from callwall.policy.model import Severity, Stage
from callwall.store.audit.shipping import Cursor, Upload, Whole

Name = Annotated[str, Meta(max_length=1024)]


class Join(Struct):
    machine: Annotated[str, Meta(min_length=1, max_length=100)]
    head: Cursor  # what the machine logged before it joined stays there


class Joined(Struct):
    device_id: str
    person: str
    machine: str
    key: str
    public_key: str


class Leave(Struct):
    """It is its own answer."""


class Report(Struct):
    """With the bundle that the machine holds."""

    version: Name
    sequence: Whole = 0
    revision: Name = ""
    expires_at: Whole = 0
    policy_id: Name = ""
    policy_version: Whole = 0
    upload: Upload | None = None
    hooked: Annotated[list[Name], Meta(max_length=32)] | None = None  # agents whose hook is in order for every project


class Receipt(Struct):
    cursor: Cursor | None  # None once the server takes no more events from this machine
    bundle: Signed | None = None
    accepted: int = 0


class HoldRequest(Struct):
    """`hold` opens a hold or uses its approval. For an exception, `request` only opens and `use` only uses."""

    purpose: Literal["hold", "request", "use"]
    binding: Name
    stage: Stage
    severity: Severity | Literal[""]
    agent: Name
    run_id: Name
    tool: Name
    rule: Name
    guard: Name
    reason: str
    notes: str
    arguments: Any
    context: dict[str, Any] | None
    approvers: list[Name] | None = None


class HoldAnswer(Struct):
    review: Review | None = None
    refusal: str = ""  # why the server took no request


class HoldQuery(Struct):
    id: Name


class HoldStatus(Struct):
    state: HoldState
