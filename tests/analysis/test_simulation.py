import asyncio

from callwall.analysis.replay.simulation import Simulator
from callwall.enforcement.approvals.review import decide_hold
from callwall.enforcement.charges import Cost
from callwall.enforcement.client.keys import ModelRequest
from callwall.engine.call import MICROCENTS, Call
from callwall.guards.finding import fault
from callwall.policy.load.documents import read_document
from callwall.store.query.search import iter_events
from tests.support.logs import Recorder

CARD = "4242 4242 4242 4242"


def simulated(store, draft):
    return Simulator(read_document(draft)).replay(iter_events(store, "default"))


def moves(simulation):
    return [(change.rule, change.before, change.after, change.calls) for change in simulation.changes]


def ceiling(limit, verdict="deny", **fields):
    return {"label": "ceiling", "tool": "pay", "when": {"$.amount": {"gt": limit}}, "verdict": verdict, **fields}


def test_changes_are_grouped_by_rule(store):
    recorder = Recorder(store, [{"tool": "wipe", "verdict": "deny"}])
    ids = [recorder.call("pay", {"amount": amount}).event_id for amount in (5, 500, 600)]
    recorder.call("wipe")
    simulation = simulated(store, [ceiling(100)])
    assert moves(simulation) == [("ceiling", "audit", "deny", 2), (None, "deny", "audit", 1)]
    assert (simulation.calls, simulation.changed, simulation.newly_stopped, simulation.newly_passed) == (4, 3, 2, 1)
    assert (simulation.changes[0].event_ids, simulation.changes[0].tools) == (ids[1:], ["pay"])


def test_the_policy_that_made_a_log_changes_nothing_in_it(store):
    policy = [
        {"tool": "pay", "total": {"path": "$.amount", "over": 1000}, "verdict": "deny"},
        ceiling(100, "pending_approval"),
        {"tool": "bulk", "args_match": {"clauses": [{"path": "$.n", "op": "gt", "value": 1}]}, "verdict": "deny"},
        {"tool": "try", "verdict": "deny", "shadow": True},
    ]
    recorder = Recorder(store, policy)
    for amount, approve in ((900, True), (101, False)):
        if held := recorder.call("pay", {"amount": amount}, stage="response").approval_id:
            decide_hold(store, "default", held, approve, "reviewer")
        recorder.call("pay", {"amount": amount}, stage="response")
        recorder.call("pay", {"amount": amount})
    recorder.call("bulk", {"n": "5"}, schema={"properties": {"n": {"type": "integer"}}})
    recorder.call("try", "{malformed")
    recorder.call("twice", '{"a": 1, "a": 2}')
    recorder.gate.decide(Call("outside", findings=(fault("the agent is suspended", "suspension", "suspension"),)))
    simulation = simulated(store, policy)
    assert (simulation.calls, simulation.changes, simulation.gaps) == (8, [], [])


def test_a_call_is_unjudged_only_where_the_draft_reads_what_the_log_lost(store):
    recorder = Recorder(store)
    recorder.call("pay", {"amount": 500, "password": "hunter2"})
    recorder.call("pay", {"amount": 500, "memo": "x" * 20_000})
    recorder.call("note", {"text": CARD})
    judged = simulated(store, [ceiling(100)])
    assert moves(judged) == [("ceiling", "audit", "deny", 2)]
    assert [(gap.why, gap.guard) for gap in judged.gaps] == [("masked", "dlp")]
    reader = {"label": "reader", "tool": "pay", "when": {"arguments": {"contains": "y"}}, "verdict": "deny"}
    gaps = simulated(store, [reader, {"tool": "note", "verdict": "deny"}]).gaps
    assert [(gap.why, gap.rule, gap.calls) for gap in gaps] == [("masked", "reader", 1), ("cut", "reader", 1)]


def test_a_rule_in_shadow_is_shown_but_stops_nothing(store):
    Recorder(store).call("pay", {"amount": 500})
    simulation = simulated(store, [ceiling(100, shadow=True)])
    assert (simulation.newly_stopped, simulation.changes[0].rule, simulation.changes[0].would_after) == (
        0,
        "ceiling",
        "deny",
    )


def test_model_requests_are_replayed_with_their_tools_and_their_real_cost(store):
    gate = Recorder(store).gate

    async def requests():
        for _ in range(3):
            request = Call(stage="inbound", run_id="r", cost=90 * MICROCENTS)
            offer = await gate.reserve(
                ModelRequest(request, [Call("a", stage="inbound"), Call("b", stage="inbound")], b"")
            )
            await gate.settle(offer, Cost(10 * MICROCENTS))

    asyncio.run(requests())
    assert simulated(store, []).changes == []
    (change,) = simulated(store, [{"tool_name_glob": "b", "verdict": "deny"}]).changes
    assert (change.offers, change.tools, change.calls) == (True, ["b"], 3)
    assert simulated(store, [{"verdict": "cap_cost", "cap_cost_cents": 105}]).newly_stopped == 1
