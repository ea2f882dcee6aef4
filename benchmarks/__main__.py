"""`python -m benchmarks [NAME...]` runs the benchmarks, each in a process of its own, and prints one table.

`--publish` writes the last results of them all into docs/performance.md.
"""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import TOOLS, Row
from benchmarks.report import publish, table

NAMES = (
    "engine",
    "guards",
    "coding",
    "agentdojo",
    "agentdojo_relay",
    "provenance",
    "api",
    "relay",
    "mcp",
    "hook",
    "egress",
    "sandbox",
    "analysis",
    "console",
    "growth",
)
RESULTS = TOOLS / "results"


def results_file(name: str) -> Path:
    return RESULTS / f"{name}.json"


def read_rows(name: str) -> list[Row]:
    return [Row(*row) for row in json.loads(results_file(name).read_text())]


def main(words: list[str]) -> int:
    if words[:1] == ["--one"]:
        RESULTS.mkdir(parents=True, exist_ok=True)
        results_file(words[1]).write_text(json.dumps(import_module(f"benchmarks.{words[1]}").measure()))
        return 0
    if words == ["--publish"]:
        publish([row for name in NAMES for row in read_rows(name)])
        return 0
    if unknown := set(words) - set(NAMES):
        sys.exit(f"no benchmark is named {min(unknown)}; there are {', '.join(NAMES)}")
    rows = []
    for name in words or NAMES:
        print(f"measuring {name}", file=sys.stderr)
        failed = subprocess.run([sys.executable, "-m", "benchmarks", "--one", name]).returncode
        rows += [Row(name, "failed to run", "runs", False)] if failed else read_rows(name)
    print(table(rows))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
