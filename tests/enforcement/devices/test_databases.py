"""The server's side of a device's life, on each kind of database."""

from callwall.admin import devices
from callwall.admin.actor import local_admin
from callwall.enforcement.devices.bundles import verify
from callwall.enforcement.devices.messages import HoldRequest, Join, Report
from callwall.enforcement.devices.registry import enrol, report_silence
from callwall.enforcement.devices.reports import answer_report
from callwall.enforcement.devices.reviews import answer_hold
from callwall.enforcement.service import DecisionService
from callwall.ids import DAY, now
from callwall.store.audit.shipping import Cursor, Upload
from tests.support.enforcing import events


def test_a_device_joins_falls_silent_reports_holds_and_is_revoked(store):
    admin, service, start = local_admin(store), DecisionService(store), Cursor(0, "", 0)
    joined = enrol(store, devices.invite(admin, "dev").token, Join("book", start))
    report_silence(store, now() + 5 * DAY)
    event = '{"at": 1, "kind": "decision", "verdict": "audit", "event_id": "evt_default_1"}'
    report = Report("1", upload=Upload(start, Cursor(1, "ab", 1), [event]))
    assert [answer_report(service, joined.key, report).accepted for _ in range(2)] == [1, 0]
    held = HoldRequest("hold", "b", "mcp", "", "", "", "deploy", "", "", "why", "", {}, None)
    assert answer_hold(service, joined.key, held).review.state == "pending"
    assert devices.revoke_device(admin, "book").version == "1"
    last = verify(answer_report(service, joined.key, Report("1")).bundle, joined.public_key, joined.device_id)
    assert (last.sequence, "revoked" in last.terms.fault) == (3, True)
    logged = [each.action or each.kind for each in events(store, key_id=joined.device_id)]
    assert logged == ["device.join", "device.silent", "decision", "hold.opened"]
