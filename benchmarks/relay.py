"""The relay beside LiteLLM's proxy with its tool guardrail: one core each, 100 rules, a mock provider. Needs `wrk`.

A request offers 10 tools. The reply is 200 characters of text and a call of seven arguments: 55 events, if streamed.
The long conversation grows by a call and a 10 kB result of source code each turn, up to 2 MB.
"""

import asyncio
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import requests

from benchmarks import relay_provider as provider
from benchmarks.api import Running, callwall_serving, load
from benchmarks.harness import LOAD_CORE, Row, free_port, peer_environment, resident_mb, serving
from benchmarks.provenance import sources
from benchmarks.workload import Data, make_rules

RULES = [*make_rules(99), {"label": "no wiping", "tool": provider.DENIED, "verdict": "deny"}]
# What is in flight at the end is not counted, so the slower peer needs the longer window.
LOAD_SECONDS, PEER_LOAD_SECONDS = 5, 20
STREAMS = 1000
TURNS, RESULT_BYTES = 200, 10_000
ROUNDS = 3
FIRST_TEXT, LONG = "added before the first text", "added time, turn 200 of 2 MB with 100 tools"
TARGETS = {
    "added time": 10,
    "added time, streamed": 20,
    FIRST_TEXT: 0,
    LONG: 5,
    "rate": 20,
    "rate, streamed": 60,
}
WITH_FLOOR = ("added time", LONG, "rate")
_PEER_KEY = "sk-benchmark-0123456789abcdef"
_ROUTE = "/v1/chat/completions"


class Target(NamedTuple):
    url: str
    key: str


def request(*, stream: bool, model: str = provider.USUAL_MODEL, tools: int = 10, turns: int = 1) -> Data:
    fields = {f"field{number}": {"type": "string", "description": "What it is for."} for number in range(5)}
    function = {"description": "Does one useful thing.", "parameters": {"type": "object", "properties": fields}}
    names = [provider.ALLOWED, *(f"tool_{number}" for number in range(1, tools))]
    line = 'def total(rows):\n    return sum(row["amount"] for row in rows)  # in cents\n'
    messages = [{"role": ("user", "assistant")[turn % 2], "content": line * 25} for turn in range(turns)]
    offered = [{"type": "function", "function": {"name": name, **function}} for name in names]
    return {"model": model, "stream": stream, "messages": messages, "tools": offered}


def conversation(number: int) -> list[Data]:
    """Its last 15 requests, each of which brings a result that is new."""
    text, messages = "".join(sources()), [{"role": "user", "content": f"Tidy up library {number}."}]
    for turn in range(TURNS):
        function = {"name": "read_file", "arguments": json.dumps({"path": f"part{turn}.py"})}
        call = {"id": f"call_{turn:020}", "type": "function", "function": function}
        result = text[turn * RESULT_BYTES : (turn + 1) * RESULT_BYTES]
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    usual = request(stream=False, tools=100)
    return [usual | {"messages": messages[: 2 * turn + 1]} for turn in range(TURNS - 14, TURNS + 1)]


@contextmanager
def relay_serving(upstream: str) -> Iterator[tuple[Target, Running]]:
    with callwall_serving({"rules": RULES}) as server:
        add_admin = [sys.executable, "-m", "callwall", "user", "add", "bench", "--role", "admin"]
        token = subprocess.check_output(add_admin, env={"CALLWALL_HOME": str(server.home)}, stderr=subprocess.DEVNULL)
        origin = f"http://{urlsplit(server.url).netloc}"
        requests.post(
            f"{origin}/api/workspace/firewall/upstreams",
            json={"name": "mock", "url": upstream, "credential": "made-up"},
            headers={"Authorization": f"Bearer {token.decode().strip()}"},
        ).raise_for_status()
        yield Target(f"{origin}/relay/mock{_ROUTE}", server.key), server


@contextmanager
def litellm_serving(upstream: str) -> Iterator[Target]:
    """Its rules cannot compare arguments, so it gets the easier task: names only."""
    program = peer_environment("litellm", "litellm[proxy]>=1.108,<1.109") / "bin" / "litellm"
    rules = [
        {
            "id": rule["label"],
            "tool_name": re.escape(rule.get("tool") or rule["tool_name_glob"]).replace(r"\*", ".*"),
            "decision": "deny" if rule["verdict"] == "deny" else "allow",
        }
        for rule in RULES
    ]
    guardrail = {"guardrail": "tool_permission", "mode": "post_call", "default_on": True, "rules": rules}
    guardrail |= {"default_action": "allow", "on_disallowed_action": "rewrite"}
    models = (provider.USUAL_MODEL, provider.DENIED_MODEL, provider.PAUSING_MODEL)
    route = {"api_base": f"{upstream}/v1", "api_key": "made-up"}
    config = {
        "model_list": [{"model_name": name, "litellm_params": {"model": f"openai/{name}", **route}} for name in models],
        "guardrails": [{"guardrail_name": "tools", "litellm_params": guardrail}],
        "general_settings": {"master_key": _PEER_KEY},
        "litellm_settings": {"telemetry": False},
    }
    with tempfile.TemporaryDirectory() as directory:
        port, file = free_port(), Path(directory, "config.yaml")
        file.write_text(json.dumps(config))
        env = {"HOME": directory, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
        env |= {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "LITELLM_LOCAL_BLOG_POSTS": "True"}
        command = [program, "--config", file, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
        with serving(command, port, env):
            yield Target(f"http://127.0.0.1:{port}{_ROUTE}", _PEER_KEY)


@contextmanager
def floor_serving(upstream: str) -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        with serving([sys.executable, "-m", "benchmarks.relay_floor", str(port), upstream], port, {"HOME": home}):
            yield Target(f"http://127.0.0.1:{port}{_ROUTE}", "none")


def check(target: Target) -> None:
    """The allowed call arrives, and the denied one does not."""
    for stream in (False, True):
        for model, arrives in ((provider.USUAL_MODEL, True), (provider.DENIED_MODEL, False)):
            headers = {"Authorization": f"Bearer {target.key}"}
            answer = requests.post(target.url, json=request(stream=stream, model=model), headers=headers)
            if not answer.ok or ("call_0_0" in answer.text) != arrives:
                raise AssertionError(f"{target.url} answered {answer.status_code}: {answer.text[:300]}")


def milliseconds(target: Target, bodies: list[bytes], *, first_text: bool = False) -> float:
    """The median time to the end of the answer, or to its first text, of requests made one after another."""
    address, times = urlsplit(target.url), []
    head = f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {target.key}\r\n"
    with socket.create_connection((address.hostname, address.port), 60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for body in bodies:
            message = f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            started, texted, received = time.perf_counter(), 0.0, b""
            connection.sendall(message)
            while not _is_whole(received):
                received += connection.recv(1 << 20) or sys.exit("the connection was closed")
                texted = texted or (b"I will" in received and time.perf_counter())
            if not texted:
                raise AssertionError(received[:300])
            times.append((texted if first_text else time.perf_counter()) - started)
    return statistics.median(times[len(times) // 5 :]) * 1000


def _is_whole(received: bytes) -> bool:
    head, ended, body = received.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return bool(ended) and (len(body) == int(length[1]) if length else body.endswith(b"\r\n0\r\n\r\n"))


def figure(name: str, target: Target, direct: Target, number: int) -> float:
    """One of `TARGETS`, in the round of that number."""
    count, seconds = (50, PEER_LOAD_SECONDS) if target.key == _PEER_KEY else (500, LOAD_SECONDS)

    def added(bodies: list[Data], first_text: bool = False) -> float:
        encoded = [json.dumps(body).encode() for body in bodies]
        through, without = (milliseconds(one, encoded, first_text=first_text) for one in (target, direct))
        return through - without

    if name.startswith("rate"):
        rate, _ = load(target.url, [request(stream="streamed" in name)], target.key, seconds)
        time.sleep(2)  # what was in flight must not take the core from the next in turn
        return rate
    if name == FIRST_TEXT:
        return added([request(stream=True, model=provider.PAUSING_MODEL)] * count, first_text=True)
    return added(conversation(number) if name == LONG else [request(stream="streamed" in name)] * count)


async def slow_streams(target: Target) -> None:
    body, open_now, most = request(stream=True, model=provider.SLOW_MODEL, turns=5), 0, 0

    async def one(session: aiohttp.ClientSession) -> None:
        nonlocal open_now, most
        async with session.post(target.url, json=body, headers={"Authorization": f"Bearer {target.key}"}) as answer:
            open_now += 1
            most = max(most, open_now)
            received = await answer.read()
            open_now -= 1
        if b"call_0_0" not in received or not received.endswith(b"[DONE]\n\n"):
            raise AssertionError(received[-300:])

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(one(session) for _ in range(STREAMS)))
    if most < STREAMS:
        raise AssertionError(f"only {most} streams were open at once")


def compare(name: str, ours: float, peer: float) -> Row:
    if name.startswith("rate"):
        ratio, own, theirs = ours / peer, f"{ours:,.0f}/s", f"{peer:,.1f}/s"
    else:
        ratio, own, theirs = peer / ours, f"{ours:.2f} ms", f"{peer:.1f} ms"
    target = TARGETS.get(name)
    row = Row(f"relay, {name}", own, "", True, f"LiteLLM {theirs}", ratio)
    return row._replace(target=f"{target}×", met=ratio >= target, path=row.name) if target else row


def measure() -> list[Row]:
    os.sched_setaffinity(0, {LOAD_CORE})
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(files, 65536), files))
    port = free_port()
    upstream = f"http://127.0.0.1:{port}"
    direct = Target(upstream + _ROUTE, "none")
    with ExitStack() as stack:
        stack.enter_context(serving([sys.executable, "-m", provider.__name__, str(port)], port, core=LOAD_CORE))
        peer, floor = stack.enter_context(litellm_serving(upstream)), stack.enter_context(floor_serving(upstream))
        own, server = stack.enter_context(relay_serving(upstream))
        check(peer)
        check(own)
        rows, answered = [], 0.0
        for name in TARGETS:
            targets = (peer, own, floor) if name in WITH_FLOOR else (peer, own)
            # In turns, since a shared machine's speed changes from second to second.
            rounds = [[figure(name, target, direct, number) for target in targets] for number in range(ROUNDS)]
            theirs, *others = map(max if name.startswith("rate") else min, zip(*rounds, strict=True))
            rows += (compare(*each, theirs) for each in zip((name, f"{name}, the floor"), others, strict=False))
            answered += LOAD_SECONDS * sum(each[1] for each in rounds) if name.startswith("rate") else 0
        if server.decisions_logged() < 2 * answered:
            raise AssertionError("some requests were answered without both stages in the log")
        resident = resident_mb(server.pid)
        asyncio.run(slow_streams(own))
        peak = resident_mb(server.pid, "VmHWM")
    return [
        *rows,
        Row("relay, memory after that load", f"{resident:.0f} MB", "150 MB", resident <= 150),
        Row(f"relay, peak memory, {STREAMS:,} slow streams", f"{peak:.0f} MB", "300 MB", peak <= 300),
    ]
