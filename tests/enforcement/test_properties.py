"""Seeded properties of the seam: nothing lowers a verdict, the log is true, and a replay of it changes nothing."""

import json
import os
import random

import msgspec
import pytest
from msgspec.structs import replace

from callwall.analysis.replay.simulation import Simulator
from callwall.enforcement.approvals.review import decide_hold, list_holds
from callwall.enforcement.charges import Cost
from callwall.enforcement.client.keys import ModelRequest
from callwall.enforcement.client.remote import RemoteClient
from callwall.enforcement.client.wire import Extras
from callwall.engine.call import Call
from callwall.engine.decision import GOES_AHEAD
from callwall.engine.policy import Policy
from callwall.guards.finding import Finding
from callwall.machine import local_place
from callwall.policy.model import STRICTNESS
from callwall.server.decision_api import _read_call
from callwall.store import open_store
from callwall.web.asgi import Request
from tests.support.enforcing import CENT, WORKSPACE, Clock, client_for, events

KEY = "AKIA" + "J7QW2ZP4XN6RT3LM"
VERDICTS = list(STRICTNESS)
TOOLS = ["pay", "crm.pay", "mcp__crm__pay", "read", "send", "bash", "web_search"]
SCHEMA = {"type": "object", "properties": {"n": {"type": "number", "default": 7}}}
RULES = [
    {"tool": "*pay", "when": {"arguments.n": {"gt": 5}}},
    {"tool": "*pay", "args_match": {"clauses": [{"path": "$.n", "op": "gt", "value": 5}]}},
    {"tool": "*pay", "total": {"path": "arguments.n", "over": 12, "window_seconds": 60}},
    {"tool": "send", "unless_after": {"tool": "read", "same": ["arguments.n"]}},
    {"sequence": {"window_seconds": 90, "steps": [{"match": "read", "min_count": 2}, {"match": "send"}]}},
    {"tool": "web_search", "stage": "call"},
    {"tool": "send"},
    {"skill": "crm"},
    {"when": {"arguments.path": {"path_in": ["DISK/vault"]}}},
    {"when": {"arguments.command": {"runs": ["rm"]}}},
    {"tool": "read", "when": {"context.tier": {"eq": "low"}}},
]
MASK = {"stage": "call", "tool": ["send", "bash"], "verdict": "sanitize", "sanitize": {"presets": ["email"]}}


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "vault").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "vault")
    return os.path.realpath(tmp_path)


def any_policy(choose, disk):
    rules = [
        rule | {"verdict": choose.choice(["deny", "pending_approval", "audit"]), "shadow": choose.random() < 0.15}
        for rule in json.loads(json.dumps(choose.sample(RULES, 5)).replace("DISK", disk))
    ]
    rules += choose.sample([MASK, {"verdict": "cap_cost", "cap_cost_cents": 30}], choose.randint(0, 2))
    choose.shuffle(rules)
    return {
        "rules": rules,
        "shadow_mode": choose.random() < 0.2,
        "guards": choose.random() < 0.8,
        "on_inbound_deny": choose.choice(["strip", "block"]),
    }


def any_call(choose, disk):
    arguments = choose.choice(
        [
            *({"n": n} for n in (3, 5, 9, "9")),
            {},
            {"N": 9},
            '{"n": 9',
            *({"path": path} for path in ("link/a", "a", f"{disk}/vault/a", "/elsewhere/.claude/settings.json")),
            *({"command": text} for text in ("rm a", "ls", "callwall key add k", f"echo {KEY}", "mail a@example.org")),
            {"text": KEY},
            {KEY: 1},
        ]
    )
    return Call(
        choose.choice(TOOLS),
        arguments,
        choose.choice(["mcp", "mcp", "response"]),
        schema=choose.choice([None, SCHEMA]),
        run_id=choose.choice("ab"),
        context=choose.choice([None, None, {"tier": "low"}]),
        cost=choose.choice([0, 0, 4 * CENT]),
        place=choose.choice([None, local_place(disk)]),
    )


def any_finding(choose):
    return Finding(choose.choice(VERDICTS), "noticed", "protocol", enforced=choose.random() < 0.5)


def any_request_fields(choose):
    def floor():
        flags = {name: choose.random() < 0.5 for name in ("shadowed", "if_masked")}
        cause = choose.choice(["caller", "protocol", "self_protection", "refused", "error"])
        return {"verdict": choose.choice(VERDICTS), "reason": "r", "guard": "dlp", "cause": cause, **flags}

    fields = {"floor": floor(), "findings": [floor()], "ask": True, "run_made_up": True}
    fields |= {"can_rewrite": False, "can_rename": False}
    return dict(choose.sample(sorted(fields.items()), choose.randint(1, 3)))


def with_request_fields(call, choose):
    call = replace(call, aliases=tuple(choose.sample(TOOLS, choose.choice([0, 0, 2]))))
    msgspec.convert(any_request_fields(choose), Extras).complete(call)
    return call


def review_some(store, choose):
    logged = [event.approval_id for event in events(store)]  # holds of one moment are listed by their random ids
    for hold in sorted(list_holds(store, WORKSPACE), key=lambda hold: logged.index(hold.id)):
        if choose.random() < 0.6:
            decide_hold(store, WORKSPACE, hold.id, choose.random() < 0.7, "reviewer")


@pytest.mark.parametrize("seed", range(20))
def test_no_finding_or_request_field_lowers_a_verdict_or_lifts_a_mask(seed, disk):
    choose = random.Random(seed)
    policy = Policy.from_dict(any_policy(choose, disk))
    for _ in range(60):
        call = any_call(choose, disk)
        call.findings = tuple(any_finding(choose) for _ in range(choose.choice([0, 0, 1])))
        plain = policy.decide(call)
        for other in (with_request_fields(call, choose), call.with_finding(any_finding(choose))):
            decision = policy.decide(other)
            assert STRICTNESS[decision.verdict] >= STRICTNESS[plain.verdict], other
            assert KEY in str(plain.logged) or KEY not in str(decision.logged)
            assert not decision.goes_ahead or KEY in str(plain.arguments) or KEY not in str(decision.arguments)


@pytest.mark.parametrize("seed", range(3))
def test_no_request_field_or_approval_id_gets_round_a_pending_or_rejected_hold(seed):
    choose, store = random.Random(seed), open_store()
    client = client_for(store, {"verdict": "pending_approval"})
    unused = client.decide(Call("pay", {"n": -1})).approval_id
    decide_hold(store, WORKSPACE, unused, True, "reviewer")
    request = Request({"type": "http", "headers": [(b"x-callwall-approval", unused.encode())]}, None)
    for n in range(20):
        fields, rejected = {"tool": "pay", "arguments": {"n": n}}, choose.random() < 0.5
        hold = client.decide(_read_call(fields, request)).approval_id
        if rejected:
            decide_hold(store, WORKSPACE, hold, False, "reviewer")
        again = _read_call(fields | any_request_fields(choose) | {"approval_id": unused}, request)
        assert (
            STRICTNESS[client.decide(again).decision.verdict] >= STRICTNESS["deny" if rejected else "pending_approval"]
        )


@pytest.mark.parametrize("shadow_mode", [False, True])
def test_findings_count_the_same_on_a_server(shadow_mode):
    choose, policy = random.Random(1), Policy.from_dict({"rules": [], "shadow_mode": shadow_mode})
    for _ in range(100):
        call, arrived = Call("t", findings=tuple(any_finding(choose) for _ in range(3))), Call("t")
        _, extras = RemoteClient("http://127.0.0.1:9", "never sent")._fields(call)
        msgspec.convert(msgspec.to_builtins(extras), Extras).complete(arrived)
        assert policy.decide(arrived).verdict == policy.decide(call).verdict


async def model_request(client, choose):
    tools = [
        Call(tool, None, "inbound", provider_run=tool == "web_search", can_rewrite=choose.random() < 0.8)
        for tool in choose.sample(TOOLS, choose.randint(0, 3))
    ]
    caller = Call("", stage="inbound", run_id=choose.choice("ab"), cost=choose.choice([0, 2 * CENT]))
    reservation = await client.reserve(ModelRequest(caller, tools, b"body", choose.choice([0, 3 * caller.cost])))
    if reservation.cost:
        await client.settle(reservation, Cost(choose.choice([0, CENT])))
    return reservation


@pytest.mark.parametrize("seed", [*range(10), 15, 16, 34, 35, 51, 54])
async def test_the_log_says_what_went_ahead_and_replays_without_a_change(seed, disk):
    choose, clock, store = random.Random(seed), Clock(), open_store()
    policy = any_policy(choose, disk)
    client = client_for(store, *policy.pop("rules"), clock=clock, **policy)
    calls, outcomes = [any_call(choose, disk) for _ in range(14)], []
    for _ in range(70):
        clock.advance(choose.choice([0, 1, 15]))
        step, call = choose.random(), choose.choice(calls)
        if step < 0.15:
            outcomes.append(await model_request(client, choose))
        elif step < 0.3:
            review_some(store, choose)
        elif step < 0.45:
            reply = [[replace(each, stage="response", place=None)] for each in choose.sample(calls, 3)]
            outcomes += await client.decide_many(reply)
        else:
            outcomes.append(client.decide(with_request_fields(call, choose) if step < 0.6 else call))

    log = events(store)
    logged = {event.event_id: event for event in log if event.kind == "decision"}
    went = {outcome.event_id: outcome.decision for outcome in outcomes if outcome.decision.goes_ahead}
    assert went.keys() == {event_id for event_id, event in logged.items() if event.verdict in GOES_AHEAD}
    for event_id, decision in went.items():
        event = logged[event_id]
        assert event.verdict == decision.verdict
        assert json.loads(event.arguments) == decision.arguments or (event.masked and not decision.masked)
    assert KEY not in repr(log)

    replayed = Simulator(client.policy.document).replay(log)
    assert not replayed.changes, [(change, logged[change.event_ids[0]].as_json()) for change in replayed.changes]
    assert replayed.calls > len(logged) / 3 and all(logged[i].masked for gap in replayed.gaps for i in gap.event_ids)
