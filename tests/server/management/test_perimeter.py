import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.admin.identity import keys, passwords, sign_in, users
from callwall.errors import UserError
from callwall.server.management import browser
from callwall.server.management.errors import MAX_BODY_BYTES
from callwall.server.management.site import Site
from callwall.store import open_store
from callwall.store.db.database import StoreError
from tests.support.management import URL, deployed

PUBLIC = "https://wall.example.com"


@pytest.mark.parametrize(
    ("url", "host", "origin", "served"),
    [
        (URL, "127.0.0.1:8484", None, True),
        (URL, "localhost:9000", "http://localhost:9000", True),
        (URL, "[::1]:8484", "http://[::1]:8484", True),
        (URL, "rebound.example:8484", "http://rebound.example:8484", False),
        (URL, "localhost.rebound.example", None, False),
        (URL, "rebound.example@localhost", None, False),
        (URL, "localhost:port", None, False),
        (URL, None, None, False),
        (URL, "127.0.0.1:8484", "http://127.0.0.1:3000", False),
        (URL, "127.0.0.1:8484", "null", False),
        (PUBLIC, "WALL.example.com:443", PUBLIC, True),
        (PUBLIC, "192.0.2.7:8484", PUBLIC, True),
        (PUBLIC, "wall.example.com", "http://wall.example.com", False),
        (PUBLIC, "wall.example.com", "https://wall.example.com.other.example", False),
    ],
)
def test_hosts_and_origins(url, host, origin, served):
    assert (Site(url).refusal(host, origin) is None) == served


@given(st.text(), st.text())
def test_no_text_passes_for_another_origin(host, origin):
    assert Site(PUBLIC).refusal(host, f"https://other.example{origin}") is not None


@pytest.mark.parametrize("url", ["wall.example.com", "ftp://wall", "https://wall/console", "http://a:b", "http://u@h"])
def test_a_public_url_is_an_origin(url):
    with pytest.raises(UserError, match="public URL"):
        Site(url)


@pytest.mark.parametrize(
    "path", ["//other.example", "/\\other.example", "/\t/other.example", "https://x.example", None]
)
def test_a_destination_stays_on_this_site(path):
    assert (browser.local_path(path), browser.local_path("/events?tool=a")) == ("/", "/events?tool=a")


def test_every_answer_has_the_security_headers(api):
    foreign = api.request("GET", "/me", headers={"Host": "other.example"})
    assert (foreign.status_code, foreign.json()["error"]["code"]) == (403, "foreign_origin")
    assert api.error("POST", "/keys", {"name": "k"}, headers={"Origin": "http://other.example"})["status"] == 403
    for response in (foreign, api.request("GET", "/me"), api.client.get("/absent"), api.client.get("/schema/swagger")):
        assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        assert response.headers["cache-control"] == "no-store"
        assert response.headers["content-type"] == "application/json"


def test_a_session_must_send_its_csrf_token(api):
    def signed_in(role):
        session = sign_in.with_link(api.store, users.new_link(api.admin, role))
        api.client.cookies.set("callwall_session", session)
        return session, browser.csrf_token_of(session)

    _, foreign = signed_in("admin")
    session, own = signed_in("developer")
    assert api.ok("GET", "/me", role=None)["name"] == "developer"
    for headers in ({}, {"X-CSRF-Token": foreign}, {"Authorization": "Basic eDp5"}):
        assert api.error("POST", "/keys", {"name": "k"}, role=None, headers=headers)["code"] == "csrf"
    api.ok("POST", "/keys", {"name": "k"}, role=None, headers={"X-CSRF-Token": own})
    api.ok("POST", "/keys", {"name": "by token"})
    sign_in.sign_out(api.store, session)
    assert api.error("POST", "/keys", {"name": "k"}, role=None)["status"] == 401


def test_over_https_the_cookie_is_secure_and_a_new_password_keeps_the_session():
    with deployed(open_store(), PUBLIC) as api:
        session = sign_in.with_link(api.store, users.new_link(api.admin, "member"))
        headers = {"Cookie": f"__Host-callwall_session={session}", "X-CSRF-Token": browser.csrf_token_of(session)}
        body = {"password": "x" * passwords.MIN_LENGTH}
        response = api.request("PUT", "/me/password", body, role=None, headers=headers)
        assert response.status_code == 204
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(response.headers["set-cookie"].split("; "))
        assert api.ok("GET", "/me", role=None)["name"] == "member"
        assert api.error("GET", "/me", role=None, headers=headers)["status"] == 401


@pytest.mark.parametrize(
    ("content", "status", "code", "says"),
    [
        (b"", 400, "invalid_request", "JSON object is missing"),
        (b"{", 400, "invalid_json", "not JSON"),
        (b"\xff", 400, "invalid_json", "not JSON"),
        (b'{"name": "a", "name": "b"}', 400, "ambiguous_json", "repeated"),
        (b"[" * 100_000, 400, "ambiguous_json", "nested"),
        (b'{"name": "a", "policy": "p"}', 400, "invalid_request", "unknown field `policy`"),
        (b'{"name": "a\\u0000"}', 400, "invalid_request", "control"),
        (b'{"name": "a", "firewall_policy_id": "\\ud800"}', 400, "invalid_request", "surrogate"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "body_too_large", "16 MB"),
    ],
    ids=range(9),
)
def test_a_bad_body_gets_its_cause(api, content, status, code, says):
    error = api.error("POST", "/keys", content=content)
    assert (error["status"], error["code"]) == (status, code)
    assert says in error["message"]


def test_a_failure_is_logged_and_not_shown(api, monkeypatch, caplog):
    for error, status in ((RuntimeError("an inner detail"), 500), (StoreError("an inner detail"), 503)):

        def fail(actor, key, error=error):
            raise error

        monkeypatch.setattr(keys, "get_key", fail)
        caplog.clear()
        with caplog.at_level(logging.ERROR):
            response = api.request("GET", "/keys/agent")
        assert response.status_code == status
        assert "inner detail" in caplog.text and "inner detail" not in response.text
        assert api.tokens["admin"] not in caplog.text
