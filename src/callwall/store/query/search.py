"""Finds events. The summaries say which blocks of the log can hold a match, and only those are read."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import and_
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from callwall.errors import UserError
from callwall.policy.model import CONTENT_STAGES
from callwall.store.db.database import Row, StoreError, Transaction, storable
from callwall.store.log.chain import seq_of
from callwall.store.log.events import EVENT_COLUMNS, Event, event_of
from callwall.store.query.rollups import BLOCK, LOCATED_FACETS, SPAN, STEP, progress, try_catch_up
from callwall.store.store import Store
from callwall.store.tables import EVENTS

_Item = TypeVar("_Item")
_EVENTS_READ_PER_PAGE = 32_768
_RULE_MATCHES_COUNTED = 1000
_BLOCKS_PER_QUERY = 16
DAMAGED = "damaged event"
_EXACT = (*(facet for facet in LOCATED_FACETS if facet not in ("alert", "rule")), "verdict")


class SearchPage(Struct, Generic[_Item]):
    items: list[_Item]
    next: int | None = None


class EventFilter(Struct, frozen=True, kw_only=True):
    """Values are exact. An empty one matches everything."""

    kind: str | None = None
    verdict: str | None = None
    would_verdict: str | None = None
    stage: str | None = None
    tool: str | None = None
    agent: str | None = None
    key_id: str | None = None
    run_id: str | None = None
    rule: str | None = None  # the deciding rule, or any other that matched
    guard: str | None = None
    severity: str | None = None
    approval_id: str | None = None
    policy_id: str | None = None
    alert: bool | None = None
    shadowed: bool | None = None
    counted: bool | None = None  # only the decisions that the summaries count as calls
    after: int | None = None  # a sequence number
    since: int | None = None
    until: int | None = None  # exclusive


_EVERYTHING = EventFilter()


def find_events(
    store: Store,
    workspace: str,
    wanted: EventFilter | None = None,
    *,
    limit: int = 50,
    before: int | None = None,
    oldest_first: bool = False,
    damaged: bool = False,
) -> SearchPage[Event]:
    """`next` is the following page's `before`, or with `oldest_first` its `after`.

    The work for one page is bounded, so a page can be short and still have a next.
    With `damaged`, an event that cannot be read is listed as that, where otherwise the search would fail.
    """
    wanted = wanted or _EVERYTHING
    with store.read() as tx:
        summarised, last = progress(tx, workspace)
    if last - summarised > STEP and msgspec.structs.replace(wanted, after=None) != _EVERYTHING:
        try_catch_up(store, workspace)
    where, parameters = _conditions(wanted)
    order = "ASC" if oldest_first else "DESC"
    query = f"SELECT {EVENT_COLUMNS}, event_id, seq FROM events WHERE workspace = ? AND seq BETWEEN ? AND ?{where}"
    found: list[Event] = []
    with store.read() as tx:
        room = _EVENTS_READ_PER_PAGE
        for low, high in _stretches(tx, workspace, wanted, before, oldest_first):
            if room <= 0:
                return SearchPage(found, low - 1 if oldest_first else high + 1)
            room -= high - low + 1
            missing = limit + 1 - len(found)
            rows = tx.all(f"{query} ORDER BY seq {order} LIMIT ?", (workspace, low, high, *parameters, missing))
            events = [*map(_event_or_stand_in if damaged else event_of, rows)]
            found += [event for event in events if not wanted.rule or wanted.rule in (event.rule, *event.fired)]
            if len(found) > limit:
                return SearchPage(found[:limit], found[limit - 1].seq)
            if len(rows) == missing:
                return SearchPage(found, rows[-1][-1])
    return SearchPage(found)


def iter_events(store: Store, workspace: str, wanted: EventFilter | None = None) -> Iterator[Event]:
    """Oldest first, up to the events that there are when it starts."""
    wanted = wanted or _EVERYTHING
    with store.read() as tx:
        end = progress(tx, workspace)[1] + 1
    while True:
        page = find_events(store, workspace, wanted, limit=1024, before=end, oldest_first=True)
        yield from page.items
        if page.next is None:
            return
        wanted = msgspec.structs.replace(wanted, after=page.next)


def events_after(store: Store, workspace: str, wanted: EventFilter, *, limit: int = 1024) -> SearchPage[Event]:
    """A feed's next events, oldest first. `next` is always the following `after`, and stays put when nothing is new."""
    with store.read() as tx:
        last = progress(tx, workspace)[1]
    if (wanted.after or 0) > last:
        raise UserError(f"the log ends at event {last}, before the cursor: is this another workspace, or a backup?")
    page = find_events(store, workspace, wanted, limit=limit, before=last + 1, oldest_first=True)
    return SearchPage(page.items, last if page.next is None else page.next)


def read_event(store: Store, workspace: str, event_id: str, *, damaged: bool = False) -> Event | None:
    with store.read() as tx:
        event = EVENTS.where(tx, workspace=workspace, seq=seq_of(event_id) or 0, event_id=storable(event_id))
        rows = event.tuples(*EVENT_COLUMNS.split(", "), "event_id", "seq")
    return next(map(_event_or_stand_in if damaged else event_of, rows), None)


def count_events(store: Store, workspace: str, wanted: EventFilter) -> tuple[int, bool]:
    """How many match, and whether that is all: the work is bounded, as for a page."""
    if wanted.rule:  # only reading an event tells whether that rule matched
        page = find_events(store, workspace, wanted, limit=_RULE_MATCHES_COUNTED, damaged=True)
        return len(page.items), page.next is None
    try_catch_up(store, workspace)
    (where, parameters), count, room = _conditions(wanted), 0, _EVENTS_READ_PER_PAGE
    query = f"SELECT count(*) FROM events WHERE workspace = ? AND seq BETWEEN ? AND ?{where}"
    with store.read() as tx:
        for low, high in _stretches(tx, workspace, wanted, None, False):
            if room <= 0:
                return count, False
            count += tx.value(query, (workspace, low, high, *parameters)) if where else high - low + 1
            room -= high - low + 1
    return count, True


def _event_or_stand_in(row: Row) -> Event:
    try:
        event = event_of(row)
        event.as_call()
    except (StoreError, ValueError, TypeError, AttributeError):
        return Event(0, "change", action=DAMAGED, event_id=str(row[-2]), seq=row[-1])
    return event


def _conditions(wanted: EventFilter) -> tuple[str, list[Any]]:
    tests: list[tuple[str, *tuple[Any, ...]]] = []
    tests += [(f"{name} = ?", storable(value)) for name in _EXACT if (value := getattr(wanted, name))]
    if wanted.rule:
        # The other rules that matched are named only in the sealed text, so this finds a few too many.
        name = storable(wanted.rule)
        tests.append(("(rule = ? OR replace(body, ?, '') <> body)", name, msgspec.json.encode(name).decode()))
    if wanted.alert:
        tests.append(("alert = 1",))
    if wanted.shadowed:
        tests.append(("would_verdict <> ''",))
    if wanted.counted:
        tests.append(("kind = 'decision' AND NOT (verdict = 'allow' AND stage IN (?, ?))", *CONTENT_STAGES))
    if wanted.since is not None:
        tests.append(("at >= ?", wanted.since))
    if wanted.until is not None:
        tests.append(("at < ?", wanted.until))
    return "".join(f" AND {test[0]}" for test in tests), [value for test in tests for value in test[1:]]


def _stretches(
    tx: Transaction, workspace: str, wanted: EventFilter, before: int | None, oldest_first: bool
) -> list[tuple[int, int]]:
    """The ranges of sequence numbers that are worth reading, in the order in which to read them."""
    summarised, last = progress(tx, workspace)
    pruned = tx.value("SELECT anchor_seq FROM workspaces WHERE id = ?", (workspace,)) or 0
    first, last = max(wanted.after or 0, pruned) + 1, last if before is None else min(last, before - 1)
    if first > last:
        return []
    candidates = _candidate_blocks(tx, workspace, wanted)
    if candidates is None:
        return [(first, last)]
    candidates |= _blocks((summarised + 1) // BLOCK, last // BLOCK)
    stretches: list[tuple[int, int]] = []
    for block in (one.start() for one in re.finditer("1", f"{candidates:b}"[::-1])):
        low, high = max(first, block * BLOCK), min(last, (block + 1) * BLOCK - 1)
        if stretches and stretches[-1][1] + 1 == low and block % _BLOCKS_PER_QUERY:
            low = stretches.pop()[0]
        if low <= high:
            stretches.append((low, high))
    return stretches if oldest_first else stretches[::-1]


def _blocks(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first) if first <= last else 0


def _candidate_blocks(tx: Transaction, workspace: str, wanted: EventFilter) -> int | None:
    """A bit for each block. None if nothing is filtered out."""
    lookups = [
        (facet, " AND value = ?", [value]) for facet in (*_EXACT[:-1], "rule") if (value := getattr(wanted, facet))
    ]
    if wanted.alert:
        lookups.append(("alert", "", []))
    if wanted.shadowed:
        lookups.append(("would_verdict", "", []))
    if wanted.verdict:
        lookups = [(f, f"{test} AND verdict = ?", [*v, wanted.verdict]) for f, test, v in lookups or [("kind", "", [])]]
    sets = []
    for facet, test, values in lookups:
        rows = tx.all(
            f"SELECT span, blocks FROM event_blocks WHERE workspace = ? AND facet = ?{test}",
            (workspace, facet, *map(storable, values)),
        )
        spans: dict[int, int] = {}
        for span, bits in rows:
            spans[span] = spans.get(span, 0) | bits
        sets.append(sum(bits << span * SPAN for span, bits in spans.items()))
    if wanted.since is not None or wanted.until is not None:
        low, high = tx.all(
            "SELECT min(block), max(block) FROM block_times WHERE workspace = ? AND last_at >= ? AND first_at < ?",
            (workspace, wanted.since or -(2**62), 2**62 if wanted.until is None else wanted.until),
        )[0]
        sets.append(0 if low is None else _blocks(low, high))
    return reduce(and_, sets) if sets else None
