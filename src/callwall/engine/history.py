"""What the engine asks of history. The engine names the series; a store only keeps them.

A series is a list of entries (position, time, amount), one for each call that went ahead and left a mark on it.
Positions grow with each call, across all the series of a workspace. Both questions must take O(log n) or better.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

# Amounts are whole numbers of a small unit, so money stays exact. One entry is at most this, far past 64 bits.
MAX_AMOUNT = 10**36


class Increment(NamedTuple):
    """What a call adds to one series if it goes ahead."""

    series: str  # may hold argument values: a durable store keeps only a keyed digest of it
    amount: int
    keep_seconds: int = 0  # how far back rules look today; 0 is the whole run
    is_prerequisite: bool = False  # it can lift a restriction, so only a call that surely went ahead may leave it


class Entry(NamedTuple):
    position: int
    at: int


class History(Protocol):
    def total(self, series: str, since: int | None) -> int:
        """The sum of the amounts marked at or after `since`."""

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        """The `count`th entry back (1 is the newest) among those whose position is under `before`."""


class NoHistory:
    """The history of a first call."""

    def total(self, series: str, since: int | None) -> int:
        return 0

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        return None


class Counted(NamedTuple):
    """What the `response` half of a paired call has already marked."""

    entry: Entry
    amounts: Mapping[str, int]


class Pair(NamedTuple):
    """The `response` half of a call whose `mcp` half has not come yet."""

    counted: Counted
    approval_id: str


class HistoryWithout:
    """History as it would be had the earlier half of this call not been seen, so that the pair counts once."""

    def __init__(self, history: History, counted: Counted) -> None:
        self._history = history
        self._own, self._amounts = counted

    def total(self, series: str, since: int | None) -> int:
        own = self._amounts.get(series, 0) if since is None or self._own.at >= since else 0
        return max(0, self._history.total(series, since) - own)

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        entry = self._history.latest(series, count, before)
        own_in_reach = series in self._amounts and (before is None or self._own.position < before)
        if entry and own_in_reach and entry.position <= self._own.position:
            return self._history.latest(series, count + 1, before)
        return entry


class HistoryAfter:
    """History as it will be once some earlier calls of the same program have been made."""

    _FIRST_POSITION = 2**62

    def __init__(self, history: History, at: int) -> None:
        self._history, self._at = history, at
        self._marks: dict[str, list[tuple[int, int]]] = {}  # positions and amounts
        self._position = self._FIRST_POSITION

    def add(self, marks: Iterable[Increment]) -> None:
        self._position += 1
        for mark in marks:
            if not mark.is_prerequisite:  # the program may never reach that call
                self._marks.setdefault(mark.series, []).append((self._position, mark.amount))

    def total(self, series: str, since: int | None) -> int:
        return self._history.total(series, since) + sum(amount for _, amount in self._marks.get(series, ()))

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        own = [position for position, _ in self._marks.get(series, ()) if before is None or position < before]
        if count <= len(own):
            return Entry(own[-count], self._at)
        return self._history.latest(series, count - len(own), None if (before or 0) > self._FIRST_POSITION else before)
