"""Short-lived, encrypted notes in the store: all that the gateway's workers and nodes share beyond configuration."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

from callwall.enforcement.client import Unavailable
from callwall.readers.json_text import read_json, write_json
from callwall.store import Store, new_id, now
from callwall.store.db.database import StoreError
from callwall.store.tokens import SECOND

_PURPOSE = "mcp-mail"
_SMALL = 16 * 1024
_FOR_EVER = 2**62
_Result = TypeVar("_Result")


async def in_store(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Runs blocking work on the store off the event loop. Raises Unavailable."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except StoreError as error:
        raise Unavailable(str(error)) from error


class MessageQueue:
    """A note is a JSON value under an address and a label. Every method may raise Unavailable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._labels = map(f"{new_id('note')}-{{:016x}}".format, count())
        # A note that is left in place is read again by each request of its session.
        self._open_kept = lru_cache(maxsize=256)(self._open)

    async def post(self, address: str, note: Any, seconds: float, label: str | None = None) -> str:
        """Replaces the note with that label, or adds one after this sender's earlier ones. Returns its label."""
        label = next(self._labels) if label is None else label
        await in_store(self._post, address, label, note, seconds)
        return label

    async def claim(self, address: str, note: Any, seconds: float, label: str) -> Any:
        """Posts the note unless one with that label stands, and returns the one that stands now."""
        await in_store(self._post, address, label, note, seconds, now())
        return (await self.read(address)).get(label, note)

    async def withdraw(self, address: str, label: str) -> bool:
        """False if it has been taken."""
        return bool(await in_store(self._run, "DELETE FROM mcp_mail WHERE address = ? AND label = ?", (address, label)))

    async def read(self, address: str) -> dict[str, Any]:
        """The notes by label, left in place. They are shared, so change none."""
        if not self._store.database.embedded:
            return await in_store(self._read, address)
        try:
            return self._read(address)  # SQLite's readers never wait, and a thread would cost more than the read
        except StoreError as error:
            raise Unavailable(str(error)) from error

    async def take(self, address: str, limit: int = 256) -> list[Any]:
        """Removes notes and returns them in order. No note is ever taken twice."""
        return await in_store(self._take, address, limit)

    async def extend(self, address: str, seconds: float) -> None:
        sql = "UPDATE mcp_mail SET expires_at = ? WHERE address = ? AND expires_at > ?"
        await in_store(self._run, sql, (_after(seconds), address, now()))

    async def discard(self, address: str) -> None:
        await in_store(self._run, "DELETE FROM mcp_mail WHERE address = ?", (address,))

    async def sweep(self) -> None:
        await in_store(self._run, "DELETE FROM mcp_mail WHERE expires_at <= ?", (now(),))

    def _run(self, sql: str, parameters: tuple[Any, ...]) -> int:
        with self._store.write() as tx:
            return tx.run(sql, parameters)

    def _post(self, address: str, label: str, note: Any, seconds: float, replaces_until: int = _FOR_EVER) -> None:
        self._run(
            "INSERT INTO mcp_mail (address, label, body_encrypted, expires_at) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (address, label)"
            " DO UPDATE SET body_encrypted = excluded.body_encrypted, expires_at = excluded.expires_at"
            " WHERE mcp_mail.expires_at <= ?",
            (address, label, self._store.encrypt(write_json(note), _PURPOSE), _after(seconds), replaces_until),
        )

    def _read(self, address: str) -> dict[str, Any]:
        with self._store.read() as tx:
            sql = "SELECT label, body_encrypted FROM mcp_mail WHERE address = ? AND expires_at > ?"
            rows = tx.all(sql, (address, now()))
        return {label: self._open_kept(body) if len(body) < _SMALL else self._open(body) for label, body in rows}

    def _take(self, address: str, limit: int) -> list[Any]:
        waiting = "SELECT label FROM mcp_mail WHERE address = ? AND expires_at > ? ORDER BY label LIMIT ?"
        # Polling an empty address must not queue for the write lock.
        with self._store.read() as tx:
            if tx.one(waiting, (address, now(), 1)) is None:
                return []
        with self._store.write() as tx:
            rows = tx.all(
                f"DELETE FROM mcp_mail WHERE address = ? AND label IN ({waiting}) RETURNING label, body_encrypted",
                (address, address, now(), limit),
            )
        return [self._open(body) for _, body in sorted(rows)]

    def _open(self, body: str) -> Any:
        return read_json(self._store.decrypt(body, _PURPOSE))


def _after(seconds: float) -> int:
    return now() + int(seconds * SECOND)
