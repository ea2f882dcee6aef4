"""Counts and spend over time, read from the summaries.

A range's edges are rounded outward to the minute, or to the hour where minutes are no longer kept.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from callwall.errors import UserError
from callwall.ids import SECOND, now
from callwall.store.db.database import storable
from callwall.store.query.rollups import COUNTED_FACETS, FINE_FACETS, GRAINS, RECENT, try_catch_up, unpaired
from callwall.store.query.search import SearchPage
from callwall.store.store import Store
from callwall.store.tables import Table

FACETS = ("all", *COUNTED_FACETS)
_END_OF_TIME = 10**12  # seconds


class FacetTotal(Struct):
    value: str
    verdicts: dict[str, int] = {}
    calls: int = 0
    cost: int = 0  # of the calls that went ahead
    last_at: int = 0


class Bucket(Struct):
    at: int
    value: str
    verdicts: dict[str, int] = {}
    calls: int = 0
    cost: int = 0


class Level(Struct):
    at: int
    calls: int
    cost: int


class ToolUse(Struct):
    agent: str  # "" if unnamed
    tool: str
    calls: int
    first_at: int  # the start of its minute
    last_at: int


class Run(Struct):
    run_id: str
    key_id: str
    agent: str
    first_at: int
    last_at: int
    calls: int
    denied: int
    held: int
    cost: int
    last_seq: int


_RUN_COLUMNS = ", ".join(Run.__struct_fields__)


def timeline(
    store: Store, workspace: str, since: int, until: int, seconds: int, *, facet: str = "all", value: str | None = None
) -> list[Bucket]:
    """Buckets that start at multiples of `seconds`, oldest first. Empty ones are left out."""
    if seconds <= 0 or seconds % 60:
        raise UserError("a bucket is a whole number of minutes")
    buckets: dict[tuple[int, str], Bucket] = {}
    grains = [grain for grain in GRAINS if seconds % grain == 0]
    rows = _sums(store, workspace, _known(facet), since, until, grains, seconds, value)
    for number, name, verdict, calls, cost, _ in rows:
        _add(buckets.setdefault((number, name), Bucket(number * seconds * SECOND, name)), verdict, calls, cost)
    return [buckets[key] for key in sorted(buckets)]


def totals(
    store: Store,
    workspace: str,
    facet: str,
    since: int | None = None,
    until: int | None = None,
    *,
    limit: int | None = None,
) -> list[FacetTotal]:
    """Most calls first."""
    found = _totals(store, workspace, facet if facet == "verdict" else _known(facet), since, until)
    return sorted(found.values(), key=lambda total: (-total.calls, total.value))[:limit]


def rule_hits(store: Store, workspace: str, policy_id: str, since: int | None = None) -> dict[str, FacetTotal]:
    """By rule name, with the verdicts that the calls really got. Shadowed rules count too."""
    hits = {}
    for value, total in _totals(store, workspace, "hit", since, None).items():
        owner, total.value = unpaired(value)
        if owner == policy_id:
            hits[total.value] = total
    return hits


def agent_levels(store: Store, workspace: str, since: int, until: int, seconds: int) -> dict[str, list[Level]]:
    """Each named agent's timeline, without verdicts."""
    levels: dict[str, list[Level]] = {}
    grain = max(grain for grain in GRAINS if seconds % grain == 0)
    rows = _sums(store, workspace, "agent", since, until, [grain], seconds, None, by_verdict=False)
    for number, agent, _, calls, cost, _ in sorted(rows):
        levels.setdefault(agent, []).append(Level(number * seconds * SECOND, calls, cost))
    return levels


def first_uses(store: Store, workspace: str, since: int, limit: int) -> list[ToolUse]:
    """The latest of the tools that an agent had not used before that minute. Offering a tool is no use of it."""
    try_catch_up(store, workspace)
    with store.read() as tx:
        rows = tx.all(
            "SELECT value, calls, first_at, last_at FROM tool_uses WHERE workspace = ? AND first_at >= ?"
            " ORDER BY first_at DESC LIMIT ?",
            (workspace, since, limit),
        )
    return [ToolUse(*unpaired(value), *counts) for value, *counts in rows]


def list_runs(
    store: Store,
    workspace: str,
    *,
    limit: int = 50,
    before: int | None = None,
    agent: str | None = None,
    by_cost: bool = False,
    since: int | None = None,
    containing: str = "",
) -> SearchPage[Run]:
    """The latest first, or the dearest. `before` is the previous page's `next`. `containing` is a part of the id."""
    try_catch_up(store, workspace)
    where, parameters = ("AND agent = ?", [workspace, storable(agent)]) if agent else ("", list[Any]([workspace]))
    if since:
        where, parameters = f"{where} AND last_at >= ?", [*parameters, since]
    if containing:
        where, parameters = f"{where} AND replace(run_id, ?, '') <> run_id", [*parameters, storable(containing)]
    if by_cost:
        order, parameters = "ORDER BY cost DESC, last_seq DESC LIMIT ? OFFSET ?", [*parameters, limit + 1, before or 0]
    else:
        order, parameters = "AND last_seq < ? ORDER BY last_seq DESC LIMIT ?", [*parameters, before or 2**62, limit + 1]
    with store.read() as tx:
        # The inner query is answered from an index, so only the runs that are listed are looked up.
        listed = f"SELECT last_seq FROM runs WHERE workspace = ? {where} {order}"
        rows = tx.all(
            f"SELECT {_RUN_COLUMNS} FROM runs WHERE workspace = ? AND last_seq IN ({listed})"
            f" ORDER BY {'cost DESC, ' * by_cost}last_seq DESC",
            [workspace, *parameters],
        )
    runs = [Run(*row) for row in rows[:limit]]
    if len(rows) <= limit:
        return SearchPage(runs)
    return SearchPage(runs, (before or 0) + limit if by_cost else runs[-1].last_seq)


def read_runs(store: Store, workspace: str, run_id: str) -> list[Run]:
    """One for each key that has used this run id."""
    try_catch_up(store, workspace)
    with store.read() as tx:
        return Table("runs", "key_id").where(tx, workspace=workspace, run_id=storable(run_id)).find(Run)


def _known(facet: str) -> str:
    if facet not in FACETS:
        raise UserError(f"events are counted by {', '.join(FACETS)}, not by `{facet}`")
    return facet


def _add(sums: FacetTotal | Bucket, verdict: str, calls: int, cost: int) -> None:
    if calls:
        sums.verdicts[verdict] = sums.verdicts.get(verdict, 0) + calls
    sums.calls += calls
    sums.cost += cost


def _totals(store: Store, workspace: str, facet: str, since: int | None, until: int | None) -> dict[str, FacetTotal]:
    found: dict[str, FacetTotal] = {}
    by_verdict = facet == "verdict"  # every facet is kept by verdict, so it needs none of its own
    rows = _sums(store, workspace, "all" if by_verdict else facet, since, until, list(GRAINS), _END_OF_TIME, None)
    for _, value, verdict, calls, cost, at in rows:
        name = verdict if by_verdict else value
        total = found.setdefault(name, FacetTotal(name))
        _add(total, verdict, calls, cost)
        total.last_at = max(total.last_at, at)
    return found


def _sums(
    store: Store,
    workspace: str,
    facet: str,
    since: int | None,
    until: int | None,
    grains: list[int],
    bucket_seconds: int,
    value: str | None,
    by_verdict: bool = True,
) -> list[tuple[Any, ...]]:
    try_catch_up(store, workspace)
    minutes_from = 0 if facet in FINE_FACETS else now() - RECENT

    def rounded(at: int, outward: int) -> int:
        grain = 60 if at >= minutes_from else 3600
        return outward * (outward * at // (grain * SECOND)) * grain

    start, end = rounded(max(since or 0, 0), 1), _END_OF_TIME if until is None else rounded(until, -1)
    only, values = ("", ()) if value is None else (" AND value = ?", (storable(value),))
    rows, verdict = [], "verdict" if by_verdict else "min(verdict)"
    with store.read() as tx:
        for grain, low, high in _cover(start, end, grains):
            rows += tx.all(
                f"SELECT period * {grain} / {bucket_seconds:d}, value, {verdict}, sum(calls), sum(cost), max(last_at)"
                f" FROM tallies WHERE workspace = ? AND facet = ? AND seconds = ? AND period >= ? AND period < ?{only}"
                f" GROUP BY 1, 2{', 3' * by_verdict}",
                (workspace, facet, grain, low // grain, -(-high // grain), *values),
            )
    return rows


def _cover(start: int, end: int, grains: list[int]) -> Iterator[tuple[int, int, int]]:
    """The range as whole days, with hours and then minutes at its edges."""
    *finer, grain = grains
    if start >= end:
        return
    low, high = -(-start // grain) * grain, end // grain * grain
    if not finer:
        yield grain, start, end
    elif low >= high:
        yield from _cover(start, end, finer)
    else:
        yield from _cover(start, low, finer)
        yield grain, low, high
        yield from _cover(high, end, finer)
