import json

import msgspec
import pytest

from callwall.enforcement.client.device.sync import sync
from callwall.enforcement.devices.messages import Receipt, Report
from callwall.enforcement.devices.registry import report_silence
from callwall.ids import HOUR, now
from callwall.store.audit.shipping import Cursor, Upload, next_upload
from callwall.store.audit.verify import verify_log
from callwall.store.transfer import back_up
from tests.support.enforcing import add_target, run_sql
from tests.support.laptops import store_in


def report(laptop, upload=None):
    server = laptop.enrolment.connect(10)
    try:
        return server.exchange("/device/report", Report("1", upload=upload), Receipt)
    finally:
        server.close()


def tools(company, laptop):
    return [event.tool for event in company.events_of(laptop, kind="decision")]


def alerts(company, laptop):
    return [(event.action, event.details.get("lost")) for event in company.events_of(laptop, alert=True)]


@pytest.fixture
def laptop(company):
    company.policy()
    return company.laptop()


def test_events_arrive_once_with_person_and_machine(company, laptop):
    outcome = laptop.decide("read", {"path": "a", "n": 1.5}, run_id="r")
    upload = next_upload(laptop.store, report(laptop).cursor)
    assert [report(laptop, upload).accepted for _ in range(2)] == [1, 0]  # as if the first answer had been lost
    assert laptop.sync() == 0
    (event,) = [each for each in company.server.events() if each["run_id"] == "r"]
    assert event["device_event_id"] == outcome.event_id
    assert (event["person"], event["machine"], event["agent"]) == ("dev", laptop.enrolment.machine, "claude-code")
    assert event["arguments"] == {"path": "a", "n": 1.5}
    assert not alerts(company, laptop)


@pytest.mark.parametrize(
    ("damage", "kept", "lost"),
    [
        ("DELETE FROM events WHERE tool = 'b'", "ad", 2),
        ("DELETE FROM events WHERE tool = 'd'", "abc", 1),
        ("UPDATE events SET arguments = '{}' WHERE tool = 'a'", "bcd", 1),
    ],
)
def test_a_gap_is_detected(company, laptop, damage, kept, lost):
    for tool in "abcd":
        laptop.decide(tool, {"x": 1})
    run_sql(laptop.store, damage)
    laptop.sync()
    assert (tools(company, laptop), alerts(company, laptop)) == (list(kept), [("device.gap", lost)])
    assert company.device(laptop).gaps == 1


def test_a_restored_laptop_doubles_nothing_and_loses_nothing_new(company, laptop, tmp_path):
    laptop.decide("a")
    back_up(laptop.store, str(tmp_path / "backup"), lambda rows: None)
    laptop.decide("b")
    laptop.sync()
    (tmp_path / "backup" / "device.json").write_bytes(msgspec.json.encode(laptop.enrolment))
    laptop.store = store_in(tmp_path / "backup")
    laptop.client = laptop.new_client()
    laptop.decide("c"), laptop.decide("d")
    sync(laptop.store)
    assert (tools(company, laptop), alerts(company, laptop)) == (list("abcd"), [("device.gap", None)])


def test_a_machine_speaks_only_for_itself_and_bad_events_hold_up_no_other(company, laptop):
    good = {"at": 2**62, "kind": "decision", "verdict": "audit", "tool": "x\0", "key_id": "key_1", "person": "boss"}
    prune = {"at": 1, "kind": "change", "action": "log.prune", "details": {"through": 5, "seal": "a"}}
    bad = [{"verdict": "maybe"}, {"context": "[]"}, {"arguments": "{"}, {"cost": 2**70}, {"inputs": '{"aliases":1}'}]
    sent = ["{", *map(json.dumps, [*(good | each for each in bad), good, prune])]
    cursor = report(laptop).cursor
    assert report(laptop, Upload(cursor, Cursor(cursor.seq + len(sent), "ab", 1), sent)).accepted == 2
    *_, gap, decision, change = company.events_of(laptop)
    assert (gap.details["lost"], decision.person, change.action) == (6, "dev", "laptop.log.prune")
    assert decision.at < now() + HOUR
    assert verify_log(company.store, "default").ok


def test_the_server_notifies_of_rules_and_once_of_each_silence(company):
    company.policy({"label": "watched", "tool": "x", "verdict": "audit", "notify": True})
    laptop = company.laptop()
    target = add_target(company.store, "slack", company.server.url + "/healthz", topics=["rule", "device"])
    laptop.decide("x")
    laptop.sync()
    for hours, expected in ((95, 0), (97, 1), (98, 1)):
        report_silence(company.store, now() + hours * HOUR)
        assert len(alerts(company, laptop)) == expected
    laptop.sync()
    report_silence(company.store, now() + 97 * HOUR)
    assert alerts(company, laptop) == [("device.silent", None)] * 2
    run_sql(company.store, "UPDATE notice_targets SET enabled = 0")
    with company.store.read() as tx:
        notices = [json.loads(text) for (text,) in tx.all("SELECT notice FROM outbox WHERE target_id = ?", (target,))]
    topics = [each["topic"] for each in notices if each["facts"]["Machine"] == laptop.enrolment.machine]
    assert sorted(topics) == ["device", "device", "rule"]
