"""The real cost of a model request on its way into the log and the caps' history. It is written exactly once.

A request under an enforced cap has an open bill, on a lease that its worker renews. A charge that the store cannot
take waits in the home directory, where any worker finds it, also after a restart.
"""

import asyncio
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from callwall.engine.history import Entry, Increment
from callwall.errors import UserError
from callwall.ids import DAY, SECOND, now
from callwall.store import Store
from callwall.store.db.database import StoreError, Transaction
from callwall.store.history import StoredHistory
from callwall.store.home import write_durably
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event
from callwall.store.settings import read_settings
from callwall.store.tables import NOT_NULL, OPEN_BILLS, STORED_CONTEXTS, Table, at_most

LEASE_SECONDS = 20
_ROUND_SECONDS = 2
_KEPT = 30 * DAY  # as long as OpenAI keeps a response
_ACCOUNT, _CHARGE = "open bill", "unwritten charge"
_EVENTS = Table("events")
_log = logging.getLogger("callwall.spend")


class Account(Struct, frozen=True, gc=False):
    """Whom a request is charged to. The names are fit for the log."""

    workspace: str
    event_id: str
    key_id: str
    agent: str
    run_id: str
    claimed: bool
    series: list[str]


class Cost(Struct, gc=False):
    amount: int  # micro-cents
    details: dict[str, Any] = {}  # counts and flags, and the `model` as the client or the provider names it
    context: tuple[str, int] | None = None  # the digest of what the provider now keeps, and its size in tokens
    reply: str | None = None  # the digest of a background response, which will correct this


class Charge(Struct, gc=False):
    account: Account
    cost: Cost
    at: int
    counted: int | None  # None: as its open bill says. With no such bill, it has been settled
    tried: tuple[int, str] = (0, "")  # the place and seal of its event in a commit that may or may not have held

    def write(self, store: Store, chain: Chain, history: StoredHistory, at: int, *, keep_open: bool = False) -> None:
        account, cost, tx, counted = self.account, self.cost, chain.tx, self.counted
        if counted is None:
            bill = OPEN_BILLS.where(tx, event_id=account.event_id)
            if (counted := bill.scalar("counted")) is None:
                return
            bill.delete()
            history.close_reservation(account.event_id)
        if keep_open or cost.reply:
            open_bill(store, tx, account, at, counted=cost.amount, reply=cost.reply)
        if cost.context:
            STORED_CONTEXTS.upsert(tx, {"context": cost.context[0]}, tokens=cost.context[1], erase_at=at + _KEPT)
        event = Event(self.at, "spend", account.key_id, account.agent, account.run_id, claimed=account.claimed)
        event.cost, event.details = cost.amount - counted, {**cost.details, "request_event_id": account.event_id}
        chain.append(event)
        self.tried = event.seq, event.seal
        for series in account.series if event.cost else ():
            history.add(Increment(series, event.cost), Entry(chain.seq, at))


def open_bill(store: Store, tx: Transaction, account: Account, at: int, **columns: Any) -> None:
    sealed = store.encrypt(msgspec.json.encode(account), _ACCOUNT)
    OPEN_BILLS.insert(tx, event_id=account.event_id, account_encrypted=sealed, erase_at=at + _KEPT, **columns)


def stored_tokens(store: Store, context: str) -> int | None:
    with store.read() as tx:
        tokens: int | None = STORED_CONTEXTS.where(tx, context=context).scalar("tokens")
    return tokens


def account_awaiting(store: Store, reply: str) -> Account | None:
    with store.read() as tx:
        sealed = OPEN_BILLS.where(tx, reply=reply).scalar("account_encrypted")
    return _account(store, sealed) if sealed else None


def _account(store: Store, sealed: str) -> Account:
    return msgspec.json.decode(store.decrypt(sealed, _ACCOUNT), type=Account)


class Bookkeeper:
    """One worker's share of the work: it renews its own leases, and writes what any worker has left unwritten."""

    def __init__(self, store: Store) -> None:
        self._store, self._directory = store, Path(store.home, "unwritten-spend")
        self.in_flight: set[str] = set()  # the bills whose leases are this worker's
        self._unsaved: list[Charge] = []
        self._failed_at = float("-inf")

    def put_aside(self, charge: Charge, error: Exception) -> None:
        _log.warning("the cost of %s will be written once the store is back: %s", charge.account.event_id, error)
        sealed = self._store.encrypt(msgspec.json.encode(charge), _CHARGE)
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            write_durably(str(self._directory / f"{os.urandom(12).hex()}.charge"), sealed, replace=False)
        except OSError as fault:
            _log.warning("it is kept in memory only, since %s cannot be written: %s", self._directory, fault)
            self._unsaved.append(charge)

    async def run(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self.catch_up, set(self.in_flight), now())
            except (StoreError, OSError):
                self._failed_at = time.monotonic()
            await asyncio.sleep(_ROUND_SECONDS)

    def catch_up(self, in_flight: set[str], at: int) -> None:
        store, lease = self._store, LEASE_SECONDS * SECOND
        with store.read() as tx:
            ending = OPEN_BILLS.where(tx, lease_until=at_most(at + lease * 3 // 4))
            bills = ending.tuples("event_id", "lease_until", "account_encrypted", "if_lost")
        if own := [event_id for event_id, *_ in bills if event_id in in_flight]:
            with store.write() as tx:
                for event_id in own:
                    OPEN_BILLS.where(tx, event_id=event_id, lease_until=NOT_NULL).update(lease_until=at + lease)
        while self._unsaved:
            self._write(self._unsaved[0], at)
            del self._unsaved[0]
        for path in self._directory.glob("*.charge"):
            with suppress(FileNotFoundError):  # another worker was quicker
                self._write_file(path, at)
        # While the store was away, nobody could renew a lease.
        if time.monotonic() - self._failed_at > LEASE_SECONDS:
            for event_id, until, sealed, if_lost in bills:
                if until <= at and event_id not in in_flight:
                    lost = Cost(if_lost, {"estimated": True, "expired": True})
                    self._write(Charge(_account(store, sealed), lost, at, None), at, expired=True)

    def _write_file(self, path: Path, at: int) -> None:
        try:
            charge = msgspec.json.decode(self._store.decrypt(path.read_text("ascii"), _CHARGE), type=Charge)
        except (ValueError, UserError, StoreError) as error:
            _log.error("the spend in %s cannot be read, and is not counted: %s", path, error)
            path.rename(path.with_suffix(".unreadable"))
        else:
            self._write(charge, at)
            path.unlink()

    def _write(self, charge: Charge, at: int, *, expired: bool = False) -> None:
        """The bill stays open, which tells a second attempt that this one held, and lets a late worker correct it."""
        store, workspace = self._store, charge.account.workspace
        with store.write() as tx:
            chain, bill = store.chain(tx, workspace), OPEN_BILLS.where(tx, event_id=charge.account.event_id)
            found = bill.tuples("counted", "lease_until")
            if expired:
                done = not found or found[0][1] is None or found[0][1] > at
            else:
                seq, seal = charge.tried
                committed = _EVENTS.where(tx, workspace=workspace, seq=seq, seal=seal).exists()
                done = committed or any(tuple(row) == (charge.cost.amount, None) for row in found)
            if not done:
                history = StoredHistory(store, tx, workspace, read_settings(tx, workspace).history_days)
                charge.counted = None if found else charge.counted
                charge.write(store, chain, history, at, keep_open=True)
                chain.save()
