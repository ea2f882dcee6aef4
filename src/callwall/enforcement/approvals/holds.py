"""A hold's life, under its workspace's lock: opened, decided, and then used once or expired."""

from typing import Any

from msgspec import Struct, json, structs

from callwall.enforcement.evaluation import Review
from callwall.enforcement.outcome import HoldState
from callwall.guards.finding import APPROVAL_LASTS
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store
from callwall.store.clock import SKEW, is_believable
from callwall.store.db.database import Transaction
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event, caller_facts, rfc3339
from callwall.store.tables import HOLDS, NOT_NULL, above, at_most

MAX_OPEN_PER_KEY = 1000
PURPOSE = "hold"
# What a hold copies from the event that opened it.
SUBJECT = (
    "key_id", "key_name", "person", "agent", "claimed", "run_id", "stage", "tool", "reason", "rule", "notes", "guard",
    "severity",
)  # fmt: skip


class Hold(Struct, kw_only=True):
    id: str
    workspace: str
    state: HoldState
    key_id: str
    key_name: str
    person: str  # whose call it is
    agent: str
    claimed: bool  # the caller gave the agent's name, and no key vouches for it
    run_id: str
    stage: str
    tool: str
    arguments: Any = None  # whole, as they would be forwarded; None once erased
    context: dict[str, Any] | None = None
    reason: str
    rule: str
    notes: str
    guard: str
    severity: str
    approvers: list[str] | None  # None where any reviewer may approve
    exception: bool  # the call is denied, and an approval lets it run once all the same
    event_id: str
    created_at: int
    expires_at: int
    reviewer: str
    note: str
    decided_at: int | None

    @property
    def caller(self) -> dict[str, str]:
        return caller_facts(self.person, self.key_name, self.agent, self.claimed)

    @property
    def lasting(self) -> str:
        """What its approval does beyond this call, if anything. Of a laptop's hold, only the reason tells."""
        vouches = APPROVAL_LASTS in self.reason and not self.exception
        return "What the reason names is trusted for the rest of the run, in other calls too." * vouches

    def as_json(self) -> dict[str, Any]:
        fields = {name: None if value == "" else value for name, value in structs.asdict(self).items()}
        return fields | {name: rfc3339(at) for name, at in fields.items() if name.endswith("_at") and at}


def find_bound(chain: Chain, binding: str, at: int) -> Review | None:
    found = HOLDS.where(chain.tx, binding=binding).tuples(*Review._fields, "created_at", "expires_at")
    for *bound, created_at, expires_at in found:
        if expires_at > at and not (created_at > at + SKEW and is_believable(chain.tx, chain.workspace, at)):
            return Review(*bound)
        expire(chain, bound[0], at)
    return None


def has_room(tx: Transaction, workspace: str, key_id: str, at: int) -> bool:
    live = HOLDS.where(tx, workspace=workspace, key_id=key_id, expires_at=above(at), binding=NOT_NULL)
    return live.total() < MAX_OPEN_PER_KEY


def open_hold(
    chain: Chain,
    binding: str,
    event: Event,
    call: bytes,
    expires_at: int,
    approvers: list[str] | None = None,
    exception: bool = False,
) -> None:
    """`event` is the decision that holds the call, already sealed."""
    HOLDS.insert(
        chain.tx,
        id=event.approval_id,
        workspace=chain.workspace,
        binding=binding,
        call_digest=binding,
        state="pending",
        event_id=event.event_id,
        call_encrypted=chain.secret.encrypt(call, PURPOSE),
        created_at=event.at,
        expires_at=expires_at,
        approvers=None if approvers is None else json.encode(approvers).decode(),
        exception=int(exception),
        **{name: getattr(event, name) for name in SUBJECT} | {"tool": event.callee},
    )


def count_repeat(chain: Chain, hold_id: str) -> None:
    hold = HOLDS.where(chain.tx, id=hold_id)
    if (repeats := hold.scalar("repeats")) is not None:  # a laptop's holds are on its server
        hold.update(repeats=repeats + 1)


def use(chain: Chain, hold_id: str) -> None:
    HOLDS.where(chain.tx, id=hold_id).update(state="used", binding=None, call_encrypted=None)


def expire_holds(store: Store, at: int) -> None:
    """Records the expiry of holds whose time is up, or that a wrong clock dated, and erases their arguments."""
    while True:
        with store.read() as tx:
            due = HOLDS.where(tx, binding=NOT_NULL, expires_at=at_most(at)).tuples("workspace", "id", limit=200)
            ahead = HOLDS.where(tx, binding=NOT_NULL, created_at=above(at + SKEW)).tuples("workspace", "id", limit=200)
            due += [hold for hold in ahead if is_believable(tx, hold[0], at)]
        if not due:
            return
        for workspace in {workspace for workspace, _ in due}:
            with store.write() as tx:
                chain = store.chain(tx, workspace)
                for hold_id in [hold_id for owner, hold_id in due if owner == workspace]:
                    expire(chain, hold_id, at)
                chain.save()


def expire(chain: Chain, hold_id: str, at: int) -> None:
    """A rejected hold stays rejected, but no longer denies its call."""
    state = HOLDS.where(chain.tx, id=hold_id, binding=NOT_NULL).scalar("state")
    HOLDS.where(chain.tx, id=hold_id).update(binding=None, call_encrypted=None)
    if state in ("pending", "approved"):
        HOLDS.where(chain.tx, id=hold_id).update(state="expired")
        why = "nobody decided in time" if state == "pending" else "the approval was not used in time"
        record_outcome(chain, hold_id, "expired", "", why, at, announce=state == "pending")


def record_outcome(
    chain: Chain, hold_id: str, state: HoldState, reviewer: str, why: str, at: int, *, announce: bool = True
) -> None:
    (hold,) = HOLDS.where(chain.tx, id=hold_id).find(Hold)
    subject: dict[str, Any] = {name: getattr(hold, name) for name in SUBJECT} | {"reason": why}
    event = Event(at, "hold", approval_id=hold_id, author=reviewer, action=f"hold.{state}", **subject)
    chain.append(event)
    if announce:
        notification = Notification(
            "hold",
            f"The held call to {event.tool or 'a model'} {'has' if state == 'expired' else 'was'} {state}",
            why,
            hold.caller | {"Reviewer": reviewer},
            f"/approvals/{hold_id}",
            subject=hold_id,
            resolved=True,
            data={"approval_id": hold_id, "state": state, "reviewer": reviewer or None, "event_id": event.event_id},
        )
        queue_notification(chain.tx, chain.workspace, notification)
