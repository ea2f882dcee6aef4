"""How time grows when arguments, runs and the log are ten times as large, and memory over a million calls."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.api import callwall_serving, load
from benchmarks.guards import result_of
from benchmarks.harness import Row, resident_mb
from benchmarks.large_log import EVENTS, build, large_home, opened
from benchmarks.workload import make_rules
from callwall import Firewall, Policy
from callwall.analysis import recent
from callwall.enforcement.evaluation import Evaluation
from callwall.ids import DEFAULT_WORKSPACE

# Timing noise, and caches that the larger input no longer fits.
LINEAR = 12
CALLS = 1_000_000
HISTORY_RULES = [
    {"verdict": "cap_cost", "cap_cost_cents": 10**8},
    {"verdict": "deny", "total": {"path": "arguments.amount", "over": 10**12, "window_seconds": 3600}},
    {"verdict": "deny", "sequence": {"steps": [{"match": "pay", "min_count": 10**6}]}},
]
READING_RULES = [
    {"tool": "bash", "when": {"arguments.command": {"runs": ["rm -r"]}}, "verdict": "deny"},
    {"tool": "sql", "when": {"arguments.query": {"sql_kind": ["ddl"]}}, "verdict": "deny"},
    {"when": {"arguments.rows[*].n": {"gt": 10**6}}, "verdict": "deny"},
    {"when": {"arguments": {"regex": "forbidden-[0-9]+"}}, "verdict": "deny"},
]
SHAPES: dict[str, Callable[[int], tuple[str, dict[str, object]]]] = {
    "text, 0.5 to 5 MB": lambda scale: ("note", {"text": "The parcel left on Monday. " * 18_500 * scale}),
    "objects, 10,000 to 100,000": lambda scale: ("load", {"rows": [{"n": n, "s": "a"} for n in range(10_000 * scale)]}),
    "shell, 100 to 1,000 lines": lambda scale: ("bash", {"command": "grep -n a b.txt | wc -l\n" * 100 * scale}),
    "SQL, 100 to 1,000 terms": lambda scale: ("sql", {"query": f"SELECT {'a + 1, ' * 100 * scale}b FROM t"}),
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def growth_row(name: str, small: float, large: float) -> Row:
    ratio = large / small
    return Row(
        f"ten times the {name}",
        f"{small * 1000:,.1f} to {large * 1000:,.1f} ms: {ratio:.1f}×",
        "linear",
        ratio <= LINEAR,
        path="ten times the input, run or log, at worst",
        margin=1 / ratio,
    )


def argument_rows() -> list[Row]:
    policy, rows = Policy.from_dict(READING_RULES), []
    for name, shape in SHAPES.items():
        times = []
        # The small call is timed first: once `malloc` has freed a large one, it spares only the small its page faults.
        for call in map(shape, (1, 10)):
            if policy.evaluate(*call).verdict != "audit":
                raise AssertionError(f"{name}: the call was not read whole")
            times.append(min(seconds(lambda call=call: policy.evaluate(*call)) for _ in range(5)))
        rows.append(growth_row(f"arguments: {name}", *times))
    return rows


def result_row() -> Row:
    policy = Policy.from_dict([])
    calls = [result_of("The parcel left on Monday. " * 18_500 * scale) for scale in (1, 10)]
    times = [min(seconds(lambda call=call: Evaluation(policy, call)) for _ in range(5)) for call in calls]
    return growth_row("result: text, 0.5 to 5 MB, with what its run learns", *times)


def run_length_row() -> Row:
    firewall = Firewall(Policy.from_dict(HISTORY_RULES))

    def run(length: int) -> None:
        for _ in range(length):
            firewall.enforce("pay", {"amount": 5}, run_id=f"run of {length}", cost_cents=1)

    run(10)
    return growth_row(
        "run: 2,000 to 20,000 library calls, three history rules",
        seconds(lambda: run(2000)),
        seconds(lambda: run(20_000)),
    )


def log_length(home: Path) -> int:
    with opened(home) as store:
        return recent.log_length(store, DEFAULT_WORKSPACE)


def verify_seconds(home: Path, events: int) -> float:
    """Scaled to that many events, which the log has within a few percent."""
    command, env = [sys.executable, "-m", "callwall", "audit", "verify"], {"CALLWALL_HOME": str(home)}
    return (
        seconds(lambda: subprocess.run(command, env=env, check=True, capture_output=True)) * events / log_length(home)
    )


def server_rows() -> list[Row]:
    call = {"tool": "tool-SERIAL", "run_id": "run-SERIAL", "cost_cents": 1, "arguments": {"note": "note SERIAL"}}
    result = call | {"stage": "result", "cost_cents": 0, "result": {"email": "uSERIAL@shop.example"}}
    with tempfile.TemporaryDirectory() as small, large_home() as home:
        build(Path(small), EVENTS // 10)
        verifying = verify_seconds(Path(small), EVENTS // 10), verify_seconds(home, EVENTS)
        with callwall_serving({"rules": make_rules(100) + HISTORY_RULES[:1]}, home) as server:
            calls, memory, before = 0, [], log_length(home)
            for goal in (CALLS // 10, CALLS):
                while calls < goal:
                    calls += (answered := load(server.url, [call, call, call, result], server.key, seconds=3)[1])
                    if not answered:
                        raise AssertionError("the server does not answer")
                memory.append(resident_mb(server.pid))
            if log_length(home) < before + CALLS:
                raise AssertionError("the calls were not logged")
    early, late = memory
    name = f"server's memory, {CALLS // 10:,} to {CALLS:,} calls with new tools, runs and values"
    return [
        Row(name, f"{early:.0f} to {late:.0f} MB", "flat, under 150 MB", late < min(150, early * 1.15), path=name),
        growth_row("log: `audit verify`, 100,000 to 1,000,000 events", *verifying),
    ]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as home:
        os.environ["CALLWALL_HOME"] = home
        return [*argument_rows(), result_row(), run_length_row(), *server_rows()]
