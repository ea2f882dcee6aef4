"""Every route of the console, with every role, no session, an agent key, and another workspace's ids."""

import re

import pytest

from callwall.admin import events
from callwall.admin.actor import RIGHTS, ROLES
from callwall.admin.identity import keys
from callwall.console.app import console_routes
from callwall.console.routing import ROUTES
from tests.support.console import filled, text_of

console_routes()
EVERY_ROUTE = [(method, path) for route in ROUTES for method in route.http_methods for path in route.paths]

# The first pattern that matches gives the least role.
LEAST_ROLE = [
    (r".* /sign-in(/link)?", None),
    (r".* /settings/workspaces.*", "operator"),
    (r".* /(members|settings/(notices|upstreams|callback)|policies/.*/detach).*", "admin"),
    (r"GET /(events.*|runs?|devices)|POST /log/verify", "auditor"),
    (r".* /approvals.*", "reviewer"),
    (r".* /(account.*|sign-out|servers/.*/(connect|callback|disconnect))", "member"),
    (r"GET /(anomalies|attention|tools|settings|servers|skills|policies|)", "member"),
    (r"GET /(servers|skills|policies)/{\w+:str}(/(history|settings|transfer|export|findings))?", "member"),
    (r".*", "developer"),
]


def least_role(method, path):
    return next(role for pattern, role in LEAST_ROLE if re.fullmatch(pattern, f"{method} {path}"))


def log_length(workspace):
    return events.find_events(workspace.admin, limit=1).items[0].seq


@pytest.mark.parametrize("role", ROLES)
def test_each_role_reaches_its_routes_and_no_other(workspace, role):
    ids, person = workspace.furnish(), workspace.person(role)
    for method, path in sorted(EVERY_ROUTE, key=lambda route: (route[0], route[1] == "/sign-out")):
        needed = least_role(method, path)
        if needed is None:
            continue
        before = log_length(workspace)
        answer = person.get(filled(path, ids)) if method == "GET" else person.post(filled(path, ids), follow=False)
        if needed == "operator" or needed not in RIGHTS[role]:
            assert (answer.status_code, log_length(workspace)) == (403, before), (method, path)
        else:
            # An empty form is often a mistake, and an earlier request may have deleted the thing.
            assert answer.status_code in ((200,) if method == "GET" else (200, 303, 400, 404, 409)), (method, path)


@pytest.mark.parametrize("role", ROLES)
def test_no_page_offers_what_the_role_cannot_use(workspace, role):
    ids, person = workspace.furnish(), workspace.person(role)
    patterns = [(method, path, re.sub(r"{.*?}", "[^/]+", path)) for method, path in EVERY_ROUTE]
    patterns.sort(key=lambda route: route[1].count("{"))
    offered = set()
    for method, path in EVERY_ROUTE:
        answer = person.get(filled(path, ids)) if method == "GET" else None
        if answer and answer.ok:
            page = re.sub(r"(?s)<form[^>]*>(?:(?!<button|</form>).)*</form>", "", answer.text)
            offered |= {("GET", to) for to in re.findall(r'(?:href|data-load|data-live)="(/[^"?#]*)', page)}
            offered |= {("POST", to) for to in re.findall(r'(?:"post" action|formaction|data-source)="([^"]*)', page)}
    assert len(offered) > 10
    for method, target in offered:
        if not target.startswith("/static/"):
            path = next(path for verb, path, pattern in patterns if verb == method and re.fullmatch(pattern, target))
            assert least_role(method, path) in (None, *RIGHTS[role]), (method, target)


def test_without_a_session_every_route_leads_to_sign_in(workspace):
    ids = workspace.furnish()
    agent_key = keys.add_key(workspace.admin, "other")[1]
    before = log_length(workspace)
    for method, path in (route for route in EVERY_ROUTE if least_role(*route)):
        for key in (None, agent_key):
            answer = workspace.server.request(method, filled(path, ids), key=key, allow_redirects=False)
            assert (answer.status_code, answer.headers["location"][:8]) == (303, "/sign-in"), (method, path)
    assert log_length(workspace) == before


def test_another_workspace_is_out_of_reach(new_workspace):
    theirs, person = new_workspace(), new_workspace().person()
    ids = theirs.furnish("plain")
    before = log_length(theirs)
    rule = {
        "verdict": "allow",
        "enabled": "on",
        "name": "x",
        "new_role": "admin",
        "text": "verdict: deny",
        "call": "{}",
    }
    for method, path in (route for route in EVERY_ROUTE if "{" in route[1] or route[1] == "/run"):
        if least_role(method, path) == "operator":
            continue
        answer = person.get(filled(path, ids)) if method == "GET" else person.post(filled(path, ids), rule)
        assert answer.status_code == 404, (method, path)
        assert "plain" not in text_of(answer)
    assert log_length(theirs) == before


def test_a_form_from_another_site_changes_nothing(workspace):
    ids, person = workspace.furnish(), workspace.person()
    before = log_length(workspace)
    token, person.token = person.token, "forged"
    for method, path in EVERY_ROUTE:
        assert method == "GET" or person.post(filled(path, ids)).status_code == 403, path
    person.token = token
    for header in ({"Origin": "https://other.example"}, {"Host": "other.example"}):
        address = f"{workspace.url}/approvals/{ids['hold_id']}/approve"
        assert person.session.post(address, {"csrf_token": token}, headers=header).status_code == 403
    assert log_length(workspace) == before


def test_users_text_is_never_markup_and_pages_need_nothing_inline(workspace):
    text = "<i>\"'x"
    ids, person = workspace.furnish(text), workspace.person()
    shown = 0
    for path in (path for method, path in EVERY_ROUTE if method == "GET" and not path.endswith("/export")):
        answer = person.get(filled(path, ids))
        assert "script-src 'self'" in answer.headers["content-security-policy"]
        assert "<i>" not in answer.text and "\"'x" not in answer.text, path
        assert not re.search(r"<style|<script(?![^>]* src=\"/static/)|\s(style|on[a-z]+)=", answer.text), path
        shown += text in text_of(answer)
    assert shown >= 15
