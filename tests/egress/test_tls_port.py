"""The server's egress port with `--tls-cert`: real programs, and origins on loopback."""

import asyncio
import os
import subprocess
import sys

import pytest
from aiohttp import web

from callwall import Policy
from callwall.egress import proxy as proxy_module
from callwall.enforcement.client.embedded import EmbeddedClient
from tests.support.egress import PASSWORD, Network, origin, proxy_for, server_tls
from tests.support.needs import program
from tests.support.server import CALLWALL, free_port, serve

SECRET = "made-up-0123456789-value"
PYTHON = """
import sys, {0}
headers = {{"X-Api-Key": sys.argv[2]}}
sys.stdout.buffer.write({0}.post(sys.argv[1], {1}=sys.stdin.buffer.read(), headers=headers).content)
"""
NODE = """
const [url, key] = process.argv.slice(1), body = await require("stream/consumers").buffer(process.stdin);
process.stdout.write(await (await fetch(url, {method: "POST", headers: {"X-Api-Key": key}, body})).bytes());
"""


def finished(command, sent=b"", **env):
    return asyncio.to_thread(subprocess.run, command, env=env, input=sent, capture_output=True, timeout=100)


def posting(name, url, key, roots):
    """The command that posts its standard input and prints the answer."""
    if name == "curl":
        return [program(name), "-q", "-sS", "--proxy-cacert", roots, f"-HX-Api-Key:{key}", "--data-binary", "@-", url]
    if name == "node":
        return [program(name), "-e", f"(async () => {{{NODE}}})()", url, key]
    return [sys.executable, "-c", PYTHON.format(name, "data" if name == "requests" else "content"), url, key]


@pytest.mark.parametrize("name", ["curl", "requests", "httpx", "node"])
async def test_plain_requests_and_both_kinds_of_tunnel_pass_inside_tls(tmp_path, name):
    async def answer(request):
        keys.append(request.headers["X-Api-Key"])
        return web.Response(body=await request.read())

    (ca, tls), keys, port = server_tls(tmp_path, "IP:127.0.0.1"), [], free_port()
    (tmp_path / "chain.pem").write_text((tmp_path / "own.pem").read_text() + (tmp_path / "ca.pem").read_text())
    flags = ["--tls-cert", str(tmp_path / "chain.pem"), "--egress-port", port]
    async with origin(None, answer) as plain, origin(tls, answer) as closed, origin(tls, answer) as opened:
        policy = {"guards": {"ssrf": {"allow": [f"127.0.0.1:{each}" for each in (plain, closed, opened)]}}, "rules": []}
        with serve(tmp_path / "server", policy, flags, {"SSL_CERT_FILE": ca}) as server:
            key, roots, body = server.key(), tmp_path / "roots.pem", os.urandom(2**20).hex().encode()
            add = [*CALLWALL, "credential", "add", "TOKEN", f"127.0.0.1:{opened}", "--key", "agent"]
            placeholder = (await finished(add, SECRET.encode(), **server.env)).stdout.decode().strip()
            roots.write_text(server.cli("credential", "ca"))
            trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), str(roots))

            async def post(proxy, url, given="none"):
                env = {"http_proxy": proxy, "https_proxy": proxy, "NODE_USE_ENV_PROXY": "1", **trust}
                return await finished(posting(name, url, given, roots), body, **env)

            secure = f"https://agent:{key}@127.0.0.1:{port}"
            for proxy, url, given in (
                (secure, f"http://127.0.0.1:{plain}/", "plain"),
                (secure, f"https://127.0.0.1:{closed}/", "closed"),
                (secure, f"https://127.0.0.1:{opened}/", placeholder),
                (secure.replace("https:", "http:"), f"https://127.0.0.1:{closed}/", "in clear"),
            ):
                done = await post(proxy, url, given)
                assert (done.returncode, done.stdout == body) == (0, True), (url, done.stderr)
            assert (await post(secure.replace(key, "wrong"), f"https://127.0.0.1:{closed}/")).returncode
            assert (await post(secure, f"https://127.0.0.1:{server.port}/")).returncode
            assert keys == ["plain", "closed", SECRET, "in clear"]
            assert server.events()[-1]["verdict"] == "deny"
    assert f"egress proxy  https://127.0.0.1:{port}" in server.output()
    assert "Traceback" not in server.output() and "in clear" not in server.output()


async def test_an_address_that_sends_its_key_in_clear_is_named_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(proxy_module, "is_loopback", lambda address: False)
    proxy_module._warn_of_clear_key.cache_clear()
    ca, tls = server_tls(tmp_path, "IP:127.0.0.1")
    async with (
        origin() as port,
        proxy_for(EmbeddedClient(Policy.from_dict({"rules": []})), Network(port), tls=tls) as proxy,
    ):
        for scheme, warnings in (("https", 0), ("http", 1), ("http", 1)):
            way = ["--proxy-cacert", ca, "--proxy", f"{scheme}://a:{PASSWORD}@127.0.0.1:{proxy.port}"]
            done = await finished([program("curl"), "-q", "-sSf", *way, "http://shop.example/"])
            assert (done.returncode, caplog.text.count("127.0.0.1 sent an agent key")) == (0, warnings)
