import asyncio

from callwall.enforcement.approvals.review import decide_hold, read_hold
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.store import open_store
from callwall.store.discovered import list_tools
from callwall.store.query.statistics import read_runs
from tests.support.enforcing import CAP, CENT, HOLD_REFUNDS, WORKSPACE, Clock, count, events, gate_for

NO_SHELL = {"label": "no shell", "tool_name_glob": "shell", "verdict": "deny"}


def offer(gate, *names, cents=0, body=b"request"):
    tools = [Call(name, stage="inbound", schema={"title": name}) for name in names]
    return gate.judge_offer_async(Call(stage="inbound", cost=cents * CENT, run_id="r"), tools, body)


def verdicts(outcomes):
    return [outcome.decision.verdict for outcome in outcomes]


def refunds(*amounts):
    return [Call("refund", {"amount": amount}, "response") for amount in amounts]


async def test_a_request_is_one_event_with_a_decision_for_each_tool(store):
    blocked = await offer(gate_for(store, NO_SHELL), "read", "shell")
    stripped = await offer(gate_for(store, NO_SHELL, on_inbound_deny="strip"), "read", "shell")
    assert verdicts([blocked.outcome, stripped.outcome]) == ["deny", "sanitize"]
    assert [decision.verdict for decision in stripped.decisions] == ["audit", "deny"]
    assert [(event.tool, event.rule, list(event.details["restricted"])) for event in events(store)] == [
        ("shell", "no shell", ["shell"])
    ] * 2
    assert [tool.schema for tool in list_tools(store, WORKSPACE)] == [{"title": "read"}, {"title": "shell"}]


async def test_an_offer_is_judged_afresh_when_the_context_or_the_hour_bears_on_it():
    store, clock = open_store(), Clock()
    gate = gate_for(store, {**NO_SHELL, "when": {"context.env": {"eq": "prod"}}})
    for context, expected in [(None, "audit"), ({"env": "prod"}, "deny"), ({"env": "dev"}, "audit"), (None, "audit")]:
        made = await gate.judge_offer_async(Call(stage="inbound", context=context), [Call("shell")], b"")
        assert made.outcome.decision.verdict == expected
    hours = {"start": "00:00", "end": "12:00", "timezone": "UTC"}
    gate = gate_for(store, {**NO_SHELL, "outside_hours": hours}, clock=clock)
    first = await offer(gate, "shell")
    clock.advance(12 * 3600)
    assert set(verdicts([first.outcome, (await offer(gate, "shell")).outcome])) == {"audit", "deny"}


async def test_an_approved_request_releases_only_itself(store):
    gate = gate_for(store, {"tool_name_glob": "refund", "verdict": "pending_approval"})
    held = (await offer(gate, "read", "refund")).outcome
    decide_hold(store, WORKSPACE, held.approval_id, True, "ada")
    others = [(await offer(gate, "read", "refund", body=b"another")).outcome, *await gate.judge_reply_async(refunds(1))]
    assert verdicts(others) == ["pending_approval"] * 2
    assert verdicts([(await offer(gate, "read", "refund")).outcome for _ in range(2)]) == ["allow", "pending_approval"]


async def test_spend_is_reserved_and_then_settled(store):
    gate = gate_for(store, CAP, on_inbound_deny="strip")
    offers = await asyncio.gather(*(offer(gate, *["read"] * (number % 2), cents=40) for number in range(4)))
    offers.sort(key=lambda made: made.outcome.decision.verdict)
    assert verdicts(made.outcome for made in offers) == ["allow", "allow", "deny", "deny"]
    await gate.settle(offers[0], 5 * CENT, {"model": "m"})
    await gate.settle(offers[1], 45 * CENT)
    assert verdicts([(await offer(gate, cents=cents)).outcome for cents in (51, 50)]) == ["deny", "allow"]
    assert read_runs(store, WORKSPACE, "r")[0].cost == 100 * CENT


async def test_a_cap_on_one_tool_stops_only_requests_that_offer_it(store):
    gate = gate_for(store, {**CAP, "cap_cost_cents": 500, "label": "all"}, {**CAP, "tool_name_glob": "browse"})
    made = [await offer(gate, name, cents=60) for name in ("browse", "browse", "read")]
    assert verdicts(one.outcome for one in made) == ["allow", "deny", "allow"]
    assert "120 cents" in made[2].outcome.decision.reason


async def test_a_reply_goes_ahead_whole_or_not_at_all(store):
    limit = {"tool": "refund", "verdict": "deny", "total": {"path": "arguments.amount", "over": 2000}}
    gate, calls = gate_for(store, limit, HOLD_REFUNDS), refunds(100, 600, 600, 900)
    first = await gate.judge_reply_async(calls)
    assert verdicts(first) == ["pending_approval"] * 3 + ["deny"]
    assert count(store, "holds") == 2  # equal calls are approved one by one
    decide_hold(store, WORKSPACE, first[1].approval_id, True, "ada")
    second = await gate.judge_reply_async(calls)
    assert {outcome.approval_id for outcome in second[:3]} == {first[2].approval_id}
    assert (read_hold(store, WORKSPACE, first[1].approval_id).state, count(store, "history")) == ("approved", 0)
    decide_hold(store, WORKSPACE, first[2].approval_id, False, "ada")
    third = await gate.judge_reply_async(calls)  # with one rejected, the last now fits the limit and needs approval
    assert verdicts(third) == ["pending_approval", "pending_approval", "deny", "pending_approval"]
    assert verdicts(await gate.judge_reply_async(calls[:3])) == ["audit", "allow", "deny"]


async def test_each_call_of_a_reply_has_its_own_floor(store):
    outcomes = await gate_for(store).judge_reply_async(refunds(1, 2), [None, Floor("deny", "cut off")])
    assert verdicts(outcomes) == [event.verdict for event in events(store)] == ["audit", "deny"]
