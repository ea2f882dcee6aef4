from callwall.admin.identity import users
from tests.support.console import Workspace, text_of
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
