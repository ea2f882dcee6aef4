"""Finding an authorization server, in the ways that servers publish one. The only server is the test's own."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given, strategies
from yarl import URL

from callwall.web.oauth import OAuthFailed, tokens
from callwall.web.oauth.discovery import check_resource, checked_address, discover, read_challenge, read_scopes
from tests.support.loopback import QuietHandler, serving

RESOURCE, METADATA = "/.well-known/oauth-protected-resource", "/.well-known/oauth-authorization-server"
SERVER = URL("https://mcp.example.com/team/mcp")


class Documents(QuietHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.asked.append((self.path, self.headers, body))
        found = self.server.documents.get(self.path)
        self.send_response(found if isinstance(found, int) else 200 if found else 401)
        self.send_header("www-authenticate", self.server.challenge)
        self.send_header("location", "/elsewhere")
        self.end_headers()
        self.wfile.write(found.encode() if isinstance(found, str) else json.dumps(found).encode())

    do_POST = do_GET


@pytest.fixture
def site():
    with serving(Documents) as server:
        url, server.challenge, server.asked = server.url, "Bearer", []
        server.issuer = {"issuer": url, "code_challenge_methods_supported": ["S256"]}
        server.issuer |= {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token")}
        server.resource = {"resource": f"{url}/mcp", "authorization_servers": [url], "scopes_supported": ["a", "b"]}
        server.documents = {RESOURCE: server.resource, METADATA: server.issuer}
        yield server


@pytest.mark.parametrize("resource_at", [f"{RESOURCE}/mcp", RESOURCE, "/named"])
@pytest.mark.parametrize(
    "issuer_at", [f"{METADATA}/t", "/.well-known/openid-configuration/t", "/t/.well-known/openid-configuration"]
)
def test_every_place_that_the_specification_names(site, resource_at, issuer_at):
    site.resource["authorization_servers"] = [tenant := f"{site.url}/t"]
    site.documents = {
        f"{RESOURCE}/mcp": "<html>",
        resource_at: site.resource,
        issuer_at: site.issuer | {"issuer": tenant},
    }
    if resource_at == "/named":
        site.challenge = f'Bearer realm="a, b", resource_metadata="{site.url}/named", scope="c"'
    found = discover(f"{site.url}/mcp", False)
    assert (found.issuer.issuer, found.resource) == (tenant, f"{site.url}/mcp")
    assert found.scopes == (["c"] if resource_at == "/named" else ["a", "b"])


def test_an_older_server_is_its_own_authorization_server(site):
    del site.documents[RESOURCE]
    found = discover(f"{site.url}/mcp?key=s3cret", False)
    assert (found.issuer.issuer, found.resource) == (site.url, f"{site.url}/mcp")


@pytest.mark.parametrize(
    ("document", "change", "cause"),
    [
        (RESOURCE, {"resource": "https://bank.example/mcp"}, "another resource"),
        (RESOURCE, {"authorization_servers": []}, "names no authorization server"),
        (RESOURCE, {"authorization_servers": "x"}, "not as OAuth describes"),
        (RESOURCE, 503, "HTTP 503"),
        (METADATA, {"issuer": "https://other.example"}, "another issuer"),
        (METADATA, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        (METADATA, {"authorization_endpoint": "javascript:alert(1)"}, "no plain http"),
        (METADATA, {"padding": "x" * 2**20}, "over 1 MB"),
        (METADATA, 302, "may not use OAuth"),
    ],
)
def test_what_cannot_be_trusted_is_refused_with_its_cause(site, document, change, cause):
    site.documents[document] = change if isinstance(change, int) else site.documents[document] | change
    with pytest.raises(OAuthFailed, match=cause):
        discover(f"{site.url}/mcp", False)
    assert "/elsewhere" not in [path for path, *_ in site.asked]


def test_each_step_keeps_to_public_addresses_if_the_server_must(site):
    found = discover(f"{site.url}/mcp", False)
    found.issuer.registration_endpoint = found.issuer.revocation_endpoint = f"{site.url}/other"
    *_, flow = tokens.begin(found, tokens.Client("id"), "https://wall.example/back", True)
    held = tokens.Tokens(flow.party, "a", "r", 0, 0)
    site.asked.clear()
    for step, *arguments in (
        (discover, f"{site.url}/mcp"),
        (tokens.begin, found, None, "https://wall.example/back"),
        (tokens.finish, flow, {"code": "c"}),
        (tokens.refresh, held),
        (tokens.revoke, held),
    ):
        with pytest.raises(OAuthFailed, match="not public"):
            step(*arguments, True)
    assert site.asked == []


@pytest.mark.parametrize(
    "address",
    ["https://10.0.0.1/t", "https://localhost/t", "http://id.example.com/t", "https://a@id.example.com", "https://a\n"],
)
def test_an_address_is_held_to_the_servers_own_rule(address):
    assert checked_address("https://id.example.com/t", SERVER, True)
    with pytest.raises(OAuthFailed):
        checked_address(address, SERVER, True)


def test_a_resource_is_the_endpoint_or_above_it():
    for path in ("", "/", "/team", ":443/team/mcp/"):
        check_resource(f"https://MCP.example.com{path}", SERVER)
    for path in ("/te", "/other/mcp", "/team/mcp/below", ":444/team/mcp", ".evil.example/team/mcp"):
        with pytest.raises(OAuthFailed):
            check_resource(f"https://mcp.example.com{path}", SERVER)


@pytest.mark.parametrize(
    ("secret", "offered", "in_form"),
    [(None, None, {"client_id"}), ("s", None, set()), ("s", ["client_secret_post"], {"client_id", "client_secret"})],
)
def test_the_client_proves_itself_as_the_issuer_asks(site, secret, offered, in_form):
    site.issuer |= {"token_endpoint_auth_methods_supported": offered, "scopes_supported": ["offline_access"]}
    site.documents["/token"] = {"access_token": "a", "refresh_token": "r", "expires_in": "60"}
    url, state, flow = tokens.begin(discover(f"{site.url}/mcp", False), tokens.Client("id", secret), "http://b/", False)
    asked = dict(parse_qsl(urlsplit(url).query))
    assert (asked["state"], asked["scope"]) == (state, "a b offline_access")
    held = tokens.finish(flow, {"code": "c"}, False)
    site.documents["/token"] = {"access_token": "b"}
    assert (tokens.refresh(held, False).access, tokens.refresh(held, False).refresh) == ("b", "r")
    for _, headers, body in site.asked[-3:]:
        form = dict(parse_qsl(body))
        assert form["resource"] == asked["resource"] == f"{site.url}/mcp"
        assert (form.keys() & {"client_id", "client_secret"}, "authorization" in headers) == (in_form, not in_form)
    for answer in (
        {"access_token": "a\r\nb"},
        {"error": "r is wrong"},
        {"access_token": "a", "expires_in": "soon"},
        "[]",
    ):
        site.documents["/token"] = answer
        with pytest.raises(OAuthFailed, match=r"no bearer token|no known cause|not as OAuth"):
            tokens.refresh(held, False)


@given(strategies.text(), strategies.lists(strategies.from_regex(r"[a-z:/.,=]{1,9}", fullmatch=True), unique=True))
def test_a_challenges_scopes_are_read_whatever_follows(rest, scopes):
    challenge = read_challenge(f'Bearer error=x, Scope="{" ".join(scopes)}", {rest}')
    assert read_scopes(challenge["scope"]) == scopes
