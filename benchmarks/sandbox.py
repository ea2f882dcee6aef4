"""`callwall run --sandbox -- true` beside `srt` with the same rules, in a project of 50,000 files."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import TOOLS, Row
from callwall.policy.load.documents import load_document
from callwall.policy.templates import template_path

PEER, PEER_VERSION = "@anthropic-ai/sandbox-runtime", "0.0.84"
TARGET = 2
ROUNDS = 9
SECRET = "ultramarine"


def measure() -> list[Row]:
    peer, programs = _peer()
    keys = next(rule for rule in load_document(template_path("coding")).rules if rule.label == "keys stay unread")
    lists = {
        "one name pattern": ["~/.ssh", "**/.env"],
        # srt has no exceptions by name, and /proc is the sandbox's own in both.
        "the key files of `coding`": [each for each in keys.conditions[0].value if not each.startswith(("!", "/proc"))],
    }
    with tempfile.TemporaryDirectory() as home:
        project = _project(Path(home))
        env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": home}
        return [_row(name, denied, peer, project, env) for name, denied in lists.items()]


def _peer() -> tuple[Path, Path]:
    """The command, and a directory with the socat and ripgrep that it needs."""
    command, programs = TOOLS / "srt" / "node_modules" / ".bin" / "srt", TOOLS / "srt-programs"
    if not command.exists():
        install = ["npm", "install", "--silent", "--no-package-lock", "--prefix", str(TOOLS / "srt")]
        subprocess.run([*install, f"{PEER}@{PEER_VERSION}"], check=True)
    if not programs.exists() and not (shutil.which("socat") and shutil.which("rg")):
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", str(programs)]
        subprocess.run([*create, "socat", "ripgrep"], check=True)
    return command, programs / "bin"


def _project(home: Path) -> Path:
    project = home / "app"
    for number in range(2500):
        directory = project / f"package{number // 50}" / f"module{number % 50}"
        directory.mkdir(parents=True)
        for name in range(20):
            (directory / f"file{name}.ts").touch()
    (home / ".ssh").mkdir()
    for file in (home / ".ssh" / "id_ed25519", project / ".env", directory / ".env"):
        file.write_text(SECRET)
    return project


def _row(name: str, denied: list[str], peer: Path, project: Path, env: dict[str, str]) -> Row:
    policy, settings = project.parent / "policy.yaml", project.parent / "srt.json"
    rules = [{"effects.reads": {"path_in": denied}}, {"effects.writes": {"not_path_in": ["."]}}]
    policy.write_text(json.dumps({"rules": [{"when": when, "verdict": "deny"} for when in rules]}))
    files = {"denyRead": denied, "allowWrite": ["."], "denyWrite": []}
    settings.write_text(json.dumps({"filesystem": files, "network": {"allowedDomains": [], "deniedDomains": []}}))
    commands = (
        [str(Path(sys.executable).with_name("callwall")), "run", "--sandbox", "--policy", str(policy), "--"],
        [str(peer), "--settings", str(settings)],
    )

    def run(command: list[str]) -> tuple[float, str]:
        start = time.perf_counter()
        done = subprocess.run(command, env=env, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return time.perf_counter() - start, done.stdout.decode()

    (project.parent / "check.sh").write_text("cat .env package49/module49/.env ~/.ssh/id_ed25519; echo ran")
    for command in commands:
        if (said := run([*command, "sh", "../check.sh"])[1]) != "ran\n":
            raise RuntimeError(f"in {command[0]}, the check printed {said!r}")
    rounds = [[run([*command, "true"])[0] for command in commands] for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(each) * 1000 for each in zip(*rounds, strict=True))
    row = Row(f"sandbox's start, {name}", f"{ours:.0f} ms", f"{TARGET}×", theirs >= TARGET * ours)
    return row._replace(peer=f"srt {theirs:.0f} ms", ratio=theirs / ours, path="sandbox's start, 50,000 files")
