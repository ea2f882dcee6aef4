import json
import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from callwall import ApprovalPending, Blocked, Firewall
from callwall.enforcement.client.remote import RemoteClient
from tests.support.runs import TICKET, TOKEN, mail, prompt, result
from tests.support.server import EVALUATE, serve, wait_until

AWS_KEY = "AKIA" + "J7QW2ZP4XN6RT3LM"
APPROVALS = "/api/v1/firewall/approvals"
POLICY = {
    "rules": [
        {"label": "large", "tool": "refund", "when": {"arguments.amount": {"gt": 500}}, "verdict": "pending_approval"},
        {"label": "budget", "tool": "search", "verdict": "cap_cost", "cap_cost_cents": 100},
        {"label": "ops may", "tool": "wipe", "agent_scope": "ops", "verdict": "allow"},
        {"label": "no wiping", "tool": "wipe", "verdict": "deny"},
        {"label": "prod", "when": {"context.environment": {"eq": "prod"}}, "verdict": "deny"},
    ]
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("home"), POLICY, ["--access-log"], workers=2) as running:
        yield running


@pytest.fixture(scope="module")
def key(server):
    return server.key()


def at_once(count, request):
    with ThreadPoolExecutor(count) as pool:
        return sorted(response.status_code for response in pool.map(lambda _: request(), range(count)))


def test_the_status_tells_whether_to_go_ahead(server, key):
    passed, held, denied = (server.evaluate(key, *call) for call in [("t",), ("refund", {"amount": 501}), ("wipe",)])
    assert [response.status_code for response in (passed, held, denied)] == [200, 202, 403]
    assert passed.json()["event_id"] and passed.json()["seal"] and "approval_id" not in passed.json()
    assert (held.json()["rule"], denied.json()["verdict"]) == ("large", "deny")
    assert server.request("POST", EVALUATE, {"tool_name": "wipe", "at": "never"}, key).status_code == 403


def test_an_approval_releases_the_exact_call_once(server, key):
    arguments = {"order": "A1", "amount": 600}
    hold = server.evaluate(key, "refund", arguments).json()["approval_id"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.request, "GET", f"{APPROVALS}/{hold}?wait=50", key=key)
        server.cli("approvals", "approve", hold)
        assert waiting.result().json() == {"id": hold, "state": "approved"}
    other_key, claim = server.key("other"), {"X-Callwall-Approval": hold}
    assert server.request("GET", f"{APPROVALS}/{hold}", key=other_key).status_code == 404
    assert (
        server.request("POST", EVALUATE, {"tool": "refund", "arguments": arguments}, other_key, claim).status_code
        == 202
    )
    larger = {"tool": "refund", "arguments": arguments | {"amount": 6000}}
    assert server.request("POST", EVALUATE, larger, key, claim).status_code == 202
    assert at_once(10, lambda: server.evaluate(key, "refund", {"amount": 600, "order": "A1"})) == [200] + [202] * 9
    assert server.request("GET", f"{APPROVALS}/{hold}", key=key).json()["state"] == "used"


def test_a_long_poll_ends_when_its_time_is_up(server, key):
    hold = server.evaluate(key, "refund", {"amount": 700}).json()["approval_id"]
    started = time.monotonic()
    assert server.request("GET", f"{APPROVALS}/{hold}?wait=0.3", key=key).json()["state"] == "pending"
    assert time.monotonic() - started >= 0.3
    assert server.request("GET", f"{APPROVALS}/{hold}?wait=nan", key=key).status_code == 400


def test_a_signed_callback_decides_a_hold(server, key):
    hold = server.evaluate(key, "refund", {"amount": 800}).json()["approval_id"]
    secret = server.request(
        "PUT", "/api/workspace/firewall/settings/callback-secret", key=server.token("admin")
    ).json()["secret"]
    body, now = json.dumps({"approval_id": hold, "decision": "reject", "note": "too much"}), datetime.now(UTC)
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp()))}

    def call_back(signed):
        signature = {"webhook-signature": Webhook(secret).sign("m1", now, signed)}
        return server.request("POST", f"{APPROVALS}/{hold}/callback", headers=headers | signature, data=body)

    assert call_back(body + " ").status_code == 401
    assert call_back(body).json() == {"id": hold, "state": "rejected"}
    repeat = server.evaluate(key, "refund", {"amount": 800})
    assert (repeat.status_code, "too much" in repeat.json()["reason"]) == (403, True)


def test_parallel_calls_cannot_overrun_a_cap(server, key):
    assert at_once(20, lambda: server.evaluate(key, "search", run_id="race", cost_cents=30)) == [200] * 3 + [403] * 17


def test_a_claimed_name_gains_nothing(server, key):
    assert server.evaluate(key, "wipe", agent="ops").status_code == 403
    assert server.evaluate(server.key("fixed", "intern"), "wipe", agent="ops").status_code == 403
    assert server.evaluate(server.key("real", "ops"), "wipe").status_code == 200


def test_headers_carry_the_run_and_the_context(server, key):
    headers = {"X-Callwall-Run": "from-header", "X-Callwall-Context": '{"environment": "prod"}'}
    answer = server.request("POST", EVALUATE, {"tool": "t"}, key, headers).json()
    assert answer["rule"] == "prod"
    assert next(e for e in server.events() if e["event_id"] == answer["event_id"])["run_id"] == "from-header"


def test_a_plan_is_judged_in_order_and_spends_nothing(server, key):
    plan = {"calls": [{"tool": "search", "run_id": "plan", "cost_cents": 60}] * 2}
    for _ in range(2):
        answer = server.request("POST", f"{EVALUATE}_plan", plan, key).json()
        assert (answer["verdict"], [d["verdict"] for d in answer["decisions"]]) == ("deny", ["allow", "deny"])


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"tool": "t"', {}, 400, "not JSON"),
        (b"\xff", {}, 400, "not JSON"),
        (b"[]", {}, 400, "must be a JSON object"),
        (b'{"name": "wipe"}', {}, 400, "no `tool`"),
        (b'{"tool": "t", "tool": "wipe"}', {}, 400, "`tool` is repeated"),
        (b'{"tool": "refund", "args": {"amount": 600}}', {}, 400, "send it as `arguments`"),
        (b'{"tool": "t", "stage": "later"}', {}, 400, "`stage`"),
        (b'{"tool": "t", "cost_cents": -1}', {}, 400, "`cost_cents`"),
        (b'{"tool": "t", "floor": {"verdict": "maybe"}}', {}, 400, "floor"),
        (b'{"tool": "t"}', {"X-Callwall-Context": "[]"}, 400, "X-Callwall-Context"),
        (b'{"tool": "t"}', {"Authorization": "Bearer cwk_wrong"}, 401, "not a valid agent key"),
        (b'{"tool": "t"}', {"Authorization": ""}, 401, "send an agent key"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(server, key, body, headers, status, cause):
    response = server.request("POST", EVALUATE, key=key, headers=headers, data=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused(server, key, chunked):
    megabytes = (b" " * 2**20 for _ in range(65))
    response = server.request("POST", EVALUATE, key=key, data=megabytes if chunked else b"".join(megabytes))
    assert (response.status_code, "64 MB" in response.text) == (413, True)


def test_odd_text_is_judged_logged_and_given_back(server, key):
    arguments = {"\x00": "\ud800", "n": 10**30}
    response = server.evaluate(key, "t\x00\ud800", arguments, run_id="\ud800", context={"\ud800": "\x00"})
    assert (response.status_code, response.json()["arguments"]) == (200, arguments)
    assert server.evaluate(key, "t", '{"a": 1, "a": 2}').status_code == 403


def test_the_remote_library_denies_masks_and_holds(server, key):
    firewall = Firewall.remote(server.url, key, wait=0)
    refund = firewall.guard(lambda amount, note="": note, name="refund")
    assert refund(1, f"key {AWS_KEY}") == "key [REDACTED]"
    with pytest.raises(Blocked, match="nan"):
        refund(float("nan"))
    with pytest.raises(ApprovalPending) as held:
        refund(900, "late")
    firewall.wait = 50
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refund, 900, "late")
        server.cli("approvals", "approve", held.value.approval_id)
        assert waiting.result() == "late"
    with pytest.raises(Blocked, match="not a valid agent key"):
        Firewall.remote(server.url, "cwk_wrong").enforce("t")


def test_a_run_s_prompt_and_results_follow_it_across_workers(server, key):
    def decide(call):
        with closing(RemoteClient(server.url, key)) as client:
            return client.decide(call).decision

    assert [decide(each).result for each in (prompt("Hi"), result(), result(0), result(None))] == [
        "Hi",
        TICKET,
        0,
        None,
    ]
    assert decide(result({"key": TOKEN})).result == {"key": "[REDACTED]"}
    for unreadable in (float("nan"), "a" * 9_000_000):
        assert decide(result(unreadable)).result.startswith("[callwall withheld this result")
    assert [decide(each).verdict for each in (mail(), mail("jo@customer.example"))] == ["pending_approval", "audit"]
    assert server.evaluate(key, "get_ticket", stage="result", output="misnamed").status_code == 400
    assert "8 MB" in server.evaluate(key, "get_ticket", stage="result", result="a" * 9_000_000).json()["result"]


def test_no_credential_is_stored_exported_or_printed(server, key):
    server.evaluate(key, "refund", {"amount": 999, "a": AWS_KEY, "b": key}, context={"c": AWS_KEY}, run_id=AWS_KEY)
    server.request("GET", f"/v1beta/models/{AWS_KEY}?key={key}")
    with closing(sqlite3.connect(server.home / "callwall.db")) as database:
        assert database.execute("SELECT count(*) FROM events WHERE arguments LIKE '%999%'").fetchone()[0]
    stored = b"".join(file.read_bytes() for file in server.home.rglob("*") if file.is_file())
    for secret in (AWS_KEY, key):
        assert secret.encode() not in stored
        assert secret not in server.cli("audit", "export") + server.output()


def test_metrics_add_up_all_workers(server, key):
    def denials():
        lines = server.request("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if 'stage="response",verdict="deny"' in line)

    at_once(12, lambda: server.evaluate(key, "wipe", stage="response"))
    wait_until(lambda: denials() == 12)
    assert (
        'callwall_request_duration_seconds_bucket{le="+Inf",route="evaluate"}' in server.request("GET", "/metrics").text
    )
    assert EVALUATE in server.request("GET", "/openapi.json").json()["paths"]


def test_metrics_need_no_key_and_so_hold_no_callers_text(server, key):
    server.evaluate(key, "ultramarine", {"ultramarine": 1}, agent="ultramarine", run_id="ultramarine")
    server.evaluate(key, "wipe", stage="ultramarine")
    for path in ("/ultramarine", "/api/ultramarine", "/relay/ultramarine/v1/models", f"{EVALUATE}/ultramarine"):
        server.request("GET", path, None, key)
    page = server.request("GET", "/metrics").text
    assert "ultramarine" not in page
    assert set(re.findall(r'(\w+)="', page)) == {"stage", "verdict", "guard", "route", "status", "le"}
