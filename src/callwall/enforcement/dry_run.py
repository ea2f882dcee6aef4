"""Judges calls in order as enforcement would, with history kept in memory. Nothing is logged, held or stored."""

import time
from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from callwall.enforcement.evaluation import Evaluation, Ledger, Review
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.history import Counted, Entry, History, Increment, NoHistory, Pair
from callwall.engine.policy import Policy
from callwall.engine.provenance.record import Fact, Record, RunState, Scope
from callwall.policy.model import CONTENT_STAGES

# Past these, what has been idle longest is forgotten.
MAX_SERIES = 200_000
MAX_PAIRS = 100_000
MAX_RUNS = 200_000
MAX_VALUES = 300_000
# Above every position in a stored history, which may lie underneath.
FIRST_POSITION = 2**62
_APPROVED = Review("dry run", "approved", "a reviewer")


class _Series(NamedTuple):
    positions: "array[int]"
    times: "array[int]"
    sums: list[int]  # of the amounts before each entry, and last of all of them


class MemoryRecord:
    """A run whose values have been forgotten keeps its state, and no result vouches in it any more."""

    def __init__(self, earlier: Record | None = None) -> None:
        self._earlier = earlier
        self._states: OrderedDict[Scope, RunState] = OrderedDict()
        self._values: OrderedDict[Scope, dict[int, tuple[str, ...]]] = OrderedDict()  # by hash, so that each is small
        self._size = 0

    def state(self, scope: Scope) -> RunState | None:
        return self._states.get(scope) or (self._earlier.state(scope) if self._earlier else None)

    def sources(self, scope: Scope, keys: Collection[str]) -> dict[str, Sequence[str]]:
        found, own = dict(self._earlier.sources(scope, keys) if self._earlier else {}), self._values.get(scope, {})
        return found | {key: (*found.get(key, ()), *own[hash(key)]) for key in keys if hash(key) in own}

    def save(self, scope: Scope, state: RunState, facts: Sequence[Fact], at: int) -> None:
        self._states[scope] = state
        self._states.move_to_end(scope)
        if facts:
            own = self._values[scope] = self._values.pop(scope, {})
            self._size -= len(own)
            for key, source in facts:
                own[hash(key)] = (*own.get(hash(key), ()), source)
            self._size += len(own)
        while self._size > MAX_VALUES:
            idle, values = self._values.popitem(last=False)
            self._states[idle] = replace(self._states[idle], closed=True)
            self._size -= len(values)
        if len(self._states) > MAX_RUNS:
            self._size -= len(self._values.pop(self._states.popitem(last=False)[0], ()))

    def approved(self, hold_ids: Collection[str]) -> Collection[str]:
        return self._earlier.approved(hold_ids) if self._earlier else ()


class MemoryLedger:
    def __init__(self, earlier: Ledger | None = None) -> None:
        self._earlier: History = earlier or NoHistory()
        self.provenance: Record = MemoryRecord(earlier.provenance if earlier else None)
        self._series: OrderedDict[str, _Series] = OrderedDict()
        self._pairs: OrderedDict[str, list[tuple[Pair, Collection[str]]]] = OrderedDict()

    def total(self, series: str, since: int | None) -> int:
        total = self._earlier.total(series, since)
        if kept := self._series.get(series):
            total += kept.sums[-1] - (0 if since is None else kept.sums[bisect_left(kept.times, since)])
        return total

    def latest(self, series: str, count: int, before: int | None) -> Entry | None:
        if kept := self._series.get(series):
            available = len(kept.positions) if before is None else bisect_left(kept.positions, before)
            if count <= available:
                return Entry(kept.positions[available - count], kept.times[available - count])
            count -= available
        return self._earlier.latest(series, count, before)

    def add(self, mark: Increment, entry: Entry) -> None:
        at = entry.at
        if kept := self._series.get(mark.series):
            self._series.move_to_end(mark.series)
            at = max(at, kept.times[-1])
            half = len(kept.times) // 2
            if half > 64 and mark.keep_seconds and kept.times[half] < at - mark.keep_seconds * 1_000_000:
                del kept.positions[:half], kept.times[:half], kept.sums[:half]
        else:
            kept = self._series[mark.series] = _Series(array("q"), array("q"), [0])
            if len(self._series) > MAX_SERIES:
                self._series.popitem(last=False)
        kept.positions.append(entry.position)
        kept.times.append(at)
        kept.sums.append(kept.sums[-1] + mark.amount)

    def open_pair(self, identity: str, pair: Pair, scopes: Collection[str]) -> None:
        self._pairs.setdefault(identity, []).append((pair, scopes))
        if len(self._pairs) > MAX_PAIRS:
            self._pairs.popitem(last=False)

    def find_pair(self, identity: str, since: int, series: list[str], scopes: Callable[[], list[str]]) -> Pair | None:
        waiting = self._pairs.get(identity, [])
        while waiting and waiting[0][0].counted.entry.at < since:
            del waiting[0]
        for ((entry, amounts), approval_id), approved_for in waiting[:64]:
            if not approval_id or any(scope in approved_for for scope in scopes()):
                return Pair(Counted(entry, {name: amounts[name] for name in series if name in amounts}), approval_id)
        return None

    def close_pair(self, identity: str, position: int) -> None:
        waiting = self._pairs[identity]
        del waiting[next(at for at, (pair, _) in enumerate(waiting) if pair.counted.entry.position == position)]
        if not waiting:
            del self._pairs[identity]


class DryRun:
    def __init__(self, policy: Policy, *, trace: bool = False, earlier: Ledger | None = None) -> None:
        self._policy = policy
        self._trace = trace
        self.ledger = MemoryLedger(earlier)
        self._position = FIRST_POSITION
        self._alone = earlier is None
        self._conversation: str | None = None

    def decide(self, call: Call, *, approved: bool = False) -> Decision:
        """A held call does not go ahead, unless `approved` says that a reviewer let it."""
        if call.at is None:
            call = replace(call, at=time.time_ns() // 1000)
        # In a file or a test, the calls that name no run are one conversation.
        if call.stage in CONTENT_STAGES and self._alone:
            self._conversation = "dry run"
        if self._conversation and not call.conversation:
            call = replace(call, conversation=self._conversation)
        return self.conclude(Evaluation(self._policy, call, self._trace), approved)

    def conclude(self, evaluation: Evaluation, approved: bool) -> Decision:
        if evaluation.needs_ledger:
            evaluation.conclude(self.ledger, self.next_entry(evaluation.call), lambda: _APPROVED if approved else None)
        return evaluation.decision

    def next_entry(self, call: Call) -> Entry:
        self._position += 1
        return Entry(self._position, call.at or 0)
