"""Holds as reviewers see them."""

from msgspec import structs

from callwall.enforcement.approvals import holds
from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.outcome import HoldState, UnknownHold
from callwall.errors import UserError
from callwall.readers.json_text import read_json
from callwall.store import Store, now
from callwall.store.db.database import Transaction, storable
from callwall.store.log.redaction import loggable_name, loggable_text
from callwall.store.tables import HOLDS, above
from callwall.store.tables.holds import STATES, holds_in

__all__ = ["AlreadyDecided", "Hold", "MayNotApprove", "count_pending", "decide_hold", "list_holds", "read_hold"]

# A page of holds stops early rather than decrypt more than this.
_PAGE_BYTES = 64 * 1024 * 1024


class AlreadyDecided(UserError):
    def __init__(self, hold: Hold) -> None:
        by = f" by {hold.reviewer}" if hold.state in ("approved", "rejected") else ""
        super().__init__(f"the hold `{hold.id}` is already {hold.state}{by}")
        self.hold = hold


class MayNotApprove(UserError):
    """This person can still reject the call."""


def objection(hold: Hold, person: str) -> str:
    """Why this person may not approve the hold, or "" if they may. An empty name is someone unknown."""
    name = person.strip().lower()
    if hold.person and name == hold.person.lower():
        return f"this is a call of `{hold.person}`, and nobody approves their own call"
    if hold.approvers == []:
        return "the rules that hold this call have no approver in common"
    if hold.approvers and name not in map(str.lower, hold.approvers):
        return f"only {' or '.join(f'`{each}`' for each in hold.approvers)} can approve this call"
    if hold.person and not name:
        return f"this is a call of `{hold.person}`, so an approval must name its reviewer"
    return ""


def list_holds(
    store: Store, workspace: str, *, state: str | None = "pending", limit: int = 100, before: str | None = None
) -> list[Hold]:
    """Newest first. `before` is the id of the last hold of the previous page."""
    if state is not None and state not in STATES:
        raise UserError(f"a hold's state is one of {', '.join(STATES)}")
    at = now()
    with store.read() as tx:
        last = (_find(tx, workspace, before, at).created_at, before) if before else None
        page, room = [], _PAGE_BYTES
        for hold in holds_in(tx, workspace, state, at, last).find(Hold, limit):
            page.append(_as_of(hold, at))
            room -= _reveal(store, tx, page[-1], at)
            if room < 0:
                break
    return page


def count_pending(store: Store, workspace: str) -> int:
    with store.read() as tx:
        return holds_in(tx, workspace, "pending", now()).total()


def read_hold(store: Store, workspace: str, hold_id: str, *, with_call: bool = True) -> Hold:
    at = now()
    with store.read() as tx:
        hold = _find(tx, workspace, hold_id, at)
        if with_call:
            _reveal(store, tx, hold, at)
    return hold


def decide_hold(
    store: Store,
    workspace: str,
    hold_id: str,
    approve: bool,
    reviewer: str,
    note: str = "",
    *,
    person: str | None = None,
    at: int | None = None,
) -> Hold:
    """Every way of deciding ends here, and the first decision stands.

    `reviewer` is logged. Where that is more than a name, `person` is the name alone.
    """
    state: HoldState = "approved" if approve else "rejected"
    person = reviewer if person is None else person
    reviewer, note = loggable_name(reviewer), loggable_text(note.strip())
    # Read first: once the decision is committed, a waiting agent may use the hold and so erase its call.
    shown = read_hold(store, workspace, hold_id)
    with store.write() as tx:
        chain = store.chain(tx, workspace)
        at = now() if at is None else at
        hold = _find(tx, workspace, hold_id, at)
        if hold.state != "pending":
            raise AlreadyDecided(hold)
        if approve and (why := objection(hold, person)):
            raise MayNotApprove(why)
        HOLDS.where(tx, id=hold.id).update(state=state, reviewer=reviewer, note=note, decided_at=at)
        holds.record_outcome(chain, hold.id, state, reviewer, note, at)
        chain.save()
    return structs.replace(shown, state=state, reviewer=reviewer, note=note, decided_at=at)


def _find(tx: Transaction, workspace: str, hold_id: str, at: int) -> Hold:
    hold = HOLDS.where(tx, id=storable(hold_id), workspace=workspace).get(Hold)
    if hold is None:
        raise UnknownHold(hold_id)
    return _as_of(hold, at)


def _as_of(hold: Hold, at: int) -> Hold:
    if hold.expires_at <= at and hold.state in ("pending", "approved"):
        hold.state = "expired"
    return hold


def _reveal(store: Store, tx: Transaction, hold: Hold, at: int) -> int:
    """Fills in the arguments and context, unless they are erased, and returns their size."""
    token = HOLDS.where(tx, id=hold.id, expires_at=above(at)).scalar("call_encrypted")
    if token:
        hold.arguments, hold.context = read_json(store.decrypt(token, holds.PURPOSE))
    return len(token or "")
