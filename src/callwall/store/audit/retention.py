"""The two lawful ways to take something out of the log. Each leaves a sealed event that says what went."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from callwall.ids import now
from callwall.readers.json_text import read_json, write_json
from callwall.store.audit.verify import ERASE, PRUNE, Broken, walk
from callwall.store.clock import SKEW
from callwall.store.db.database import BULK_LOCK_TIMEOUT_SECONDS, Full, StoreError, Transaction, placeholders
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable_name
from callwall.store.query.rollups import forget_before
from callwall.store.store import Store
from callwall.store.tables import DENIALS, EVENTS, HELD_REPLIES, HOLDS, MESSAGES, OUTBOX, WORKSPACES, above, at_most

# For each transaction, so that calls never wait long behind one. SQLite needs free space for all that one overwrites.
_PRUNE_BYTES = 1024 * 1024
_LEAST_PRUNE_BYTES = 16 * 1024
_ROW_BYTES = 750  # beside the arguments
_ERASE_STEP = 1000


def prune_log(store: Store, workspace: str, before: int, author: str) -> int:
    """Removes the log's start up to the first event at or after that time. Returns how many events went."""
    with store.read() as tx:
        end = tx.value("SELECT seq FROM workspaces WHERE id = ?", (workspace,))
    pruned, last, size = 0, None, _PRUNE_BYTES
    while step := _prunable(store, workspace, before, end, size):
        try:
            pruned += _cut(store, workspace, *step, author)
            last = step[1]
        except Full:
            if (size := size // 4) < _LEAST_PRUNE_BYTES:
                raise
        if size < _PRUNE_BYTES:
            store.database.scrub()
    if last:
        with store.write(BULK_LOCK_TIMEOUT_SECONDS) as tx:
            forget_before(tx, workspace, last.seq, last.at)
            HOLDS.where(tx, workspace=workspace, created_at=at_most(last.at), binding=None).delete()
    return pruned


def _cut(store: Store, workspace: str, start: int, last: Event, author: str) -> int:
    with store.write() as tx:
        chain = store.chain(tx, workspace)
        if not WORKSPACES.where(tx, id=workspace, anchor_seq=start).update(anchor_seq=last.seq, anchor_seal=last.seal):
            return 0  # another process took this step
        pruned = EVENTS.where(tx, workspace=workspace, seq=at_most(last.seq)).delete()
        _record_whole(chain, author, PRUNE, {"through": last.seq, "seal": last.seal})
    return pruned


def _prunable(store: Store, workspace: str, before: int, end: int, size: int) -> tuple[int, Event] | None:
    """The log's anchor, and the last event of the next step. Pruning must not hide tampering, so it verifies."""
    last, future = None, now() + SKEW
    with store.read() as tx:
        start, seal = tx.all("SELECT anchor_seq, anchor_seal FROM workspaces WHERE id = ?", (workspace,))[0]
        try:
            for event in walk(tx, store.keyring, workspace, start, seal):
                size -= _ROW_BYTES + len(event.arguments) + len(event.context) + len(event.inputs)
                # An event from the future had a wrong clock. It is as old as the next one that had not.
                if before <= event.at <= future or event.seq > end or (last and size < 0):
                    break
                last = event if event.at < before else last
        except Broken as broken:
            raise StoreError(f"the log was not pruned, since {broken}") from None
    return (start, last) if last else None


def erase_arguments(store: Store, workspace: str, events: Iterable[Event], author: str) -> int:
    """Erases these events' arguments and context, and every other copy in the store. Returns how many had any."""
    calls = (event for event in events if event.digest)
    erased = 0
    while step := list(islice(calls, _ERASE_STEP)):
        with store.write() as tx:
            chain = store.chain(tx, workspace)
            _erase_from_holds(tx, step)
            for label in {event.event_id for event in step} & {row[0] for row in MESSAGES.where(tx).tuples("label")}:
                MESSAGES.where(tx, label=label).delete()  # what the gateway keeps of a task's call
            _erase_from_outbox(tx, workspace, {event.event_id for event in step})
            if numbers := [event.seq for event in step if event.arguments]:
                erased += tx.run(
                    "UPDATE events SET arguments = '', context = '', inputs = ''"
                    f" WHERE workspace = ? AND seq IN ({placeholders(len(numbers))})",
                    (workspace, *numbers),
                )
                _record_whole(chain, author, ERASE, {"events": numbers})
    store.database.scrub()
    return erased


def _erase_from_holds(tx: Transaction, events: list[Event]) -> None:
    for event in events:
        if event.verdict == "deny":
            DENIALS.where(tx, event_id=event.event_id).delete()
    for hold in {event.approval_id for event in events if event.approval_id}:
        HOLDS.where(tx, id=hold).update(call_encrypted=None)
        # Nobody may approve what can no longer be read.
        HOLDS.where(tx, id=hold, state="pending", expires_at=above(now())).update(expires_at=now())
        HELD_REPLIES.where(tx, approval_id=hold).delete()
    # A model's response is kept under one hold, with all the calls that were judged together with that one.
    for key_id, at in {(event.key_id, event.at) for event in events if event.stage == "response"}:
        together = "EXISTS (SELECT 1 FROM holds WHERE holds.id = approval_id AND holds.created_at = ?)"
        HELD_REPLIES.where(tx, key_id=key_id).narrowed(together, at).delete()


def _erase_from_outbox(tx: Transaction, workspace: str, event_ids: set[str]) -> None:
    """The notification is still sent, without them."""
    for message, text in OUTBOX.where(tx, workspace=workspace).tuples("id", "notice"):
        notice = read_json(text)
        if (notice.get("data") or {}).get("event_id") in event_ids and notice["facts"].pop("Arguments", None):
            OUTBOX.where(tx, id=message).update(notice=write_json(notice).decode())


def _record_whole(chain: Chain, author: str, action: str, details: dict[str, Any]) -> None:
    """Verifying reads these details, so they are neither masked nor cut."""
    chain.append(Event(now(), "change", author=loggable_name(author), action=action, details=details))
    chain.save()
