import msgspec
import pytest
from msgspec.structs import replace

from callwall.admin import agents, devices
from callwall.admin.registry import skills
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.device import enrolment
from callwall.enforcement.client.device.sync import join
from callwall.enforcement.devices.bundles import BundleRefused, Signed, Terms, sign
from tests.support.enforcing import run_sql
from tests.support.laptops import store_in

NO_DROPS = {"tool": "drop", "verdict": "deny"}


def held_by(laptop):
    with laptop.store.read() as tx:
        return Signed(*tx.one("SELECT payload, signature FROM bundles"))


def test_rules_suspensions_and_skills_reach_a_running_client(company):
    company.policy()
    laptop = company.laptop("suspended person")
    assert laptop.verdict("drop") == "audit"
    company.policy(NO_DROPS)
    skill = skills.add_skill(company.admin, {"name": "pdf", "tools": ["pdf_*"], "mode": "block"})
    assert laptop.verdict("drop") == "audit"
    laptop.sync()
    assert (laptop.verdict("drop"), laptop.decide("pdf_fill").decision.cause) == ("deny", "skill")
    skills.delete_skill(company.admin, skill.id)
    agents.suspend(company.admin, "suspended person", "on leave")
    laptop.sync()
    assert "on leave" in laptop.decide("read").decision.reason
    shown = company.device(laptop)
    assert (shown.policy, shown.policy_version) == ("main", laptop.client.caller.live.version)
    assert shown.agents == ["claude-code"]


def test_work_goes_on_offline_until_the_bundle_expires(company, offline):
    company.policy(NO_DROPS, shadow_mode=True)
    laptop = company.laptop()
    offline()
    laptop.clock.advance(71 * 3600)
    assert laptop.client.denies_all() is None
    assert laptop.verdict("read") == "audit"
    laptop.clock.advance(3601)
    decision = laptop.decide("read").decision
    assert (decision.verdict, decision.cause) == ("deny", "configuration")
    assert "expired" in decision.reason
    assert "expired" in laptop.client.denies_all()


def test_an_old_altered_or_foreign_bundle_is_refused(company, tmp_path):
    company.policy()
    laptop, other = company.laptop(), company.laptop()
    old = held_by(laptop)
    company.policy(NO_DROPS)
    laptop.sync()
    current = laptop.kept.read()[0]
    lenient = replace(current, sequence=99, terms=Terms())
    offered = {
        "no newer": old,
        "altered": Signed(msgspec.json.encode(lenient).decode(), held_by(laptop).signature),
        "another server": sign(store_in(tmp_path / "other"), "default", lenient),
        "another machine": sign(company.store, "default", replace(lenient, device_id=other.enrolment.device_id)),
    }
    for why, signed in offered.items():
        with pytest.raises(BundleRefused, match=why):
            laptop.kept.accept(signed, current.sequence)
        assert laptop.decide("drop").decision.cause == "rule"
    for signed in offered.values():  # put straight into the laptop's store
        run_sql(laptop.store, "UPDATE bundles SET payload = ?, signature = ?", signed.payload, signed.signature)
        laptop.client = laptop.new_client()
        assert laptop.decide("read").decision.cause == "configuration"
        laptop.sync()
        assert (laptop.verdict("read"), laptop.verdict("drop")) == ("audit", "deny")


def test_a_bundle_is_verified_once_and_again_if_its_loaded_policy_is_edited(company, monkeypatch):
    company.policy(NO_DROPS)
    laptop, verified, verify = company.laptop(), [], enrolment.verify
    monkeypatch.setattr(enrolment, "verify", lambda *given: verified.append(1) or verify(*given))
    for _ in range(3):
        laptop.client = laptop.new_client()
        assert laptop.verdict("drop") == "deny"
    assert len(verified) == 1
    assert run_sql(laptop.store, "UPDATE bundles SET document = replace(document, 'drop', 'none')")
    laptop.client = laptop.new_client()
    assert laptop.verdict("drop") == "deny"


def test_a_revoked_machine_sends_its_last_events_and_denies_everything(company):
    company.policy()
    laptop = company.laptop()
    laptop.decide("before")
    devices.revoke_device(company.admin, laptop.enrolment.machine)
    assert laptop.sync() == 1
    assert "revoked" in laptop.decide("after").decision.reason
    run_sql(company.store, "UPDATE agent_keys SET revoked_at = 1 WHERE id = ?", laptop.enrolment.device_id)
    run_sql(company.store, "UPDATE devices SET last_seen_at = 2 WHERE id = ?", laptop.enrolment.device_id)
    assert laptop.sync() == 0
    assert [event.tool for event in company.events_of(laptop, kind="decision")] == ["before"]


def test_an_invitation_works_once_and_a_device_key_is_no_agent_key(company, tmp_path):
    token, url = devices.invite(company.admin, "dev").token, company.server.url
    joined = join(store_in(tmp_path / "one"), url, token, "one")
    with pytest.raises(Unavailable, match="has been used"):
        join(store_in(tmp_path / "two"), url, token, "two")
    assert company.server.evaluate(joined.key, "read").status_code == 401
    report = company.server.request("POST", "/api/v1/firewall/device/report", {"version": "1"}, token)
    assert report.status_code == 401
