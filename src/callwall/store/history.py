"""Run history in the database: series with running sums, and the calls that wait for their second stage.

Only keyed digests are stored, since a series' name can hold argument values.
"""

from collections.abc import Callable, Collection, Iterable

import msgspec

from callwall.engine.history import Counted, Entry, Increment, Pair
from callwall.ids import DAY, SECOND
from callwall.store.clock import SKEW, is_believable
from callwall.store.db.database import Transaction
from callwall.store.provenance import StoredRecord, prune_provenance
from callwall.store.store import Store

# A rule's window can be widened later, so windowed entries are kept for at least this long.
_SHORTEST_KEEP = 8 * DAY
_SERIES_PER_STEP = 2000


class StoredHistory:
    """One workspace's history within one transaction. To add to it, hold the workspace's lock."""

    def __init__(self, store: Store, tx: Transaction, workspace: str, idle_days: int, at: int | None = None) -> None:
        """With `at`, the present, entries that a wrong clock dated beyond it are brought back to it."""
        self._workspace, self._at = workspace, at
        self._store = store
        self._tx = tx
        self._purpose = f"history of {workspace}"
        self._idle = idle_days * DAY
        self.provenance = StoredRecord(store, tx, workspace, idle_days)
        self._ids: dict[str, str] = {}
        self._ends: dict[str, tuple[int, int, int]] = {}

    def _id(self, name: str) -> str:
        if name not in self._ids:
            self._ids[name] = self._store.digest(self._purpose, name.encode(errors="surrogatepass"))
        return self._ids[name]

    def _end(self, series_id: str) -> tuple[int, int, int]:
        """The last entry's ordinal, time and running sum."""
        if series_id not in self._ends:
            row = self._tx.one(
                "SELECT ordinal, at, running FROM history WHERE series = ? ORDER BY ordinal DESC LIMIT 1", (series_id,)
            )
            at = self._at
            if row and at is not None and row[1] > at + SKEW and is_believable(self._tx, self._workspace, at):
                sql = "UPDATE history SET at = ?, expires_at = expires_at - at + ? WHERE series = ? AND at > ?"
                self._tx.run(sql, (at, at, series_id, at))
                row = row[0], at, row[2]
            self._ends[series_id] = (row[0], row[1], int(row[2])) if row else (0, 0, 0)
        return self._ends[series_id]

    def total(self, series: str, since: int | None) -> int:
        series_id = self._id(series)
        _, last_at, running = self._end(series_id)
        if since is None:
            return running
        if last_at < since:
            return 0
        first = self._tx.one(
            "SELECT running, amount FROM history WHERE series = ? AND at >= ? ORDER BY at, ordinal LIMIT 1",
            (series_id, since),
        )
        return running - int(first[0]) + int(first[1]) if first else 0

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        series_id = self._id(series)
        newest = self._end(series_id)[0]
        if newest and before is not None:
            newest = self._tx.value(
                "SELECT ordinal FROM history WHERE series = ? AND position < ?"
                " ORDER BY position DESC, ordinal DESC LIMIT 1",
                (series_id, before),
            )
        if not newest or newest < count:
            return None
        row = self._tx.one(
            "SELECT position, at FROM history WHERE series = ? AND ordinal = ?", (series_id, newest - count + 1)
        )
        return Entry(*row) if row else None

    def add(self, mark: Increment, entry: Entry) -> None:
        series_id = self._id(mark.series)
        ordinal, last_at, running = self._end(series_id)
        # Times never fall within a series, whatever the nodes' clocks say.
        ordinal, at, running = self._ends[series_id] = ordinal + 1, max(entry.at, last_at), running + mark.amount
        keep = max(min(mark.keep_seconds * SECOND, 36_500 * DAY), _SHORTEST_KEEP) if mark.keep_seconds else self._idle
        self._tx.run(
            "INSERT INTO history (series, ordinal, position, at, amount, running, windowed, expires_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                series_id,
                ordinal,
                entry.position,
                at,
                str(mark.amount),
                str(running),
                int(mark.keep_seconds > 0),
                at + keep,
            ),
        )

    def open_pair(self, identity: str, pair: Pair, scopes: Collection[str]) -> None:
        amounts = {self._id(series): str(amount) for series, amount in pair.counted.amounts.items()}
        told = msgspec.json.encode(amounts).decode(), pair.approval_id, " ".join(map(self._id, scopes))
        self._tx.run(
            "INSERT INTO pairs (digest, position, at, amounts, approval_id, scopes) VALUES (?, ?, ?, ?, ?, ?)",
            (self._id(identity), *pair.counted.entry, *told),
        )

    def find_pair(self, identity: str, since: int, series: list[str], scopes: Callable[[], list[str]]) -> Pair | None:
        """With what it added to any of these series."""
        rows = self._tx.all(
            "SELECT position, at, amounts, approval_id, scopes FROM pairs WHERE digest = ? AND at >= ?"
            " ORDER BY position LIMIT 64",
            (self._id(identity), since),
        )
        for position, at, amounts, approval_id, approved_for in rows:
            if not approval_id or any(self._id(scope) in approved_for for scope in scopes()):
                stored = msgspec.json.decode(amounts)
                own = {name: int(stored[self._id(name)]) for name in series if self._id(name) in stored}
                return Pair(Counted(Entry(position, at), own), approval_id)
        return None

    def open_reservation(self, event_id: str, series: Iterable[str], open_ended: bool, until: int) -> None:
        rows = [(event_id, self._id(name), int(open_ended), until) for name in series]
        self._tx.insert_rows("reservations", ("event_id", "series", "open_ended", "erase_at"), rows)

    def close_reservation(self, event_id: str) -> None:
        self._tx.run("DELETE FROM reservations WHERE event_id = ?", (event_id,))

    def in_flight(self, series: Iterable[str], at: int, *, open_ended: bool) -> bool:
        """Whether any of them holds a reservation that is not yet settled; with `open_ended`, such a one."""
        query = "SELECT 1 FROM reservations WHERE series = ? AND erase_at > ? AND open_ended >= ? LIMIT 1"
        return any(self._tx.one(query, (self._id(name), at, int(open_ended))) for name in series)

    def close_pair(self, identity: str, position: int) -> None:
        self._tx.run("DELETE FROM pairs WHERE digest = ? AND position = ?", (self._id(identity), position))


def prune_history(store: Store, at: int) -> None:
    """Drops entries that no window reaches, and whole series that have been idle. Each step locks only briefly."""
    prune_provenance(store, at)
    after: str | None = ""
    while after is not None:
        with store.read() as tx:
            found = tx.all(
                "SELECT series, min(CASE WHEN windowed = 1 THEN expires_at END), max(expires_at), max(ordinal)"
                " FROM history WHERE series > ? GROUP BY series ORDER BY series LIMIT ?",
                (after, _SERIES_PER_STEP),
            )
        after = found[-1][0] if found else None
        if not (stale := [row for row in found if (row[1] or row[2]) < at]):
            continue
        with store.write() as tx:
            for series, _, last_expiry, ordinal in stale:
                which = "" if last_expiry < at else " AND windowed = 1"
                tx.run(
                    f"DELETE FROM history WHERE series = ? AND ordinal <= ? AND expires_at < ?{which}",
                    (series, ordinal, at),
                )
    with store.write() as tx:
        tx.run("DELETE FROM pairs WHERE at < ?", (at - DAY,))
