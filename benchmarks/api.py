"""The decision API beside OPA, one core each, 32 connections. Needs `wrk`, and `opa` on PATH or in .tools/opa/bin."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import requests

from benchmarks.harness import LOAD_CORE, TOOLS, Row, free_port, pinned, serving
from benchmarks.workload import Data, as_rego, make_calls, make_rules

SECONDS = 8
TARGETS = {100: 2, 1000: 7}
EVALUATE = "/api/v1/firewall/evaluate"

# `SERIAL` in a body becomes a number that no other request has.
_WRK_SCRIPT = """
local bodies, requests, sent, failed = {}, {}, 0, 0
local headers = {["Content-Type"] = "application/json", ["Authorization"] = "Bearer %(key)s"}
function init()
  for line in io.lines("%(bodies)s") do
    bodies[#bodies + 1] = line
    requests[#bodies] = not line:find("SERIAL") and wrk.format("POST", nil, headers, line)
  end
end
function request()
  sent = sent + 1
  local n = sent %% #bodies + 1
  return requests[n] or wrk.format("POST", nil, headers, (bodies[n]:gsub("SERIAL", os.time() .. "x" .. sent)))
end
"""


class Running(NamedTuple):
    url: str
    key: str
    pid: int
    home: Path

    def decisions_logged(self) -> int:
        with closing(sqlite3.connect(self.home / "callwall.db")) as database:
            return database.execute("SELECT count(*) FROM events WHERE kind = 'decision'").fetchone()[0]


@contextmanager
def callwall_serving(policy: Data, home: Path | None = None) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as directory:
        home, port, command = home or Path(directory), free_port(), [sys.executable, "-m", "callwall"]
        (home / "policy.json").write_text(json.dumps(policy))
        env = {"CALLWALL_HOME": str(home)}
        key = subprocess.check_output([*command, "key", "add", "bench"], env=env, stderr=subprocess.DEVNULL, text=True)
        words = ["serve", "--port", str(port), "--policy", home / "policy.json"]
        words += [f"--upstream={name}=http://127.0.0.1:{free_port()}" for name in ("openai", "anthropic", "gemini")]
        with serving([*command, *words], port, env) as process:
            requests.get(f"http://127.0.0.1:{port}/readyz", timeout=60).raise_for_status()
            yield Running(f"http://127.0.0.1:{port}{EVALUATE}", key.strip(), process.pid, home)


def load(url: str, bodies: list[Data], key: str = "none", seconds: int = SECONDS) -> tuple[float, int]:
    """Requests a second, and how many were answered."""
    with tempfile.TemporaryDirectory() as directory:
        listed, script = Path(directory, "bodies"), Path(directory, "load.lua")
        listed.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        script.write_text(_WRK_SCRIPT % {"key": key, "bodies": listed})
        report = subprocess.check_output(
            pinned(["wrk", "-t1", "-c32", f"-d{seconds}", "-s", script, url], LOAD_CORE), text=True
        )
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0]), int(re.findall(r"(\d+) requests in", report)[0])


def answers(url: str, bodies: list[Data], key: str = "none") -> list[tuple[str, str | None]]:
    with requests.Session() as session:
        replies = [session.post(url, json=body, headers={"Authorization": f"Bearer {key}"}).json() for body in bodies]
    return [(decision["verdict"], decision["rule"]) for decision in (reply.get("result", reply) for reply in replies)]


def opa_run(rules: list[Data], calls: list[Data]) -> tuple[float, list[tuple[str, str | None]]]:
    opa = shutil.which("opa", path=f"{TOOLS / 'opa' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if not opa:
        raise SystemExit("OPA is missing: micromamba create --prefix ./.tools/opa --channel conda-forge opa")
    with tempfile.TemporaryDirectory() as directory, Path(directory, "decisions.log").open("wb") as log:
        port, policy = free_port(), Path(directory, "policy.rego")
        policy.write_text(as_rego(rules))
        flags = ["--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}", "--log-level", "error"]
        with serving([opa, "run", *flags, "--set", "decision_logs.console=true", policy], port, output=log):
            url, bodies = f"http://127.0.0.1:{port}/v1/data/firewall/decision", [{"input": call} for call in calls]
            expected = answers(url, bodies)
            return load(url, bodies)[0], expected


def own_run(rules: list[Data], calls: list[Data]) -> tuple[float, list[tuple[str, str | None]]]:
    with callwall_serving({"rules": rules}) as server:
        given = answers(server.url, calls, server.key)
        rate, answered = load(server.url, calls, server.key)
        if server.decisions_logged() < answered + len(calls):
            raise AssertionError("some requests were answered without a logged decision")
    return rate, given


def measure() -> list[Row]:
    rows = []
    for count, target in TARGETS.items():
        rules, calls = make_rules(count), make_calls(count)
        # In turns, since a shared machine's speed changes from second to second.
        rates, given = zip(*(run(rules, calls) for run in (opa_run, own_run) * 2), strict=True)
        if given.count(given[0]) != len(given):
            raise AssertionError("callwall and OPA disagree")
        peer, ours = max(rates[::2]), max(rates[1::2])
        ratio, name = ours / peer, f"decision API, {count:,} rules"
        rows.append(Row(name, f"{ours:,.0f}/s", f"{target}×", ratio >= target, f"OPA {peer:,.0f}/s", ratio, name))
    return rows
