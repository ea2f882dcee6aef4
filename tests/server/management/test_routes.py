import json

from standardwebhooks import Webhook

from callwall.policy.load.documents import read_document
from tests.support.enforcing import add_target, count
from tests.support.management import judged
from tests.support.receiver import receiving

CLAUSES = json.dumps({"clauses": [{"path": "$.count", "op": "gt", "value": 10}]}, separators=(",", ":"))
RULE = {"label": "bulk", "stage": "mcp", "tool_name_glob": "*.purge", "args_match_json": CLAUSES, "verdict": "deny"}


def test_a_rule_s_life(api):
    policy = api.ok("POST", "/policies", {"name": "p", "default_verdict": "allow", "guards": {"dlp": False}})
    path = f"/policies/{policy['id']}"
    rule = api.ok("POST", "/rules", RULE | {"policy_id": policy["id"]})
    assert rule.items() >= RULE.items()
    call = {"policy_id": policy["id"], "tool_name": "db.purge", "arguments": {"count": 11}}
    assert api.ok("POST", "/test", call).items() >= {"verdict": "deny", "rule": "bulk"}.items()

    changed = api.ok("PUT", "/rules", rule | {"verdict": "audit"})
    assert api.error("PUT", f"/rules/{rule['id']}", rule | {"label": "stale"})["code"] == "stale_version"
    assert api.ok("PUT", f"/rules/{rule['id']}", {"notes": "plain"}) | changed == changed
    assert api.ok("GET", f"{path}/diff")["changed"] == [rule["id"]]
    first_page = api.ok("GET", f"{path}/versions?limit=3")
    last_page = api.ok("GET", f"{path}/versions?cursor={first_page['next']}")
    assert ([each["version"] for each in first_page["items"] + last_page["items"]], last_page["next"]) == (
        [4, 3, 2, 1],
        None,
    )
    api.ok("POST", f"{path}/revert", {"version": 2})
    assert api.ok("POST", "/test", call)["verdict"] == "deny"
    assert api.error("DELETE", f"/rules/{rule['id']}?version=4")["status"] == 409
    api.ok("DELETE", f"/rules/{rule['id']}")
    assert api.ok("GET", path)["rules"] == []
    assert api.ok("GET", f"{path}/versions/2")["rules"] == [rule]


def test_what_is_read_can_be_sent_back_or_loaded(api):
    policy = api.ok("POST", "/policies", {"name": "p", "guards": {"ssrf": {"verdict": "audit"}}, "rules": [RULE]})
    assert api.ok("PUT", "/policies", policy) == policy
    shadowed = api.ok("PUT", f"/policies/{policy['id']}", policy | {"shadow_mode": True})
    assert (shadowed["version"], shadowed["rules"], shadowed["guards"]) == (2, policy["rules"], policy["guards"])
    assert api.error("PUT", "/policies", policy | {"default_verdict": "deny"})["status"] == 409
    assert read_document(policy["rules"]).rules[0].label == "bulk"
    for draft in (policy, policy["rules"], json.dumps(RULE)):
        assert (
            api.ok("POST", "/test", {"policy": draft, "tool": "a.purge", "arguments": {"count": 99}})["rule"] == "bulk"
        )


def test_a_refused_rule_names_each_field(api):
    policy = api.ok("POST", "/policies", {"name": "p"})
    error = api.error("POST", "/rules", {"policy_id": policy["id"], "verdict": "deny", "stage": "x", "priority": "y"})
    assert (error["status"], error["code"]) == (400, "invalid_policy")
    assert [fault["field"] for fault in error["details"]] == ["stage", "priority"]
    assert api.error("POST", "/rules", {"verdict": "deny"})["message"] == "`policy_id` is missing"
    assert api.error("POST", "/policies", {"name": "q", "enabled": "yes"})["details"][0]["field"] == "enabled"
    assert api.error("POST", "/policies", {"default_verdict": "deny"})["message"] == "`name` must not be empty"


def test_numbers_and_odd_text_pass_unchanged(api):
    body = b'{"tool": "t", "arguments": {"n": 0.12345678901234567890123, "s": "\\ud800<b>"}}'
    assert b'{"n":0.12345678901234567890123,"s":"\\ud800<b>"}' in api.request("POST", "/test", content=body).content


def test_import_export_and_order(api):
    policy = api.ok("POST", "/policies", {"name": "p", "text": "\ufeff- {name: a, tool_target: x, action: BLOCK}\r\n"})
    path = f"/policies/{policy['id']}"
    assert "action: BLOCK" in api.ok("GET", f"{path}/export?format=boundary", role="member")["text"]
    ids = [rule["id"] for rule in api.ok("POST", f"{path}/import", {"text": json.dumps(RULE)})["rules"]]
    assert [rule["label"] for rule in api.ok("POST", f"{path}/reorder", {"rule_ids": ids[::-1]})["rules"]] == [
        "a",
        "bulk",
    ]
    assert api.ok("POST", f"/rules/{ids[0]}/move", {"index": 0})["priority"] == 0
    assert api.ok("POST", "/templates/apply", {"template": "baseline", "is_default": True})["rules"]


def test_a_key_s_secret_is_shown_once(api):
    policy = api.ok("POST", "/policies", {"name": "p", "default_verdict": "deny"})
    made = api.ok("POST", "/keys", {"name": "k", "firewall_policy_id": policy["id"]})
    assert judged(api.store, made["key"], "x").decision.verdict == "deny"
    assert api.error("DELETE", f"/policies/{policy['id']}")["status"] == 409
    assert made["key"] not in api.request("GET", "/keys").text
    shown = api.ok("GET", f"/keys/{made['id']}")
    assert api.ok("PUT", f"/keys/{made['id']}", shown | {"firewall_policy_id": None})["firewall_policy_id"] is None
    assert api.error("PUT", f"/keys/{made['id']}", shown | {"agent": "other"})["status"] == 400


def test_events_runs_and_holds(api):
    rules = [{"tool": "refund", "verdict": "pending_approval"}, {"tool": "drop", "verdict": "deny"}]
    api.ok("POST", "/policies", {"name": "p", "is_default": True, "rules": rules})
    holds = [judged(api.store, api.agent_key, "refund", {"n": n}, run_id="r").approval_id for n in range(3)]
    judged(api.store, api.agent_key, "drop", run_id="r")
    judged(api.store, api.agent_key, "search", run_id="r", cost_cents=2.5)

    assert [each["tool"] for each in api.ok("GET", "/events?verdict=deny")["items"]] == ["drop"]
    assert api.ok("GET", "/events?since=9000-01-01T00:00:00Z")["items"] == []
    page = api.ok("GET", "/events?kind=decision&limit=4")
    assert len(api.ok("GET", f"/events?kind=decision&cursor={page['next']}")["items"]) == 1
    assert api.ok("GET", f"/events/{page['items'][0]['event_id']}") == page["items"][0]
    assert [each["tool"] for each in api.ok("GET", "/trace/by-run?run_id=r")["items"]][2:] == [
        "refund",
        "drop",
        "search",
    ]
    (run,) = api.ok("GET", "/events/aggregate")["items"]
    assert run.items() >= {"run_id": "r", "calls": 5, "denied": 1, "held": 3, "cost_cents": 2.5}.items()
    assert api.ok("GET", "/events/aggregate?group_by=tool")["items"][0]["verdicts"] == {"pending_approval": 3}
    assert sum(each["calls"] for each in api.ok("GET", "/events/aggregate?group_by=time")["items"]) == 5

    waiting = api.ok("GET", "/approvals?limit=2", role="reviewer")
    assert ([each["id"] for each in waiting["items"]], waiting["next"]) == (holds[:0:-1], holds[1])
    assert api.ok("POST", f"/approvals/{holds[0]}/approve", role="reviewer")["state"] == "approved"
    api.ok("POST", f"/approvals/{holds[1]}/reject", {"note": "too much"}, role="reviewer")
    assert api.error("POST", f"/approvals/{holds[1]}/approve")["code"] == "already_decided"
    assert "too much" in judged(api.store, api.agent_key, "refund", {"n": 1}, run_id="r").decision.reason
    assert api.ok("GET", "/approvals?state=rejected")["items"][0]["id"] == holds[1]


def test_an_agent_of_any_name_can_be_suspended(api):
    api.ok("POST", "/suspensions", {"agent": "team/bot"})
    assert judged(api.store, api.agent_key, "x", agent="team/bot").decision.verdict == "deny"
    api.ok("DELETE", "/suspensions", params={"agent": "team/bot"})
    assert judged(api.store, api.agent_key, "x", agent="team/bot").decision.verdict == "audit"


def test_a_webhook_target_gets_a_signed_test_notification(api):
    with receiving(204) as receiver:
        url = f"{receiver.url}/in"
        target = api.ok("POST", "/notice-targets", {"name": "hook", "kind": "webhook", "url": url})
        assert api.ok("POST", f"/notice-targets/{target['id']}/test") == {"delivered": True, "problem": None}
    [notification] = receiver.received
    assert "test notification" in json.dumps(Webhook(target["secret"]).verify(notification.body, notification.headers))
    assert target["secret"] not in api.request("GET", "/notice-targets").text


def test_other_names_for_a_field_are_not_ignored(api):
    policy = api.ok("POST", "/templates/apply", {"template_id": "baseline"})
    api.ok("POST", "/rules", {"policy_id": policy["id"], "tool": "pay", "priority": -1, "verdict": "pending_approval"})
    key = api.ok("POST", "/keys", {"name": "k", "agent": "bot", "policy_id": policy["id"]})["key"]
    hold = judged(api.store, key, "pay", run_id="a").approval_id
    judged(api.store, api.agent_key, "search", run_id="b")

    assert api.error("POST", f"/approvals/{hold}/reject", {"note": "x", "reason": "y"})["status"] == 400
    assert api.ok("POST", f"/approvals/{hold}/reject", {"reason": "too much"})["note"] == "too much"
    assert [each["id"] for each in api.ok("GET", "/approvals?status=rejected")["items"]] == [hold]
    for path in ("/events?tool_name=search", "/events?run=b&limit=5000", "/trace/by-run?run=b"):
        assert [each["tool"] for each in api.ok("GET", path)["items"]] == ["search"]
    for query in ("run_id=a", "agent=bot"):
        assert [each["run_id"] for each in api.ok("GET", f"/events/aggregate?{query}")["items"]] == ["a"]
    assert api.error("GET", "/events/aggregate?group_by=tool&run_id=a")["status"] == 400
    by_verdict = api.ok("GET", "/events/aggregate?group_by=verdict")["items"]
    assert {each["value"]: each["calls"] for each in by_verdict} == {"audit": 1, "pending_approval": 1}


def test_a_number_is_an_id_and_0_is_none(api):
    assert api.error("POST", "/rules", {"policy_id": 7, "verdict": "deny"})["status"] == 404
    assert api.error("POST", "/keys", {"name": "k", "firewall_policy_id": 7})["status"] == 404
    assert api.ok("POST", "/keys", {"name": "k", "firewall_policy_id": 0})["firewall_policy_id"] is None


def test_a_dry_run_never_judges_a_call_that_it_did_not_find(api):
    draft = [{"tool": "drop", "verdict": "deny"}]
    assert api.ok("POST", "/test", {"policy": draft, "call": {"tool": "drop"}})["verdict"] == "deny"
    assert api.error("POST", "/test", {"policy": draft, "tol": "drop"})["message"] == "the call has no `tool`"


def test_keys_never_lose_the_default_policy_and_a_new_one_is_announced(api):
    add_target(api.store, "slack", "http://127.0.0.1:9/")
    api.ok("POST", "/policies", {"name": "first", "is_default": True})
    assert count(api.store, "outbox") == 0
    api.ok("POST", "/policies", {"name": "second", "is_default": True})
    for method, body in (("PUT", {"enabled": False}), ("PUT", {"is_default": False}), ("DELETE", None)):
        assert api.error(method, "/policies/second", body)["code"] == "keys_attached"
    assert api.ok("GET", "/policies/second")["is_default"]
    api.ok("PUT", "/policies/first", {"is_default": True})
    api.ok("DELETE", "/policies/second")
    assert count(api.store, "outbox") == 2


def test_a_policys_description_survives_saves(api):
    api.ok("POST", "/policies", {"name": "p", "description": "For refunds."})
    api.ok("PUT", "/policies/p", {"default_verdict": "deny", "rules": [{"tool": "a", "verdict": "allow"}]})
    assert api.ok("GET", "/policies/p")["description"] == "For refunds."
