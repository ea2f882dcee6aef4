"""The installed hook under the `coding` template, log included, beside an idle interpreter and cc-safety-net's hook."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.coding import PEER, peer_package
from benchmarks.harness import SUBJECT_CORE, Row

TARGET = 2
ROUNDS = 40
CALLS = {
    "a shell command": ("Bash", {"command": "cd src && npm test 2>&1 | tail -20 > /tmp/test.log"}, False),
    "a denied command": ("Bash", {"command": "tar czf /tmp/keys.tgz ~/.ssh"}, True),
    "a file read": ("Read", {"file_path": "src/main.py"}, False),
    "a 100 KB file write": (
        "Write",
        {"file_path": "src/table.py", "content": "rows.append((1, 'one'))\n" * 4200},
        False,
    ),
}


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": scratch, "CALLWALL_HOME": f"{scratch}/state"}
        install = [sys.executable, "-m", "callwall", "hook", "install", "claude-code"]
        subprocess.run(install, env=env, cwd=project, check=True, capture_output=True)
        settings = json.loads((project / ".claude" / "settings.json").read_text())
        hook = shlex.split(settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].partition(" || ")[0])
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {SUBJECT_CORE})  # for all that is started, the resident process too
        try:
            return _rows(hook, project, env)
        finally:
            os.sched_setaffinity(0, cores)


def _rows(hook: list[str], project: Path, env: dict[str, str]) -> list[Row]:
    def medians(name: str, *others: tuple[list[str], dict[str, str]]) -> list[float]:
        """In milliseconds: of the hook, and of each other command, taking turns."""
        tool, arguments, denied = CALLS[name]
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(project)}
        payload = json.dumps({**event, "tool_name": tool, "tool_input": arguments}).encode()
        rounds = [[_run(*each, payload, project) for each in ((hook, env), *others)] for _ in range(ROUNDS)]
        for (_, output), *_ in rounds:
            if (b"callwall denied" in output) != denied or (not denied and json.loads(output)):
                raise RuntimeError(f"the hook answered {name} with {output!r}")
        return [statistics.median(seconds for seconds, _ in runs) * 1000 for runs in zip(*rounds, strict=True)]

    rows, bare = [], ([sys.executable, "-c", "pass"], env)
    for name in CALLS:
        ours, idle = medians(name, bare)
        figure, peer = f"{ours:.0f} ms, {ours / idle:.1f}× the peer", f"`python -c pass` {idle:.0f} ms"
        row = Row(f"hook, {name}", figure, f"within {TARGET}×", ours <= TARGET * idle, peer)
        rows.append(row._replace(path="hook, whole process", margin=idle / ours))
    rival = [
        shutil.which("node") or "node",
        str(peer_package() / "dist" / "bin" / f"{PEER}.js"),
        "hook",
        "--claude-code",
    ]
    ours, theirs, cold, idle = medians("a shell command", (rival, env), (hook, env | {"CALLWALL_RESIDENT": "0"}), bare)
    name, peer = "hook, beside another guard's", f"{PEER} {theirs:.0f} ms"
    figure = f"{cold:.0f} ms, {cold / idle:.1f}x the peer"
    return [
        *rows,
        Row(name, f"{ours:.0f} ms", "2×", theirs >= 2 * ours, peer, theirs / ours, name),
        Row(
            "hook, with no resident process", figure, "within 10x", cold <= 10 * idle, f"python -c pass: {idle:.1f} ms"
        ),
    ]


def _run(command: list[str], env: dict[str, str], given: bytes, project: Path) -> tuple[float, bytes]:
    start = time.perf_counter()
    done = subprocess.run(command, input=given, env=env, cwd=project, capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout
