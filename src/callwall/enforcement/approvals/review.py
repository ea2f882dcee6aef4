"""Holds as reviewers see them."""

from typing import Any

from msgspec import structs

from callwall.enforcement.approvals import holds
from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.client import HoldState
from callwall.enforcement.refusals import UnknownHold
from callwall.errors import UserError
from callwall.readers.json_text import read_json
from callwall.store import Store, now
from callwall.store.db.database import Transaction, storable
from callwall.store.log.redaction import loggable_name, loggable_text

__all__ = ["AlreadyDecided", "Hold", "count_pending", "decide_hold", "expire_holds", "list_holds", "read_hold"]

# A page of holds stops early rather than decrypt more than this.
_PAGE_BYTES = 64 * 1024 * 1024
_COLUMNS = ", ".join(name for name in Hold.__struct_fields__ if name not in ("arguments", "context"))
# A hold has expired as soon as its time is up, whether or not any process has recorded that yet.
_STATES = {
    "pending": "state = 'pending' AND expires_at > ?",
    "approved": "state = 'approved' AND expires_at > ?",
    "expired": "(state = 'expired' OR state IN ('pending', 'approved') AND expires_at <= ?)",
    "rejected": "state = 'rejected' AND ? > 0",
    "used": "state = 'used' AND ? > 0",
}


class AlreadyDecided(UserError):
    def __init__(self, hold: Hold) -> None:
        by = f" by {hold.reviewer}" if hold.state in ("approved", "rejected") else ""
        super().__init__(f"the hold `{hold.id}` is already {hold.state}{by}")
        self.hold = hold


def list_holds(
    store: Store, workspace: str, *, state: str | None = "pending", limit: int = 100, before: str | None = None
) -> list[Hold]:
    """Newest first. `before` is the id of the last hold of the previous page."""
    if state is not None and state not in _STATES:
        raise UserError(f"a hold's state is one of {', '.join(_STATES)}")
    at = now()
    where, parameters = "workspace = ?", list[Any]([workspace])
    if state:
        where += f" AND {_STATES[state]}"
        parameters.append(at)
    with store.read() as tx:
        if before:
            where += " AND (created_at, id) < (?, ?)"
            parameters += [_find(tx, workspace, before, at).created_at, before]
        rows = tx.records(
            f"SELECT {_COLUMNS} FROM holds WHERE {where} ORDER BY created_at DESC, id DESC LIMIT ?",
            [*parameters, limit],
        )
        page, room = [], _PAGE_BYTES
        for row in rows:
            page.append(_as_of(Hold(**row), at))
            room -= _reveal(store, tx, page[-1], at)
            if room < 0:
                break
    return page


def count_pending(store: Store, workspace: str) -> int:
    with store.read() as tx:
        count: int = tx.value(
            f"SELECT count(*) FROM holds WHERE workspace = ? AND {_STATES['pending']}", (workspace, now())
        )
    return count


def read_hold(store: Store, workspace: str, hold_id: str, *, with_call: bool = True) -> Hold:
    at = now()
    with store.read() as tx:
        hold = _find(tx, workspace, hold_id, at)
        if with_call:
            _reveal(store, tx, hold, at)
    return hold


def decide_hold(
    store: Store, workspace: str, hold_id: str, approve: bool, reviewer: str, note: str = "", *, at: int | None = None
) -> Hold:
    """The first decision stands."""
    state: HoldState = "approved" if approve else "rejected"
    reviewer, note = loggable_name(reviewer), loggable_text(note.strip())
    # Read first: once the decision is committed, a waiting agent may use the hold and so erase its call.
    shown = read_hold(store, workspace, hold_id)
    with store.write() as tx:
        chain = store.chain(tx, workspace)
        at = now() if at is None else at
        hold = _find(tx, workspace, hold_id, at)
        if hold.state != "pending":
            raise AlreadyDecided(hold)
        tx.run(
            "UPDATE holds SET state = ?, reviewer = ?, note = ?, decided_at = ? WHERE id = ?",
            (state, reviewer, note, at, hold.id),
        )
        holds.record_outcome(chain, hold.id, state, reviewer, note, at)
        chain.save()
    return structs.replace(shown, state=state, reviewer=reviewer, note=note, decided_at=at)


def expire_holds(store: Store, at: int) -> None:
    """Records the expiry of holds whose time is up, and erases their arguments."""
    while True:
        with store.read() as tx:
            due = tx.all(
                "SELECT workspace, id FROM holds WHERE binding IS NOT NULL AND expires_at <= ? LIMIT 200", (at,)
            )
        if not due:
            return
        for workspace in {workspace for workspace, _ in due}:
            with store.write() as tx:
                chain = store.chain(tx, workspace)
                for hold_id in [hold_id for owner, hold_id in due if owner == workspace]:
                    holds.expire(chain, hold_id, at)
                chain.save()


def _find(tx: Transaction, workspace: str, hold_id: str, at: int) -> Hold:
    rows = tx.records(f"SELECT {_COLUMNS} FROM holds WHERE id = ? AND workspace = ?", (storable(hold_id), workspace))
    if not rows:
        raise UnknownHold(hold_id)
    return _as_of(Hold(**rows[0]), at)


def _as_of(hold: Hold, at: int) -> Hold:
    if hold.expires_at <= at and hold.state in ("pending", "approved"):
        hold.state = "expired"
    return hold


def _reveal(store: Store, tx: Transaction, hold: Hold, at: int) -> int:
    """Fills in the arguments and context, unless they are erased, and returns their size."""
    token = tx.value("SELECT call_encrypted FROM holds WHERE id = ? AND expires_at > ?", (hold.id, at))
    if token:
        hold.arguments, hold.context = read_json(store.decrypt(token, holds.PURPOSE))
    return len(token or "")
