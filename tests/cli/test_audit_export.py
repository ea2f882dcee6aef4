"""`audit export`: filters, OCSF, and the feed."""

import json
import subprocess
from typing import get_args

import jsonschema_rs
import pytest
from click.testing import CliRunner
from ocsf_json_schema import OcsfJsonSchema, OcsfJsonSchemaEmbedded, get_ocsf_schema

from callwall.admin import approvals
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys, users
from callwall.admin.policies import policies
from callwall.cli.audit import command
from callwall.policy.load.documents import read_document
from callwall.store import now, open_store
from callwall.store.audit.ocsf import VERSION
from callwall.store.audit.retention import prune_log
from callwall.store.log.events import Event, Kind
from tests.support.management import deployed, judged
from tests.support.server import CALLWALL

RULES = [
    {"label": "watch", "tool": "read", "verdict": "deny", "shadow": True},
    {"label": "reads", "tool": "read", "verdict": "allow"},
    {"label": "wipes", "tool": "wipe", "verdict": "deny", "severity": "critical", "alert": True, "notes": "never"},
    {"label": "mails", "tool": "mail", "verdict": "sanitize", "sanitize": {"presets": ["email"]}},
    {"label": "refunds", "tool": "refund", "verdict": "pending_approval"},
]


@pytest.fixture
def log():
    store = open_store()
    admin = local_admin(store)
    policies.create_policy(admin, read_document({"name": "main", "rules": RULES}), is_default=True)
    users.add_user(admin, "ada", "member")
    own, shared = keys.add_key(admin, "laptop", "coder", owner="ada")[1], keys.add_key(admin, "shared")[1]
    for tool in ("read", "mail", "other"):
        judged(store, own, tool, {"to": "jo@example.com"}, run_id="r1")
    judged(store, shared, "wipe", agent="root")
    for approve in (True, False):
        approvals.decide_hold(admin, judged(store, own, "refund", {"n": approve}).approval_id, approve)
    yield store, own
    store.close()


def run(*words):
    return CliRunner().invoke(command, ["export", *map(str, words)])


def export(*words):
    done = run(*words)
    assert done.exit_code == 0, (done.output, done.exception)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_filters_of_the_events_page(log):
    for words, tools in {
        ("--rule", "reads"): ["read"],
        ("--rule", "watch"): ["read"],
        ("--shadowed",): ["read"],
        ("--alert",): ["wipe"],
        ("--severity", "critical"): ["wipe"],
        ("--key", "shared"): ["wipe"],
        ("--key", "nobody"): [],
        ("--stage", "egress"): [],
        ("--policy", "main", "--run", "r1"): ["read", "mail", "other"],
    }.items():
        assert [event["tool"] for event in export(*words)] == tools, words


def test_ocsf_fits_the_published_schema_and_takes_no_claim_for_an_identity(log):
    store, _ = log
    with store.write() as tx:
        chain = store.chain(tx, "default")
        for kind in get_args(Kind):
            chain.append(Event(now(), kind, "key_1", cost=-5))
        chain.append(Event(now(), "hold", "local", action="hold.expired"))
        chain.save()
    published = get_ocsf_schema(version=VERSION)
    schema = OcsfJsonSchemaEmbedded(OcsfJsonSchema(published)).get_class_schema("api_activity", ["security_control"])
    validator, records = jsonschema_rs.validator_for(schema), export("--format", "ocsf")
    assert not validator.is_valid({**records[0], "actor": {}})
    attributes = published["classes"]["api_activity"]["attributes"]
    for record in records:
        validator.validate(record)
        for name in ("action", "disposition", "severity"):
            if record.get(f"{name}_id", 99) != 99:
                assert record[name] == attributes[f"{name}_id"]["enum"][str(record[f"{name}_id"])]["caption"]
    assert [each["disposition_id"] for each in records if "action" in each] == [1, 11, 17, 2, 14, 8, 14, 25, 99]
    calls = {each["api"]["operation"]: each for each in records}
    assert calls["read"]["actor"].items() >= {"user": {"name": "ada"}, "app_name": "coder"}.items()
    assert list(calls["wipe"]["actor"]) == ["app_uid"]
    assert calls["wipe"]["unmapped"].items() >= {"agent": "root", "claimed": True}.items()


def test_a_cursor_gives_each_event_once(log, tmp_path):
    (store, key), cursor, everything = log, tmp_path / "cursor", export()
    assert export("--after", everything[2]["event_id"]) == export("--after", 3) == everything[3:]
    assert export("--cursor", cursor) == everything and export("--cursor", cursor) == []
    made = judged(store, key, "read").event_id
    assert [event["event_id"] for event in export("--cursor", cursor, "--after", 0)] == [made]
    assert "before the cursor" in str(run("--after", 999).exception)
    cursor.write_text("")
    assert "must hold an event's" in str(run("--cursor", cursor).exception)
    prune_log(store, "default", now(), "cli:test")
    cursor.write_bytes(b"\xef\xbb\xbf2\r\n\r\n")
    assert "Events 3 to " in run("--cursor", cursor).stderr


def test_follow_writes_events_as_they_come(log):
    store, key = log
    with subprocess.Popen([*CALLWALL, "audit", "export", "--follow", "--tool", "read"], stdout=subprocess.PIPE) as feed:
        try:
            assert json.loads(feed.stdout.readline())["run_id"] == "r1"
            for _ in range(2):
                judged(store, key, "other")
                made = judged(store, key, "read").event_id
                assert json.loads(feed.stdout.readline())["event_id"] == made
        finally:
            feed.kill()


def test_an_auditor_polls_the_api_forwards(log):
    with deployed(log[0]) as api:
        seen, after = [], 0
        while (page := api.ok("GET", f"/events?after={after}&limit=2&format=ocsf", role="auditor"))["next"] != after:
            seen, after = seen + page["items"], page["next"]
    assert seen == export("--format", "ocsf")
