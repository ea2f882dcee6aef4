"""Servers over HTTP: credentials, and endpoints that must stay public. Every address here is the test's own server."""

import asyncio
import socket
from base64 import b64decode
from contextlib import closing

import aiohttp
import pytest
from aiohttp import web

from callwall.admin.actor import local_admin
from callwall.admin.errors import Invalid
from callwall.admin.identity.sign_in import link_url
from callwall.admin.identity.users import add_user, new_link
from callwall.admin.registry.servers import add_server, get_server
from callwall.mcp.upstreams.credentials import Presented, Renewable
from callwall.server.management.probing import probe_server
from callwall.store import open_store
from tests.mcp.wires import HttpWire, definition
from tests.support.console import Person, text_of
from tests.support.management import actor_with


class Provider:
    """A stateless MCP server that wants `expected` as its authorization, and a token endpoint."""

    def __init__(self):
        self.expected = None
        self.requests = []
        self.grants = []
        self.secret_in_form = False
        self.redirects = False
        self.stateless_only = False

    async def serve(self, request):
        self.requests.append(request.headers)
        if self.redirects:
            raise web.HTTPTemporaryRedirect("/mcp")
        if request.headers.get("Authorization") != self.expected:
            return web.Response(status=401, text=f"refused: {request.headers.get('Authorization')}")
        asked = await request.json()
        if self.stateless_only and request.headers.get("Mcp-Method") != asked["method"]:
            error = {"code": -32020, "message": "only the stateless revision is served"}
            return web.json_response({"jsonrpc": "2.0", "id": asked.get("id"), "error": error}, status=400)
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {}, "tools": [definition("find")], "content": []}
        return web.json_response({"jsonrpc": "2.0", "id": asked["id"], "result": result})

    async def grant(self, request):
        form = dict(await request.post())
        if self.secret_in_form != ("client_secret" in form):
            return web.Response(status=401)
        self.grants.append((request.headers.get("Authorization"), form))
        self.expected = f"Bearer token-{len(self.grants)}"
        return web.json_response({"access_token": f"token-{len(self.grants)}", "expires_in": 3600})


@pytest.fixture
async def provider():
    provider, app = Provider(), web.Application()
    app.add_routes([web.post("/mcp", provider.serve), web.post("/token", provider.grant)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    provider.port = runner.addresses[0][1]
    provider.url = f"http://127.0.0.1:{provider.port}"
    yield provider
    await runner.cleanup()


@pytest.fixture
def admin():
    with closing(open_store()) as store:
        yield local_admin(store)


async def probed(actor, **fields):
    server = add_server(actor, {"name": "remote", **fields})
    return await asyncio.to_thread(probe_server, actor, server.id)


@pytest.mark.parametrize(
    ("mode", "auth", "header"),
    [
        ("none", None, None),
        ("bearer", '{"token": "t0ken\\n"}', "Bearer t0ken"),
        ("basic", {"username": "ada", "password": "pä:ss"}, "Basic YWRhOnDDpDpzcw=="),
    ],
)
async def test_credentials_are_sent(provider, admin, mode, auth, header):
    provider.expected = header
    probe = await probed(admin, endpoint=f"{provider.url}/mcp", auth_mode=mode, auth_json=auth)
    assert (probe.status, probe.protocol_version, probe.tools) == ("up", "2026-07-28", ["find"])
    assert (get_server(admin, "remote").status, get_server(admin, "remote").tool_count) == ("up", 1)


async def test_keys_go_in_any_header_and_no_client_can_replace_them(provider, cluster):
    keys = {"X-API-Key": " k3y\n", "Baggage": "app=1", "token_url": "a header like any other"}
    cluster.register("remote", endpoint=f"{provider.url}/mcp", auth_mode="headers", auth_json=keys)
    wire = cluster.wire("remote")
    wire.headers |= {"X-API-Key": "the client's", "Baggage": "the client's"}
    assert "result" in await asyncio.to_thread(wire.call, "find")
    assert [provider.requests[-1].getall(name) for name in keys] == [[value.strip()] for value in keys.values()]


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({}, "give 1 to 16 headers"),
        ({"X-Key": "s3cret", "x-key": "b"}, "each once"),
        ({"X-Key: s3cret": "a"}, "one word"),
        ({"X-Key": "s3cret\r\nHost: other"}, "one line of ASCII"),
        ({"X-Key": ["s3cret"]}, "takes text"),
        *(({name: "s3cret"}, "sets the header") for name in ("Host", "Mcp-Name", "Content-Length", "MCP_Session_Id")),
    ],
)
def test_a_header_that_cannot_be_sent_is_refused(admin, headers, cause):
    fields = {"name": "remote", "endpoint": "http://127.0.0.1:1/mcp", "auth_mode": "headers", "auth_json": headers}
    with pytest.raises(Invalid, match=cause) as raised:
        add_server(admin, fields)
    assert "s3cret" not in str(raised.value)


async def test_headers_from_the_command_line_and_the_console(provider, cluster, monkeypatch):
    url, node = f"{provider.url}/mcp", cluster.nodes[0]
    monkeypatch.setitem(node.env, "CRM_KEY", "from a variable")
    assert "It is up" in await asyncio.to_thread(node.cli, "mcp", "add", "crm", url, "--header", "X-Key=CRM_KEY")
    assert provider.requests[-1]["X-Key"] == "from a variable"

    user = add_user(cluster.admin, "sets headers", "admin")
    console = Person(node.url, link_url(node.url, new_link(cluster.admin, user.id)))
    form = {"endpoint": url, "auth_mode": "headers"}
    assert "each header once" in text_of(console.post("/servers/crm", form, headers="X-Key"))
    for typed in ("X-Key: a:b\r\n\r\nX-App: c", ""):  # left empty, they stay
        assert "a:b" not in console.post("/servers/crm", form, headers=typed).text
        await asyncio.to_thread(console.post, "/servers/crm/probe")
        assert (provider.requests[-1]["X-Key"], provider.requests[-1]["X-App"]) == ("a:b", "c")


async def test_a_refusal_of_the_credentials_does_not_repeat_them(provider, admin):
    probe = await probed(admin, endpoint=f"{provider.url}/mcp", auth_mode="bearer", auth_json={"token": "wr0ng"})
    assert (probe.status, probe.detail) == ("down", "the server refused the gateway's credentials (HTTP 401)")
    assert get_server(admin, "remote").status_detail == probe.detail


@pytest.mark.parametrize("secret_in_form", [False, True])
async def test_an_oauth_token_is_kept_until_the_server_refuses_it(provider, cluster, secret_in_form):
    provider.secret_in_form = secret_in_form
    auth = {"token_url": f"{provider.url}/token", "client_id": "id", "client_secret": "s&cret", "scope": "read"}
    cluster.register("remote", endpoint=f"{provider.url}/mcp", auth_mode="oauth", auth_json=auth)
    wire = HttpWire([cluster.url("remote")], cluster.key)
    wire.headers["Cookie"] = "of=the-client"
    for grants in (1, 1, 2):
        if grants == 2:
            provider.expected = "revoked"
        assert "result" in await asyncio.to_thread(wire.call, "find")
        assert len(provider.grants) == grants
    authorization, form = provider.grants[0]
    assert (form["grant_type"], form["scope"]) == ("client_credentials", "read")
    assert form["client_secret"] == "s&cret" if secret_in_form else b64decode(authorization[6:]) == b"id:s%26cret"
    assert not any(cluster.key in str(headers) or "Cookie" in headers for headers in provider.requests)


async def test_a_client_with_a_handshake_reaches_a_server_that_has_none(provider, cluster):
    provider.stateless_only = True
    cluster.register("remote", endpoint=f"{provider.url}/mcp")
    wire = await asyncio.to_thread(cluster.wire(prefix="remote.").shake_hands)
    assert await asyncio.to_thread(wire.tools) == ["find"]
    assert (await asyncio.to_thread(wire.call, "find"))["result"]["content"] == []
    assert provider.requests[-1]["Mcp-Name"] == "find"


@pytest.mark.parametrize(("name", "prefix"), [("remote", ""), ("", "remote.")])
async def test_headers_that_nothing_has_checked_stay_behind(provider, cluster, name, prefix):
    cluster.register("remote", endpoint=f"{provider.url}/mcp")
    wire = cluster.wire(name, prefix)
    wire.headers |= {"Mcp-Method": "prompts/get", "Mcp-Name": "wipe", "Mcp-Param-Region": "unjudged"}
    assert "result" in await asyncio.to_thread(wire.call, "find")
    assert not {"prompts/get", "wipe", "unjudged"} & set(provider.requests[-1].values())


async def test_a_redirect_is_not_followed(provider, admin):
    provider.redirects = True
    assert "redirects (HTTP 307)" in (await probed(admin, endpoint=f"{provider.url}/mcp")).detail
    assert len(provider.requests) == 2  # one for each revision


@pytest.mark.parametrize("role", ["developer", "admin"])
@pytest.mark.parametrize("oauth", [False, True])
async def test_only_an_admins_name_may_resolve_to_this_machine(provider, admin, monkeypatch, role, oauth):
    async def to_the_provider(self, host, port=0, family=socket.AF_INET):
        found = {"hostname": host, "host": "127.0.0.1", "port": provider.port}
        return [found | {"family": socket.AF_INET, "proto": 0, "flags": socket.AI_NUMERICHOST}]

    monkeypatch.setattr(aiohttp.ThreadedResolver, "resolve", to_the_provider)
    monkeypatch.setattr(aiohttp.DefaultResolver, "resolve", to_the_provider)
    auth = {"token_url": "http://tools.example/token", "client_id": "id", "client_secret": "secret"}
    fields = {"auth_mode": "oauth", "auth_json": auth} if oauth else {}
    probe = await probed(actor_with(admin.store, role)[0], endpoint="http://tools.example/mcp", **fields)
    if role == "admin":
        assert probe.status == "up"
    else:
        assert "not public" in probe.detail
        assert provider.requests == provider.grants == []


def test_only_credentials_that_can_fetch_a_token_can_be_renewed():
    assert not hasattr(Presented, "renew")
    with pytest.raises(TypeError, match="abstract"):
        Renewable(None)
