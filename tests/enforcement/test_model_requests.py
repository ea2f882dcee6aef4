import asyncio

from callwall.enforcement.approvals.review import decide_hold, read_hold
from callwall.enforcement.charges import Cost
from callwall.enforcement.client.keys import ModelRequest
from callwall.engine.call import Call
from callwall.guards.finding import fault
from callwall.store import open_store
from callwall.store.discovered import list_tools
from callwall.store.query.statistics import read_runs
from tests.support.enforcing import CAP, CENT, HOLD_REFUNDS, WORKSPACE, Clock, client_for, count, events

NO_SHELL = {"label": "no shell", "tool_name_glob": "shell", "verdict": "deny"}


def offer(client, *names, cents=0, most=0, body=b"request"):
    tools = [Call(name, stage="inbound", schema={"title": name}) for name in names]
    return client.reserve(ModelRequest(Call(stage="inbound", cost=cents * CENT, run_id="r"), tools, body, most * CENT))


def verdicts(outcomes):
    return [outcome.decision.verdict for outcome in outcomes]


def refunds(*amounts):
    return [[Call("refund", {"amount": amount}, "response")] for amount in amounts]


async def test_a_request_is_one_event_with_a_decision_for_each_tool(store):
    blocked = await offer(client_for(store, NO_SHELL), "read", "shell")
    stripped = await offer(client_for(store, NO_SHELL, on_inbound_deny="strip"), "read", "shell")
    assert verdicts([blocked, stripped]) == ["deny", "sanitize"]
    assert [decision.verdict for decision in stripped.decisions] == ["audit", "deny"]
    assert [(event.tool, event.rule, list(event.details["restricted"])) for event in events(store)] == [
        ("shell", "no shell", ["shell"])
    ] * 2
    assert [tool.schema for tool in list_tools(store, WORKSPACE)] == [{"title": "read"}, {"title": "shell"}]


async def test_an_offer_is_judged_afresh_when_the_context_or_the_hour_bears_on_it():
    store, clock = open_store(), Clock()
    client = client_for(store, {**NO_SHELL, "when": {"context.env": {"eq": "prod"}}})
    for context, expected in [(None, "audit"), ({"env": "prod"}, "deny"), ({"env": "dev"}, "audit"), (None, "audit")]:
        made = await client.reserve(ModelRequest(Call(stage="inbound", context=context), [Call("shell")], b""))
        assert made.decision.verdict == expected
    hours = {"start": "00:00", "end": "12:00", "timezone": "UTC"}
    client = client_for(store, {**NO_SHELL, "outside_hours": hours}, clock=clock)
    first = await offer(client, "shell")
    clock.advance(12 * 3600)
    assert set(verdicts([first, (await offer(client, "shell"))])) == {"audit", "deny"}


async def test_an_approved_request_releases_only_itself(store):
    client = client_for(store, {"tool_name_glob": "refund", "verdict": "pending_approval"})
    held = await offer(client, "read", "refund")
    decide_hold(store, WORKSPACE, held.approval_id, True, "ada")
    others = [(await offer(client, "read", "refund", body=b"another")), *await client.decide_many(refunds(1))]
    assert verdicts(others) == ["pending_approval"] * 2
    assert verdicts([(await offer(client, "read", "refund")) for _ in range(2)]) == ["allow", "pending_approval"]


async def test_spend_is_reserved_and_then_settled(store):
    client = client_for(store, CAP, on_inbound_deny="strip")
    offers = await asyncio.gather(*(offer(client, *["read"] * (number % 2), cents=40) for number in range(4)))
    offers.sort(key=lambda made: made.decision.verdict)
    assert verdicts(made for made in offers) == ["allow", "allow", "deny", "deny"]
    await client.settle(offers[0], Cost(5 * CENT, {"model": "m"}))
    await client.settle(offers[1], Cost(45 * CENT))
    assert verdicts([(await offer(client, cents=cents)) for cents in (51, 50)]) == ["deny", "allow"]
    assert read_runs(store, WORKSPACE, "r")[0].cost == 100 * CENT


async def test_a_cap_on_one_tool_stops_only_requests_that_offer_it(store):
    client = client_for(store, {**CAP, "cap_cost_cents": 500, "label": "all"}, {**CAP, "tool_name_glob": "browse"})
    made = [await offer(client, name, cents=60) for name in ("browse", "browse", "read")]
    assert verdicts(one for one in made) == ["allow", "deny", "allow"]
    assert "120 cents" in made[2].decision.reason


async def test_a_reply_goes_ahead_whole_or_not_at_all(store):
    limit = {"tool": "refund", "verdict": "deny", "total": {"path": "arguments.amount", "over": 2000}}
    client, calls = client_for(store, limit, HOLD_REFUNDS), refunds(100, 600, 600, 900)
    first = await client.decide_many(calls)
    assert verdicts(first) == ["pending_approval"] * 3 + ["deny"]
    assert count(store, "holds") == 2  # equal calls are approved one by one
    decide_hold(store, WORKSPACE, first[1].approval_id, True, "ada")
    second = await client.decide_many(calls)
    assert {outcome.approval_id for outcome in second[:3]} == {first[2].approval_id}
    assert (read_hold(store, WORKSPACE, first[1].approval_id).state, count(store, "history")) == ("approved", 0)
    decide_hold(store, WORKSPACE, first[2].approval_id, False, "ada")
    third = await client.decide_many(calls)  # with one rejected, the last now fits the limit and needs approval
    assert verdicts(third) == ["pending_approval", "pending_approval", "deny", "pending_approval"]
    assert verdicts(await client.decide_many(calls[:3])) == ["audit", "allow", "deny"]


async def test_each_call_of_a_reply_has_its_own_findings(store):
    calls = refunds(1, 2)
    calls[1][0].findings = (fault("cut off"),)
    outcomes = await client_for(store).decide_many(calls)
    assert verdicts(outcomes) == [event.verdict for event in events(store)] == ["audit", "deny"]


async def test_the_calls_inside_a_wrapper_stand_or_fall_together(store):
    wrapped = [Call("parallel", stage="response"), Call("read", stage="response"), Call("shell", stage="response")]
    outcomes = await client_for(store, NO_SHELL).decide_many([wrapped, *refunds(1)])
    assert verdicts(outcomes) == [event.verdict for event in events(store)] == ["deny", "deny", "deny", "audit"]


async def test_an_open_ended_request_takes_exactly_the_room_that_is_left(store):
    client = client_for(store, CAP)
    fixed, open_ended = await offer(client, cents=30), await offer(client, cents=1, most=500)
    assert (fixed.cost, open_ended.cost) == (30 * CENT, 70 * CENT)
    waiting = asyncio.create_task(offer(client, cents=60))
    await asyncio.sleep(0.1)
    assert not waiting.done() and len(events(store)) == 2
    await client.settle(open_ended, Cost(10 * CENT))
    assert (await waiting).cost == 60 * CENT


async def test_a_client_that_leaves_during_the_commit_gets_its_reservation_back(store):
    client = client_for(store, CAP)
    client.refresh()
    reserving = asyncio.create_task(offer(client, cents=100))
    await asyncio.sleep(0)
    reserving.cancel()
    while len(events(store)) < 2:
        await asyncio.sleep(0.01)
    assert [event.cost for event in events(store)] == [100 * CENT, -100 * CENT]
