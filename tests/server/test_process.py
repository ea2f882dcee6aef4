import ipaddress
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.server import CALLWALL, EVALUATE, serve, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "base.yaml").write_text("- {tool: a, verdict: deny}\n")
    with serve(home, "include: [base.yaml]\n") as running:
        yield running


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("strict"), args=["--client-timeout", "1", "--key-rate", "2"]) as running:
        yield running


def test_a_first_start_says_what_to_do_next(server):
    assert "callwall key add NAME" in server.output()
    assert server.url in server.output()


def test_the_policy_follows_its_files_and_survives_a_bad_edit(server):
    key, included = server.key(), server.home / "base.yaml"
    assert server.evaluate(key, "a").status_code == 403
    included.write_text("- {tool: b, verdict: deny}\n")
    wait_until(lambda: server.evaluate(key, "b").status_code == 403)
    included.write_text("- {tool: c, verdict: dney}\n")
    wait_until(lambda: "dney" in server.output())
    assert [server.evaluate(key, tool).status_code for tool in "abc"] == [200, 403, 200]
    included.write_text("- {tool: c, verdict: deny}\n")
    wait_until(lambda: server.evaluate(key, "c").status_code == 403)


def test_one_key_s_rate_does_not_limit_another(strict):
    busy, calm = strict.key("busy"), strict.key("calm")
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {busy}"
        responses = (session.get(f"{strict.url}{EVALUATE}") for _ in range(5000))
        refused = next(response for response in responses if response.status_code == 429)
    assert refused.headers["Retry-After"] == "1"
    assert strict.evaluate(calm, "t").status_code == 200


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"POST / HTTP/1.1\r\nX: ",
        b"POST /api/v1/firewall/approvals/a/callback HTTP/1.1\r\nContent-Length: 9999\r\n\r\n",
    ],
)
def test_a_client_that_trickles_is_cut_off(strict, start):
    with socket.create_connection(("127.0.0.1", strict.port)) as client, pytest.raises(ConnectionError):
        client.sendall(start)
        for _ in range(300):
            time.sleep(0.1)
            client.sendall(b"a" if start else b"\r\n")


def test_endless_headers_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port)) as client, pytest.raises(ConnectionError):
        client.sendall(b"GET / HTTP/1.1\r\nX: " + b"a" * 50_000_000)


def test_an_early_refusal_reaches_a_client_that_is_still_sending(server):
    assert server.request("POST", EVALUATE, data=b" " * 5_000_000).status_code == 401


def test_a_request_that_waits_outlasts_the_client_timeout(tmp_path):
    with serve(tmp_path, {"verdict": "pending_approval"}, ["--client-timeout", "1"]) as server:
        key = server.key()
        hold = server.evaluate(key, "t").json()["approval_id"]
        assert server.request("GET", f"/api/v1/firewall/approvals/{hold}?wait=3", key=key).json()["state"] == "pending"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--port", "BUSY"], "already in use"),
        (["--port", "0", "--policy", "BAD"], "dney"),
        (["--port", "0", "--upstream", "openai"], "NAME=URL"),
        (["--port", "0", "--allowed-host", "http://callwall:8484"], "no port"),
        (["--port", "0", "--tls-cert", "BAD"], "PEM"),
    ],
)
def test_a_bad_start_names_the_cause(server, tmp_path, words, cause):
    (tmp_path / "bad.yaml").write_text("verdict: dney")
    words = [{"BUSY": str(server.port), "BAD": str(tmp_path / "bad.yaml")}.get(word, word) for word in words]
    done = subprocess.run([*CALLWALL, "serve", *words], capture_output=True, text=True, timeout=100)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_shutdown_answers_open_requests_and_takes_no_more(tmp_path):
    with serve(tmp_path, {"verdict": "pending_approval"}) as server, ThreadPoolExecutor() as pool:
        key = server.key()
        hold = server.evaluate(key, "t").json()["approval_id"]
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            path = f"/api/v1/firewall/approvals/{hold}?wait=200"
            client.sendall(f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {key}\r\n\r\n".encode())
            assert server.request("GET", "/readyz").ok
            answer = pool.submit(client.makefile("rb").read)
            server.stop()
            assert b'"state":"pending"' in answer.result()
        assert "Traceback" not in server.output()


def test_workers_end_with_a_killed_supervisor(tmp_path):
    def refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with serve(tmp_path, workers=2) as server:
        server.process.kill()
        wait_until(refused, 60)


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "callwall test")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(pem)
    path.write_bytes(
        certificate + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(path)


def test_tls_and_json_logs(tmp_path):
    flags = ["--tls-cert", self_signed(tmp_path / "tls.pem"), "--log-format", "json", "--access-log"]
    with serve(tmp_path, {"verdict": "deny"}, flags) as server:
        assert server.evaluate(server.key(), "t").status_code == 403
    [line] = [line for line in map(json.loads, server.output().splitlines()) if line.get("path") == EVALUATE]
    assert (line["status"], line["verdict"]) == (403, "deny")


def test_pipelined_and_bodiless_answers_arrive_whole_and_in_order(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as client:
        client.sendall(b"HEAD /healthz HTTP/1.1\r\n\r\n")
        assert client.recv(1000).endswith(b"\r\n\r\n")
        client.sendall(b"GET /healthz HTTP/1.1\r\n\r\nGET /readyz HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert re.findall(rb'"status":"(\w+)"', client.makefile("rb").read()) == [b"ok", b"ready"]
