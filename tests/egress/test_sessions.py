"""Opened TLS, through a proxy in this process. Every name leads to the test's own origin."""

import asyncio
import base64
import gzip
import json
import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from callwall import Policy
from callwall.egress import reviews
from callwall.egress.authority import Authority
from callwall.egress.placeholders import Placeholders
from callwall.egress.sessions import Outfit
from callwall.enforcement import destinations
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.client.remote import RemoteClient
from callwall.outbound.proxies import Proxies
from callwall.readers.hosts import read_destination
from callwall.web.credentials import behind_placeholder, new_placeholder
from tests.support.egress import PASSWORD, Network, origin, proxy_for, server_tls
from tests.support.frameworks import logged
from tests.support.laptops import company_in

SECRET, OTHER_SECRET = "made-up/value+0123456789", "another-made-up-value"
OWN, OTHER = new_placeholder(SECRET), new_placeholder(OTHER_SECRET)
BEARER = {"Authorization": f"Bearer {OWN}"}
HOSTS = ["shop.example", "other.example", "ruled.example"]
RULES = [
    {"request": {"host": "ruled.example", "path": "/admin/**"}, "verdict": "deny"},
    {"request": {"host": "ruled.example", "method": ["GET", "POST"]}, "verdict": "allow"},
    {"request": {"host": "ruled.example", "method": "DELETE"}, "verdict": "pending_approval"},
    {"egress": {"deny": ["ruled.example"]}, "verdict": "deny"},
]
AUTHORITY = Authority(HOSTS)
TRUSTING = ssl.create_default_context(cadata=AUTHORITY.certificate.decode())


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    return server_tls(tmp_path_factory.mktemp("tls"), *(f"DNS:{host}" for host in HOSTS))


@pytest.fixture
def site(company, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", company[0])

    @asynccontextmanager
    async def site(tls=True, place="shop.example", authority=AUTHORITY, proxies=None, **policy):
        seen, go_on = [], asyncio.Event()

        async def answer(request):
            body = await request.read()
            seen.append(
                SimpleNamespace(method=request.method, path=request.raw_path, headers=request.headers, body=body)
            )
            key = request.headers.get("Authorization", "")
            if request.path == "/socket":
                await (socket := web.WebSocketResponse()).prepare(request)
                async for message in socket:
                    await socket.send_str(f"{message.data} {key}")
                return socket
            if request.path == "/hang-up":
                request.transport.abort()
            if request.path == "/events":
                await (stream := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
                await stream.write(f"data: 1\n\ndata: {key[:15]}".encode())
                await go_on.wait()
                await stream.write(f"{key[15:]}\n\n".encode())
                return stream
            echo = {"url": request.raw_path, "headers": dict(request.headers), "size": len(body)}
            response = web.json_response(echo, headers={"X-Echo": key})
            response.enable_compression()
            if request.path == "/last":
                response.force_close()
            return response

        named = [
            ("SHOP_KEY", behind_placeholder("SHOP_KEY", place, SECRET, OWN)),
            ("OTHER_KEY", behind_placeholder("OTHER_KEY", "other.example", OTHER_SECRET, OTHER)),
        ]
        client = EmbeddedClient(Policy.from_dict({"rules": RULES, **policy}))
        async with origin(company[1] if tls else None, answer) as port:
            network = Network(port)
            network.names |= {host: ["203.0.113.5"] for host in HOSTS}
            async with (
                proxy_for(client, network, Outfit(authority, Placeholders(named)), proxies) as proxy,
                aiohttp.ClientSession(proxy=proxy.url, connector=aiohttp.TCPConnector(ssl=TRUSTING)) as http,
                asyncio.timeout(40),
            ):
                yield SimpleNamespace(http=http, seen=seen, proxy=proxy, network=network, client=client, go_on=go_on)

    return site


async def inside(site, data, host="ruled.example", name=None):
    """What these very bytes get, in a tunnel."""
    reader, writer = await asyncio.open_connection("127.0.0.1", site.proxy.port)
    try:
        writer.write(f"CONNECT {host}:443 HTTP/1.1\r\nProxy-Authorization: Bearer {PASSWORD}\r\n\r\n".encode())
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        await writer.start_tls(TRUSTING, server_hostname=name or host)
        writer.write(data)
        return await reader.read()
    finally:
        writer.close()


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


async def test_the_value_goes_in_where_a_key_belongs_and_comes_back_as_the_placeholder(site):
    headers = {"Authorization": basic(f"git:{OWN}"), "X-Api-Key": OWN, "Range": "bytes=0-5"}
    harmless = {"User-Agent": OWN, "X-Amz-Meta-Key": OWN, "X-Auth-Token": f"{'x' * 40}{OWN}"}
    url = f"https://shop.example/{OWN}?api_key={OWN}&title={OWN}"
    async with site() as site:
        reply = await site.http.get(url, headers=headers | harmless | {"Accept-Encoding": "br, gzip"}, data=OWN)
        echo, [seen] = await reply.json(), site.seen
    assert (seen.headers["Authorization"], seen.headers["X-Api-Key"]) == (basic(f"git:{SECRET}"), SECRET)
    assert seen.path == f"/{OWN}?api_key=made-up%2Fvalue%2B0123456789&title={OWN}"
    assert (seen.body.decode(), {name: seen.headers[name] for name in harmless}) == (OWN, harmless)
    assert ("Range" in seen.headers, seen.headers["Accept-Encoding"]) == (False, "gzip")
    assert (reply.headers["X-Echo"], echo["headers"]["Authorization"]) == (headers["Authorization"],) * 2
    assert (echo["headers"]["X-Api-Key"], "https://shop.example" + echo["url"]) == (OWN, url)
    assert len(site.proxy.warnings) == 2
    assert [(event.verdict, event.alert) for event in logged()] == [("audit", 0)]
    assert "0123456789" not in repr(logged())


async def test_a_write_cannot_have_the_value_stored_or_sent_on(site):
    url = f"https://shop.example/hooks?token={OWN}"
    async with site() as usual:
        await usual.http.post(url, headers=BEARER | {"Upstash-Forward-Authorization": f"Bearer {OWN}"})
    [seen] = usual.seen
    assert [name for name, value in seen.headers.items() if SECRET in value] == ["Authorization"]
    assert (seen.path, "FIELD@HOST" in usual.proxy.warnings[0]) == (f"/hooks?token={OWN}", True)
    async with site(place="token@shop.example") as named:
        await named.http.post(url)
    assert named.seen[0].path == "/hooks?token=made-up%2Fvalue%2B0123456789"


async def test_a_named_field_alone_gets_the_value(site):
    async with site(place="cookie@shop.example") as site:
        await site.http.get("https://shop.example/", headers=BEARER | {"Cookie": f"a=b; id={OWN}"})
    assert (site.seen[0].headers["Cookie"], site.seen[0].headers["Authorization"]) == (
        f"a=b; id={SECRET}",
        f"Bearer {OWN}",
    )


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("https://other.example/", BEARER),
        ("https://other.example/", {"Authorization": basic(f"a:{OWN}")}),
        (f"https://ruled.example/?q={OWN}", {}),
        ("http://shop.example/", BEARER),
        ("http://shop.example:443/", BEARER),
    ],
    ids=range(5),
)
async def test_a_placeholder_sent_elsewhere_is_denied_and_is_an_alert(site, url, headers):
    async with site() as site:
        reply = await site.http.get(url, headers=headers)
        assert (reply.status, "`SHOP_KEY`" in await reply.text()) == (403, True)
    assert (site.network.looked_up, site.network.connected) == ([], [])
    assert [(event.verdict, event.alert) for event in logged()] == [("deny", 1)]


async def test_another_host_never_gets_the_value_even_in_shadow_mode_or_on_another_port(site, company):
    async with site(shadow_mode=True) as site:
        await site.http.get("https://other.example/", headers=BEARER | {"X-Api-Key": OTHER})
        await site.http.get(
            "https://shop.example:8443/", headers=BEARER, ssl=ssl.create_default_context(cafile=company[0])
        )
    assert [seen.headers["Authorization"] for seen in site.seen] == [f"Bearer {OWN}"] * 2
    assert site.seen[0].headers["X-Api-Key"] == OTHER_SECRET


async def test_a_placeholder_in_a_body_to_another_host_goes_on_and_is_one_alert(site):
    async with site() as site:
        for _ in range(2):
            assert (await site.http.post("https://other.example/", data=f"env: {OWN}")).status == 200
    assert [event.alert for event in logged()] == [0, 1, 0]


async def test_a_server_that_cannot_be_verified_gets_nothing(site, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with site() as site:
        reply = await site.http.get("https://shop.example/", headers=BEARER)
        assert (reply.status, "not trusted" in await reply.text(), site.seen) == (502, True, [])


async def test_events_are_not_delayed_and_a_websocket_is_searched(site):
    async with site() as site:
        stream = (await site.http.get("https://shop.example/events", headers=BEARER)).content
        assert await stream.readuntil(b"\n\n") == b"data: 1\n\n"
        site.go_on.set()
        assert await stream.read() == f"data: Bearer {OWN}\n\n".encode()
        async with site.http.ws_connect("wss://shop.example/socket", headers=BEARER, compress=15) as socket:
            for text in ("a", "b" * 300, "c" * 700_000):
                await socket.send_str(text)
                assert await socket.receive_str() == f"{text} Bearer {OWN}"
    assert site.seen[1].headers["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_each_request_is_judged(site, scheme):
    requests = [("GET", "/a"), ("HEAD", "/a"), ("POST", "/last"), ("GET", "/a"), ("GET", "/a"), ("GET", "/admin")]
    statuses = []
    async with site(tls=scheme == "https") as site:
        for method, path in requests:
            async with site.http.request(method, f"{scheme}://ruled.example{path}") as reply:
                await reply.read()
                statuses.append(reply.status)
    assert statuses == [200, 403, 200, 200, 200, 403]
    assert [(event.method, event.destination) for event in logged()] == [
        (m, f"{scheme}://ruled.example{p}") for m, p in requests
    ]
    assert len(site.network.connected) == (3 if scheme == "https" else 4)
    policy = site.client.policy
    assert [policy.decide(event.as_call()).verdict for event in logged()] == [event.verdict for event in logged()]


async def test_a_server_that_hangs_up_on_a_kept_connection_leaves_the_retry_to_the_client(site):
    async with site() as site:
        answer = await inside(site, b"GET /a HTTP/1.1\r\n\r\nGET /hang-up HTTP/1.1\r\n\r\n")
        assert (answer[9:12], answer.count(b"HTTP/1.1")) == (b"200", 1)
        assert (await inside(site, b"GET /hang-up HTTP/1.1\r\n\r\n"))[9:12] == b"502"


async def test_a_kept_connection_needs_no_look_up_and_carries_nothing_that_was_not_allowed(site, monkeypatch):
    async with site() as site:
        await (await site.http.get("https://ruled.example/a")).read()
        monkeypatch.setattr(destinations, "RESOLVE_SECONDS", 0)  # as when slow look-ups take every thread
        await (await site.http.get("https://ruled.example/b")).read()

        async def unresolved(call, *_):
            return call.with_finding(destinations._UNRESOLVED)

        monkeypatch.setattr(destinations, "resolved_async", unresolved)
        assert (await site.http.post("https://ruled.example/c")).status == 502
    assert [(event.verdict, event.addresses) for event in logged()[:2]] == [("allow", ("203.0.113.5",))] * 2
    assert [seen.path for seen in site.seen] == ["/a", "/b"]


async def test_a_rule_that_the_decision_itself_brought_in_sees_an_override(site):
    async with site(rules=[]) as site:
        decide, rule = (
            site.client.decide_async,
            {"request": {"host": "shop.example", "method": "PUT"}, "verdict": "deny"},
        )

        async def after_a_change(call):
            site.client.use(Policy.from_dict({"rules": [rule]}).document)
            return await decide(call)

        site.client.decide_async = after_a_change
        replies = [await site.http.post("https://shop.example/", data={"_method": "PUT"}) for _ in range(2)]
    assert ([reply.status for reply in replies], site.seen) == ([503, 403], [])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nA: " + b"a" * 300_000, "over the limit of 256 KB"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n\xff\xff\xff",
            "cut off: the answer cannot be decompressed",
        ),
        (None, "did not agree on TLS"),
    ],
    ids=range(3),
)
async def test_a_bad_answer_is_reported_with_its_cause(site, company, answer, cause):
    async def reply(reader, writer):
        await reader.read(4096)
        writer.write(answer or b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with site() as site, await asyncio.start_server(reply, "127.0.0.1", 0, ssl=answer and company[1]) as server:
        site.network.origin_port = server.sockets[0].getsockname()[1]
        assert not (await inside(site, b"GET / HTTP/1.1\r\n\r\n", "shop.example")).endswith(b"0\r\n\r\n")
    assert [cause in str(refusal) for refusal in site.proxy.refusals] == [True]


async def test_an_ordinary_upload_passes(site):
    async with site() as site:
        for options in ({"json": {"a": "b" * 3_000_000}}, {"data": {"a": "b"}, "expect100": True, "chunked": True}):
            reply = await site.http.post("https://ruled.example/", **options)
            assert (await reply.json())["size"] in (3_000_009, 3)


def post(kind, body):
    return b"POST / HTTP/1.1\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (kind, len(body), body)


async def test_no_way_round_a_rule_reaches_the_origin(site):
    form, part = (
        b"application/x-www-form-urlencoded",
        b'--x\r\nContent-Disposition: form-data; name="_method"\r\n\r\nPUT\r\n',
    )
    ways = {
        b"GET /x/..//%61dmin HTTP/1.1\r\n\r\n": 403,
        b"POST / HTTP/1.1\r\nX_HTTP_Method_Override: put\r\n\r\n": 403,
        b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n": 403,
        post(form, b"a=1&%5Fmethod=PUT"): 403,
        post(form, b"[_method]=PUT"): 403,
        post(b"text/plain\r\nConnection: content-type", b"_method=PUT"): 403,
        post(form + b"\r\nContent-Encoding: gzip", gzip.compress(b"_method=PUT")): 403,
        post(b"multipart/form-data; boundary=x", part.replace(b"_m", b"_\\m")): 403,
        b"SSH-2.0-client\r\n": 400,
        post(form, b"a=" + b"1" * 2_000_000 + b"&_method=PUT"): 403,
        post(b"application/json", b'{"\\u005fmethod": "PUT"}'): 403,
        post(b"multipart/form-data; boundary=x", part): 403,
        b"GET / HTTP/1.1\r\nHost: other.example\r\n\r\n": 421,
        b"GET https://other.example/ HTTP/1.1\r\n\r\n": 400,
        b"GET /a#/../admin HTTP/1.1\r\n\r\n": 400,
        b"CONNECT other.example:443 HTTP/1.1\r\n\r\n": 400,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n": 400,
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab": 400,
        b"POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n": 400,
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n": 400,
    }
    async with site() as site:
        assert [int((await inside(site, data))[9:12]) for data in ways] == list(ways.values())
        with pytest.raises(OSError):
            await inside(site, b"GET / HTTP/1.1\r\n\r\n", name="other.example")
    assert site.seen == []


async def test_a_tunnel_by_another_name_cannot_ask_tls_for_a_host_with_rules(site, company):
    trusting = ssl.create_default_context(cafile=company[0])
    async with site() as site:
        url, once = "https://203.0.113.5/admin", {"Connection": "close"}
        assert (await site.http.get(url, ssl=trusting, server_hostname="shop.example", headers=once)).status == 200
        with pytest.raises(aiohttp.ClientError):
            await site.http.get(url, ssl=trusting, server_hostname="RULED.example", headers=once)
    assert (len(site.seen), logged()[-1].destination, logged()[-1].verdict) == (1, "ruled.example:443", "deny")


async def test_pipelined_requests_are_judged_and_a_body_cannot_become_one(site):
    hidden = b"PUT /x HTTP/1.1\r\n\r\n"
    first = b"GET /a HTTP/1.1\r\nX-Original-URL: /admin\r\nContent-Length: %d\r\n\r\n%b" % (len(hidden), hidden)
    async with site() as site:
        answer = await inside(site, first + hidden)
    [seen] = site.seen
    assert (answer[9:12], b"HTTP/1.1 403" in answer) == (b"200", True)
    assert (seen.body, seen.headers["Connection"], "X-Original-URL" in seen.headers) == (hidden, "close", False)


async def test_a_held_request_waits_unresolved_and_goes_once_approved(site, monkeypatch):
    monkeypatch.setattr(reviews, "POLL_SECONDS", 0.01)
    async with site() as site:
        waiting = asyncio.ensure_future(site.http.delete("https://ruled.example/a?b=c", data="reason"))
        while not site.proxy.warnings:
            await asyncio.sleep(0.01)
        site.client.use(site.client.policy.document)
        while len(logged()) < 2:  # a change of policy does not end the wait
            await asyncio.sleep(0.01)
        assert (site.network.looked_up, site.seen) == ([], [])
        hold = site.client.hold(logged()[0].approval_id)
        site.client.review(hold.id, True, "ada")
        assert (await waiting).status == 200
    assert (hold.tool, site.seen[0].body) == ("DELETE https://ruled.example/a", b"reason")
    shown = {"method": "DELETE", "url": "https://ruled.example/a?b=c", "body": "reason"}
    assert (json.loads(logged()[0].context), logged()[-1].addresses) == ({"request": shown}, ("203.0.113.5",))


async def test_an_approval_covers_that_very_request_once(site):
    async with site(hold_wait_seconds=0) as site:

        async def delete(path, body):
            reply = await site.http.delete(f"https://ruled.example{path}", data=body)
            return (await reply.json()).get("error")

        error = await delete("/a", "one")
        site.client.review(error["details"]["approval_id"], True, "ada")
        errors = [await delete(*each) for each in (("/a", "two"), ("/b", "one"), ("/a", "one"), ("/a", "one"))]
    assert [each and each["code"] for each in errors] == [
        error["code"],
        error["code"],
        None,
        "firewall_approval_pending",
    ]


async def test_a_proxy_that_cannot_open_tls_refuses_a_host_with_such_a_rule(site):
    async with site(authority=None, rules=RULES[2:3]) as site:
        with pytest.raises(aiohttp.ClientHttpProxyError, match="403"):
            await site.http.get("https://ruled.example/")
    assert ("cannot be seen" in logged()[0].reason, logged()[0].approval_id) == (True, "")


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_the_companys_proxy_is_taken(site, scheme):
    company, network = EmbeddedClient(Policy.from_dict({"rules": []}), "company"), Network(0)
    async with (
        proxy_for(company, network) as outer,
        site(tls=scheme == "https", proxies=Proxies({"all_proxy": outer.url})) as site,
    ):
        network.origin_port = site.network.origin_port
        reply = await site.http.get(f"{scheme}://shop.example/a", headers=BEARER if scheme == "https" else {})
        assert (await reply.json())["url"] == "/a"
    assert (site.network.connected, len(network.connected)) == ([], 1)
    assert not any(name.lower().startswith("proxy-") for name in site.seen[0].headers)


async def test_the_ca_is_believed_for_its_own_hosts_alone():
    for name in ("elsewhere.example", "127.0.0.1"):
        async with origin(AUTHORITY.context_for(read_destination(name))) as port:
            with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
                await asyncio.open_connection("127.0.0.1", port, ssl=TRUSTING, server_hostname=name)


async def test_a_servers_reviewer_answers_for_a_laptop_and_for_a_remote_proxy(tmp_path):
    held = {"request": {"host": ["shop.example", "203.0.113.5"], "method": "DELETE"}, "verdict": "pending_approval"}
    with company_in(tmp_path) as company:
        company.policy(held | {"reviewer": True}, hold_wait_seconds=0)
        laptop, remote = company.laptop(), RemoteClient(company.server.url, company.server.key())
        # The server would look a name up, so it is given an address.
        for client, host in ((laptop.client, "shop.example"), (remote, "203.0.113.5")):
            async with (
                origin() as port,
                proxy_for(client, network := Network(port)) as proxy,
                aiohttp.ClientSession(proxy=proxy.url) as http,
            ):
                hold = (await (await http.delete(f"http://{host}/a")).json())["error"]["details"]["approval_id"]
                assert network.looked_up == []
                laptop.sync()  # else its events would be at the server only sometimes
                assert f"DELETE http://{host}/a" in company.server.cli("approvals", "approve", hold)
                assert [(await http.delete(f"http://{host}/a")).status for _ in range(2)] == [200, 403]
        remote.close()
