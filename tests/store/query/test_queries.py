"""The summaries must say what a plain pass over the events says."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from callwall.ids import DAY, HOUR, SECOND
from callwall.store import now, open_store
from callwall.store.audit.retention import prune_log
from callwall.store.log.events import Event
from callwall.store.query.rollups import catch_up
from callwall.store.query.search import EventFilter, find_events, read_event
from callwall.store.query.statistics import agent_levels, first_uses, list_runs, read_runs, rule_hits, timeline, totals
from tests.support.enforcing import WORKSPACE, events, run_sql

END = now() // DAY * DAY


def write(store, written):
    with store.write() as tx:
        chain = store.chain(tx, WORKSPACE)
        for event in written:
            chain.append(event)
        chain.save()
    return written


def traffic(size, seed=3):
    choose = random.Random(seed)
    return [
        Event(
            END - 4 * DAY + 4 * DAY * number // size,
            "decision",
            key_id="k",
            agent=choose.choice(["", "ann", "bob"]),
            run_id=f"run{number // 40}",
            stage="mcp",
            tool="rare" if number % 700 == 350 else choose.choice(["read", "write"]),
            verdict=choose.choices(["audit", "deny", "pending_approval"], [20, 2, 1])[0],
            would_verdict="deny" if number % 400 == 1 else "",
            rule=choose.choice(["", "one", "read"]),
            fired=("trial",) if number % 400 == 1 else (),
            alert=int(number % 500 == 2),
            policy_id="p",
            cost=choose.choice([0, 5]),
        )
        for number in range(size)
    ]


def all_pages(store, wanted, limit):
    found, before = [], None
    while True:
        page = find_events(store, WORKSPACE, wanted, limit=limit, before=before)
        found += [event.seq for event in page.items]
        if not (before := page.next):
            return found


def test_searches_find_exactly_the_matching_events(store, monkeypatch):
    monkeypatch.setattr("callwall.store.query.search._EVENTS_READ_PER_PAGE", 300)
    written = traffic(2000)
    write(store, written[:1500])
    catch_up(store, WORKSPACE)
    write(store, written[1500:])
    searches = [
        ({}, lambda e: True),
        ({"tool": "rare"}, lambda e: e.tool == "rare"),
        ({"tool": "none"}, lambda e: False),
        ({"verdict": "deny"}, lambda e: e.verdict == "deny"),
        (
            {"tool": "read", "agent": "ann", "verdict": "deny"},
            lambda e: (e.tool, e.agent, e.verdict) == ("read", "ann", "deny"),
        ),
        ({"rule": "trial"}, lambda e: e.fired),
        ({"rule": "read"}, lambda e: e.rule == "read"),
        ({"shadowed": True}, lambda e: e.would_verdict),
        ({"alert": True}, lambda e: e.alert),
        ({"run_id": "run7", "after": 290}, lambda e: e.run_id == "run7" and e.seq > 290),
        ({"since": END - 3 * DAY, "until": END - 2 * DAY}, lambda e: END - 3 * DAY <= e.at < END - 2 * DAY),
    ]
    for wanted, test in searches:
        expected = [event.seq for event in written if test(event)]
        assert all_pages(store, EventFilter(**wanted), 70) == expected[::-1], wanted
        assert [event.seq for event in events(store, **wanted)] == expected, wanted


def test_an_event_is_found_by_its_id_alone(store):
    (event,) = write(store, traffic(1))
    assert replace(read_event(store, WORKSPACE, event.event_id), cause="") == event
    for other in ("evt_000000000000_1", "", "evt_x_" + "9" * 40, "\0_1", "evt_x_²"):
        assert read_event(store, WORKSPACE, other) is None


def spent(some):
    return sum(event.cost for event in some if event.verdict == "audit")


def test_counts_and_spend_match_the_events(store):
    written = traffic(1500)
    for start in range(0, 1500, 400):
        write(store, written[start : start + 400])
        catch_up(store, WORKSPACE)
    for since, until in [(END - 4 * DAY + 5 * HOUR, END - 7 * HOUR), (END - 3 * HOUR + 120 * SECOND, END)]:
        within = [event for event in written if since <= event.at < until]
        for total in totals(store, WORKSPACE, "tool", since, until):
            own = [event for event in within if event.tool == total.value]
            assert total.verdicts == Counter(event.verdict for event in own)
            assert (total.calls, total.cost, total.last_at) == (len(own), spent(own), own[-1].at)
        for seconds in (600, 7200, 86_400):
            buckets = timeline(store, WORKSPACE, since, until, seconds, facet="agent", value="ann")
            size = seconds * SECOND
            assert {b.at: b.calls for b in buckets} == Counter(e.at // size * size for e in within if e.agent == "ann")
    assert [total.calls for total in totals(store, WORKSPACE, "all")] == [1500]
    hits = {name: total.calls for name, total in rule_hits(store, WORKSPACE, "p").items()}
    assert hits == Counter(name for event in written for name in (event.rule, *event.fired) if name)
    assert rule_hits(store, WORKSPACE, "other") == {}
    write(store, [Event(END, "decision", agent="ann", tool="offered", stage="inbound", verdict="deny")])
    uses = {(use.agent, use.tool): use.calls for use in first_uses(store, WORKSPACE, 0, 1000)}
    assert uses == Counter((event.agent, event.tool) for event in written)
    for event in sorted(written, key=lambda event: event.at)[:60:5]:
        since = event.at // (60 * SECOND) * 60 * SECOND
        earlier = {(each.agent, each.tool) for each in written if each.at < since}
        assert {(use.agent, use.tool) for use in first_uses(store, WORKSPACE, since, 1000)} == uses.keys() - earlier
    levels = agent_levels(store, WORKSPACE, 0, END + HOUR, 3600)["ann"]
    ann = timeline(store, WORKSPACE, 0, END + HOUR, 3600, facet="agent", value="ann")
    assert [(each.at, each.calls, each.cost) for each in levels] == [(each.at, each.calls, each.cost) for each in ann]


def test_runs_sum_their_calls_and_settlements(store):
    written = write(store, traffic(200))
    write(store, [Event(END, "spend", key_id="k", run_id="run1", cost=-3)])
    (run,) = read_runs(store, WORKSPACE, "run1")
    own = written[40:80]
    assert (run.calls, run.cost, run.first_at, run.last_at) == (40, spent(own) - 3, own[0].at, END)
    assert run.denied == sum(event.verdict == "deny" for event in own)
    first = list_runs(store, WORKSPACE, limit=3)
    rest = list_runs(store, WORKSPACE, limit=3, before=first.next)
    assert [run.run_id[-1] for run in first.items + rest.items] == list("14320") and rest.next is None
    costs = [run.cost for run in list_runs(store, WORKSPACE, by_cost=True).items]
    assert costs == sorted(costs, reverse=True)
    prune_log(store, WORKSPACE, written[80].at, "ada")
    assert len(list_runs(store, WORKSPACE).items) == 4


def test_a_damaged_event_does_not_stop_the_summaries():
    store = open_store()
    write(store, traffic(10))
    run_sql(store, "UPDATE events SET body = '{' WHERE seq = 4")
    assert totals(store, WORKSPACE, "all")[0].calls == 9


@pytest.mark.parametrize("size", [8191, 8193])
def test_no_event_is_lost_between_steps(size):
    store = open_store()
    write(store, traffic(size))
    assert totals(store, WORKSPACE, "all")[0].calls == size
    assert events(store, run_id="run204")[-1].seq == size
