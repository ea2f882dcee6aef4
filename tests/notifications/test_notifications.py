import asyncio
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
from standardwebhooks.webhooks import Webhook

from callwall.enforcement.approvals.callback import new_signing_secret
from callwall.enforcement.approvals.review import decide_hold
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.jobs.periodic import make_checkpoint
from callwall.notifications.http import retry_after
from callwall.notifications.sender import deliver_due, send_test
from callwall.outbound.public import check_public
from callwall.store import open_store
from callwall.store.audit.checkpoints import last_checkpoint, read_checkpoints
from callwall.store.audit.verify import verify_log
from tests.support.enforcing import (
    HOLD_REFUNDS,
    WORKSPACE,
    Clock,
    add_target,
    change_settings,
    client_for,
    count,
    events,
    run_sql,
)
from tests.support.receiver import receiving
from tests.support.server import wait_until

REFUND = Call("refund", {"amount": 600})
NOTIFY = {"label": "watch", "tool": "read", "verdict": "audit", "notify": True}


def deliver_all(store):
    """Skips the pauses between attempts."""

    def done():
        with store.write() as tx:
            tx.run("UPDATE outbox SET due_at = 0, last_error = '' WHERE due_at IS NOT NULL AND last_error <> ''")
        return deliver_due(store) is None

    wait_until(done, 60)


def test_slack_gets_a_link_and_the_agents_text_as_text():
    store = open_store()
    change_settings(store, public_url="https://wall.example/")
    with receiving() as slack:
        add_target(store, "slack", slack.url)
        call = Call("refund<!channel>" + "x" * 200, {"amount": 600, "note": "<https://a.example|ok> *" * 400})
        held = client_for(store, {**HOLD_REFUNDS, "tool": "refund*"}).decide(call)
        deliver_all(store)
    message = slack.received[0].json
    *told, link = message["blocks"]
    assert link["text"]["text"] == f"<https://wall.example/approvals/{held.approval_id}|Review the call>"
    texts = [text for block in told for text in block.get("fields") or [block["text"]]]
    assert all(text["type"] == "plain_text" and 0 < len(text["text"]) <= 3000 for text in texts)
    assert len(told[0]["text"]["text"]) <= 150
    assert "<" not in message["text"] + str(texts) and "&lt;!channel&gt;" in message["text"]


@pytest.mark.parametrize(
    ("status", "minutes", "retried"),
    [(410, 0, False), (404, 0, True), (404, 11, False), (403, 11, False), (503, 11, True)],
)
def test_a_receiver_that_refuses_is_not_asked_for_days(store, status, minutes, retried):
    with receiving(status) as slack:
        add_target(store, "slack", slack.url)
        client_for(store, HOLD_REFUNDS).decide(REFUND)
        run_sql(store, f"UPDATE outbox SET created_at = created_at - {minutes * 60_000_000}")
        deliver_all(store)
    assert len(slack.received) == 1 + retried


def test_retry_after_is_read_as_seconds_or_as_a_date():
    assert 100 < retry_after(formatdate(time.time() + 120, usegmt=True)) <= 120
    assert [*map(retry_after, ("30", "", "soon", "-5", formatdate(0, usegmt=True)))] == [30, 0, 0, 0, 0]


def test_a_paused_target_keeps_what_was_queued(store):
    with receiving() as slack:
        add_target(store, "slack", slack.url)
        client_for(store, HOLD_REFUNDS).decide(REFUND)
        run_sql(store, "UPDATE notice_targets SET enabled = 0")
        assert deliver_due(store) is None and not slack.received
        run_sql(store, "UPDATE notice_targets SET enabled = 1")
        deliver_all(store)
    assert len(slack.received) == 1


def test_pagerduty_gets_one_incident_in_order_despite_failures(store):
    with receiving(500, 429) as pagerduty:
        add_target(store, "pagerduty", pagerduty.url, "routing-key")
        held = client_for(store, {**HOLD_REFUNDS, "severity": "high"}).decide(REFUND)
        decide_hold(store, WORKSPACE, held.approval_id, True, "ada")
        deliver_all(store)
    sent = [request.json for request in pagerduty.received]
    assert [event["event_action"] for event in sent] == ["trigger"] * 3 + ["resolve"]
    assert {(event["routing_key"], event["dedup_key"]) for event in sent} == {("routing-key", held.approval_id)}
    payload = sent[0]["payload"]
    assert (payload["severity"], payload["source"]) == ("error", "callwall") and "refund" in payload["summary"]


def test_a_webhook_is_signed_keeps_its_id_and_follows_no_redirect(store):
    secret = new_signing_secret()
    with receiving(302) as receiver:
        add_target(store, "webhook", f"{receiver.url}/in", secret, ["rule"])
        client = client_for(store, NOTIFY, HOLD_REFUNDS)
        outcome = client.decide(Call("read"))
        client.decide(REFUND)
        deliver_all(store)
    assert [request.path for request in receiver.received] == ["/in", "/in"]
    assert len({request.headers["Webhook-Id"] for request in receiver.received}) == 1
    message = Webhook(secret).verify(receiver.received[1].body, receiver.received[1].headers)
    assert (message["type"], message["data"]["event_id"]) == ("rule.created", outcome.event_id)


async def test_a_failing_target_delays_no_other_and_its_error_is_kept_until_it_works(store):
    def errors():
        with store.read() as tx:
            return tx.all("SELECT last_error FROM outbox WHERE due_at IS NULL")

    with receiving(*[503] * 50) as failing, receiving(200, 400) as choosy:
        broken = add_target(store, "slack", f"{failing.url}/credential")
        working = add_target(store, "slack", choosy.url)
        for _ in range(2):
            client_for(store, NOTIFY).decide(Call("read"))
        wait_until(lambda: deliver_due(store) and len(choosy.received) == 2 and count(store, "outbox") == 3, 60)
        assert await send_test(store, WORKSPACE, broken) == "the receiver answered 503"
        wait_until(lambda: errors() == [("the receiver answered 400",)])
        assert await send_test(store, WORKSPACE, working) is None
    assert errors() == [("",)]


async def test_only_the_default_workspace_reaches_addresses_that_are_not_public():
    store = open_store()
    other = store.add_workspace("other", "ada")
    with receiving() as receiver:
        for url in (receiver.url, receiver.url.replace("http:", "https:")):
            target = add_target(store, "slack", url, workspace=other)
            assert "not public" in await send_test(store, other, target)
    assert receiver.received == []
    check_public(["93.184.216.34"])
    with pytest.raises(OSError, match="not public"):
        check_public(["93.184.216.34", "::ffff:10.0.0.1"])


def test_a_busy_rule_neither_fills_the_outbox_nor_delays_a_hold(store, monkeypatch):
    monkeypatch.setattr("callwall.notifications.outbox.MAX_RULE_BACKLOG", 3)
    with receiving() as slack:
        add_target(store, "slack", slack.url)
        client = client_for(store, NOTIFY, HOLD_REFUNDS)
        for call in [Call("read")] * 6 + [REFUND]:
            client.decide(call)
        deliver_all(store)
    assert ["needs approval" in request.json["text"] for request in slack.received] == [True, False, False, False]


def test_a_checkpoint_sent_to_a_webhook_can_be_verified_against(tmp_path):
    store = open_store()
    with receiving() as receiver:
        add_target(store, "webhook", receiver.url, new_signing_secret(), ["checkpoint"])
        checkpoint = make_checkpoint(store, WORKSPACE)
        deliver_all(store)
    (tmp_path / "kept").write_bytes(b"\xef\xbb\xbf" + receiver.received[0].body + b"\r\n\r\n")
    assert read_checkpoints(tmp_path / "kept") == [checkpoint]


def test_an_embedded_gate_sends_notifications_and_writes_checkpoints_by_itself(store):
    with receiving() as slack:
        add_target(store, "slack", slack.url)
        client = EmbeddedClient(Policy.from_dict(HOLD_REFUNDS))
        client.decide(REFUND)
        wait_until(lambda: slack.received and last_checkpoint(store, WORKSPACE) and not count(store, "outbox"), 60)
        client.close()


@pytest.mark.parametrize("ending", ["gate.close(); os._exit(0)", "pass"])
def test_a_short_process_leaves_its_notifications_to_a_sender(ending):
    script = (
        "import os; from callwall.enforcement.client.embedded import EmbeddedClient;"
        "from callwall.engine.call import Call;"
        f"from callwall.engine.policy import Policy; gate = EmbeddedClient(Policy.from_dict({NOTIFY}));"
        f"gate.decide(Call('read')); {ending}"
    )
    store = open_store()
    with receiving() as slack:
        add_target(store, "slack", slack.url)
        done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, b"")
        wait_until(lambda: slack.received and not count(store, "outbox"), 60)
    assert last_checkpoint(store, WORKSPACE).seq == 2


async def test_workers_that_all_run_jobs_do_each_once(store):
    clock = Clock()
    clock.advance(-3 * 86_400)
    client = client_for(store, NOTIFY, HOLD_REFUNDS, clock=clock)
    client.decide(Call("other"))
    client.decide(REFUND)
    change_settings(store, retention_days=2)
    run_sql(store, "CREATE TABLE passing (erase_at BIGINT)")
    run_sql(store, "INSERT INTO passing VALUES (1), (?)", 2**62)

    def finished():
        actions = {event.action for event in events(store)}
        summarised = count(store, "tally_marks") and last_checkpoint(store, WORKSPACE)
        return {"hold.expired", "log.prune"} <= actions and summarised and not count(store, "outbox")

    with receiving() as slack:
        add_target(store, "slack", slack.url, topics=["rule"])
        for _ in range(10):
            client_for(store, NOTIFY).decide(Call("read"))
        workers = [asyncio.create_task(DecisionService(open_store()).run_jobs()) for _ in range(3)]
        await asyncio.to_thread(wait_until, finished, 60)
        for worker in workers:
            worker.cancel()
    assert (len(slack.received), len(events(store, kind="hold")), count(store, "passing")) == (10, 1, 1)
    result = verify_log(store, WORKSPACE)
    assert (result.ok, result.pruned) == (True, 2)
