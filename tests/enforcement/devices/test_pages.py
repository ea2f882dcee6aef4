import re

import pytest

from callwall.admin import agents, devices
from callwall.admin.identity import users
from callwall.enforcement.approvals.review import decide_hold
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.device.sync import request_exception, sync
from callwall.enforcement.devices.registry import report_silence
from callwall.store import now
from tests.support.console import Person, Workspace, text_of
from tests.support.enforcing import run_sql
from tests.support.laptops import Laptop

DEVICES = "/api/workspace/firewall/devices"


def test_a_device_is_invited_seen_and_revoked_in_the_api_and_the_console(company, tmp_path):
    company.policy()
    server, token = (
        company.server,
        users.new_token(company.admin, users.add_user(company.admin, "it", "developer").id)[1],
    )
    invitation = server.request("POST", f"{DEVICES}/invitations", {"person": "<b>dev"}, token).json()
    laptop = Laptop(tmp_path / "<i>book", server.url, invitation["token"])
    laptop.decide("read")
    laptop.sync()
    console, device_id = Workspace(server, company.store, company.admin).person(), laptop.enrolment.device_id
    event_id = company.events_of(laptop, kind="decision")[0].event_id
    for path in ("/devices", f"/events?key_id={device_id}", f"/events/{event_id}"):
        assert all(name in text_of(console.get(path)) for name in ("<b>dev", "<i>book", "claude-code"))
    assert f"callwall join {server.url} cwi_" in text_of(console.post("/devices", person="another"))
    console.post(f"/devices/{device_id}/revoke")
    (listed,) = [each for each in server.request("GET", DEVICES, key=token).json()["items"] if each["id"] == device_id]
    assert (listed["agents"], listed["policy"], bool(listed["revoked_at"])) == (["claude-code"], "main", True)


@pytest.fixture
def console(company):
    return Workspace(company.server, company.store, company.admin).person()


def test_an_agent_that_has_lost_its_hook_is_marked(company, console):
    company.policy()
    laptop = company.laptop()
    laptop.decide("read")
    sync(laptop.store, hooked=["claude-code", "codex"])
    laptop.sync()  # a report that says nothing of hooks changes nothing
    assert "claude-code codex (no call yet)" in text_of(console.get("/devices"))
    sync(laptop.store, hooked=["codex"])
    assert "codex (no call yet) claude-code not hooked in every project" in text_of(console.get("/devices"))


def test_a_reviewer_is_told_that_an_exception_lifts_a_denial_and_its_asker_cannot_approve(company, console):
    company.policy({"label": "no drops", "tool": "drop", "verdict": "deny"})
    user = users.add_user(company.admin, "asker", "admin")
    laptop = company.laptop("ASKER")
    hold = request_exception(laptop.store, laptop.decide("drop").event_id, "it is empty").id
    page = text_of(console.get(f"/approvals/{hold}"))
    assert "it runs once all the same" in page and "cannot run" not in page
    assert "An exception is requested" in text_of(console.get("/"))
    assert "exception to a denial" in text_of(console.get("/approvals"))

    asker = Person(company.server.url, f"token={users.new_link(company.admin, user.id)}")
    token, route = users.new_token(company.admin, user.id)[1], f"/api/workspace/firewall/approvals/{hold}/approve"
    assert asker.post(f"/approvals/{hold}/approve").status_code == 403
    assert company.server.request("POST", route, {}, token).status_code == 403
    assert company.server.request("POST", route, {}, laptop.enrolment.key).status_code == 401
    assert laptop.verdict("drop") == "deny"

    assert "can run this call once" in text_of(console.post(f"/approvals/{hold}/approve"))
    agents.suspend(company.admin, "asker")
    assert "cannot run" in text_of(console.get(f"/approvals/{hold}"))
    agents.resume(company.admin, "asker")
    assert [laptop.verdict("drop") for _ in range(2)] == ["allow", "deny"]


def test_a_hold_answered_on_the_laptop_links_to_its_events(company, console, tmp_path):
    workspace = Workspace(company.server, company.store, company.admin)
    policy = workspace.policy({"tool": "push", "verdict": "pending_approval"}, name="asking")
    laptop = Laptop(tmp_path, company.server.url, devices.invite(company.admin, "dev", policy.id).token)
    decide_hold(laptop.store, "default", laptop.decide("push").approval_id, True, "at-the-keyboard")
    laptop.sync()
    page = console.get(f"/events/{company.events_of(laptop, kind='decision')[0].event_id}").text
    assert "See the hold" not in page
    assert "reviewed by at-the-keyboard" in text_of(console.get(re.search(r'"(/events\?approval_id=\w+)"', page)[1]))


def test_suspending_a_person_stops_each_of_their_laptops_and_says_when(company, console):
    company.policy()
    laptops = [company.laptop(name) for name in ("Two@example.com", "two@example.com")]
    assert "offline can go on as before" in text_of(console.post("/agents/suspend", suspend="two@example.com"))
    for laptop in laptops:
        laptop.sync()
        assert laptop.decide("read").decision.cause == "suspension"


def test_an_invitation_says_if_it_names_no_user_and_ends_with_its_user(company, console, tmp_path):
    assert "No member has that name" in text_of(console.post("/devices", person="leaver"))
    user = users.add_user(company.admin, "Leaver", "member")
    invitation = devices.invite(company.admin, "LEAVER")
    assert invitation.is_user
    users.remove_user(company.admin, user.id)
    with pytest.raises(Unavailable, match="not valid"):
        Laptop(tmp_path / "late", company.server.url, invitation.token)


def test_a_silent_device_needs_a_person(company, console):
    laptop = company.laptop("quiet")
    run_sql(company.store, "UPDATE devices SET last_seen_at = 2 WHERE id = ?", laptop.enrolment.device_id)
    report_silence(company.store, now())
    assert f"{laptop.enrolment.machine} (quiet)" in text_of(console.get("/attention"))
    laptop.sync()
    assert "(quiet)" not in text_of(console.get("/attention"))
