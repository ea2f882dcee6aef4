import asyncio
import base64
import json
import random
import socket
import ssl
import subprocess

import aiohttp
import pytest
import requests

from callwall import Policy
from callwall.egress import forwarding, reviews
from callwall.egress import proxy as proxy_module
from callwall.egress.origins import connect_to_any
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.engine.call import Call
from tests.support.egress import PASSWORD, Network, origin, proxy_for
from tests.support.frameworks import logged
from tests.support.needs import program

RULES = [{"label": "listed", "verdict": "deny", "egress": {"deny": ["denied.example"]}}]
AUTHORIZED = b"Proxy-Authorization: Basic %b\r\n" % base64.b64encode(f"agent:{PASSWORD}".encode())


def gate(**policy):
    return EmbeddedClient(Policy.from_dict({"rules": RULES, **policy}))


@pytest.fixture
async def network():
    async with origin() as port:
        yield Network(port)


@pytest.fixture
async def proxy(network):
    async with proxy_for(gate(), network) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "shop.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop.example -addext"
    files = ["-keyout", path, "-out", path]
    command = [program("openssl"), *options.split(), "subjectAltName=DNS:shop.example", *files]
    subprocess.run(command, check=True, capture_output=True)
    return str(path)


async def with_curl(url, proxy, certificate, body):
    command = [program("curl"), "-q", "-sS", "--fail", "--proxy", proxy, "--cacert", certificate, "-d", body, url]
    done = await asyncio.to_thread(subprocess.run, command, env={}, capture_output=True, text=True)
    return done.stdout or done.stderr


async def with_requests(url, proxy, certificate, body):
    options = {"proxies": {"http": proxy, "https": proxy}, "verify": certificate, "timeout": 60}
    try:
        response = await asyncio.to_thread(requests.post, url, body, **options)
        response.raise_for_status()
    except requests.RequestException as error:
        return str(error)
    return response.text


async def with_aiohttp(url, proxy, certificate, body):
    options = {"proxy": proxy, "ssl": ssl.create_default_context(cafile=certificate), "raise_for_status": True}
    try:
        async with aiohttp.ClientSession() as session, session.post(url, data=body, **options) as response:
            return await response.text()
    except aiohttp.ClientResponseError as error:
        return str(error)


async def exchange(proxy, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(data)
    answer = await reader.read()
    writer.close()
    return answer


def request(target, method="GET", rest=b"\r\n"):
    return f"{method} {target} HTTP/1.1\r\n".encode() + AUTHORIZED + rest


@pytest.mark.parametrize("client", [with_curl, with_requests, with_aiohttp])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_real_clients(client, scheme, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    async with origin(tls if scheme == "https" else None) as port, proxy_for(gate(), network := Network(port)) as proxy:
        seen = json.loads(await client(f"{scheme}://shop.example/a?b=c", proxy.url, certificate, "hello"))
        refusal = await client(f"{scheme}://private.example/", proxy.url, certificate, "hello")
    assert (seen["path"], seen["body"], seen["headers"]["Host"]) == ("/a?b=c", "hello", "shop.example")
    assert not any(name.lower().startswith("proxy-") for name in seen["headers"])
    assert "403" in refusal
    assert network.connected == [(network.names["shop.example"], 443 if scheme == "https" else 80)]
    assert [(event.verdict, len(event.addresses)) for event in logged()] == [("audit", 2), ("deny", 1)]


@pytest.mark.parametrize(
    ("target", "looked_up"),
    [
        ("denied.example:443", []),
        ("db.internal:5432", []),
        ("0xa.5:80", []),
        ("[::ffff:a00:5]:80", []),
        ("mixed.example:443", ["mixed.example"]),
    ],
)
async def test_a_denied_name_is_not_resolved_and_one_denied_address_is_enough(proxy, network, target, looked_up):
    head, _, body = (await exchange(proxy, request(target, "CONNECT"))).partition(b"\r\n\r\n")
    error, [event] = json.loads(body)["error"], logged()
    assert head.startswith(b"HTTP/1.1 403 firewall_blocked")
    assert (error["code"], error["details"]["event_id"]) == ("firewall_blocked", event.event_id)
    assert (network.looked_up, network.connected) == (looked_up, [])


async def test_a_name_that_rebinds_is_resolved_once_for_each_connection(network):
    answers = iter([["203.0.113.5"], ["10.0.0.5"]])

    def resolve(name):
        return next(answers)

    network.resolve = resolve
    async with proxy_for(gate(), network) as proxy:
        statuses = [(await exchange(proxy, request("http://shop.example/")))[9:12] for _ in range(2)]
    assert (statuses, network.connected) == ([b"200", b"403"], [(["203.0.113.5"], 80)])


async def test_what_history_denies_is_not_resolved_either(network):
    steps = [{"match": "read_secrets"}, {"match": "*", "egress": True}]
    own = gate(rules=[{"verdict": "deny", "sequence": {"steps": steps}}])
    await own.decide_async(Call("read_secrets", run_id="r1"))
    async with proxy_for(own, network) as proxy:
        denied = await exchange(proxy, request("http://shop.example/", rest=b"X-Callwall-Run: r1\r\n\r\n"))
        assert (denied[9:12], network.looked_up) == (b"403", [])
        other = await exchange(proxy, request("http://shop.example/", rest=b"X-Callwall-Run: r2\r\n\r\n"))
    assert other[9:12] == b"200"
    assert b"callwall" not in other.lower()


async def test_shadow_mode_connects_and_reports(network):
    async with proxy_for(gate(shadow_mode=True), network) as proxy:
        assert (await exchange(proxy, request("http://denied.example/")))[9:12] == b"200"
    assert logged()[0].would_verdict == "deny"


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 2\r\n\r\nhi", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"]
)
async def test_only_the_judged_request_reaches_the_origin(proxy, framing):
    headers = b"Host: denied.example\r\nConnection: content-length, transfer-encoding\r\n"
    answer = await exchange(proxy, request("http://shop.example:81", "POST", headers + framing) + request("/second"))
    seen = json.loads(answer.partition(b"\r\n\r\n")[2])
    assert (seen["path"], seen["body"], seen["headers"]["Host"]) == ("/", "hi", "shop.example:81")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"CONNECT shop.example:443 HTTP/1.1\r\n\r\n", 407),
        (b"CONNECT shop.example:443 HTTP/1.1\r\nProxy-Authorization: Basic \xff\r\n\r\n", 407),
        (b"CONNECT shop.example:443 HTTP/1.1\r\nProxy-Authorization: Bearer other\r\n\r\n", 407),
        (b"\x16\x03\x01 a TLS greeting", 400),
        (b"NONSENSE\r\n\r\n", 400),
        (request("/relative"), 400),
        (request("shop.example", "CONNECT"), 400),
        (request("http://shop.example\\@private.example/"), 400),
        (request("http://shop.example/", "POST", b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"), 400),
        (request("http://shop.example/", rest=b"A: " + b"a" * 400_000 + b"\r\n\r\n"), 431),
        (request("http://unknown.example/"), 502),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_requests_connect_to_nothing(proxy, network, data, status):
    assert (int((await exchange(proxy, data))[9:12]), network.connected) == (status, [])


async def test_a_store_that_is_down_refuses(network, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path / "file" / "home"))
    async with proxy_for(gate(), network) as proxy:
        assert (await exchange(proxy, request("http://shop.example/")))[9:12] == b"503"
    assert network.connected == []


async def test_a_name_that_does_not_resolve_is_named(proxy):
    assert b"`unknown.example` does not resolve" in await exchange(proxy, request("http://unknown.example/"))


async def test_an_origin_that_refuses_is_a_bad_gateway(proxy, network):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        network.origin_port = unused.getsockname()[1]
        answer = await exchange(proxy, request("http://shop.example/"))
    assert (answer[9:12], b"Connection refused" in answer) == (b"502", True)


@pytest.mark.parametrize("rest", [b"\r\n", b"Content-Length: 2\r\n\r\nhi"])
async def test_an_origin_learns_that_the_client_has_left(proxy, network, rest):
    arrived = asyncio.Queue()
    async with await asyncio.start_server(lambda *stream: arrived.put_nowait(stream), "127.0.0.1", 0) as server:
        network.origin_port = server.sockets[0].getsockname()[1]
        _, client = await asyncio.open_connection("127.0.0.1", proxy.port)
        client.write(request("http://shop.example/", "POST", rest))
        async with asyncio.timeout(30):
            reader, writer = await arrived.get()
            await reader.readuntil(b"\r\n\r\n")
            client.close()
            assert await reader.read() == rest.partition(b"\r\n\r\n")[2]
        writer.close()


async def test_a_client_that_does_not_read_holds_the_origin_back_and_loses_nothing(proxy, network):
    sent, piece = [], bytes(2**20)

    async def flood(_, writer):
        for _ in range(64):
            writer.write(piece)
            sent.append(await writer.drain())
        writer.close()

    async with await asyncio.start_server(flood, "127.0.0.1", 0) as server, asyncio.timeout(30):
        network.origin_port = server.sockets[0].getsockname()[1]
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(request("shop.example:7", "CONNECT"))
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(0.3)
        assert len(sent) < 32
        assert len(await reader.read()) == 64 * len(piece)
        writer.close()


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"expect100": True}])
async def test_large_bodies_pass_unchanged(proxy, options):
    body = random.Random(1).randbytes(900_000)
    async with aiohttp.ClientSession(proxy=proxy.url) as session:
        response = await session.post("http://shop.example/echo", data=body, **options)
        assert await response.read() == body


async def test_a_websocket(proxy):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect("ws://shop.example/socket", proxy=proxy.url) as ws,
    ):
        await ws.send_str("hello")
        assert await ws.receive_str() == "HELLO"


async def test_a_tunnel_carries_early_bytes_and_outlives_a_half_close(proxy, network):
    async def count(reader, writer):
        writer.write(b"%d" % len(await reader.read()))
        writer.close()

    async with await asyncio.start_server(count, "127.0.0.1", 0) as server:
        network.origin_port = server.sockets[0].getsockname()[1]
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(request("shop.example:7", "CONNECT") + b"a" * 300_000)
        writer.write_eof()
        assert (await reader.read()).endswith(b"\r\n\r\n300000")
        writer.close()


async def test_a_new_policy_closes_the_tunnels_that_it_denies_and_no_other(network, monkeypatch):
    monkeypatch.setattr(reviews, "POLL_SECONDS", 0.01)
    client = gate()
    network.names["kept.example"] = network.names["shop.example"]
    async with proxy_for(client, network) as proxy, asyncio.timeout(30):
        tunnels = [await asyncio.open_connection("127.0.0.1", proxy.port) for _ in range(2)]
        for host, (reader, writer) in zip(("kept", "shop"), tunnels, strict=True):
            writer.write(request(f"{host}.example:80", "CONNECT"))
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        client.use(Policy.from_dict({"verdict": "deny", "egress": {"deny": ["shop.example"]}}).document)
        assert await tunnels[1][0].read() == b""
        tunnels[0][1].write(b"GET / HTTP/1.0\r\n\r\n")
        assert b" 200 " in await tunnels[0][0].readline()
        for _, writer in tunnels:
            writer.close()
    assert [event.verdict for event in logged()] == ["audit", "audit", "audit", "deny"]


async def test_silent_connections_are_closed(proxy, monkeypatch):
    monkeypatch.setattr(forwarding, "IDLE_SECONDS", 0.05)
    assert (await exchange(proxy, request("shop.example:80", "CONNECT"))).startswith(b"HTTP/1.1 200")
    monkeypatch.setattr(proxy_module, "HEAD_SECONDS", 0.05)
    assert await exchange(proxy, b"GET ") == b""


async def test_the_connector_takes_addresses_only(network):
    for count in (1, 2):
        (await connect_to_any(["127.0.0.1"] * count, network.origin_port)).abort()
        with pytest.raises(socket.gaierror):
            await connect_to_any(["localhost"] * count, network.origin_port)
