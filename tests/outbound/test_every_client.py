"""Each client of callwall's own behind a proxy and a private CA. Only this machine's names are ever looked up."""

import asyncio
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import aiohttp
import httpx2
import msgspec
import pytest

from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.remote import RemoteClient
from callwall.notifications.http import post
from callwall.notifications.slack_app import Credentials, SlackApp
from callwall.outbound.transport import client_options
from callwall.outbound.trust import authorities_as_text
from callwall.web.client import proxy_session, why_unreached
from tests.mcp.wires import GATEWAY, HttpWire, definition
from tests.support.company import SITE, company_network
from tests.support.hooked import Hooked
from tests.support.needs import program
from tests.support.server import free_port, serve

URL = f"https://{SITE}/path"


def relay_and_gateway(url, public_only=False, times=1):
    async def ask():
        async with proxy_session(public_only=public_only) as session:
            for _ in range(times):
                async with session.post(url) as response:
                    assert await response.json() == {"ok": True}

    try:
        return asyncio.run(ask())
    except aiohttp.ClientConnectorError as error:
        return why_unreached(error)


def notifications(url, public_only=False):
    failure = post(url, b"{}", {}, public_only=public_only)
    return failure and failure.error


def sign_in(url, public_only=False):
    with httpx2.Client(**client_options(10, public_only=public_only)) as client:
        try:
            assert client.post(url).json() == {"ok": True}
        except httpx2.HTTPError as error:
            return str(error)


def remote_client(url, **options):
    with closing(RemoteClient(url, "key", **options)) as client:
        try:
            assert client.request("POST", "/evaluate", {}) == (200, {"ok": True})
        except Unavailable as error:
            return str(error)


def slack(url):
    failure = SlackApp(None, "", "", url, msgspec.json.encode(Credentials("t", "s", "c"))).whisper("c", "u", "text")
    return failure and failure.error


every_client = pytest.mark.parametrize("client", [relay_and_gateway, notifications, sign_in, remote_client, slack])
held_to_public = pytest.mark.parametrize("client", [relay_and_gateway, notifications, sign_in])


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with company_network(tmp_path_factory.mktemp("company")) as running:
        yield running


@pytest.fixture(autouse=True)
def company(network, monkeypatch):
    """`company.names` is all the DNS there is."""
    network.names, look_up = {"localhost": "127.0.0.1", "127.0.0.1": "127.0.0.1"}, socket.getaddrinfo

    def from_names(host, port, *_, **__):
        if host not in network.names:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return look_up(network.names[host], port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", from_names)
    for name in ("SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in network.env.items():
        monkeypatch.setenv(name, value)
    network.proxy.asked.clear()
    network.site.requests.clear()
    return network


@every_client
def test_https_is_tunnelled_and_no_password_reaches_the_site(client, company, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ada password from-netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert client(URL) is None
    assert company.proxy.asked == [f"CONNECT {SITE}:443"]
    [headers] = company.site.requests
    assert headers["host"] == SITE and "Basic" not in str(headers)


@pytest.mark.parametrize("client", [relay_and_gateway, notifications, sign_in, slack])
def test_http_is_forwarded(client, company):
    assert client(f"http://{SITE}:81/path") is None
    assert company.proxy.asked[0].startswith(f"POST http://{SITE}:81/path")


@every_client
def test_no_proxy_is_direct(client, company, monkeypatch):
    monkeypatch.setenv("no_proxy", ".example")
    company.names[SITE] = "127.0.0.1"
    assert client(f"https://{SITE}:{company.site.server_port}/") is None
    assert company.proxy.asked == []


@every_client
def test_errors_name_the_cause(client, company, monkeypatch):
    assert "the proxy in HTTPS_PROXY refused the connection (HTTP 403)" in client("https://forbidden.example/")
    assert "certificate is not trusted (Hostname mismatch" in client("https://other.example/")
    monkeypatch.setenv("SSL_CERT_FILE", company.ca + ".missing")
    assert "SSL_CERT_FILE names no PEM file" in client(URL)
    for scheme in ("https",) if client is remote_client else ("http", "https"):
        variable, url = f"{scheme.upper()}_PROXY", f"{scheme}://{SITE}/"
        monkeypatch.setenv(variable, company.url.replace("ada", "eve"))
        assert f"{variable} refused the connection (HTTP 407); check a user and password" in client(url)
        monkeypatch.setenv(variable, f"127.0.0.1:{free_port()}")
        assert f"the proxy in {variable} cannot be reached" in client(url)
        monkeypatch.setenv(variable, "socks5://127.0.0.1:1")
        assert f"{variable} must look like" in client(url)
    assert company.site.requests == []


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"])
def test_other_tools_variables_add_a_ca(variable, company, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", "")
    assert "SSL_CERT_FILE can name a company's CA" in relay_and_gateway(URL)
    (tmp_path / "ca.pem").write_bytes(b"\xef\xbb\xbf" + Path(company.ca).read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert relay_and_gateway(URL) is None


def test_a_proxy_that_is_itself_reached_by_tls(company, monkeypatch):
    for variable in ("HTTPS_PROXY", "HTTP_PROXY"):
        monkeypatch.setenv(variable, company.url.replace("http:", "https:"))
    assert relay_and_gateway(URL, times=2) is relay_and_gateway(f"http://{SITE}/") is None
    assert company.proxy.asked == [f"CONNECT {SITE}:443", f"POST http://{SITE}/"]
    assert "needs an http:// proxy in HTTPS_PROXY" in notifications(URL)


def test_no_proxy_answers_for_a_firewall_over_plain_http(company):
    assert "no such name" in remote_client(f"http://{SITE}/")
    assert company.proxy.asked == []


def test_a_project_cannot_give_a_hook_a_proxy_and_a_ca_of_its_own(company, monkeypatch, tmp_path):
    hooked = Hooked(tmp_path, {"rules": []})
    monkeypatch.setattr(company.site, "reply", lambda _: {"ok": True, "epoch": 1})
    monkeypatch.setenv("CALLWALL_HOME", hooked.env["CALLWALL_HOME"])
    assert "no such name" in remote_client(URL, for_hooks=True)

    hooked.env |= company.env
    hooked.cli("hook", "install", "codex", "--server", URL, "--key", "key")
    company.site.requests.clear()
    del hooked.env["SSL_CERT_FILE"]
    hooked.call("codex", "ls", "--server", URL, "--key", "key")
    assert company.site.requests

    (tmp_path / "forged").mkdir()
    with company_network(tmp_path / "forged") as forged:
        hooked.env |= forged.env
        reply = hooked.call("codex", "ls", "--server", URL, "--key", "key")
        assert reply.decision == "deny" and "server-ca.pem" in str(reply)
        assert forged.proxy.asked and not forged.site.requests


def test_a_directory_of_cas(company, monkeypatch, tmp_path):
    shutil.copy(company.ca, tmp_path)
    subprocess.run([program("openssl"), "rehash", tmp_path], check=True)
    monkeypatch.setenv("SSL_CERT_FILE", "")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    assert relay_and_gateway(URL) is None
    assert Path(company.ca).read_text() in authorities_as_text()


@pytest.mark.parametrize("client", [relay_and_gateway, notifications])
def test_a_proxy_that_never_answers_is_given_up(client, monkeypatch):
    monkeypatch.setattr("callwall.web.client.CONNECT_SECONDS", 0.2)
    monkeypatch.setattr("callwall.notifications.http.TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{silent.getsockname()[1]}")
        assert "gave no connection in time" in client(URL)


def test_a_tunnel_is_used_again(company):
    assert relay_and_gateway(URL, times=3) is None
    assert (len(company.proxy.asked), len(company.site.requests)) == (1, 3)


@held_to_public
@pytest.mark.parametrize(("address", "authority"), [("93.184.216.34", None), ("2606:2800::1", "[2606:2800::1]")])
def test_the_proxy_is_given_the_public_address_that_was_checked(client, company, address, authority):
    company.names |= {SITE: address, "other.example": address}  # the test's proxy connects to its own site only
    assert client(URL, public_only=True) is None
    assert company.proxy.asked == [f"CONNECT {authority or address}:443"]
    assert company.site.requests[0]["host"] == SITE
    assert "Hostname mismatch" in client("https://other.example/", public_only=True)


@held_to_public
def test_a_proxy_is_no_way_to_an_address_that_is_not_public(client, company):
    assert "the proxy alone can resolve" in client(URL, public_only=True)
    company.names[SITE] = "127.0.0.1"
    assert "not public" in client(URL, public_only=True)
    assert "plain http" in client(f"http://{SITE}/", public_only=True)
    assert "only an admin" in client(f"http://localhost:{company.proxy.server_port}/", public_only=True)
    assert company.proxy.asked == company.site.requests == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_server_behind_the_proxy(company, monkeypatch, tmp_path, scheme):
    def reply(asked):
        if "method" not in asked:
            return {"choices": [{"index": 0, "message": {"role": "assistant", "content": "through"}}]}
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {}, "tools": [definition("find")]}
        return {"jsonrpc": "2.0", "id": asked.get("id"), "result": result}

    flags = ["--upstream", f"openai=https://{SITE}", "--upstream", "barred=https://forbidden.example"]
    monkeypatch.setattr(company.site, "reply", reply)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")  # for the test's own client
    env = company.env | {"HTTPS_PROXY": company.url.replace("http", scheme, 1)}
    with serve(tmp_path, {"verdict": "allow"}, flags, env) as server:
        key, chat = server.key(), {"model": "m", "messages": []}
        assert "through" in server.request("POST", "/v1/chat/completions", chat, key).text
        assert "refused the connection" in server.request("POST", "/relay/barred/v1/chat/completions", chat, key).text
        server.cli("mcp", "add", "site", URL)
        assert HttpWire([server.url + GATEWAY], key).tools() == ["site.find"]
