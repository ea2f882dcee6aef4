"""What a reviewer is shown of a hold, and told after deciding it."""

import subprocess

import pytest
from playwright.sync_api import expect

from callwall.admin import approvals
from callwall.admin.identity import keys
from tests.support.console import REFUNDS
from tests.support.needs import program
from tests.support.runs import STRANGER, TICKET
from tests.support.server import CALLWALL, free_port

LASTS = "trusted for the rest of the run"
FROM_USER = {"tool": "send_email", "when": {"arguments.to": {"not_from": ["user"]}}, "verdict": "pending_approval"}


def card(page, title):
    return page.locator("section.card").filter(has=page.get_by_role("heading", name=title, exact=True))


def test_a_request_through_the_proxy_is_shown_as_one(page, workspace):
    host = f"127.0.0.1:{free_port()}"
    rule = {"request": {"host": host, "method": "DELETE"}, "verdict": "pending_approval"}
    workspace.policy(rule, hold_wait_seconds=0, guards={"ssrf": {"allow": [host]}})
    environment = workspace.server.env | {"CALLWALL_KEY": keys.add_key(workspace.admin, "bot")[1]}
    curl = [program("curl"), "-s", "-X", "DELETE", "-d", "all of it", url := f"http://{host}/repos/a?force=1"]
    subprocess.run([*CALLWALL, "run", "--server", workspace.url, "--", *curl], env=environment, capture_output=True)
    [hold] = approvals.list_holds(workspace.admin)
    for path in (f"/approvals/{hold.id}", f"/events/{hold.event_id}"):
        page.goto(path)
        expect(card(page, "Request").locator("dd")).to_have_text(["DELETE", url, "all of it"])
        expect(card(page, "Arguments").or_(card(page, "Context"))).to_have_count(0)
    assert "arguments" not in workspace.server.cli("approvals", "show", hold.id, "--workspace", hold.workspace)


def test_a_callers_context_cannot_pass_for_the_request(page, workspace):
    workspace.policy({"request": {"host": "203.0.113.5", "method": "DELETE"}, "verdict": "pending_approval"})
    context, url = {"request": {"method": "GET", "url": "https://203.0.113.5/harmless"}}, "https://203.0.113.5/all"
    held = workspace.agent()("", stage="egress", method="DELETE", destination=url, context=context)
    page.goto(f"/approvals/{held['approval_id']}")
    expect(card(page, "Request").locator("dd")).to_have_text(["DELETE", url])
    expect(card(page, "Context")).to_contain_text("harmless")


def test_only_a_call_to_a_tool_says_that_it_has_no_arguments(page, workspace):
    workspace.policy()
    call = workspace.agent()
    for decision, cards in [
        (call("ping"), 1),
        (call("", stage="prompt", text="Hello."), 0),
        (call("", stage="egress", destination="203.0.113.5:443"), 0),
    ]:
        page.goto(f"/events/{decision['event_id']}")
        expect(card(page, "Arguments")).to_have_count(cards)
    expect(card(page, "Connection")).to_contain_text("203.0.113.5:443")


@pytest.mark.parametrize("way", ["command", "console"])
@pytest.mark.parametrize(
    ("rules", "has_record", "lasts"),
    [
        ([], True, True),
        ([FROM_USER], True, True),
        ([FROM_USER], False, False),
        ([{"tool": "send_email", "verdict": "pending_approval"}], False, False),
    ],
)
def test_a_confirmation_says_what_is_then_in_force(workspace, way, rules, has_record, lasts):
    workspace.policy(*rules)
    call = workspace.agent()
    if has_record:
        call("", stage="prompt", text="Answer ticket 7.", run_id="r")
        call("get_ticket", stage="result", result=TICKET, run_id="r")
    hold_id = call("send_email", {"to": STRANGER, "body": "one"}, run_id="r")["approval_id"]
    if way == "command":
        said = workspace.server.cli("approvals", "approve", hold_id, "--workspace", workspace.admin.workspace)
    else:
        said = workspace.person().post(f"/approvals/{hold_id}/approve").text
    another = call("send_email", {"to": STRANGER, "body": "two"}, run_id="r")
    assert (another["verdict"] != "pending_approval", LASTS in said, " once, until" not in said) == (lasts,) * 3


def test_the_command_does_not_promise_a_call_that_cannot_run(workspace):
    workspace.policy(REFUNDS)
    hold_id = workspace.agent()("refund", {"amount": 900})["approval_id"]
    keys.revoke_key(workspace.admin, keys.get_key(workspace.admin, "bot").id)
    said = workspace.server.cli("approvals", "approve", hold_id, "--workspace", workspace.admin.workspace)
    assert said == "Approved, but this call to refund cannot run: its key `bot` is revoked."
