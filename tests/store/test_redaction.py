import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.enforcement.approvals.review import decide_hold, read_hold
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.guards.finding import Finding
from callwall.readers.json_text import read_json
from callwall.store import open_store
from callwall.store.audit.export import csv_lines, json_lines
from callwall.store.audit.verify import verify_log
from callwall.store.log.redaction import MAX_VALUE, Logged, logged
from tests.support.enforcing import (
    HOLD_REFUNDS,
    WORKSPACE,
    add_key,
    add_target,
    client_for,
    events,
    everything_stored,
    save_policy,
)

TOKEN = "ghp_" + "Zk3Vq9Lm2Xw7Rt5Yb8Nc4Hd6Jf1Gs0PaQeUi"
PASSWORD = "tr0ub4dor-and-3"


def digest(data):
    return f"of-{len(data)}-bytes"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"guards": False},
        {"shadow_mode": True},
        {"guards": {"dlp": False}},
        {"guards": {"dlp": {"presets": ["iban"]}}},
    ],
)
def test_no_credential_or_agent_key_is_stored_or_exported(store, settings):
    remember = {"tool": "pay", "verdict": "deny", "unless_after": {"tool": "*", "same": ["arguments.note"]}}
    save_policy(store, {**HOLD_REFUNDS, "notify": True}, remember, **settings)
    add_target(store, "slack", "http://127.0.0.1:9/")
    key = add_key(store)
    gate = AgentKeys(DecisionService(store)).authenticate(key)
    secrets = {"note": f"use {TOKEN} or {key}", "login": [{"Db-Password": PASSWORD}], TOKEN: 1}
    held = gate.decide(Call("refund", {"amount": 600, **secrets}, context=secrets, schema={"description": TOKEN}))
    gate.decide(Call(TOKEN, secrets, agent=key, run_id=TOKEN, skill=key))
    named, schema = f"?token={PASSWORD}", {"properties": {"password": {"type": "string", "default": PASSWORD}}}
    finding = Finding("deny", f"password={PASSWORD}", "caller")
    gate.decide(Call(named, {}, claimed_agent=named, run_id=named, skill=named, schema=schema, findings=(finding,)))
    gate.decide(Call("broken", json.dumps(secrets)[:-1]))
    gate.decide(Call("repeated", json.dumps(secrets)[:-1] + ', "note": 1}'))
    gate.decide(Call("long", {"text": "x " * 4090 + f"{TOKEN} {key} " + "y" * 9000}))
    gate.decide(Call(stage="egress", destination=f"https://me:{PASSWORD}@a.example/?api_key={PASSWORD}&t={key}"))
    if held.approval_id:
        assert read_hold(store, WORKSPACE, held.approval_id).arguments["login"] == secrets["login"]
        decide_hold(store, WORKSPACE, held.approval_id, False, "ada", f"it leaks {TOKEN}")
    exported = b"".join([*json_lines(events(store)), *csv_lines(events(store))]).decode()
    for text in (everything_stored(store), exported):
        assert "[REDACTED]" in text
        for secret in (TOKEN[:11], key[:16], PASSWORD):
            assert secret not in text


def test_ordinary_values_are_logged_as_they_are():
    value = {"token": "USDC", "max_tokens": 5, "key": "customers/42", "secretary": "Ms Ito", "password_set": True}
    assert logged(value, digest) == Logged(json.dumps(value, separators=(",", ":")), False, False)


def test_what_a_rule_masks_stays_out_of_the_log():
    store = open_store()
    gate = client_for(store, {"tool": "send", "verdict": "sanitize", "sanitize": {"presets": ["email"]}})
    gate.decide(Call("send", {"to": "ito@example.org"}))
    (event,) = events(store)
    assert (event.arguments, event.masked) == ('{"to":"[redacted:email]"}', True)


@pytest.mark.parametrize(
    "bulk", ["x" * 10**6, list(range(10**5)), ["y" * 5000] * 200, {f"k{n}": n for n in range(10**5)}], ids=type
)
def test_a_long_value_is_cut_and_its_neighbours_stay(bulk):
    result = logged({"content": bulk, "path": "/srv/a"}, digest)
    assert result.cut and len(result.json) < 3 * MAX_VALUE
    assert "digest of-" in result.json and read_json(result.json)["path"] == "/srv/a"


def test_any_text_can_be_logged_and_verified(store):
    gate = client_for(store, HOLD_REFUNDS)
    texts = st.text(st.sampled_from("a\0\n'\"\\%?é\ud800\U0001f600"), max_size=8) | st.just("\U0001f600" * 1024)

    @given(texts, texts)
    def log(name, text):
        call = Call(name, {text: [text]}, agent=name, skill=name, run_id=name, context={text: text})
        assert gate.decide(call).decision.arguments == {text: [text]}

    log()
    assert verify_log(store, WORKSPACE).ok
    assert len(list(csv_lines(events(store, stage="mcp")))) > 50


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("PGPASSWORD=hunter2 psql -h db", "PGPASSWORD=[REDACTED] psql -h db"),
        ("login --db-password 'two words' --verbose", "login --db-password '[REDACTED]' --verbose"),
        ("curl -u ops:hunter2 https://example.org", "curl -u ops:[REDACTED] https://example.org"),
        ("https://example.org/?api_key=abcdefghijklmnop&page=2", "https://example.org/?api_key=[REDACTED]&page=2"),
        ('é {"secret": "a\\"b", "n": 1}', 'é {"secret": "[REDACTED]", "n": 1}'),
        ("docker run -u 1000:1000 -e PASSWORD=$PASSWORD app --password --token=EUR", None),
        ("if password==other: reset your password today", None),
    ],
)
def test_a_credential_is_hidden_by_the_name_before_it(sent, kept):
    result = logged({"argv": [sent]}, lambda _: "digest")
    assert (json.loads(result.json), result.masked) == ({"argv": [kept or sent]}, kept is not None)


def test_all_that_stands_under_a_password_s_name_is_hidden():
    sent = {"password": 918273, "credentials": {"pass": ["a"], "cached": True}, "max_token": 5}
    sent["headers"] = [{"name": "Authorization", "value": "Basic abc"}, {"name": "Accept", "value": "text"}]
    assert json.loads(logged(sent, lambda _: "digest").json) == {
        "password": "[REDACTED]",
        "credentials": {"pass": ["[REDACTED]"], "cached": True},
        "max_token": 5,
        "headers": [{"name": "Authorization", "value": "[REDACTED]"}, {"name": "Accept", "value": "text"}],
    }
