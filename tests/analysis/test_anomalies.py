from callwall.analysis.anomalies import find_anomalies, notify_anomalies
from callwall.ids import DAY, HOUR, SECOND
from callwall.store import now
from callwall.store.log.events import Event
from tests.support.logs import Recorder


def kinds(store):
    return sorted((anomaly.kind, anomaly.agent, anomaly.tool) for anomaly in find_anomalies(store, "default", now()))


def work(store, agent, hours_ago, calls, cents=0, tool="search"):
    start = (now() // HOUR - hours_ago) * HOUR
    with store.write() as tx:
        chain = store.chain(tx, "default")
        for number in range(calls):
            fields = {"agent": agent, "stage": "mcp", "tool": tool, "verdict": "audit", "cost": cents * 1_000_000}
            chain.append(Event(start + number * SECOND // 10, "decision", arguments=f'{{"n":{number}}}', **fields))
        chain.save()


def test_spikes_are_against_each_agents_own_baseline(store):
    for hours_ago in range(40, 34, -1):
        work(store, "busy", hours_ago, 200)
        work(store, "quiet", hours_ago, 5)
        work(store, "thrifty", hours_ago, 5, cents=2)
    for agent in ("busy", "quiet", "newcomer"):
        work(store, agent, 5, 220)
    work(store, "thrifty", 5, 5, cents=100)
    assert kinds(store) == [("rate_spike", "quiet", None), ("spend_spike", "thrifty", None)]
    rate = next(each for each in find_anomalies(store, "default", now()) if each.kind == "rate_spike")
    assert rate.message == "The agent `quiet` made 220 calls in an hour; it usually makes 5"
    assert find_anomalies(store, "default", now() + 2 * DAY) == []


def test_first_use_of_a_tool(store):
    work(store, "bot", 60, 3)
    work(store, "bot", 2, 3)
    work(store, "bot", 1, 3, tool="wire")
    assert kinds(store) == [("new_tool", "bot", "wire")]


def test_a_tool_is_new_to_each_agent_on_its_own(store):
    work(store, "treasurer", 60, 3, tool="wire")
    for agent in ("bot", ""):
        work(store, agent, 60, 3)
    work(store, "treasurer", 3, 60, tool="wire")
    work(store, "newcomer", 3, 10, tool="read")
    work(store, "newcomer", 3, 45)
    for agent in ("bot", "", "newcomer"):
        work(store, agent, 1, 1, tool="wire")
    found = {(anomaly.agent, anomaly.tool) for anomaly in find_anomalies(store, "default", now())}
    assert found == {("bot", "wire"), (None, "wire"), ("newcomer", "wire")}


def test_a_retry_loop_is_reported_and_never_blocked(store):
    recorder = Recorder(store, [{"tool": "pay", "verdict": "pending_approval"}], agent="bot")
    recorder.at -= HOUR
    for number in range(8):
        recorder.at += 5 * SECOND
        assert recorder.call("fetch", {"page": 1}).decision.goes_ahead
        recorder.call("list", {"page": number})
        recorder.call("pay")
    for _ in range(8):
        recorder.at += 120 * SECOND
        recorder.call("poll")
    (loop,) = find_anomalies(store, "default", now())
    assert (loop.kind, loop.agent, loop.tool, loop.observed) == ("retry_loop", "bot", "fetch", 8)


def test_each_anomaly_is_noticed_once(store):
    work(store, "bot", 60, 3)
    work(store, "bot", 1, 3, tool="wire")
    with store.write() as tx:
        tx.insert("notice_targets", id="t", workspace="default", name="t", kind="slack", url_encrypted="", created_at=0)
    for _ in range(2):
        notify_anomalies(store)
        with store.write() as tx:
            tx.run("DELETE FROM leases")
            notifications = tx.all("SELECT notice FROM outbox")
        assert len(notifications) == 1 and "used `wire` for the first time" in notifications[0][0]
