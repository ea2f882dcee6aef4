"""The callers of the stored home. Version 0.1.0 wrote it through these very calls, with /srv/app for the directory."""

import json
import subprocess
import sys
from pathlib import Path

STORED = Path(__file__).parent / "home_0_1_0"

_LIBRARY = """
import json, pathlib, sys
from callwall import ApprovalPending, Blocked, Firewall

policy, tool, arguments, fields = json.loads(sys.argv[1])
firewall = Firewall(policy, agent=pathlib.Path(policy).stem + "-script", wait=0)
try:
    with firewall.run("library-run", customer="c-17"):
        firewall.enforce(tool, arguments, **fields)
    print("ran")
except ApprovalPending:
    print("held")
except Blocked:
    print("denied")
"""


class Callers:
    """Each makes one call, and says whether it `ran`, was `held` or was `denied`."""

    def __init__(self, server, key, policies):
        self._server, self._key, self._policies = server, key, policies

    def api(self, tool, arguments, **fields):
        fields = {"run_id": "api-run", "context": {"customer": "c-17"}, **fields}
        status = self._server.evaluate(self._key, tool, arguments, **fields).status_code
        return {200: "ran", 202: "held", 403: "denied"}[status]

    def library(self, tool, arguments, policy="policy.yaml", **fields):
        return self._python("-c", _LIBRARY, json.dumps([str(self._policies / policy), tool, arguments, fields]))

    def hook(self, tool, arguments, source=None):
        payload = {"session_id": "hook-run", "cwd": "/srv/app", "hook_event_name": "PreToolUse"}
        text = json.dumps(payload | {"tool_name": tool, "tool_input": arguments})
        source = source or ["--policy", self._policies / "policy.yaml"]
        answer = self._python("-m", "callwall", "hook", "claude-code", *source, "--on-hold", "deny", text=text)
        return "ran" if answer == "{}" else "held" if "firewall_approval_pending" in answer else "denied"

    def held_call(self, way, label):
        """The call behind a stored hold. `label` is the state in which the hold was stored."""
        transfer, release = {"to": label, "amount": 600}, {"command": f"make release NAME={label}"}
        return {
            "api": lambda: self.api("transfer", transfer),
            "api, MCP tool": lambda: self.api("mcp__bank__wire", transfer),
            "library": lambda: self.library("transfer", transfer),
            "library, path rule": lambda: self.library("write_file", {"path": f"srv/app/live/{label}"}, "paths.yaml"),
            "hook": lambda: self.hook("Bash", release),
            "hook, remote": lambda: self.hook("Bash", release, ["--server", self._server.url]),
        }[way]()

    def _python(self, *words, text=""):
        # A hold is bound to the caller's directory and home, so these must be the same on every machine.
        env = self._server.env | {"HOME": "/home/dev", "CALLWALL_KEY": self._key}
        done = subprocess.run([sys.executable, *words], input=text, env=env, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


WAYS = ["api", "api, MCP tool", "library", "library, path rule", "hook", "hook, remote"]
