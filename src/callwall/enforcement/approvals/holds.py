"""A hold's life, under its workspace's lock: opened, decided, and then used once or expired."""

from typing import Any, NamedTuple

from msgspec import Struct, structs

from callwall.enforcement.client import HoldState
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store.db.database import Transaction
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event, rfc3339

MAX_OPEN_PER_KEY = 1000
PURPOSE = "hold"
# What a hold copies from the event that opened it.
SUBJECT = ("key_id", "agent", "run_id", "stage", "tool", "reason", "rule", "notes", "guard", "severity")


class Hold(Struct, kw_only=True):
    id: str
    workspace: str
    state: HoldState
    key_id: str
    agent: str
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
    event_id: str
    created_at: int
    expires_at: int
    reviewer: str
    note: str
    decided_at: int | None

    def as_json(self) -> dict[str, Any]:
        fields = {name: None if value == "" else value for name, value in structs.asdict(self).items()}
        return fields | {name: rfc3339(at) for name, at in fields.items() if name.endswith("_at") and at}


class Bound(NamedTuple):
    """The hold that a call is bound to."""

    id: str
    state: HoldState
    reviewer: str
    note: str


def find_bound(chain: Chain, binding: str, at: int) -> Bound | None:
    row = chain.tx.one("SELECT id, state, reviewer, note, expires_at FROM holds WHERE binding = ?", (binding,))
    if row and row[4] <= at:
        expire(chain, row[0], at)
        return None
    return Bound(*row[:4]) if row else None


def has_room(tx: Transaction, workspace: str, key_id: str, at: int) -> bool:
    count: int = tx.value(
        "SELECT count(*) FROM holds WHERE workspace = ? AND key_id = ? AND expires_at > ? AND binding IS NOT NULL",
        (workspace, key_id, at),
    )
    return count < MAX_OPEN_PER_KEY


def open_hold(chain: Chain, binding: str, event: Event, call: bytes, expires_at: int) -> None:
    """`event` is the decision that holds the call, already sealed."""
    chain.tx.insert(
        "holds",
        id=event.approval_id,
        workspace=chain.workspace,
        binding=binding,
        state="pending",
        event_id=event.event_id,
        call_encrypted=chain.secret.encrypt(call, PURPOSE),
        created_at=event.at,
        expires_at=expires_at,
        **{name: getattr(event, name) for name in SUBJECT},
    )


def use(chain: Chain, hold_id: str) -> None:
    chain.tx.run("UPDATE holds SET state = 'used', binding = NULL, call_encrypted = NULL WHERE id = ?", (hold_id,))


def expire(chain: Chain, hold_id: str, at: int) -> None:
    """A rejected hold stays rejected, but no longer denies its call."""
    state = chain.tx.value("SELECT state FROM holds WHERE id = ? AND binding IS NOT NULL", (hold_id,))
    chain.tx.run("UPDATE holds SET binding = NULL, call_encrypted = NULL WHERE id = ?", (hold_id,))
    if state in ("pending", "approved"):
        chain.tx.run("UPDATE holds SET state = 'expired' WHERE id = ?", (hold_id,))
        why = "nobody decided in time" if state == "pending" else "the approval was not used in time"
        record_outcome(chain, hold_id, "expired", "", why, at, announce=state == "pending")


def record_outcome(
    chain: Chain, hold_id: str, state: HoldState, reviewer: str, why: str, at: int, *, announce: bool = True
) -> None:
    (subject,) = chain.tx.records(f"SELECT {', '.join(SUBJECT)} FROM holds WHERE id = ?", (hold_id,))
    subject["reason"] = why
    event = Event(at, "hold", approval_id=hold_id, author=reviewer, action=f"hold.{state}", **subject)
    chain.append(event)
    if announce:
        notification = Notification(
            "hold",
            f"The held call to {event.tool or 'a model'} {'has' if state == 'expired' else 'was'} {state}",
            why,
            {"Agent": event.agent, "Reviewer": reviewer},
            f"/approvals/{hold_id}",
            subject=hold_id,
            resolved=True,
            data={"approval_id": hold_id, "state": state, "reviewer": reviewer or None, "event_id": event.event_id},
        )
        queue_notification(chain.tx, chain.workspace, notification)
