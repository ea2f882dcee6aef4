"""Short-lived, encrypted messages: all that the gateway's workers and nodes share beyond configuration."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any, TypeVar

from callwall.enforcement.client import Unavailable
from callwall.ids import SECOND
from callwall.readers.json_text import read_json, write_json
from callwall.store import Store, new_id, now
from callwall.store.db.database import StoreError, Transaction
from callwall.store.tables import MESSAGES, above, at_most
from callwall.store.tables.mcp import put_message, take_messages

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
    """A message is a JSON value under an address and a label. Every method may raise Unavailable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys = map(f"{new_id('note')}-{{:016x}}".format, count())
        # A message that is left in place is read again by each request of its session.
        self._open_kept = lru_cache(maxsize=256)(self._open)

    async def post(self, address: str, message: Any, seconds: float, label: str | None = None) -> str:
        """Replaces the message with that label, or adds one after this sender's earlier ones. Returns its label."""
        label = next(self._keys) if label is None else label
        await in_store(self._post, address, label, message, seconds)
        return label

    async def claim(self, address: str, message: Any, seconds: float, label: str) -> Any:
        """Posts the message unless one with that label stands, and returns the one that stands now."""
        await in_store(self._post, address, label, message, seconds, now())
        return (await self.read(address)).get(label, message)

    async def withdraw(self, address: str, label: str) -> bool:
        """False if it has been taken."""
        return await self._write(lambda tx: MESSAGES.where(tx, address=address, label=label).delete()) > 0

    async def read(self, address: str) -> dict[str, Any]:
        """The messages by label, left in place. They are shared, so change none."""
        if not self._store.database.embedded:
            return await in_store(self._read, address)
        try:
            return self._read(address)  # SQLite's readers never wait, and a thread would cost more than the read
        except StoreError as error:
            raise Unavailable(str(error)) from error

    async def take(self, address: str, limit: int = 256) -> list[Any]:
        """Removes messages and returns them in order. No message is ever taken twice."""
        return await in_store(self._take, address, limit)

    async def extend(self, address: str, seconds: float) -> None:
        until, live = _after(seconds), above(now())
        await self._write(lambda tx: MESSAGES.where(tx, address=address, expires_at=live).update(expires_at=until))

    async def discard(self, address: str) -> None:
        await self._write(lambda tx: MESSAGES.where(tx, address=address).delete())

    async def sweep(self) -> None:
        await self._write(lambda tx: MESSAGES.where(tx, expires_at=at_most(now())).delete())

    async def _write(self, change: Callable[[Transaction], int]) -> int:
        def commit() -> int:
            with self._store.write() as tx:
                return change(tx)

        return await in_store(commit)

    def _post(self, address: str, label: str, message: Any, seconds: float, replaces_until: int = _FOR_EVER) -> None:
        body = self._store.encrypt(write_json(message), _PURPOSE)
        with self._store.write() as tx:
            put_message(tx, address, label, body, _after(seconds), replaces_until)

    def _read(self, address: str) -> dict[str, Any]:
        with self._store.read() as tx:
            rows = MESSAGES.where(tx, address=address, expires_at=above(now())).tuples("label", "body_encrypted")
        return {label: self._open_kept(body) if len(body) < _SMALL else self._open(body) for label, body in rows}

    def _take(self, address: str, limit: int) -> list[Any]:
        # Polling an empty address must not queue for the write lock.
        with self._store.read() as tx:
            if not MESSAGES.where(tx, address=address, expires_at=above(now())).exists():
                return []
        with self._store.write() as tx:
            rows = take_messages(tx, address, now(), limit)
        return [self._open(body) for _, body in rows]

    def _open(self, body: str) -> Any:
        return read_json(self._store.decrypt(body, _PURPOSE))


def _after(seconds: float) -> int:
    return now() + int(seconds * SECOND)
