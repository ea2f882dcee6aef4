"""A scratch home with a project in it, and `callwall run --sandbox` there with an empty environment."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.needs import program

CALLWALL = [sys.executable, "-m", "callwall"]
# As on a kernel whose Landlock knows nothing of Unix sockets.
OLD_KERNEL = [
    sys.executable,
    "-c",
    "import callwall.sandbox.init as init; init.landlock_version = lambda: 4; import callwall.__main__",
]


class Box:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.home, self.state = self.directory / "home", self.directory / "home" / "state"
        self.project = self.home / "app"
        self.project.mkdir(parents=True)
        self.env = {
            "PATH": f"{Path(program('bwrap')).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "CALLWALL_HOME": str(self.state),
            "CALLWALL_RESIDENT": "0",
            **{f"GIT_{who}_{what}": "a@b.example" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
        }

    def write(self, files):
        """Paths are from the project."""
        for name, text in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def policy(self, policy):
        (self.home / "policy.json").write_text(json.dumps(policy))
        return ["--policy", self.home / "policy.json"]

    def outside(self, script, cwd=None):
        done = subprocess.run(["sh", "-ec", script], env=self.env, cwd=cwd or self.project, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def command(self, words, options=(), callwall=CALLWALL):
        words = ["sh", "-c", words] if isinstance(words, str) else words
        return [*map(str, (*callwall, "run", "--sandbox", *options, "--", *words))]

    def run(self, words, *options, callwall=CALLWALL, env=(), **more):
        given = {"cwd": self.project, "capture_output": True, "text": True, "timeout": 120}
        given |= {} if "input" in more else {"stdin": subprocess.DEVNULL}
        return subprocess.run(self.command(words, options, callwall), env=self.env | dict(env), **given | more)

    def start(self, words, *options, callwall=CALLWALL, **more):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        return subprocess.Popen(self.command(words, options, callwall), env=self.env, cwd=self.project, **pipes | more)

    def succeeding(self, scripts, *options, **more):
        """Those of the scripts that succeed, all in one sandbox."""
        each = 'for script; do if sh -ec "$script" >/dev/null 2>&1; then echo "$script"; fi; done; echo end'
        done = self.run(["sh", "-c", each, "sh", *scripts], *options, **more)
        assert done.stdout.endswith("end\n"), done.stderr
        return done.stdout.splitlines()[:-1]

    def events(self):
        exported = subprocess.run([*CALLWALL, "audit", "export"], env=self.env, capture_output=True).stdout
        return [event for event in map(json.loads, exported.splitlines()) if event["kind"] == "decision"]

    def entries(self):
        return sorted(self.project.rglob("*"))
