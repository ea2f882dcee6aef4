"""Reads a log in steps for a server that keeps the cursor, so that nothing is sent twice."""

from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from callwall.ids import DEFAULT_WORKSPACE, now
from callwall.store.audit.verify import SELECT_STORED, Broken, sound_event
from callwall.store.db.database import Transaction
from callwall.store.log.chain import STORED_COLUMNS
from callwall.store.store import Store
from callwall.store.tables import EVENTS, WORKSPACES

Whole = Annotated[int, Meta(ge=0, lt=2**62)]
MAX_EVENTS = 200
_MAX_BYTES = 1024 * 1024
_SEQ, _AT = STORED_COLUMNS.index("seq"), STORED_COLUMNS.index("at")


class Cursor(Struct, frozen=True):
    seq: Whole
    seal: Annotated[str, Meta(pattern=r"^[0-9a-f]{0,64}\Z")]
    at: Whole


class Upload(Struct):
    """The sound events after one cursor and through another. Whatever else lay between the two is lost."""

    after: Cursor
    through: Cursor
    events: Annotated[list[str], Meta(max_length=MAX_EVENTS)]  # each as JSON text
    replaced: bool = False  # the log no longer leads through `after`


def head_of(tx: Transaction) -> Cursor:
    seq, seal = WORKSPACES.where(tx, id=DEFAULT_WORKSPACE).tuples("seq", "seal")[0]
    return Cursor(seq, seal, now())


def next_upload(store: Store, after: Cursor) -> Upload | None:
    with store.read() as tx:
        head, start, previous = head_of(tx), after.seq, after.seal
        if (head.seq, head.seal) == (after.seq, after.seal):
            return None
        if replaced := head.seq <= start or _seal_at(tx, start) not in (None, after.seal):
            # A restored backup begins with events that were sent. Only their times tell them from the new ones.
            sql = "SELECT max(seq) FROM events WHERE workspace = ? AND at <= ?"
            start = tx.value(sql, (DEFAULT_WORKSPACE, after.at)) or 0
            previous = _seal_at(tx, start) or ""
        rows = tx.all(f"{SELECT_STORED} AND seq > ? ORDER BY seq LIMIT ?", (DEFAULT_WORKSPACE, start, MAX_EVENTS))
    store.database.sync()  # or a power cut could take events that the server already has
    upload, room = Upload(after, head, [], replaced), _MAX_BYTES
    for row in rows:
        # An event whose predecessor is gone cannot be checked, and counts as lost with it.
        with suppress(Broken):
            upload.events.append(
                msgspec.json.encode(sound_event(store.keyring, DEFAULT_WORKSPACE, row, previous)).decode()
            )
            room -= len(upload.events[-1])
            upload.through = Cursor(row[_SEQ], row[-1], row[_AT])
        previous = row[-1]
        if room < 0:
            break
    if rows and not upload.events:
        upload.through = Cursor(rows[-1][_SEQ], previous, after.at)
    return upload


def _seal_at(tx: Transaction, seq: int) -> str | None:
    seal: str | None = EVENTS.where(tx, workspace=DEFAULT_WORKSPACE, seq=seq).scalar("seal")
    return seal
