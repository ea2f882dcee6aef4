"""The ways in and out. Every server and socket is the test's own, on loopback."""

import asyncio
import socket
import sys
import threading
import urllib.request
from contextlib import ExitStack
from http.server import ThreadingHTTPServer

import pytest
from aiohttp import web

from callwall.sandbox import init
from tests.support.egress import origin, server_tls
from tests.support.loopback import QuietHandler
from tests.support.needs import program
from tests.support.sandbox import CALLWALL, OLD_KERNEL
from tests.support.server import free_port, serve, wait_until

PYTHON = f"{sys.executable} -S -c"
OWN_SOCKET = (
    f"{PYTHON} \"from socket import *; s = socket(1); s.bind('/tmp/own'); s.listen(); socket(1).connect('/tmp/own')\""
)


class Hello(QuietHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture
def host_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def connecting(path):
    return f"{PYTHON} \"import socket; socket.socket(1).connect('{path}')\""


def listening(stack, path):
    listener = stack.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    listener.listen()


def test_the_only_network_is_the_proxy(box, host_port):
    url = f"http://127.0.0.1:{host_port}/"
    direct, proxied = f"curl -f --noproxy '*' {url}", f"curl -f {url} | grep hello"
    stopped = [
        direct,
        "grep -v -e lo: -e '|' /proc/net/dev",
        f"{PYTHON} 'import socket; socket.socket(socket.AF_VSOCK)'",
    ]
    policy = box.policy({"extends": "coding", "guards": {"ssrf": {"allow": [f"127.0.0.1:{host_port}"]}}})
    assert box.succeeding([*stopped, proxied], *policy) == [proxied]
    assert [(event["stage"], event["verdict"]) for event in box.events()] == [("egress", "audit")]


def test_allowing_localhost_does_not_open_every_service_of_the_host(box, host_port):
    done = box.run(f"curl -sf --noproxy '' http://127.0.0.1:{host_port}/")
    assert done.stdout == "" and f"--host-port {host_port}" in done.stderr


# In a network namespace of its own: gives loopback a second address, serves there, and runs the rest of its arguments.
ALIASED = """
import fcntl, http.server, socket, struct, subprocess, sys, threading
fcntl.ioctl(made := socket.socket(), 0x8916, struct.pack("16sH2x4s16x", b"lo:1", 2, socket.inet_aton("10.1.2.3")))
for port in (8001, 8002):
    server = http.server.HTTPServer(("0.0.0.0", port), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(sys.argv[1:])
"""


def test_nor_does_allowing_a_network_that_the_host_is_in(box):
    apart = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--cap-add", "ALL"]
    dropped = [program("setpriv"), "--ambient-caps=-all", "--inh-caps=-all"]
    callwall = [*apart, sys.executable, "-c", ALIASED, *dropped, *CALLWALL]
    policy = box.policy({"rules": [], "guards": {"ssrf": {"allow": ["10.0.0.0/8", "10.1.2.3:8002"]}}})
    script = "for port in 8001 8002; do curl -so /dev/null -w '%{http_code} ' http://10.1.2.3:$port/; done"
    done = box.run(script, *policy, callwall=callwall)
    assert done.stdout == "502 501 " and "--host-port 8001" in done.stderr


def test_fault_7_ports_are_bridged_both_ways_and_a_server_inside_is_reached_inside(box, host_port):
    box.write({"page": "inside\n"})
    port = free_port()
    script = (
        f"curl -s http://localhost:{host_port}/; echo; {sys.executable} -m http.server -b 127.0.0.1 {port} >/dev/null &"
        f" until curl -sf http://localhost:{port}/page; do sleep 0.1; done; read a"
    )
    with box.start(script, "--host-port", host_port, "--publish", port) as running:
        assert [running.stdout.readline() for _ in range(2)] == ["hello\n", "inside\n"]
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        assert fetch(f"http://127.0.0.1:{port}/page").read() == b"inside\n"


def no_deleting(host, **more):
    return {"label": "no deleting", "request": {"host": host, "method": "DELETE"}, "verdict": "deny", **more}


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (no_deleting("localhost:45001"), "would lead past the rule `no deleting`"),
        (no_deleting("127.0.0.0/8:45001"), "would lead past"),
        (no_deleting("[::1]:45001", verdict="allow"), "would lead past"),
        ({"egress": {"deny": ["*:45001"]}, "verdict": "deny"}, "would lead past"),
        (no_deleting("localhost"), "the rule `no deleting` does not hold on the host's port 45001"),
        (no_deleting(["localhost:45002", "api.example.com:45001"]), ""),
        (no_deleting("localhost:45001", shadow=True), ""),
        ({"egress": {"deny": ["*"], "allow": ["localhost:45001"]}, "verdict": "deny"}, ""),
    ],
)
def test_no_port_is_bridged_past_a_rule_without_a_word(box, rule, said):
    done = box.run("true", "--dry-run", "--host-port", 45001, *box.policy({"rules": [rule]}))
    assert said in done.stderr and bool(done.returncode) == ("lead past" in said)
    assert ("does not hold" in done.stderr) == ("does not hold" in said)


def test_nor_past_a_credential_or_a_servers_rule(box):
    bridged = "true", "--dry-run", "--host-port", 45001
    done = box.run(*bridged, "--credential", "TOKEN=localhost:45001", env={"TOKEN": "ultramarine"})
    assert done.returncode and "would lead past the credential `TOKEN`" in done.stderr
    _, policy = box.policy({"rules": [no_deleting("localhost:45001")]})
    with serve(box.directory / "server", args=["--policy", str(policy)]) as server:
        done = box.run(*bridged, "--server", server.url, env={"CALLWALL_KEY": server.key()})
    assert done.returncode and "would lead past a rule of the server's" in done.stderr


def test_nor_is_such_a_rule_taken_up_later(box):
    options, said = box.policy({"rules": []}), box.directory / "said"
    with said.open("w") as errors, box.start("echo; read a", "--host-port", 45001, *options, stderr=errors) as running:
        running.stdout.readline()
        box.policy({"rules": [no_deleting("localhost:45001")]})
        wait_until(lambda: "would lead past" in said.read_text())
    assert "was not loaded" in said.read_text()


def test_without_the_bridge_the_rule_holds_on_that_port(box, host_port):
    host = f"127.0.0.1:{host_port}"
    policy = box.policy({"rules": [no_deleting(host)], "guards": {"ssrf": {"allow": [host]}}})
    script = f"for m in GET DELETE; do curl -so /dev/null -w '%{{http_code}} ' -X $m http://{host}/; done"
    assert box.run(script, *policy).stdout == "200 403 "


async def test_a_credential_reaches_its_server_and_is_nowhere_inside(box):
    value, seen = "ultramarine-0123456789abcdefghij", []

    async def echo(request):
        seen.append(request.headers["Authorization"])
        return web.Response(text=f"answer: {seen[-1]}\n")

    roots, tls = server_tls(box.directory, "DNS:localhost")
    async with origin(tls, echo) as port:
        script = (
            f'curl -sS -H "Authorization: Bearer $TOKEN" https://localhost:{port}/ | tee answer; env;'
            "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find ~ /run /dev/shm -type f -exec cat {} +; echo end"
        )
        env = {"TOKEN": value, "COPY": f"--token={value}", "SSL_CERT_FILE": roots}
        done = await asyncio.to_thread(
            box.run, script, "--credential", f"TOKEN=localhost:{port}", env=env, errors="replace"
        )
    assert seen == [f"Bearer {value}"], done.stderr
    assert done.stdout.startswith("answer: Bearer ") and "BEGIN CERTIFICATE" in done.stdout
    assert value not in done.stdout + done.stderr + str(box.events()) and "PRIVATE KEY" not in done.stdout


@pytest.mark.parametrize("kernel", ["new", "old", "old, with sockets"])
def test_fault_6_the_hosts_sockets_are_out_of_reach_wherever_they_lie(box, kernel, monkeypatch):
    if kernel == "new" and init.landlock_version() < init.LANDLOCK_SOCKETS:
        pytest.skip("this kernel's Landlock is older")
    paths = [box.home / "docker.sock", box.project / "bus", box.directory / "agent"]
    abstract, allowed = f"\\0callwall-test-{free_port()}", box.directory / "allowed"
    with ExitStack() as stack:
        for path in (*paths, allowed, abstract.replace("\\0", "\0")):
            listening(stack, path)
        stopped = [*map(connecting, (*paths, abstract))]
        working = [f"{PYTHON} 'import socket; socket.socketpair()'"]
        if kernel != "old, with sockets":  # a socket that the kernel does not list by its path
            monkeypatch.chdir(box.home)
            listening(stack, "unlisted")
            stopped.append(connecting(box.home / "unlisted"))
        if kernel == "old":
            stopped += [OWN_SOCKET, f"{PYTHON} 'import socket; socket.socketpair(1, socket.SOCK_DGRAM)'"]
        else:
            working += [OWN_SOCKET, connecting(allowed)]
        options, callwall = ["--socket", allowed] * (kernel != "old"), CALLWALL if kernel == "new" else OLD_KERNEL
        assert box.succeeding(stopped + working, *options, callwall=callwall) == working
