import asyncio
import json
import random

import pytest

from callwall.enforcement.client import KeyRevoked
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.dry_run import DryRun
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.guards.finding import Finding, fault
from callwall.ids import new_token
from callwall.store import open_store
from callwall.store.audit.verify import verify_log
from callwall.store.discovered import list_tools
from tests.support.enforcing import (
    CAP,
    CENT,
    HOLD_REFUNDS,
    WORKSPACE,
    Clock,
    add_key,
    add_row,
    client_for,
    count,
    events,
    run_sql,
    save_policy,
)


def verdict(client, *arguments, **fields):
    return client.decide(Call(*arguments, **fields)).decision.verdict


def test_an_event_can_be_replayed(store):
    trial = {"label": "trial", "tool": "fetch", "verdict": "deny", "shadow": True}
    save_policy(
        store, trial, {"label": "watch", "notes": "why", "tool": "fetch", "verdict": "audit", "severity": "low"}
    )
    client = AgentKeys(DecisionService(store)).authenticate(add_key(store, agent="bot"))
    call = Call("fetch", {"n": 1.5}, "response", agent="bot", skill="web", context={"user": "u"}, run_id="r", cost=7)
    outcome = client.decide(call)
    (event,) = events(store, kind="decision")
    assert (event.event_id, event.seal) == (outcome.event_id, outcome.seal)
    assert (event.rule, event.notes, event.severity, event.policy_version) == ("watch", "why", "low", 1)
    assert (event.would_verdict, event.fired) == ("deny", ("trial",))
    call.at, call.key = event.at, client.key_id
    assert event.as_call() == call


def test_a_shadowed_rule_is_logged_beside_an_unreached_cap():
    store = open_store()
    client_for(store, {"label": "trial", "verdict": "deny", "shadow": True}, CAP).decide(Call("read"))
    assert [(event.rule, event.fired) for event in events(store)] == [("budget", ("trial",))]


async def test_a_change_governs_the_very_next_call_of_another_worker(store):
    key = add_key(store, agent="bot")
    worker = AgentKeys(DecisionService(open_store()))
    assert [worker.authenticate(wrong) for wrong in ("", new_token(), key + "\ud800")] == [None] * 3
    client = await worker.authenticate_async(key)
    assert verdict(client, "drop") == "audit"
    assert verdict(client, "fetch", {"url": "http://10.0.0.1/"}) == "deny"  # with no policy, the guards alone
    save_policy(store, {"tool": "drop", "verdict": "deny"})
    assert (await client.decide_async(Call("drop"))).decision.verdict == "deny"
    add_row(store, "suspensions", agent="bot", reason="it loops", author="ada")
    assert client.decide(Call("read", agent="other")).decision.reason == "the agent `bot` is suspended: it loops"
    with store.change(WORKSPACE, "ada", "key.revoke", {}) as tx:
        tx.run("UPDATE agent_keys SET revoked_at = 1")
    for attempt in (client.decide_async(Call("read")), client.current_epoch(), client.plan_async([Call("read")])):
        with pytest.raises(KeyRevoked):
            await attempt
    assert worker.authenticate(key) is None
    assert len(events(store, kind="decision")) == 4


def test_a_claimed_name_is_logged_but_gains_nothing(store):
    save_policy(store, {"tool": "drop", "agent_scope": "admin", "verdict": "allow"}, default_verdict="deny")
    service = DecisionService(store)
    free, fixed, admin = (
        AgentKeys(service).authenticate(add_key(store, agent=name)) for name in (None, "bot", "admin")
    )
    assert [verdict(client, "drop", agent="admin") for client in (free, fixed, admin)] == ["deny", "deny", "allow"]
    logged = [(event.agent, event.claimed) for event in events(store, kind="decision")]
    assert logged == [("admin", True), ("bot", False), ("admin", False)]


def test_a_key_whose_policy_is_gone_or_unreadable_is_denied(store):
    save_policy(store, default_verdict="allow")
    assert (
        verdict(AgentKeys(DecisionService(store)).authenticate(add_key(store, policy_id="pol_gone")), "read") == "deny"
    )
    run_sql(store, "UPDATE policy_versions SET source = '{\"rules\": 5}'")
    assert (
        "cannot be read"
        in AgentKeys(DecisionService(store)).authenticate(add_key(store)).decide(Call("read")).decision.reason
    )


def test_skills_own_their_tools_whatever_the_caller_states(store):
    for name, mode in (("mail", "quarantine"), ("shell", "block"), ("docs", "allow")):
        add_row(store, "skills", id=name, name=name, tools=json.dumps([f"{name}.*"]), mode=mode, updated_at=0)
    client = client_for(store, {"tool": "*.delete", "skill": "docs", "verdict": "deny"})
    assert verdict(client, "mcp__shell__run", skill="docs") == "deny"
    assert verdict(client, "other", skill="mail") == verdict(client, "mail.send") == "pending_approval"
    assert verdict(client, "mail.send", stage="inbound") == verdict(client, "docs.read") == "audit"
    assert verdict(client, "docs.delete", skill="harmless") == "deny"
    assert client.never_allows(Call("shell.run")) and not client.never_allows(Call("mail.send"))


def test_shadow_mode_holds_nothing_and_only_some_findings_obey_it(store):
    client = client_for(store, HOLD_REFUNDS, shadow_mode=True)
    assert client.decide(Call("refund", {"amount": 900})).decision.would_verdict == "pending_approval"
    assert count(store, "holds") == 0
    reported = client.decide(Call("a", findings=(Finding("deny", "malformed"),))).decision
    assert (reported.verdict, reported.reason) == ("audit", "[shadow] would deny: malformed")
    assert client.decide(Call("a", findings=(fault("protected", "self"),))).decision.verdict == "deny"
    assert (events(store)[-1].reason, events(store)[-1].guard) == ("protected", "self")


def test_a_context_past_the_limits_is_denied_and_logged():
    store, deep = open_store(), {}
    for _ in range(500):
        deep = {"a": deep}
    for context in (deep, {"a": "x" * 9_000_000}, {"a": object()}):
        assert "the context is refused" in client_for(store).decide(Call("read", context=context)).decision.reason
    assert len(events(store, verdict="deny")) == 3


def test_a_caller_cannot_set_the_time_or_the_key(store):
    client = client_for(
        store, {"verdict": "deny", "sequence": {"window_seconds": 60, "steps": [{"match": "a", "min_count": 2}]}}
    )
    assert [verdict(client, "a", at=at, key=str(at), run_id="r") for at in (1, 2**60)] == ["audit", "deny"]


HISTORY_RULES = [
    CAP,
    {"tool": "pay", "verdict": "deny", "total": {"path": "arguments.n", "over": 9, "window_seconds": 60}},
    {"tool": "cancel", "verdict": "deny", "unless_after": {"tool": "read", "same": ["arguments.n"]}},
    {
        "verdict": "deny",
        "sequence": {"window_seconds": 90, "steps": [{"match": "read", "min_count": 2}, {"match": "send"}]},
    },
]


def test_the_store_and_a_dry_run_give_the_same_verdicts(store):
    choose, clock = random.Random(9), Clock()
    client, dry_run = client_for(store, *HISTORY_RULES, clock=clock), DryRun(Policy.from_dict(HISTORY_RULES))
    denying = set()
    for _ in range(300):
        clock.advance(choose.choice([0, 1, 15]))
        tool, stage = choose.choice(["pay", "cancel", "read", "send"]), choose.choice(["mcp", "response"])
        call = Call(
            tool, {"n": choose.randint(3, 5)}, stage, run_id=choose.choice("ab"), cost=choose.choice([0, 3 * CENT])
        )
        call.at = clock.at
        real, dry = client.decide(call).decision, dry_run.decide(call)
        assert (real.verdict, real.reason) == (dry.verdict, dry.reason)
        denying |= {real.rule} if real.verdict == "deny" else set()
    assert len(denying) == len(HISTORY_RULES)


async def test_a_plan_starts_from_real_history_and_leaves_none(store):
    client, call = client_for(store, CAP), Call("think", cost=30 * CENT, run_id="r")
    client.decide(call)
    for _ in range(2):
        assert [decision.verdict for decision in await client.plan_async([call] * 3)] == ["allow", "allow", "deny"]
    assert len(events(store)) == 1


async def test_simultaneous_calls_share_commits_across_workspaces(store):
    other, batches = store.add_workspace("other", "ada"), []
    service = DecisionService(store)
    service.on_commit = lambda committed: batches.append(len(committed))
    gates = [AgentKeys(service).authenticate(add_key(store, workspace)) for workspace in (WORKSPACE, other)]
    calls = [Call(f"tool{n}", {"text": "x" * (9000 if n % 50 == 0 else 1)}) for n in range(300)]
    outcomes = await asyncio.gather(*(gates[n % 2].decide_async(call) for n, call in enumerate(calls)))
    logged = {event.event_id: event for ws in (WORKSPACE, other) for event in events(store, ws, kind="decision")}
    assert [(logged[o.event_id].tool, logged[o.event_id].key_id) for o in outcomes] == [
        (call.tool, gates[n % 2].key_id) for n, call in enumerate(calls)
    ]
    assert sum(batches) == 300 and len(batches) < 20
    assert verify_log(store, WORKSPACE).ok and verify_log(store, other).ok


def test_discovered_tools_keep_their_schemas_and_are_bounded(store, monkeypatch):
    monkeypatch.setattr("callwall.store.discovered.MAX_TOOLS", 3)
    client = client_for(store)
    for tool in "abcde":
        client.decide(Call(tool))
    client.decide(Call("a", schema={"type": "object"}))
    client_for(store).decide(Call("a"))
    found = {tool.name: tool.schema for tool in list_tools(store, WORKSPACE)}
    assert found == {"a": {"type": "object"}, "b": None, "c": None}
