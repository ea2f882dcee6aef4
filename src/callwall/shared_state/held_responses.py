"""Kept between requests, encrypted: replies that wait for a reviewer, and results that are owed to a provider."""

import gzip

from msgspec import Struct

from callwall.readers.json_text import read_json, write_json
from callwall.relay.fields import Json
from callwall.store import Store, now
from callwall.store.tokens import DAY

MAX_TRANSCRIPT_BYTES = 64 * 1024 * 1024
_BLOCK = 32 * 1024
_OWED_FOR = 30 * DAY  # as long as OpenAI keeps a response


class Transcript:
    """A reply's bytes, in case it is held. A stream repeats itself so much that it packs to about a twentieth."""

    __slots__ = ("_loose", "_packed", "_size")

    def __init__(self) -> None:
        self._loose = bytearray()
        self._packed = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= MAX_TRANSCRIPT_BYTES:
            self._loose += chunk

    def compact(self) -> None:
        if len(self._loose) > _BLOCK:
            self._pack()

    def _pack(self) -> None:
        self._packed += gzip.compress(self._loose, 1, mtime=0)
        self._loose = bytearray()

    def packed(self) -> bytes | None:
        """None if it is too large to keep."""
        self._pack()
        return bytes(self._packed) if self._size <= MAX_TRANSCRIPT_BYTES else None


class HeldReply(Struct, frozen=True):
    id: str
    content_type: str
    body: bytes
    hide_usage: bool


def glance(store: Store, workspace: str, key_id: str) -> tuple[int, bool]:
    """The one read that each request makes: the workspace's epoch, and whether this key has any held reply."""
    with store.read() as tx:
        row = tx.one(
            "SELECT epoch, EXISTS (SELECT 1 FROM held_replies WHERE key_id = ?) FROM workspaces WHERE id = ?",
            (key_id, workspace),
        )
    return (row[0], bool(row[1])) if row else (-1, False)


def find_reply(store: Store, key_id: str, request: str) -> HeldReply | None:
    """Of the replies that identical requests got, an approved one first."""
    with store.read() as tx:
        row = tx.one(
            "SELECT r.id, content_type, reply_encrypted, hide_usage"
            " FROM held_replies r JOIN holds h ON h.id = r.approval_id"
            " WHERE r.key_id = ? AND request = ? AND erase_at > ? AND state IN ('approved', 'pending', 'rejected')"
            " ORDER BY state, erase_at LIMIT 1",
            (key_id, request, now()),
        )
    return (
        HeldReply(row[0], row[1], gzip.decompress(store.decrypt(row[2], "held reply")), bool(row[3])) if row else None
    )


def keep_reply(
    store: Store,
    reply_id: str,
    key_id: str,
    request: str,
    approval_id: str,
    content_type: str,
    packed: bytes,
    *,
    hide_usage: bool = False,
) -> None:
    """Until that hold expires."""
    sealed = store.encrypt(packed, "held reply")
    with store.write() as tx:
        tx.run(
            "INSERT INTO held_replies"
            " (id, key_id, request, approval_id, content_type, reply_encrypted, hide_usage, erase_at)"
            " SELECT ?, ?, ?, id, ?, ?, ?, expires_at FROM holds WHERE id = ?"
            " ON CONFLICT (id) DO UPDATE SET approval_id = excluded.approval_id, erase_at = excluded.erase_at",
            (reply_id, key_id, request, content_type, sealed, int(hide_usage), approval_id),
        )


def erase_reply(store: Store, reply_id: str) -> None:
    with store.write() as tx:
        tx.run("DELETE FROM held_replies WHERE id = ?", (reply_id,))


def _turn(store: Store, key_id: str, turn: str) -> str:
    return store.digest("turn", write_json([key_id, turn]))


def find_results(store: Store, key_id: str, turn: str) -> list[Json]:
    with store.read() as tx:
        sealed = tx.value("SELECT results_encrypted FROM owed_results WHERE turn = ?", (_turn(store, key_id, turn),))
    return read_json(store.decrypt(sealed, "owed results")) if sealed else []


def keep_results(store: Store, key_id: str, turn: str, results: list[Json]) -> None:
    """In place of any that were owed before."""
    digest = _turn(store, key_id, turn)
    with store.write() as tx:
        if not results:
            tx.run("DELETE FROM owed_results WHERE turn = ?", (digest,))
            return
        tx.run(
            "INSERT INTO owed_results (turn, results_encrypted, erase_at) VALUES (?, ?, ?) ON CONFLICT (turn)"
            " DO UPDATE SET results_encrypted = excluded.results_encrypted, erase_at = excluded.erase_at",
            (digest, store.encrypt(write_json(results), "owed results"), now() + _OWED_FOR),
        )
