"""The egress proxy of `callwall serve`, log and key check on, beside a direct connection to the same origin."""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.harness import Row, free_port, serving

REQUESTS = 500
CHUNK = bytes(2**20)
LARGE_MB = 500


def answer_forever(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                size = LARGE_MB if b" /large " in connection.recv(65536) else 0
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size * len(CHUNK)))
                for _ in range(size):
                    connection.sendall(CHUNK)


@contextmanager
def proxy_serving(origin: str) -> Iterator[tuple[int, str]]:
    """Its port, and an agent key. The policy allows the origin alone."""
    rule = {"verdict": "allow", "egress": {"allow": [origin]}}
    policy = {"default_verdict": "deny", "guards": {"ssrf": {"allow": [origin]}}, "rules": [rule]}
    with tempfile.TemporaryDirectory() as directory:
        file, env, port = Path(directory, "policy.json"), {"CALLWALL_HOME": directory}, free_port()
        file.write_text(json.dumps(policy))
        command = [sys.executable, "-m", "callwall"]
        key = subprocess.check_output([*command, "key", "add", "bench"], env=env, stderr=subprocess.DEVNULL, text=True)
        with serving([*command, "serve", "--port", "0", "--egress-port", str(port), "--policy", file], port, env):
            yield port, key.strip()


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


def measure() -> list[Row]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_forever, args=(listener,), daemon=True).start()
        origin_port = listener.getsockname()[1]
        origin = f"127.0.0.1:{origin_port}"
        with proxy_serving(origin) as (port, key):
            authorized = f"HTTP/1.1\r\nProxy-Authorization: Bearer {key}"
            tunnel, small, large = f"CONNECT {origin} {authorized}", "GET / HTTP/1.1", "GET /large HTTP/1.1"
            direct = median_ms(origin_port, small)
            added = {
                "a tunnel": median_ms(port, tunnel, small) - direct,
                "a plain request": median_ms(port, f"GET http://{origin}/ {authorized}") - direct,
            }
            rate = LARGE_MB / min(seconds_for(port, tunnel, large) for _ in range(3))
            direct_rate = LARGE_MB / min(seconds_for(origin_port, large) for _ in range(3))
    rows = [Row(f"egress proxy, time added to {name}", f"{ms:.2f} ms", "2 ms", ms <= 2) for name, ms in added.items()]
    peer = f"direct {direct_rate:.0f} MB/s"
    return [*rows, Row("egress proxy, one tunnel's throughput", f"{rate:.0f} MB/s", "250 MB/s", rate >= 250, peer)]
