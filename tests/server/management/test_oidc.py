import base64
import hashlib
import json
import os
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from callwall.admin.identity import users
from callwall.errors import UserError
from callwall.server.management.site import Site
from callwall.store import open_store
from tests.support.browser import chromium, new_page
from tests.support.loopback import serving
from tests.support.management import URL, deployed
from tests.support.server import serve

EMAIL = "ops@example.com"
KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": "one"}) for _ in range(2))


class Provider(BaseHTTPRequestHandler):
    """Discovery, keys, user info, a sign-in that asks nothing, and a token endpoint that checks the secret and PKCE."""

    def do_GET(self):
        issuer = self.server.issuer
        endpoints = {f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token", "userinfo")}
        pages = {
            "/.well-known/openid-configuration": {"issuer": issuer, "jwks_uri": f"{issuer}/keys", **endpoints},
            "/keys": {"keys": [KEY.as_dict(private=False)]},
            "/userinfo": self.server.userinfo,
        }
        if not self.path.startswith("/authorization?"):
            return self.answer(200, pages[self.path])
        asked = self.server.codes["the-code"] = dict(parse_qsl(urlsplit(self.path).query))
        self.send_response(303)
        self.send_header("location", f"{asked['redirect_uri']}?code=the-code&state={asked['state']}")
        return self.end_headers()

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        asked = self.server.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        client = "Basic " + base64.b64encode(b"wall:the-client-secret").decode()
        if asked.get("code_challenge") != challenge.decode() or self.headers["authorization"] != client:
            return self.answer(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": self.server.issuer, "aud": "wall", "sub": "1", "iat": now, "exp": now + 60}
        claims |= {"nonce": asked["nonce"], "email": EMAIL, "email_verified": True} | self.server.claims
        present = {name: value for name, value in claims.items() if value is not None}
        id_token = jwt.encode({"alg": "RS256", "kid": "one"}, present, self.server.key)
        return self.answer(200, {"access_token": "a", "token_type": "Bearer", "id_token": id_token})

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def provider(monkeypatch):
    with serving(Provider) as server:
        server.issuer = server.url
        server.codes, server.claims, server.key, server.userinfo = {}, {}, KEY, {"sub": "1"}
        for name, value in (("ISSUER", server.issuer), ("CLIENT_ID", "wall"), ("CLIENT_SECRET", "the-client-secret")):
            monkeypatch.setenv(f"CALLWALL_OIDC_{name}", value)
        yield server


@pytest.fixture
def api(provider):
    with deployed(open_store()) as deployment:
        users.add_user(deployment.admin, EMAIL, "reviewer")
        yield deployment


def sign_in(api, provider, destination="/approvals", **answer):
    """Where the browser ends up, and as whom."""
    api.client.cookies.clear()
    location = api.client.get("/sign-in/oidc", params={"next": destination}).headers["location"]
    assert location.startswith(f"{provider.issuer}/authorization?")
    asked = provider.codes["the-code"] = dict(parse_qsl(urlsplit(location).query))
    back = api.client.get(asked["redirect_uri"], params={"code": "the-code", "state": asked["state"], **answer})
    return back.headers["location"], api.request("GET", "/me", role=None).json().get("name")


def test_a_known_user_signs_in_and_stays_bound_to_that_account(api, provider):
    assert sign_in(api, provider) == ("/approvals", EMAIL)
    assert sign_in(api, provider, "//other.example") == ("/", EMAIL)
    provider.claims = {"email": None, "email_verified": None}
    provider.userinfo |= {"email": EMAIL.upper(), "email_verified": True}
    assert sign_in(api, provider) == ("/approvals", EMAIL)
    provider.claims = {"sub": "2"}
    assert sign_in(api, provider) == ("/sign-in?failed=oidc", None)


def test_a_faulty_answer_signs_nobody_in(api, provider, caplog):
    failed = ("/sign-in?failed=oidc", None)
    for provider.claims in (
        {"aud": "another-client"},
        {"iss": "http://127.0.0.1:1"},
        {"nonce": "another"},
        {"exp": 1},
        {"email_verified": False},
        {"email_verified": None},
        {"email": "stranger@example.com"},
    ):
        assert sign_in(api, provider) == failed, provider.claims
    provider.claims = {}
    assert sign_in(api, provider, state="another") == failed
    assert sign_in(api, provider, code="unknown") == failed
    provider.key = OTHER_KEY
    assert sign_in(api, provider) == failed
    for cookie in ("", "callwall_oidc=x", "callwall_oidc=a.b:c"):
        back = api.client.get("/sign-in/oidc/callback?code=c&state=s", headers={"Cookie": cookie})
        assert back.headers["location"] == failed[0]
    assert "no user is named `stranger@example.com`" in caplog.text
    assert "the-client-secret" not in caplog.text


def test_entra_id_signs_a_member_in_by_the_name_that_the_tenant_gave(api, provider, caplog):
    entra = {"tid": "tenant", "oid": "object", "ver": "2.0", "email_verified": None}
    guest, other = {"idp": "https://sts.windows.net/another-tenant/"}, "other@example.com"
    for claims, name in (
        ({"preferred_username": EMAIL.upper(), "email": None}, EMAIL),
        ({"preferred_username": EMAIL, "email": other}, EMAIL),
        ({"upn": EMAIL, "ver": "1.0"}, EMAIL),
        ({"preferred_username": other, "email": EMAIL}, None),
        ({"preferred_username": other, "email": EMAIL, "xms_edov": False}, None),
        ({"preferred_username": other, "email": EMAIL, "xms_edov": True}, EMAIL),
        ({"preferred_username": EMAIL, **guest}, None),
        ({"preferred_username": EMAIL, "acct": 1}, None),
        ({"email": EMAIL, "xms_edov": True, **guest}, EMAIL),
        ({"preferred_username": EMAIL, "oid": None}, None),
        ({"preferred_username": EMAIL, "sub": "2"}, None),
    ):
        provider.claims = entra | claims
        assert sign_in(api, provider)[1] == name, claims
    assert "a guest of the tenant needs" in caplog.text


def test_a_provider_that_is_down_is_a_failed_sign_in(api, provider):
    provider.shutdown()
    provider.server_close()
    assert api.client.get("/sign-in/oidc").headers["location"] == "/sign-in?failed=oidc"


def test_settings_are_checked_at_the_start(monkeypatch):
    monkeypatch.setenv("CALLWALL_OIDC_ISSUER", "http://id.example.com")
    with pytest.raises(UserError, match="needs both"):
        Site(URL)
    monkeypatch.setenv("CALLWALL_OIDC_CLIENT_ID", "wall")
    with pytest.raises(UserError, match="must be an https URL"):
        Site(URL)
    monkeypatch.setenv("CALLWALL_OIDC_ISSUER", "https://login.microsoftonline.com/common/v2.0")
    with pytest.raises(UserError, match="must name your own tenant"):
        Site(URL)


def test_the_console_s_button_signs_in_and_leads_to_the_page_that_was_asked_for(provider, tmp_path):
    settings = {name: value for name, value in os.environ.items() if name.startswith("CALLWALL_OIDC_")}
    with serve(tmp_path / "served", env=settings) as server, chromium() as browser:
        server.cli("user", "add", EMAIL, "--role", "reviewer")
        page = new_page(browser)
        for claims, shown in (({"email": "stranger@example.com"}, "did not let you in"), ({}, "Nothing is waiting")):
            provider.claims = claims
            page.goto(f"{server.url}/approvals")
            with page.expect_navigation():
                page.get_by_role("link", name="Use single sign-on").press("Enter")
            assert shown in page.locator("main").inner_text()
