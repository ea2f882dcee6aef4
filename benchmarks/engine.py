"""`Policy.evaluate` beside Cedar, in one process on one core, with every answer compared."""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import SUBJECT_CORE, Row, peer_environment
from benchmarks.workload import Data, as_cedar, make_calls, make_rules
from callwall import Policy
from callwall.policy.templates import template_names, template_text

TARGETS = {(100, False): 40, (1000, False): 150, (100, True): 20, (1000, True): 100}
EVERY_TOOL_TARGET = 10
TURNS = 5


def microseconds_each(judge: Callable[[Any, Any], Any], calls: list[tuple[Any, Any]], rounds: int) -> float:
    """The best round, for both sides alike."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        for first, second in calls:
            judge(first, second)
        times.append(time.perf_counter() - start)
    return min(times) / len(calls) * 1e6


def cedar_run(rules: list[Data], calls: list[Data]) -> tuple[Callable[[], float], list[str | None]]:
    """What times one round, and the answers."""
    import cedarpy

    policies, entities = cedarpy.PolicySet.from_str(as_cedar(rules)), cedarpy.Entities.from_json_str("[]")
    requests = [
        {
            "principal": 'Agent::"a"',
            "action": f'Action::"{call["tool"]}"',
            "resource": 'Tool::"t"',
            "context": {"tool": call["tool"], **call["arguments"]},
        }
        for call in calls
    ]
    answers = []
    for request in requests:
        matched = cedarpy.is_authorized(request, policies, entities).diagnostics.reasons
        answers.append(f"r{min(int(name.removeprefix('policy')) for name in matched)}" if matched else None)
    pairs = [(request, policies) for request in requests]
    return partial(microseconds_each, partial(cedarpy.is_authorized, entities=entities), pairs, 1), answers


def compare(count: int, every_tool: bool) -> list[Row]:
    rules, calls = make_rules(count, every_tool=every_tool), make_calls(count)
    time_peer, answers = cedar_run(rules, calls)
    pairs, rows = [(call["tool"], call["arguments"]) for call in calls], []
    policies = {on: Policy.from_dict({"rules": rules, "guards": on}) for on in (False, True) if on or not every_tool}
    if any([policy.evaluate(*pair).rule for pair in pairs] != answers for policy in policies.values()):
        raise AssertionError("callwall and Cedar disagree")
    # In turns, since a shared machine's speed changes from second to second.
    timers = [time_peer, *(partial(microseconds_each, policy.evaluate, pairs, 10) for policy in policies.values())]
    peer, *times = map(min, zip(*([timer() for timer in timers] for _ in range(TURNS)), strict=True))
    for guards, ours in zip(policies, times, strict=True):
        target = EVERY_TOOL_TARGET if every_tool else TARGETS[count, guards]
        name = f"`evaluate`, {count:,} {'`*` ' * every_tool}rules, guards {'on' if guards else 'off'}"
        ratio, path = peer / ours, "" if every_tool and count < 1000 else name
        rows.append(Row(name, f"{ours:.1f} µs", f"{target}×", ratio >= target, f"Cedar {peer:.0f} µs", ratio, path))
    return rows


def recorded_traffic(path: Path) -> list[Row]:
    from callwall.policy.load.documents import parse_document

    lines = [json.loads(line) for line in path.read_text().split("\n") if line]
    pairs, rows = [(line["tool"], line["arguments"]) for line in lines], []
    for name in template_names():
        policy = Policy(parse_document(template_text(name)))
        each = microseconds_each(lambda *call, judge=policy.evaluate: judge(*call, context={"cwd": "/app"}), pairs, 2)
        rows.append(Row(f"`evaluate`, {len(pairs):,} recorded calls, `{name}` template", f"{each:.0f} µs", "", True))
    return rows


def measure() -> list[Row]:
    sys.path += map(str, peer_environment("cedar", "cedarpy").glob("lib/*/site-packages"))
    os.sched_setaffinity(0, {SUBJECT_CORE})
    rows = [row for every_tool in (False, True) for count in (100, 1000) for row in compare(count, every_tool)]
    traffic = Path(os.environ.get("TEST_DATA", ""), "calls.jsonl")
    return rows + recorded_traffic(traffic) if traffic.exists() else rows
