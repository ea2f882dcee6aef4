"""Loading, lint and replay, through the command line as users run them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import SUBJECT_CORE, Row, pinned, resident_mb
from benchmarks.workload import make_calls, make_rules
from callwall.engine.policy import Policy
from callwall.policy.write.documents import yaml_text
from callwall.store import DEFAULT_WORKSPACE, now, open_store
from callwall.store.log.events import Event

EVENTS = 1_000_000
BATCH = 10_000


def run(*words: Any) -> tuple[float, float]:
    """Seconds and peak megabytes of one command, start-up included."""
    command = pinned([sys.executable, "-m", "callwall", *words], SUBJECT_CORE)
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                peak = resident_mb(process.pid, "VmHWM")
            except IndexError:  # it has just ended
                break
            time.sleep(0.01)
    if process.returncode > 1:
        raise RuntimeError(f"callwall {words[0]} failed")
    return time.perf_counter() - start, peak


def saved(directory: Path, rules: list[dict[str, Any]]) -> Path:
    path = directory / "policy.yaml"
    path.write_text(yaml_text({"rules": rules}))
    return path


def lint_rows(directory: Path) -> list[Row]:
    # Each rule is tighter than those after it, so none is hidden and every pair has to be weighed.
    ladder = [{"tool": "pay", "when": {"arguments.amount": {"gt": 1000 - n}}, "verdict": "deny"} for n in range(1000)]
    policies = {
        "rules": make_rules(1000),
        "`*` rules": make_rules(1000, every_tool=True),
        "ceilings on one tool": ladder,
    }
    rows = []
    for name, rules in policies.items():
        for options in ([], ["--strict"]):
            seconds, _ = run("lint", saved(directory, rules), *options)
            rows.append(Row(f"`{' '.join(['lint', *options])}`, 1,000 {name}", f"{seconds:.2f} s", "2 s", seconds <= 2))
    seconds, _ = run("check", saved(directory, make_rules(20_000)), "a")
    return [*rows, Row("`check`, loading 20,000 rules from YAML", f"{seconds:.1f} s", "", True)]


def fill_log(calls: list[dict[str, Any]], policy: Policy) -> None:
    decided = [(call["tool"], json.dumps(call["arguments"]), policy.evaluate(**call)) for call in calls]
    store, at, upcoming = open_store(), now() - EVENTS * 1000, cycle(decided)
    for first in range(0, EVENTS, BATCH):
        with store.write() as tx:
            chain = store.chain(tx, DEFAULT_WORKSPACE)
            for number, (tool, arguments, decision) in enumerate(islice(upcoming, BATCH), first):
                event = Event(at + number * 1000, "decision", "key", "bot", f"run-{number // 20}", "mcp", tool)
                event.verdict, event.reason, event.rule = decision.verdict, decision.reason, decision.rule or ""
                event.arguments, event.cause = arguments, decision.cause
                chain.append(event)
            chain.save()
    store.close()


def replay_rows(directory: Path) -> list[Row]:
    rules, calls = make_rules(100), make_calls(100)
    fill_log(calls, Policy.from_dict(rules[10:]))
    with open(directory / "calls.jsonl", "w") as file:
        file.writelines(islice(cycle(json.dumps(call) + "\n" for call in calls), EVENTS))
    policy = saved(directory, rules)
    _, small = run("replay", policy, "--last", EVENTS // 10)
    rows = []
    for name, words in (("the log", []), ("a file, `--json`", [directory / "calls.jsonl", "--json"])):
        seconds, peak = run("replay", policy, *words)
        rate = EVENTS / seconds
        rows.append(Row(f"`replay`, a million calls of {name}", f"{rate:,.0f} a second", "30,000", rate >= 30_000))
        if not words:
            memory = f"{small:.0f} / {peak:.0f} MB"
            rows.append(Row("`replay`, memory at 100,000 / a million events", memory, "flat", peak <= 1.2 * small))
    return rows


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, CALLWALL_HOME=f"{directory}/home"):
        os.environ.pop("CALLWALL_DATABASE_URL", None)
        return [*lint_rows(Path(directory)), *replay_rows(Path(directory))]
