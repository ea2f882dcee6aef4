import asyncio
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from standardwebhooks.webhooks import Webhook

from callwall.enforcement.approvals import holds
from callwall.enforcement.approvals.callback import CallbackRefused, new_signing_secret, receive_callback
from callwall.enforcement.approvals.holds import expire_holds
from callwall.enforcement.approvals.review import (
    AlreadyDecided,
    count_pending,
    decide_hold,
    list_holds,
    read_hold,
)
from callwall.enforcement.client import UnknownHold
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.ids import SECOND
from callwall.store import now, open_store
from callwall.store.audit.verify import verify_log
from tests.support.enforcing import (
    HOLD_REFUNDS,
    WORKSPACE,
    Clock,
    add_key,
    client_for,
    count,
    events,
    everything_stored,
    run_sql,
    save_policy,
)

TOKEN = "ghp_" + "Zk3Vq9Lm2Xw7Rt5Yb8Nc4Hd6Jf1Gs0PaQeUi"


def refund(arguments=None, **fields):
    return Call("refund", arguments or {"order": "A1", "amount": 600}, **fields)


def approve(store, outcome, approves=True, note=""):
    return decide_hold(store, WORKSPACE, outcome.approval_id, approves, "ada", note)


def test_a_refund_pauses_is_approved_runs_once_and_the_log_shows_it(store):
    client = client_for(store, HOLD_REFUNDS)
    held = client.decide(refund())
    assert client.decide(refund()).approval_id == held.approval_id
    (hold,) = list_holds(store, WORKSPACE)
    assert (hold.id, hold.arguments, hold.rule) == (held.approval_id, refund().arguments, "large refunds")
    approve(store, held)
    restarted = client_for(open_store(), HOLD_REFUNDS)
    released, again = restarted.decide(refund()), restarted.decide(refund())
    assert (released.decision.verdict, released.approval_id) == ("allow", held.approval_id)
    assert again.decision.verdict == "pending_approval" and again.approval_id != held.approval_id
    used = read_hold(store, WORKSPACE, held.approval_id)
    assert (used.state, used.arguments) == ("used", None)
    story = [(e.verdict or e.action, e.author) for e in events(store, approval_id=held.approval_id)]
    assert story == [("pending_approval", ""), ("pending_approval", ""), ("hold.approved", "ada"), ("allow", "ada")]
    assert verify_log(store, WORKSPACE).ok


def test_an_approval_releases_only_the_exact_call(store):
    other_workspace = store.add_workspace("other", "ada")
    for workspace in (WORKSPACE, other_workspace):
        save_policy(store, {**HOLD_REFUNDS, "tool": "refund*"}, workspace=workspace)
    service = DecisionService(store)
    client, *strangers = (
        AgentKeys(service).authenticate(add_key(store, ws)) for ws in (WORKSPACE, WORKSPACE, other_workspace)
    )
    held = client.decide(refund())
    approve(store, held)
    others = [
        refund({"order": "A1", "amount": 601}),
        refund({"order": "A1", "amount": "600"}),
        refund({"order": "A1", "amount": 600, "to": None}),
        refund(run_id="r"),
        refund(agent="other"),
        refund(context={"user": "eve"}),
        Call("refund_all", refund().arguments),
    ]
    for caller, call in [*((client, call) for call in others), *((stranger, refund()) for stranger in strangers)]:
        assert caller.decide(call).decision.verdict == "pending_approval", call
    for stranger in strangers:
        with pytest.raises(UnknownHold):
            stranger.wait(held.approval_id, 0)
    with pytest.raises(UnknownHold):
        read_hold(store, other_workspace, held.approval_id)
    assert client.decide(refund('{"amount": 600.0, "order": "A1"}')).decision.verdict == "allow"


def test_secrets_that_mask_alike_are_different_calls(store):
    client = client_for(store, HOLD_REFUNDS)
    held = client.decide(refund({"amount": 600, "note": TOKEN}))
    assert approve(store, held).arguments == {"amount": 600, "note": "[REDACTED]"}
    assert client.decide(refund({"amount": 600, "note": TOKEN[:-1] + "z"})).decision.verdict == "pending_approval"
    released = client.decide(refund({"amount": 600, "note": TOKEN})).decision
    assert (released.verdict, released.arguments["note"]) == ("sanitize", "[REDACTED]")


def test_an_approval_does_not_beat_a_denial(store):
    held = client_for(store, HOLD_REFUNDS).decide(refund())
    approve(store, held)
    assert client_for(store, {**HOLD_REFUNDS, "verdict": "deny"}).decide(refund()).decision.verdict == "deny"
    assert read_hold(store, WORKSPACE, held.approval_id).state == "approved"


def test_a_rejection_denies_with_its_note_until_the_hold_expires(store):
    clock = Clock()
    client = client_for(store, HOLD_REFUNDS, clock=clock)
    held = client.decide(refund())
    approve(store, held, False, "not this customer")
    with pytest.raises(AlreadyDecided, match="already rejected by ada"):
        approve(store, held)
    denied = client.decide(refund()).decision
    assert (denied.verdict, denied.reason) == ("deny", "rejected by ada: not this customer")
    clock.advance(3600)
    assert client.decide(refund()).decision.verdict == "pending_approval"
    assert read_hold(store, WORKSPACE, held.approval_id).state == "rejected"


@pytest.mark.parametrize("rewrites", [True, False])
@pytest.mark.parametrize(("approves", "verdict"), [(False, "deny"), (True, "pending_approval")])
def test_only_a_rejection_covers_a_call_both_masked_and_unmasked(store, rewrites, approves, verdict):
    client, arguments = client_for(store, HOLD_REFUNDS), {"amount": 600, "note": TOKEN}
    approve(store, client.decide(refund(arguments, can_rewrite=rewrites)), approves)
    assert client.decide(refund(arguments, can_rewrite=not rewrites)).decision.verdict == verdict


@pytest.mark.parametrize("by_job", [True, False])
def test_a_hold_from_a_clock_far_ahead_expires_once_the_clock_is_right(store, by_job):
    clock = Clock()
    client = client_for(store, HOLD_REFUNDS, clock=clock)
    clock.advance(365 * 86400)
    held = client.decide(refund())
    approve(store, held)
    clock.at = now()
    if by_job:
        expire_holds(store, now())
    else:
        assert client.decide(refund()).decision.verdict == "pending_approval"
    assert read_hold(store, WORKSPACE, held.approval_id).state == "expired"


def test_a_clock_that_is_behind_expires_no_hold(store):
    held = client_for(store, HOLD_REFUNDS).decide(refund())
    expire_holds(store, now() - 7200 * SECOND)
    assert read_hold(store, WORKSPACE, held.approval_id).state == "pending"


def test_holds_expire_and_are_erased(store):
    clock = Clock()
    client = client_for(store, HOLD_REFUNDS, clock=clock)
    approved = client.decide(refund())
    approve(store, approved)
    clock.advance(-3601)
    old = client.decide(refund(run_id="old"))
    assert (client.wait(old.approval_id, 5), count_pending(store, WORKSPACE)) == ("expired", 0)
    with pytest.raises(AlreadyDecided, match="already expired"):
        approve(store, old)
    expire_holds(store, now())
    expire_holds(store, now())
    assert everything_stored(store).count(":hold:") == 1
    clock.advance(7202)
    assert client.decide(refund()).decision.verdict == "pending_approval"
    expired = [event.approval_id for event in events(store) if event.action == "hold.expired"]
    assert expired == [old.approval_id, approved.approval_id]


def test_holds_are_listed_in_pages_and_bounded_for_each_key(store, monkeypatch):
    monkeypatch.setattr("callwall.enforcement.approvals.holds.MAX_OPEN_PER_KEY", 5)
    client = client_for(store, HOLD_REFUNDS, clock=Clock())
    *held, refused = [client.decide(refund(run_id=str(number))) for number in range(6)]
    assert refused.decision.verdict == "deny" and "limit of 5 open holds" in refused.decision.reason
    first = list_holds(store, WORKSPACE, limit=3)
    listed = first + list_holds(store, WORKSPACE, before=first[-1].id)
    assert sorted(hold.id for hold in listed) == sorted(outcome.approval_id for outcome in held)
    approve(store, held[0], False)
    assert [len(list_holds(store, WORKSPACE, state=s)) for s in ("rejected", "used", "approved", None)] == [1, 0, 0, 5]


async def test_waiting_ends_with_a_decision_made_elsewhere(store):
    client = client_for(store, HOLD_REFUNDS)
    held = await client.decide_async(refund())
    assert await client.wait_async(held.approval_id, 0.05) == "pending"
    waits = asyncio.gather(
        client.wait_async(held.approval_id, 60), asyncio.to_thread(client.wait, held.approval_id, 60)
    )
    threading.Timer(0.05, approve, [open_store(), held]).start()
    assert await waits == ["approved", "approved"]


def test_a_call_seen_at_two_stages_shares_one_approval(store):
    client = client_for(store, HOLD_REFUNDS)
    held = client.decide(refund(stage="response"))
    approve(store, held)
    stages = ["response", "mcp", "mcp"]
    assert [client.decide(refund(stage=stage)).decision.verdict for stage in stages] == [
        "allow",
        "allow",
        "pending_approval",
    ]


@pytest.mark.parametrize(("tool", "can_rewrite"), [("Bash", True), ("write_file", True), ("post", False)])
def test_what_cannot_be_masked_is_held_shown_as_it_would_run_and_kept_out_of_the_log(store, tool, can_rewrite):
    client = client_for(store, {"tool": "*", "verdict": "sanitize", "sanitize": {"custom": ["ACME-[0-9]+"]}})
    call = Call(tool, {"text": f"ACME-77 {TOKEN}"}, can_rewrite=can_rewrite)
    held = client.decide(call)
    assert read_hold(store, WORKSPACE, held.approval_id).arguments == call.arguments
    approve(store, held)
    released = client.decide(call).decision
    assert (released.verdict, released.arguments, released.masked) == ("allow", call.arguments, False)
    assert TOKEN not in everything_stored(store) and "ACME-77" not in everything_stored(store)


@pytest.mark.parametrize(
    ("later", "shared"),
    [
        ({}, True),
        ({"context": {"customer": "c-17", "cwd": "/srv/app"}}, True),
        ({"run_id": "mcp_1", "run_made_up": True}, True),
        ({"run_id": "B"}, False),
        ({"run_id": None}, False),
        ({"agent": "other"}, False),
        ({"context": {"customer": "c-99"}}, False),
        ({"context": None}, False),
    ],
)
def test_an_approval_of_a_models_call_covers_only_that_run_agent_and_context(store, later, shared):
    client = client_for(store, HOLD_REFUNDS)
    made = Call("refund", {"amount": 900}, "response", run_id="A", agent="bot", context={"customer": "c-17"})
    approve(store, client.decide(made))
    assert client.decide(made).decision.verdict == "allow"
    runs = replace(made, stage="mcp")
    assert client.decide(replace(runs, **later)).decision.goes_ahead is shared
    assert client.decide(runs).decision.goes_ahead is not shared


def test_an_agent_that_asks_its_own_user_opens_no_hold_but_counts(store):
    limit = {"tool": "refund", "verdict": "deny", "total": {"path": "arguments.amount", "over": 1000}}
    client = client_for(store, limit, HOLD_REFUNDS)
    assert [client.decide(replace(refund(), can_ask=True)).decision.verdict for _ in range(2)] == [
        "pending_approval",
        "deny",
    ]
    assert count(store, "holds") == 0


def test_a_call_that_was_only_asked_about_is_no_precondition(store):
    client = client_for(store, HOLD_REFUNDS, {"tool": "close", "verdict": "deny", "unless_after": {"tool": "refund"}})
    client.decide(replace(refund(), can_ask=True))
    assert client.decide(Call("close")).decision.verdict == "deny"
    client.decide(replace(refund({"amount": 5}), can_ask=True))
    assert client.decide(Call("close")).decision.verdict == "audit"


def test_the_callback_needs_a_fresh_signature_over_the_holds_own_id(store):
    client, secret = client_for(store, HOLD_REFUNDS), new_signing_secret()
    hold_id, other = (client.decide(refund(run_id=run)).approval_id for run in "ab")

    def send(to=hold_id, signer=secret, age=0, signature=None, **fields):
        body = json.dumps({"approval_id": hold_id, "decision": "approve", "reviewer": "ada", **fields})
        sent = datetime.now(UTC) - timedelta(seconds=age)
        headers = {"Webhook-Id": "m", "Webhook-Timestamp": str(int(sent.timestamp()))}
        headers["Webhook-Signature"] = signature or Webhook(signer).sign("m", sent, body)
        try:
            return receive_callback(store, to, headers, body.encode())
        except CallbackRefused as refusal:
            return refusal.status

    assert send() == 401
    run_sql(store, "UPDATE workspaces SET callback_secret_encrypted = ?", store.encrypt(secret, "callback"))
    assert {send(signer=new_signing_secret()), send(age=400), send(signature="é"), send(to="apr_\0")} == {401}
    assert {send(to=other), send(decision="maybe")} == {400}
    assert count_pending(store, WORKSPACE) == 2
    decided = send()
    assert (decided.state, decided.reviewer) == ("approved", "ada (by callback)")
    with pytest.raises(AlreadyDecided):
        send(decision="reject")


def test_a_reviewer_is_told_their_decision_though_the_agent_is_quicker(store, monkeypatch):
    hold_id = client_for(store, HOLD_REFUNDS).decide(refund()).approval_id
    monkeypatch.setattr(holds, "record_outcome", lambda chain, *_: holds.use(chain, hold_id))
    decided = decide_hold(store, WORKSPACE, hold_id, True, "ada")
    assert (decided.state, decided.reviewer, decided.arguments) == ("approved", "ada", refund().arguments)
