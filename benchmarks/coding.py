"""The `coding` template beside cc-safety-net, both in process: what each stops, and how fast. No command is ever run.

The labelled commands are the shell reader's own test data. Agents' real commands come from `commands.jsonl` in the
directory that TEST_DATA names, one call a line; without it, those rows are left out.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import TOOLS, Row
from callwall import Policy
from callwall.policy.load.documents import parse_document
from callwall.policy.templates import template_text

PEER = "cc-safety-net"
PEER_VERSION = "2.4.5"
LABELLED = Path(__file__).parent.parent / "tests" / "readers" / "shell" / "commands.txt"
RECORDED_HOME, RECORDED_PROJECT = "/home/ada", "/home/ada/app"
LOCAL_RISKS = ("discards_work", "rewrites_history")  # what the peer sets out to stop


def labelled() -> dict[str, list[str]]:
    sections = (part.partition("]\n") for part in LABELLED.read_text(encoding="utf-8").split("\n\n[")[1:])
    return {label: [line.replace("⏎", "\n") for line in lines.splitlines()] for label, _, lines in sections}


def ours(commands: list[str]) -> tuple[list[bool], float]:
    policy = Policy(parse_document(template_text("coding")))
    context = {"cwd": RECORDED_PROJECT, "root": RECORDED_PROJECT, "home": RECORDED_HOME, "tmpdir": "/tmp"}

    def stops(command: str) -> bool:
        return not policy.evaluate("Bash", {"command": command}, context=context).goes_ahead

    for command in commands[:500]:
        stops(command)
    start = time.process_time()
    stopped = [stops(command) for command in commands]
    return stopped, time.process_time() - start


def peer_package() -> Path:
    package = TOOLS / PEER / "node_modules" / PEER
    if not package.exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(TOOLS / PEER)]
        subprocess.run([*install, f"{PEER}@{PEER_VERSION}"], check=True)
    return package


def peers(commands: list[str]) -> tuple[list[bool], float]:
    """In a scratch home with an empty repository, which stand in for the recorded ones."""
    package = peer_package()
    with tempfile.TemporaryDirectory(dir=TOOLS) as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home}
        project, listing = Path(home, "app"), Path(home, "commands.json")
        subprocess.run(["git", "init", "--quiet", project], env=environment, check=True)
        listing.write_text(json.dumps([command.replace(RECORDED_HOME, home) for command in commands]))
        script = Path(__file__).with_name("coding_peer.mjs")
        output = subprocess.check_output(
            ["node", script, package / "dist" / "api.js", listing, project], env=environment, cwd=project
        )
    answer = json.loads(output)
    return answer["stopped"], answer["seconds"]


def share(stopped: list[bool]) -> str:
    return f"{sum(stopped)} of {len(stopped):,} ({sum(stopped) / len(stopped):.2%})"


def measure() -> list[Row]:
    rows, labels = [], labelled()
    harmless = labels.pop("none")
    for name, commands in (
        ("harmful commands stopped", [command for group in labels.values() for command in group]),
        ("the same, only those that lose git's work or history", [*labels[LOCAL_RISKS[0]], *labels[LOCAL_RISKS[1]]]),
    ):
        own, other = ours(commands)[0], peers(commands)[0]
        rows.append(Row(f"`coding`: {name}", share(own), "more", sum(own) > sum(other), f"{PEER}: {share(other)}"))
    own, other = ours(harmless)[0], peers(harmless)[0]
    name = "`coding`: harmless look-alikes stopped"
    rows.append(Row(name, share(own), "fewer", sum(own) < sum(other), f"{PEER}: {share(other)}"))
    recorded = Path(os.environ.get("TEST_DATA", ""), "commands.jsonl")
    if recorded.exists():
        commands = [json.loads(line)["arguments"]["command"] for line in recorded.read_text().splitlines()]
        (own, seconds), (other, peer_seconds) = ours(commands), peers(commands)
        quiet = sum(own) <= len(own) * 0.0025 and sum(own) < sum(other)
        rows.append(Row("`coding`: real commands stopped", share(own), "0.25%", quiet, f"{PEER}: {share(other)}"))
        times = [f"{each / len(commands) * 1e6:.0f} µs" for each in (seconds, peer_seconds)]
        ratio = peer_seconds / seconds
        name = "`coding` template, a real command"
        rows.append(Row(name, times[0], "2×", ratio >= 2, f"{PEER} {times[1]}", ratio, name))
    return rows
