"""The two lawful ways to take something out of the log. Each leaves a sealed event that says what went."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from callwall.ids import now
from callwall.store.audit.verify import ERASE, PRUNE, Broken, walk
from callwall.store.db.database import BULK_LOCK_TIMEOUT_SECONDS, StoreError, placeholders
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable_name
from callwall.store.query.rollups import forget_before
from callwall.store.store import Store
from callwall.store.tables import HOLDS, WORKSPACES, at_most

# Events for each transaction, so that calls never wait long behind one.
_PRUNE_STEP = 10_000
_ERASE_STEP = 1000


def prune_log(store: Store, workspace: str, before: int, author: str) -> int:
    """Removes the log's start up to the first event at or after that time. Returns how many events went."""
    with store.read() as tx:
        end = tx.value("SELECT seq FROM workspaces WHERE id = ?", (workspace,))
    pruned, last = 0, None
    while step := _prunable(store, workspace, before, end):
        start, last = step
        with store.write() as tx:
            chain = store.chain(tx, workspace)
            unmoved = WORKSPACES.where(tx, id=workspace, anchor_seq=start)
            if not unmoved.update(anchor_seq=last.seq, anchor_seal=last.seal):
                continue  # another process took this step
            pruned += tx.run("DELETE FROM events WHERE workspace = ? AND seq <= ?", (workspace, last.seq))
            _record_whole(chain, author, PRUNE, {"through": last.seq, "seal": last.seal})
    if last:
        with store.write(BULK_LOCK_TIMEOUT_SECONDS) as tx:
            forget_before(tx, workspace, last.seq, last.at)
            HOLDS.where(tx, workspace=workspace, created_at=at_most(last.at), binding=None).delete()
    return pruned


def _prunable(store: Store, workspace: str, before: int, end: int) -> tuple[int, Event] | None:
    """The log's anchor, and the last event of the next step. Pruning must not hide tampering, so it verifies."""
    last = None
    with store.read() as tx:
        start, seal = tx.all("SELECT anchor_seq, anchor_seal FROM workspaces WHERE id = ?", (workspace,))[0]
        try:
            for event in islice(walk(tx, store.keyring, workspace, start, seal), _PRUNE_STEP):
                if event.at >= before or event.seq > end:
                    break
                last = event
        except Broken as broken:
            raise StoreError(f"the log was not pruned, since {broken}") from None
    return (start, last) if last else None


def erase_arguments(store: Store, workspace: str, events: Iterable[Event], author: str) -> int:
    """Erases these events' arguments and context. Returns how many had any."""
    numbers = (event.seq for event in events if event.arguments)
    erased = 0
    while step := list(islice(numbers, _ERASE_STEP)):
        with store.write() as tx:
            chain = store.chain(tx, workspace)
            erased += tx.run(
                "UPDATE events SET arguments = '', context = '', inputs = ''"
                f" WHERE workspace = ? AND seq IN ({placeholders(len(step))})",
                (workspace, *step),
            )
            _record_whole(chain, author, ERASE, {"events": step})
    store.database.scrub()
    return erased


def _record_whole(chain: Chain, author: str, action: str, details: dict[str, Any]) -> None:
    """Verifying reads these details, so they are neither masked nor cut."""
    chain.append(Event(now(), "change", author=loggable_name(author), action=action, details=details))
    chain.save()
