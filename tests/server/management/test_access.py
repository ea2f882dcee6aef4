"""Every route that the application has, the console's too, with every kind of credential."""

import re

import pytest

from callwall.admin.actor import RIGHTS
from callwall.admin.identity import sign_in, users
from callwall.console.app import console_routes
from callwall.server.management.routing import PREFIX
from callwall.store import open_store
from tests.support.management import deployed, judged
from tests.support.server import free_port

# The first line that matches a route gives its least role. A route that none matches fails the test.
LEAST_ROLE = {
    r"\w+ /(me|me/password|users/\{user_id\}/tokens.*|mcp_servers/.*/connections.*)": "member",
    r"\w+ /(users|workspaces|notice-targets|upstreams|settings/callback-secret)(/.*)?": "admin",
    r"POST /policies/\{policy_id\}/detach": "admin",
    r"\w+ /approvals(/.*)?": "reviewer",
    r"GET /(events|trace|keys|devices)(/.*)?": "auditor",
    r"\w+ /(keys|devices|agents|suspensions|policies/\{policy_id\}/(shadow|trial|status))(/.*)?": "developer",
    r"GET /(policies|rules|presets|templates|discovered-tools|settings|anomalies|attention)(/.*)?": "member",
    r"GET /(mcp_servers|withheld-tools|skills)(/.*)?": "member",
    r"(POST|PUT|DELETE) /(policies|rules|templates|test|simulate|compare|lint|learn|settings)(/.*)?": "developer",
    r"(POST|PUT|DELETE) /(mcp_servers|skills)(/.*)?": "developer",
}
OPEN_TO_ALL = r"/openapi\.json|/sign-in(/link)?|/static/.*"
MARK = "only-in-the-first-workspace"


@pytest.fixture
def whole():
    store = open_store()
    with deployed(store, extra_routes=console_routes()) as deployment:
        yield deployment
    store.close()


def routes_of(deployment):
    return [
        (method, re.sub(r":\w+\}", "}", route.path), handler)
        for route in deployment.client.app.routes
        for method, (handler, _) in route.route_handler_map.items()
        if method not in ("HEAD", "OPTIONS")
    ]


def least_role(method, path, handler):
    if not path.startswith(PREFIX):
        assert handler.opt.get("role") or re.fullmatch(OPEN_TO_ALL, path), f"{path} asks for no role"
        return handler.opt.get("role")
    route = f"{method} {path.removeprefix(PREFIX)}"
    roles = [role for pattern, role in LEAST_ROLE.items() if re.fullmatch(pattern, route)]
    assert roles, f"LEAST_ROLE does not say who may use {route}"
    return roles[0]


def send(deployment, method, path, token, ids, **options):
    filled = re.sub(r"\{(\w+)\}", lambda match: str(ids.get(match[1], 1)), path)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return deployment.client.request(method, filled, headers=headers, **options)


def test_each_route_takes_its_role_and_those_above(whole):
    routes = routes_of(whole)
    assert len(routes) > 100
    for role, token in whole.tokens.items():
        own = {"user_id": whole.ok("GET", "/me", role=role)["id"]}
        for method, path, handler in routes:
            needed = least_role(method, path, handler)
            if needed:
                status = send(
                    whole, method, path, token, own if "/tokens" in path or "/connections" in path else {}
                ).status_code
                allowed = needed in RIGHTS[role]
                assert (status < 500 and status not in (401, 403)) if allowed else status == 403, (role, method, path)


def test_nothing_but_an_access_token_or_a_session_opens_a_route(whole):
    link = users.new_link(whole.admin, "admin")
    session = sign_in.with_link(whole.store, users.new_link(whole.admin, "developer"))
    for token in (None, whole.agent_key, "cwu_" + "0" * 48, link, session):
        for method, path, handler in routes_of(whole):
            if least_role(method, path, handler):
                response = send(whole, method, path, token, {})
                if path.startswith(PREFIX):
                    assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthorized"), path
                else:
                    assert response.headers.get("location", "").startswith("/sign-in"), path


def fill_first_workspace(api):
    rule = {"label": MARK, "tool": MARK, "verdict": "pending_approval"}
    policy = api.ok("POST", "/policies", {"name": MARK, "rules": [rule], "is_default": True})
    key = api.ok("POST", "/keys", {"name": MARK, "agent": MARK})
    outcome = judged(api.store, key["key"], MARK, run_id=MARK)
    api.ok("POST", "/suspensions", {"agent": MARK})
    user = api.ok("POST", "/users", {"name": MARK, "role": "member"})
    nowhere = f"http://127.0.0.1:{free_port()}"
    target = api.ok("POST", "/notice-targets", {"name": MARK, "kind": "slack", "url": nowhere})
    return {
        "policy_id": policy["id"],
        "rule_id": policy["rules"][0]["id"],
        "version": 1,
        "key_id": key["id"],
        "event_id": outcome.event_id,
        "hold_id": outcome.approval_id,
        "user_id": user["id"],
        "token_id": api.ok("POST", f"/users/{user['id']}/tokens")["id"],
        "target_id": target["id"],
        "server_id": api.ok("POST", "/mcp_servers", {"name": MARK, "endpoint": nowhere})["id"],
        "name": api.ok("POST", "/upstreams", {"name": "first", "url": nowhere})["name"],
        "skill_id": api.ok("POST", "/skills", {"name": MARK, "tools": ["x"]})["id"],
    }


def rows_of(store):
    """All that the first workspace could lose, but for the other's own additions."""
    with store.read() as tx:
        return {
            (table, repr(row))
            for table in tx.tables()
            for row in (dict(zip(tx.columns(table), row, strict=True)) for row in tx.all(f"SELECT * FROM {table}"))
            if "default" in (row.get("workspace"), row.get("id")) or MARK in repr(row) or table == "credentials"
        }


# Bodies that pass validation, so that it is the id that is refused.
BODIES = {
    r".*/revert": {"version": 1},
    r".*/reorder": {"rule_ids": [1]},
    r".*/import": {"text": "verdict: deny"},
    r".*/move": {"index": 0},
    r".*/keys/.*": {"firewall_policy_id": None},
    r".*/users/\{user_id\}": {"role": "admin"},
}


def test_another_workspace_s_ids_lead_nowhere(whole):
    ids = fill_first_workspace(whole)
    stranger = whole.ok("POST", "/workspaces", {"name": "other"})["token"]
    whole.ok("GET", "/events/aggregate")
    before, tried = rows_of(whole.store), 0
    for method, path, _ in routes_of(whole):
        named = set(re.findall(r"\{(\w+)\}", path))
        makes_its_own = "/agents/" in path or (method == "PUT" and "/upstreams/" in path)
        if makes_its_own or (method != "GET" and not named & ids.keys()):
            continue
        assert named <= ids.keys() | {"file_path"}, f"give {path} an id in fill_first_workspace"
        body = next((body for pattern, body in BODIES.items() if re.fullmatch(pattern, path)), {})
        options = {"json": body} if path.startswith(PREFIX) else {"data": {"version": "1"}}
        response = send(whole, method, path, stranger, ids, **({} if method == "GET" else options))
        assert MARK not in response.text, (method, path)
        if named & ids.keys():
            tried += 1
            # A page may answer for its empty form before it looks at the id.
            assert response.status_code == 404 or (method != "GET" and not path.startswith(PREFIX)), (method, path)
    assert tried > 50

    policy = {"policy_id": ids["policy_id"]}
    for method, path, body in (
        ("POST", "/rules", policy | {"verdict": "allow"}),
        ("PUT", "/rules", {"id": ids["rule_id"], "verdict": "allow"}),
        ("PUT", "/policies", {"id": ids["policy_id"], "enabled": False}),
        ("POST", "/test", policy | {"tool": "x"}),
        ("POST", "/simulate", policy),
        ("POST", "/lint", policy),
        ("POST", "/templates/apply", policy | {"template": "baseline"}),
        ("POST", "/keys", {"name": "k", "firewall_policy_id": ids["policy_id"]}),
        ("GET", f"/rules?policy_id={ids['policy_id']}", None),
        ("GET", f"/discovered-tools?policy_id={ids['policy_id']}", None),
        ("GET", f"/approvals?cursor={ids['hold_id']}", None),
    ):
        assert whole.error(method, path, body, token=stranger)["status"] == 404, path
    assert whole.ok("GET", f"/trace/by-run?run_id={MARK}", token=stranger)["items"] == []
    assert before <= rows_of(whole.store)
    whole.ok("POST", f"/agents/{MARK}/resume", token=stranger)
    assert len(whole.ok("GET", "/suspensions")["items"]) == 1
