"""Who may approve, whichever way the decision comes."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from standardwebhooks.webhooks import Webhook

from callwall.admin import approvals, devices, settings
from callwall.admin.identity import keys, sign_in, users
from callwall.admin.policies.policies import create_policy
from callwall.cli.approvals import command
from callwall.console.app import console_routes
from callwall.enforcement.approvals.callback import CallbackRefused, receive_callback
from callwall.enforcement.approvals.review import MayNotApprove, decide_hold
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.hooks.judging import answer_call
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import read_document
from callwall.store import open_store
from tests.support.enforcing import WORKSPACE, client_for
from tests.support.laptops import company_in
from tests.support.management import actor_with, deployed, judged

HOLD = {"tool": "refund", "verdict": "pending_approval"}
NAMED = HOLD | {"tool": "deploy", "approvers": ["Lead", "owner"]}


@pytest.fixture
def api():
    store = open_store()
    with deployed(store, extra_routes=console_routes()) as api:
        api.people = {name: actor_with(store, "reviewer", name=name)[1] for name in ("owner", "peer", "lead")}
        api.key = keys.add_key(api.admin, "laptop", owner="owner")[1]
        create_policy(api.admin, read_document({"name": "main", "rules": [HOLD, NAMED]}), is_default=True)
        yield api
    store.close()


def by_api(api, hold, name, decision):
    return api.request("POST", f"/approvals/{hold}/{decision}", token=api.people[name]).text


def by_console(api, hold, name, decision):
    api.client.cookies.set("callwall_session", sign_in.with_link(api.store, users.new_link(api.admin, name)))
    token = api.client.get("/account").text.partition('name="csrf_token" value="')[2].partition('"')[0]
    return api.client.post(f"/approvals/{hold}/{decision}", data={"csrf_token": token}).text


def by_command(api, hold, name, decision):
    return CliRunner().invoke(command, [decision, hold, "--as", name]).output


def by_callback(api, hold, name, decision):
    secret, sent = settings.set_callback_secret(api.admin), datetime.now(UTC)
    body = json.dumps({"approval_id": hold, "decision": decision, "reviewer": name})
    headers = {"webhook-id": "m", "webhook-timestamp": str(int(sent.timestamp()))}
    headers["webhook-signature"] = Webhook(secret).sign("m", sent, body)
    try:
        return receive_callback(api.store, hold, headers, body.encode()).state
    except CallbackRefused as refusal:
        return str(refusal)


@pytest.mark.parametrize("decide", [by_api, by_console, by_command, by_callback])
def test_nobody_approves_their_own_call_and_only_approvers_a_rule_s(api, decide):
    for number, (tool, name, decision, verdict, told) in enumerate(
        [
            ("refund", "owner", "approve", "pending_approval", "their own call"),
            ("refund", "owner", "reject", "deny", ""),
            ("refund", "peer", "approve", "allow", ""),
            ("deploy", "owner", "approve", "pending_approval", "their own call"),
            ("deploy", "peer", "approve", "pending_approval", "can approve this call"),
            ("deploy", "peer", "reject", "deny", ""),
            ("deploy", "lead", "approve", "allow", ""),
        ]
    ):
        assert told in decide(api, judged(api.store, api.key, tool, {"n": number}).approval_id, name, decision)
        assert judged(api.store, api.key, tool, {"n": number}).decision.verdict == verdict, (tool, name, decision)


def test_a_reviewer_who_gives_no_name_or_lacks_the_role_is_refused(api, monkeypatch):
    hold = judged(api.store, api.key, "refund").approval_id
    assert "must name its reviewer" in by_callback(api, hold, None, "approve")
    assert "their own call" in by_callback(api, hold, " OWNER", "approve")
    by_command(api, hold, "auditor", "approve")
    monkeypatch.setenv("LOGNAME", "owner")
    assert "their own call" in CliRunner().invoke(command, ["approve", hold]).output
    assert approvals.read_hold(api.admin, hold).state == "pending"


def test_an_approval_from_before_the_rule_named_approvers_does_not_count(store):
    before = client_for(store, HOLD).decide(Call("refund")).approval_id
    decide_hold(store, WORKSPACE, before, True, "peer")
    held = client_for(store, HOLD | {"approvers": "lead"}).decide(Call("refund"))
    assert held.decision.held and held.approval_id != before


@pytest.mark.parametrize("first, verdict", [(HOLD, "pending_approval"), (HOLD | {"approvers": "lead"}, "allow")])
def test_an_approval_of_the_model_s_call_covers_its_run_only_under_the_same_approvers(store, first, verdict):
    client = client_for(store, HOLD | {"approvers": "lead", "stage": "mcp"}, first)
    decide_hold(store, WORKSPACE, client.decide(Call("refund", {}, "response")).approval_id, True, "lead")
    assert client.decide(Call("refund", {}, "response")).decision.goes_ahead
    assert client.decide(Call("refund", {}, "mcp")).decision.verdict == verdict


def test_the_agent_s_own_user_is_not_asked(store):
    client = client_for(store, HOLD, NAMED)
    assert answer_call(client, Call("refund", can_ask=True), 0).decision == "ask"
    assert answer_call(client, Call("deploy", can_ask=True), 0).decision == "deny"
    with pytest.raises(MayNotApprove):
        decide_hold(store, WORKSPACE, client.decide(Call("deploy", can_ask=True)).approval_id, True, "user")


def test_a_laptop_s_hold_has_its_person_and_its_approvers(tmp_path):
    with company_in(tmp_path) as company:
        company.policy(NAMED)
        laptop = company.laptop("Owner")
        hold = laptop.decide("deploy", {}).approval_id
        for name, why in (("owner", "their own call"), ("peer", "can approve this call")):
            with pytest.raises(MayNotApprove, match=why):
                decide_hold(company.store, WORKSPACE, hold, True, name)
        decide_hold(company.store, WORKSPACE, hold, True, "lead")
        assert laptop.verdict("deploy") == "allow"
        users.remove_user(company.admin, users.add_user(company.admin, "owner", "member").id)
        assert devices.list_devices(company.admin)[0].revoked_at


@pytest.mark.parametrize("wrong", [{"approvers": []}, {"approvers": " "}, {"approvers": "team-*"}, {"verdict": "deny"}])
def test_approvers_that_could_not_work_are_refused(wrong):
    with pytest.raises(PolicyError, match="approvers"):
        Policy.from_dict({"rules": [NAMED | wrong]})
