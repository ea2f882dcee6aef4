"""The egress proxy of `callwall serve`, log and key check on, beside a direct connection to the same origin."""

import http.client
import json
import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from benchmarks.harness import Row, free_port, serving
from callwall.egress.authority import Authority
from callwall.readers.hosts import Destination

REQUESTS = 500
CHUNK = bytes(2**20)
LARGE_MB, OPENED_MB = 500, 100
TEXT = json.dumps([{"id": os.urandom(8).hex(), "title": "an item, 50% off"} for _ in range(20_000)]).encode()[: 2**20]


def answer_forever(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                size = LARGE_MB if b" /large " in connection.recv(65536) else 0
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size * len(CHUNK)))
                for _ in range(size):
                    connection.sendall(CHUNK)


def answer_tls_forever(listener: socket.socket, context: ssl.SSLContext) -> None:
    """Connections are kept alive. The large answer is JSON, as an API's would be."""
    while True:
        try:
            accepted = listener.accept()[0]
        except OSError:
            return
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), context.wrap_socket(accepted, server_side=True) as connection:
            while head := connection.recv(65536):
                size = OPENED_MB if b" /large " in head else 0
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size * len(TEXT)))
                for _ in range(size):
                    connection.sendall(TEXT)


@contextmanager
def proxy_serving(origin: str, ruled: str, credited: str, roots: bytes) -> Iterator[tuple[int, str, str, str]]:
    """Its port, an agent key, its CA and a placeholder. The policy allows these three origins alone."""
    rules = [{"verdict": "allow", "egress": {"allow": [origin, credited]}}]
    rules.append({"verdict": "allow", "request": {"host": [ruled], "method": ["GET"], "path": ["/", "/large"]}})
    policy = {"default_verdict": "deny", "guards": {"ssrf": {"allow": [origin, ruled, credited]}}, "rules": rules}
    with tempfile.TemporaryDirectory() as directory:
        file, trusted, port = Path(directory, "policy.json"), Path(directory, "roots.pem"), free_port()
        file.write_text(json.dumps(policy))
        trusted.write_bytes(roots)
        command, env = [sys.executable, "-m", "callwall"], {"CALLWALL_HOME": directory, "SSL_CERT_FILE": str(trusted)}

        def printed(*words: str, text: str = "") -> str:
            return subprocess.check_output(
                [*command, *words], env=env, input=text, stderr=subprocess.DEVNULL, text=True
            )

        key = printed("key", "add", "bench").strip()
        placeholder = printed("credential", "add", "TOKEN", credited, "--key", "bench", text=os.urandom(20).hex())
        with serving([*command, "serve", "--port", "0", "--egress-port", str(port), "--policy", file], port, env):
            yield port, key, printed("credential", "ca", "--alone"), placeholder.strip()


def seconds_for(port: int, *heads: str) -> float:
    """One connection: each head is sent and answered in turn, and the last answer is read to its end."""
    start, buffer = time.perf_counter(), bytearray(len(CHUNK))
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        for head in heads:
            connection.sendall(f"{head}\r\n\r\n".encode())
            if not (answer := connection.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(answer.decode())
        while connection.recv_into(buffer):
            pass
    return time.perf_counter() - start


def median_ms(port: int, *heads: str) -> float:
    return statistics.median(seconds_for(port, *heads) for _ in range(REQUESTS)) * 1000


def time_tls(connect: Callable[[], http.client.HTTPSConnection], headers: dict[str, str]) -> tuple[float, float, float]:
    """Milliseconds for a request on a new connection and on a kept one, and MB/s."""

    def seconds(connection: http.client.HTTPSConnection, path: str) -> float:
        start = time.perf_counter()
        connection.request("GET", path, headers=headers)
        if (response := connection.getresponse()).status != 200:
            raise RuntimeError(response.read())
        while response.read(len(CHUNK)):
            pass
        return time.perf_counter() - start

    new = []
    for _ in range(REQUESTS // 5):
        with closing(connect()) as connection:
            new.append(seconds(connection, "/"))
    with closing(connect()) as connection:
        kept = statistics.median(seconds(connection, "/") for _ in range(REQUESTS))
        rate = OPENED_MB / min(seconds(connection, "/large") for _ in range(3))
    return statistics.median(new) * 1000, kept * 1000, rate


def opened_rows(name: str, origin: str, roots: bytes, proxy: tuple[int, str, str, str]) -> list[Row]:
    port, key, ca, placeholder = proxy
    trusting = ssl.create_default_context(cadata=roots.decode() + ca)

    def through() -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=trusting)
        connection.set_tunnel(origin, headers={"Proxy-Authorization": f"Bearer {key}"})
        return connection

    headers = {"Authorization": f"Bearer {placeholder}"} if name == "a credential" else {}
    direct = time_tls(lambda: http.client.HTTPSConnection(origin, context=trusting), headers)
    new, kept, rate = time_tls(through, headers)
    new, kept, about = new - direct[0], kept - direct[1], f"egress proxy, TLS opened for {name}"
    return [
        Row(f"{about}, time added to a request", f"{kept:.2f} ms", "", True),
        Row(f"{about}, time added to a connection's first", f"{new:.2f} ms", "", True),
        Row(f"{about}, throughput", f"{rate:.0f} MB/s", "", True, f"direct {direct[2]:.0f} MB/s"),
    ]


def measure() -> list[Row]:
    company = Authority(["127.0.0.1"])
    with ExitStack() as stack:
        listener, *secure = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3))
        threading.Thread(target=answer_forever, args=(listener,), daemon=True).start()
        for each in secure:
            context = company.context_for(Destination("127.0.0.1", address=0))
            threading.Thread(target=answer_tls_forever, args=(each, context), daemon=True).start()
        origin_port = listener.getsockname()[1]
        origin, ruled, credited = (f"127.0.0.1:{each.getsockname()[1]}" for each in (listener, *secure))
        port, key, *_ = proxy = stack.enter_context(proxy_serving(origin, ruled, credited, company.certificate))
        authorized = f"HTTP/1.1\r\nProxy-Authorization: Bearer {key}"
        tunnel, small, large = f"CONNECT {origin} {authorized}", "GET / HTTP/1.1", "GET /large HTTP/1.1"
        direct = median_ms(origin_port, small)
        added = {
            "a tunnel": median_ms(port, tunnel, small) - direct,
            "a plain request": median_ms(port, f"GET http://{origin}/ {authorized}") - direct,
        }
        rate = LARGE_MB / min(seconds_for(port, tunnel, large) for _ in range(3))
        direct_rate = LARGE_MB / min(seconds_for(origin_port, large) for _ in range(3))
        opened = opened_rows("a rule", ruled, company.certificate, proxy)
        opened += opened_rows("a credential", credited, company.certificate, proxy)
    rows = [Row(f"egress proxy, time added to {name}", f"{ms:.2f} ms", "2 ms", ms <= 2) for name, ms in added.items()]
    peer = f"direct {direct_rate:.0f} MB/s"
    return [
        *rows,
        Row("egress proxy, one tunnel's throughput", f"{rate:.0f} MB/s", "250 MB/s", rate >= 250, peer),
        *opened,
    ]
