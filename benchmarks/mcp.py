"""The time that callwall adds to an MCP call, with 100 rules, the guards and the log, beside FastMCP's proxy.

Calls go one at a time, in turns to the server itself and through each proxy. The medians are subtracted.
FastMCP keeps one session for all clients, which it warns of, and which over HTTP is ten times as fast as its default.
The floor is the least that any proxy adds if it has a call on disk before the call runs.
"""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import LOAD_CORE, SUBJECT_CORE, Row, free_port, peer_environment, pinned, serving
from benchmarks.workload import make_calls, make_rules

CALLWALL = [sys.executable, "-m", "callwall"]
# `-P`, or this file would stand in for the `mcp` package.
PROGRAMS = ["-P", str(Path(__file__).with_name("mcp_programs.py"))]
SERVER = pinned([sys.executable, *PROGRAMS, "server"], LOAD_CORE)
PEER_ENVIRONMENT = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
FLOOR = [sys.executable, *PROGRAMS, "floor"]
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
HELLO = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": STATELESS, "io.modelcontextprotocol/clientCapabilities": {}}
TARGET = 3
ROUNDS = 20

Exchange = Callable[[dict[str, Any], bytes], bytes]


class Client:
    def __init__(self, exchange: Exchange, revision: str, tool: str = "echo") -> None:
        self._exchange, self._tool, self._ids = exchange, tool, count()
        self._envelope = {"_meta": ENVELOPE} if revision == STATELESS else {}
        if revision == HANDSHAKE:
            self._timed("initialize", HELLO)
            initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
            exchange(initialized, json.dumps(initialized).encode())
        self._timed("tools/list", {})

    def _timed(self, method: str, params: dict[str, Any]) -> tuple[float, Any]:
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params | self._envelope}
        text = json.dumps(request).encode()
        started = time.perf_counter()
        answer = self._exchange(request, text)
        return time.perf_counter() - started, json.loads(answer)["result"]

    def call(self, arguments: dict[str, Any]) -> tuple[float, str]:
        seconds, result = self._timed("tools/call", {"name": self._tool, "arguments": arguments})
        return seconds, result["content"][0]["text"]


@contextmanager
def over_stdio(command: list[str], env: dict[str, str], revision: str) -> Iterator[Client]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], **env}, **pipes) as process:

        def exchange(message: dict[str, Any], text: bytes) -> bytes:
            process.stdin.write(text + b"\n")
            process.stdin.flush()
            return process.stdout.readline() if "id" in message else b""

        yield Client(exchange, revision)


def over_http(port: int, revision: str, path: str = "/mcp", key: str = "", tool: str = "echo") -> Client:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"Mcp-Protocol-Version": revision} | ({"Authorization": f"Bearer {key}"} if key else {})

    def exchange(message: dict[str, Any], text: bytes) -> bytes:
        connection.request("POST", path, text, headers | {"Mcp-Method": message["method"], "Mcp-Name": tool})
        response = connection.getresponse()
        if session := response.getheader("Mcp-Session-Id"):
            headers["Mcp-Session-Id"] = session
        return response.read()

    return Client(exchange, revision, tool)


def added_ms(direct: Client, proxies: list[Client], calls: list[dict[str, Any]]) -> dict[Client, float]:
    times: dict[Client, list[float]] = {client: [] for client in (direct, *proxies)}
    for turn in range(ROUNDS):
        texts = set()
        for client in times:
            results = [client.call(arguments) for arguments in calls[turn::ROUNDS]]
            times[client] += [seconds for seconds, _ in results]
            texts.add(tuple(text for _, text in results))
        if len(texts) != 1:
            raise RuntimeError("the proxies and the server gave different answers")
    return {client: (median(times[client]) - median(times[direct])) * 1000 for client in proxies}


def compare(revision: str, direct: Client, peer: Client, ours: dict[str, Client]) -> Iterator[Row]:
    workloads = {"": [call["arguments"] for call in make_calls(100, 600)]}
    if revision == STATELESS:
        workloads[", 100 KB of arguments"] = [{"text": f"Line {n} of an ordinary report. " * 3300} for n in range(60)]
        workloads[", a 3 MB result"] = [{"words": 600_000}] * ROUNDS
    for label, calls in workloads.items():
        added = added_ms(direct, [peer, *ours.values()], calls)
        kept = added[peer]
        for name, client in ours.items():
            own = max(added[client], 0.001)
            row = Row(f"MCP {revision} {name}{label}", f"{own:.2f} ms", "", True, f"FastMCP {kept:.2f} ms", kept / own)
            path = f"MCP {name.partition(',')[0]}, added time"
            targeted = not label and "floor" not in name
            yield row._replace(target=f"{TARGET}×", met=kept / own >= TARGET, path=path) if targeted else row


def measure_revision(revision: str, peer: list[str], home: str) -> Iterator[Row]:
    env, peer_env = {"CALLWALL_HOME": home}, PEER_ENVIRONMENT | {"HOME": home}
    setting = "legacy" if revision == HANDSHAKE else "auto"
    policy = Path(home, "policy.json")
    # Each rule covers every tool, which is the worst case, and none stops a call.
    policy.write_text(json.dumps([rule | {"verdict": "audit"} for rule in make_rules(100, every_tool=True)]))

    with ExitStack() as stack:

        def piped(command: list[str], env: dict[str, str]) -> Client:
            return stack.enter_context(over_stdio(pinned(command, SUBJECT_CORE), env, revision))

        theirs = piped([*peer, setting, "-", *SERVER], peer_env)
        proxy = piped([*CALLWALL, "mcp", "--policy", str(policy), "--name", "bench", "--", *SERVER], env)
        ours = {"over stdio": proxy, "over stdio, the floor": piped([*FLOOR, "-", *SERVER], peer_env)}
        yield from compare(revision, piped(SERVER, {}), theirs, ours)

    with ExitStack() as stack:

        def listening(command: Callable[[str], list[str]], env: dict[str, str]) -> int:
            port = free_port()
            stack.enter_context(serving(command(str(port)), port, env))
            return port

        def callwall(*words: str) -> str:
            return subprocess.run([*CALLWALL, *words], env=env, capture_output=True, text=True, check=True).stdout

        server = listening(lambda port: [*SERVER, port], {})
        url = f"http://127.0.0.1:{server}/mcp"
        theirs = over_http(listening(lambda port: [*peer, setting, port, url], peer_env), revision)
        callwall("mcp", "add", "bench", url)
        key = callwall("key", "add", "bench").strip()
        gateway = listening(lambda port: [*CALLWALL, "serve", "--policy", str(policy), "--port", port], env)
        ours = {
            "over HTTP": over_http(gateway, revision, "/api/v1/firewall/mcp/bench", key),
            "over HTTP, combined": over_http(gateway, revision, "/api/v1/firewall/mcp", key, "bench.echo"),
            "over HTTP, the floor": over_http(listening(lambda port: [*FLOOR, port, url], peer_env), revision),
        }
        yield from compare(revision, over_http(server, revision), theirs, ours)


def measure() -> list[Row]:
    peer = [str(peer_environment("fastmcp", "fastmcp>=4.2,<4.3") / "bin" / "python"), *PROGRAMS]
    os.sched_setaffinity(0, {LOAD_CORE})
    rows: list[Row] = []
    for revision in (HANDSHAKE, STATELESS):
        with tempfile.TemporaryDirectory() as home:
            rows += measure_revision(revision, peer, home)
    return rows
