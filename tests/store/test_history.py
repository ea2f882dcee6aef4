"""Both ledgers must answer as a plain list of entries would."""

import random

from callwall.enforcement.dry_run import MemoryLedger
from callwall.engine.history import MAX_AMOUNT, Entry, Increment
from callwall.ids import DAY
from callwall.store.history import StoredHistory, prune_history
from tests.support.enforcing import WORKSPACE, count


def test_ledgers_agree_with_a_list(store):
    choose, entries, at = random.Random(5), [], 0
    with store.write() as tx:
        stored, memory = StoredHistory(store, tx, WORKSPACE, 90), MemoryLedger()
        layered = MemoryLedger(StoredHistory(store, tx, "half", 90))
        under = StoredHistory(store, tx, "half", 90)
        for position in range(1, 120):
            at += choose.choice([0, 1, 5])
            mark = Increment(choose.choice("ab"), choose.choice([1, 7, -2, MAX_AMOUNT]))
            entries.append((mark, Entry(position, at)))
            for ledger in (stored, memory, under if position < 60 else layered):
                ledger.add(*entries[-1])
        for _ in range(300):
            series, number = choose.choice("abc"), choose.randint(1, 70)
            since, before = choose.choice([None, choose.randint(0, at + 2)]), choose.choice([None, number * 2])
            own = [(mark, entry) for mark, entry in entries if mark.series == series]
            earlier = [entry for _, entry in own if before is None or entry.position < before]
            for ledger in (stored, StoredHistory(store, tx, WORKSPACE, 90), memory, layered):
                assert ledger.total(series, since) == sum(mark.amount for mark, e in own if e.at >= (since or 0))
                back = number // 3 + 1
                assert ledger.latest(series, back, before) == (earlier[-back] if back <= len(earlier) else None)


def test_pruning_keeps_what_a_rule_can_still_ask_for(store):
    with store.write() as tx:
        history = StoredHistory(store, tx, WORKSPACE, 90)
        history.add(Increment("idle run", 1), Entry(1, 0))
        for position, day in enumerate((0, 50, 99), 2):
            history.add(Increment("live run", 1), Entry(position, day * DAY))
            history.add(Increment("hourly", 1, 3600), Entry(position, day * DAY))
    prune_history(store, 100 * DAY)
    assert count(store, "history") == 4
    with store.read() as tx:
        history = StoredHistory(store, tx, WORKSPACE, 90)
        assert (history.total("idle run", None), history.total("live run", None)) == (0, 3)
        assert history.latest("live run", 3, None) == Entry(2, 0)
        assert history.total("hourly", 99 * DAY) == 1
