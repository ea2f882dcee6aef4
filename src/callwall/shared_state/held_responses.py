"""Kept between requests, encrypted: replies that wait for a reviewer, and notes on histories that a provider keeps."""

import gzip
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from callwall.ids import DAY
from callwall.readers.json_text import read_json, write_json
from callwall.store import Store, now
from callwall.store.db.database import Transaction
from callwall.store.tables import HELD_REPLIES, HOLDS, OWED_RESULTS
from callwall.store.tables.holds import epoch_and_any_reply, reply_to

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

    @property
    def held(self) -> int:
        return len(self._loose) + len(self._packed)

    def compact(self, above: int = _BLOCK) -> None:
        if len(self._loose) > above:
            self._packed += gzip.compress(self._loose, 1, mtime=0)
            self._loose = bytearray()

    def packed(self) -> bytes | None:
        """None if it is too large to keep."""
        self.compact(0)
        return bytes(self._packed) if self._size <= MAX_TRANSCRIPT_BYTES else None


class HeldReply(Struct, frozen=True):
    id: str
    content_type: str
    packed: bytes  # gzip
    hide_usage: bool


class Turn(Struct, frozen=True, array_like=True):
    """What a request that goes on from a provider's stored reply does not say again."""

    run_id: str | None
    conversation: str | None
    calls: dict[str, Any]  # by id, each one's name and arguments
    continued_as: str  # the id of the reply's last round, if the client knows it by its first


def glance(store: Store, workspace: str, key_id: str) -> tuple[int, bool, bool]:
    """The one read that each request makes: the epoch, and whether this key has a held reply, and anyone a file."""
    row = epoch_and_any_reply(store.database, workspace, key_id)
    return (row[0], bool(row[1]), bool(row[2])) if row else (-1, False, True)


def find_reply(store: Store, key_id: str, request: str) -> HeldReply | None:
    """Of the replies that identical requests got, an approved one first."""
    with store.read() as tx:
        row = reply_to(tx, key_id, request, now())
    return HeldReply(row[0], row[1], store.decrypt(row[2], "held reply"), bool(row[3])) if row else None


def keep_reply(store: Store, reply: HeldReply, key_id: str, request: str, approval_id: str) -> None:
    """Until that hold expires."""
    sealed = store.encrypt(reply.packed, "held reply")
    with store.write() as tx:
        if erase_at := HOLDS.where(tx, id=approval_id).scalar("expires_at"):
            body = {"content_type": reply.content_type, "reply_encrypted": sealed, "hide_usage": reply.hide_usage}
            waits = {"approval_id": approval_id, "erase_at": erase_at}
            HELD_REPLIES.upsert(tx, {"id": reply.id}, key_id=key_id, request=request, **body, **waits)


def erase_reply(store: Store, reply_id: str) -> None:
    with store.write() as tx:
        HELD_REPLIES.where(tx, id=reply_id).delete()


def _turn(store: Store, key_id: str, turn: str, purpose: str = "turn") -> str:
    return store.digest(purpose, write_json([key_id, turn]))


def find_turn(store: Store, key_id: str, name: str) -> Turn | None:
    with store.read() as tx:
        sealed = OWED_RESULTS.where(tx, turn=_turn(store, key_id, name, "stored turn")).scalar("results_encrypted")
    return Turn(*read_json(store.decrypt(sealed, "owed results"))) if sealed else None


def turn_writer(store: Store, key_id: str, names: Iterable[str], turn: Turn) -> Callable[[Transaction], None]:
    digests = [_turn(store, key_id, name, "stored turn") for name in names]
    sealed = store.encrypt(write_json(turn), "owed results")

    def write(tx: Transaction) -> None:
        for digest in digests:
            OWED_RESULTS.upsert(tx, {"turn": digest}, results_encrypted=sealed, erase_at=now() + _OWED_FOR)

    return write


def find_results(store: Store, key_id: str, turn: str) -> list[dict[str, Any]]:
    with store.read() as tx:
        sealed = OWED_RESULTS.where(tx, turn=_turn(store, key_id, turn)).scalar("results_encrypted")
    return read_json(store.decrypt(sealed, "owed results")) if sealed else []


def keep_results(store: Store, key_id: str, turn: str, results: list[dict[str, Any]]) -> None:
    """In place of any that were owed before."""
    digest = _turn(store, key_id, turn)
    with store.write() as tx:
        if results:
            sealed = store.encrypt(write_json(results), "owed results")
            OWED_RESULTS.upsert(tx, {"turn": digest}, results_encrypted=sealed, erase_at=now() + _OWED_FOR)
        else:
            OWED_RESULTS.where(tx, turn=digest).delete()
