"""Keys with owners, and the auditor's export, in a browser."""

import csv

from playwright.sync_api import expect

from callwall.admin.identity import keys, users
from tests.support.console import REFUNDS, Person


def test_a_key_s_owner_is_offered_no_approval_of_its_calls(workspace, page):
    workspace.policy(REFUNDS)
    page.goto("/members")
    me = page.locator("tr", has_text="you").locator(".plain").inner_text()
    page.goto("/keys")
    page.get_by_label("Name", exact=True).fill("laptop")
    page.get_by_label("Owner").fill("nobody")
    page.get_by_label("Expires").select_option("30")
    page.get_by_role("button", name="Create key").press("Enter")
    expect(page.locator("#owner-fault")).to_contain_text("no user")
    page.get_by_label("Owner").fill(me)
    page.get_by_role("button", name="Create key").press("Enter")
    expect(page.locator("tr", has_text="laptop")).to_contain_text(f"owned by {me}")
    (key,) = keys.list_keys(workspace.admin)
    assert round((key.expires_at - key.created_at).total_seconds() / 86400) == 30
    secret = "cwk_" + page.locator("main").inner_text().split("cwk_")[1].split()[0]
    page.goto(f"/approvals/{workspace.server.evaluate(secret, 'refund', {'amount': 900}).json()['approval_id']}")
    expect(page.locator("main")).to_contain_text("nobody approves their own call")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    with page.expect_navigation():
        page.get_by_role("button", name="Reject").press("Enter")
    assert workspace.server.evaluate(secret, "refund", {"amount": 900}).json()["verdict"] == "deny"


def test_a_key_s_owner_and_expiry_are_changed(workspace, page):
    workspace.policy(REFUNDS)
    call, owner = workspace.agent(), users.add_user(workspace.admin, "ada", "reviewer")
    page.goto("/keys")
    page.get_by_role("link", name="Edit bot").click()
    page.get_by_label("Owner").fill("ADA")
    page.get_by_label("Expires").select_option("7")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#done")).to_contain_text("is owned by ada, who cannot approve its calls. It expires on")
    ada = Person(workspace.url, f"token={users.new_link(workspace.admin, owner.id)}")
    assert ada.post(f"/approvals/{call('refund', {'amount': 900})['approval_id']}/approve").status_code == 403
    (key,) = keys.list_keys(workspace.admin)
    page.get_by_role("link", name="Edit bot").click()
    page.get_by_label("Owner").fill("")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#done")).to_contain_text("has no owner")
    assert key.expires_at and keys.get_key(workspace.admin, key.id).expires_at == key.expires_at


def test_an_auditor_exports_all_that_the_filters_match(workspace, page):
    call = workspace.agent()
    wanted = [call("=cmd" if number % 10 else "other")["event_id"] for number in range(300)]
    page.goto(workspace.link("auditor"))
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").press("Enter")
    page.goto("/events?tool=%3Dcmd")
    page.get_by_label("Format of the export").select_option("csv")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export these").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["event_id"] for row in rows] == [each for number, each in enumerate(wanted) if number % 10]
    assert {(row["tool"], row["key_name"]) for row in rows} == {("'=cmd", "bot")}
