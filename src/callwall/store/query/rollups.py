"""Summaries of the log, brought up to date in large steps so that a commit pays for no index but its own.

They serve pages and charts. They are not sealed: the events are the record.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress, product
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple, fields

from callwall.engine.decision import GOES_AHEAD
from callwall.ids import DAY, SECOND, now
from callwall.policy.model import CONTENT_STAGES
from callwall.store.db.database import Row, StoreError, Transaction
from callwall.store.log.events import Event
from callwall.store.store import Store
from callwall.store.tables import Table, at_most

BLOCK = 256  # events
SPAN = 32  # blocks
STEP = BLOCK * SPAN
GRAINS = (60, 3600, 86_400)  # seconds
COUNTED_FACETS = ("tool", "agent", "key_id", "stage", "guard", "rule", "would_verdict")
LOCATED_FACETS = (*COUNTED_FACETS, "kind", "run_id", "severity", "approval_id", "policy_id", "alert")
# Other facets are counted by the minute only for recent events.
FINE_FACETS = ("all", "agent")
RECENT = 2 * DAY

_MINUTE = 60 * SECOND
_MAX_COST = 2**53
_ROWS_PER_SAVE = 8000
_EVENTS_PER_READ = 4 * BLOCK
# How a column of a saved summary takes in a new one.
_MERGES = dict.fromkeys(("calls", "denied", "held"), "{old} + {new}") | {
    "agent": "CASE WHEN {new} = '' THEN {old} ELSE {new} END",
    "blocks": "{old} | {new}",
    "first_at": "CASE WHEN {new} < {old} THEN {new} ELSE {old} END",
    "last_at": "CASE WHEN {new} > {old} THEN {new} ELSE {old} END",
    "last_seq": "{new}",
    # Callers state costs, so a sum stops well short of what would overflow.
    "cost": f"CASE WHEN {{old}} + {{new}} > {_MAX_COST} THEN {_MAX_COST} ELSE {{old}} + {{new}} END",
}


# The part of an event's sealed text that is summarised.
_SUMMARISED = {"seq", "at", "verdict", "cost", "fired", *LOCATED_FACETS}
if TYPE_CHECKING:
    _Entry = Event
else:
    _FIELDS = [(field.name, field.type, field.default) for field in fields(Event) if field.name in _SUMMARISED]
    _Entry = msgspec.defstruct("_Entry", _FIELDS, gc=False)

_decoder = msgspec.json.Decoder(_Entry)
_Columns = dict[str, Sequence[Any]]
_Rollups = dict[Row, list[int]]  # calls, cost and the last time
_likeness = attrgetter("verdict", "policy_id", "fired", *COUNTED_FACETS)


def progress(tx: Transaction, workspace: str) -> tuple[int, int]:
    """The last event that is summarised, and the last that there is."""
    row = tx.one(
        "SELECT coalesce(m.seq, 0), w.seq FROM workspaces w LEFT JOIN tally_marks m ON m.workspace = w.id"
        " WHERE w.id = ?",
        (workspace,),
    )
    return (row[0], row[1]) if row else (0, 0)


def catch_up(store: Store, workspace: str) -> None:
    """Up to the events that there are now. Processes may race: a step that another has taken is dropped."""
    with store.read() as tx:
        done, goal = progress(tx, workspace)
    while done < goal:
        summary, last, rows = _Summary(workspace), done, 0
        # Events that share few values make many rows, which would take much memory and keep the lock for long.
        # Once their values begin to repeat, a save would only have to be made again.
        while last < goal and (rows < _ROWS_PER_SAVE or summary.rows < min(rows * 1.2, 4 * _ROWS_PER_SAVE)):
            first, last, rows = last, min(goal, last + _EVENTS_PER_READ), summary.rows
            with store.read() as tx:
                # One row, since fetching each costs a turn at the interpreter's lock.
                lines = tx.value(
                    f"SELECT {tx.join_text}(body, ?) FROM events WHERE workspace = ? AND seq > ? AND seq <= ?",
                    ("\n", workspace, first, last),
                )
            summary.add(_entries(lines or ""))
        summary.finish()
        with store.write() as tx:
            tx.run("INSERT INTO tally_marks VALUES (?, 0) ON CONFLICT (workspace) DO NOTHING", (workspace,))
            if tx.run("UPDATE tally_marks SET seq = ? WHERE workspace = ? AND seq = ?", (last, workspace, done)):
                summary.save(tx)
            done = progress(tx, workspace)[0]


def try_catch_up(store: Store, workspace: str) -> None:
    """A store that cannot be written can still be looked at."""
    with suppress(StoreError):
        catch_up(store, workspace)


def _entries(lines: str) -> list[_Entry]:
    try:
        entries = _decoder.decode_lines(lines)
    except msgspec.DecodeError:  # someone has tampered with the log, which `verify` reports
        entries = []
        for line in lines.split("\n"):
            with suppress(msgspec.DecodeError):
                entries.append(_decoder.decode(line))
    entries.sort(key=attrgetter("seq"))
    return entries


class _Summary:
    """Whole columns are counted at once, which keeps the work for each event out of Python code."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        # Decisions that are alike within a minute: how many, and the time of the last.
        self._alike: Counter[tuple[int, Row]] = Counter()
        self._latest: dict[tuple[int, Row], int] = {}
        self._minutes: _Rollups = defaultdict(lambda: [0, 0, 0])
        self._rollups: _Rollups = defaultdict(lambda: [0, 0, 0])
        self._uses: dict[str, list[int]] = {}  # calls, the first minute and the last time
        self._blocks: dict[Row, int] = defaultdict(int)
        self._times: dict[int, tuple[int, int]] = {}
        self._runs: dict[tuple[str, str], list[Any]] = {}

    @property
    def rows(self) -> int:
        """About how many `save` would write."""
        return len(GRAINS) * (len(self._alike) + len(self._minutes)) + len(self._blocks) + len(self._runs)

    def add(self, entries: list[_Entry]) -> None:
        transposed = zip(*map(astuple, entries), strict=True)
        columns: _Columns = defaultdict(tuple, zip(_Entry.__struct_fields__, transposed, strict=False))
        self._locate(columns)
        decisions = [entry for entry in entries if entry.kind == "decision"]
        times = [entry.at for entry in decisions]
        keys = list(zip([at // _MINUTE for at in times], map(_likeness, decisions), strict=True))
        self._alike.update(keys)
        self._latest.update(zip(keys, times, strict=True))
        for entry in compress(entries, columns["cost"]):
            if cost := _spent(entry):
                facets = [(facet, getattr(entry, facet)) for facet in COUNTED_FACETS]
                self._count(entry.at // _MINUTE, entry.verdict, facets, 0, cost, entry.at)
        for entry in compress(entries, columns["run_id"]):
            self._add_to_run(entry)

    def _locate(self, columns: _Columns) -> None:
        start = 0
        for block, size in Counter([seq // BLOCK for seq in columns["seq"]]).items():
            part, (span, bit) = slice(start, start + size), divmod(block, SPAN)
            start += size
            verdicts, times = columns["verdict"][part], (*columns["at"][part], *self._times.get(block, ()))
            self._times[block] = min(times), max(times)
            all_verdicts = set(verdicts)
            for facet in (*LOCATED_FACETS, "fired"):
                values = columns[facet][part]
                # Most facets have one value throughout a block.
                uniform = values.count(values[0]) == size
                pairs = product(values[:1], all_verdicts) if uniform else set(zip(values, verdicts, strict=True))
                for value, verdict in pairs:
                    if facet == "fired":
                        for name in value:
                            self._blocks["rule", name, span, verdict] |= 1 << bit
                    elif value:
                        self._blocks[facet, value, span, verdict] |= 1 << bit

    def finish(self) -> None:
        for (minute, likeness), calls in self._alike.items():
            verdict, policy_id, fired, *values = likeness
            named = dict(zip(COUNTED_FACETS, values, strict=True))
            facets = [*named.items(), *(("hit", paired(policy_id, name)) for name in (named["rule"], *fired) if name)]
            if named["stage"] in CONTENT_STAGES and verdict == "allow":
                # Every call has a result, which is no second call.
                for facet, value in facets:
                    if value and facet in ("stage", "hit"):
                        _add_to(self._minutes[facet, minute, value, verdict], calls, 0, self._latest[minute, likeness])
                continue
            if named["tool"] and named["stage"] not in ("inbound", *CONTENT_STAGES):
                use = self._uses.setdefault(paired(named["agent"], named["tool"]), [0, minute * _MINUTE, 0])
                use[:] = use[0] + calls, min(use[1], minute * _MINUTE), max(use[2], self._latest[minute, likeness])
            self._count(minute, verdict, facets, calls, 0, self._latest[minute, likeness])
        recent = (now() - RECENT) // _MINUTE
        for (facet, minute, value, verdict), counts in self._minutes.items():
            for seconds in GRAINS if minute >= recent or facet in FINE_FACETS else GRAINS[1:]:
                _add_to(self._rollups[facet, seconds, minute * 60 // seconds, value, verdict], *counts)

    def _count(self, minute: int, verdict: str, facets: Iterable[tuple[str, str]], *counts: int) -> None:
        _add_to(self._minutes["all", minute, "", verdict], *counts)
        for facet, value in facets:
            if value:
                _add_to(self._minutes[facet, minute, value, verdict], *counts)

    def _add_to_run(self, entry: _Entry) -> None:
        run = self._runs.get((entry.run_id, entry.key_id))
        if run is None:
            run = self._runs[entry.run_id, entry.key_id] = ["", entry.at, 0, 0, 0, 0, 0, 0]
        run[0], run[2], run[3] = entry.agent or run[0], entry.at, entry.seq
        run[4] += entry.kind == "decision" and entry.stage not in CONTENT_STAGES
        run[5] += entry.verdict == "deny"
        run[6] += entry.verdict == "pending_approval"
        run[7] += entry.cost and _spent(entry)

    def save(self, tx: Transaction) -> None:
        def merge(table: str, key: str, columns: str, rows: list[Row]) -> None:
            merged = [
                f"{name} = {_MERGES[name].format(old=f'{table}.{name}', new=f'excluded.{name}')}"
                for name in columns.split()
            ]
            ending = f"ON CONFLICT (workspace, {', '.join(key.split())}) DO UPDATE SET {', '.join(merged)}"
            tx.insert_rows(
                table, f"workspace {key} {columns}".split(), [(self._workspace, *row) for row in rows], ending
            )

        tallies = [(*key, calls, min(cost, _MAX_COST), at) for key, (calls, cost, at) in self._rollups.items()]
        merge("tallies", "facet seconds period value verdict", "calls cost last_at", tallies)
        blocks = [(facet, str(value), *rest, bits) for (facet, value, *rest), bits in self._blocks.items()]
        merge("event_blocks", "facet value span verdict", "blocks", blocks)
        merge("block_times", "block", "first_at last_at", [(block, *times) for block, times in self._times.items()])
        merge("tool_uses", "value", "calls first_at last_at", [(value, *use) for value, use in self._uses.items()])
        runs = [(*key, *run[:-1], min(run[-1], _MAX_COST)) for key, run in self._runs.items()]
        merge("runs", "run_id key_id", "agent first_at last_at last_seq calls denied held cost", runs)


def paired(owner: str, name: str) -> str:
    """The value of `hit` (a policy's rule) and in `tool_uses` (an agent's tool). Either part may hold any character."""
    return f"{len(owner)} {owner}{name}"


def unpaired(value: str) -> tuple[str, str]:
    length, _, both = value.partition(" ")
    return both[: int(length)], both[int(length) :]


def _add_to(rollup: list[int], calls: int, cost: int, at: int) -> None:
    rollup[0] += calls
    rollup[1] += cost
    rollup[2] = max(rollup[2], at)


def _spent(entry: _Entry) -> int:
    return entry.cost if entry.kind == "spend" or entry.verdict in GOES_AHEAD else 0


def forget_before(tx: Transaction, workspace: str, seq: int, at: int) -> None:
    """Drops what summarises only events up to this one, which have been pruned."""
    tx.run("DELETE FROM runs WHERE workspace = ? AND last_seq <= ?", (workspace, seq))
    tx.run("DELETE FROM event_blocks WHERE workspace = ? AND span < ?", (workspace, (seq + 1) // STEP))
    tx.run("DELETE FROM block_times WHERE workspace = ? AND block < ?", (workspace, (seq + 1) // BLOCK))
    tx.run("DELETE FROM tallies WHERE workspace = ? AND last_at <= ?", (workspace, at))
    tx.run("DELETE FROM tool_uses WHERE workspace = ? AND last_at <= ?", (workspace, at))


def forget_minutes(tx: Transaction, workspace: str, at: int) -> None:
    old = at_most((at - RECENT - DAY) // _MINUTE - 1)
    for facet in {"hit", *COUNTED_FACETS}.difference(FINE_FACETS):
        Table("tallies").where(tx, workspace=workspace, facet=facet, seconds=60, period=old).delete()
