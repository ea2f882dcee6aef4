"""A scratch home and project in which hooks run as their agents would run them."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

CALLWALL = [sys.executable, "-m", "callwall"]
SHELL_TOOLS = {
    "claude-code": "Bash",
    "codex": "Bash",
    "cursor": "Shell",
    "gemini": "run_shell_command",
    "copilot": "bash",
}


class Reply(NamedTuple):
    decision: str | None
    reason: str
    arguments: dict | None


def read_reply(agent, output):
    """Only the fields that this agent looks at."""
    said = json.loads(output)
    inner = said.get("hookSpecificOutput", {})
    if agent == "cursor":
        return Reply(said.get("permission"), said.get("user_message", ""), said.get("updated_input"))
    if agent == "gemini":
        return Reply(said.get("decision"), said.get("reason", ""), inner.get("tool_input"))
    if agent == "copilot":
        return Reply(said.get("permissionDecision"), said.get("permissionDecisionReason", ""), said.get("modifiedArgs"))
    assert not inner or inner["hookEventName"] == "PreToolUse"
    return Reply(inner.get("permissionDecision"), inner.get("permissionDecisionReason", ""), inner.get("updatedInput"))


class Hooked:
    def __init__(self, directory, policy):
        self.home, self.project, self.state = directory / "home", directory / "project", directory / "state"
        self.home.mkdir()
        self.project.mkdir()
        self.policy = self.project / "policy.yaml"
        self.policy.write_text(policy if isinstance(policy, str) else json.dumps(policy))
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "CALLWALL_HOME": str(self.state)}

    def payload(self, agent, arguments, tool=None):
        tool, cwd = tool or SHELL_TOOLS[agent], str(self.project)
        arguments = {"command": arguments} if isinstance(arguments, str) else arguments
        if agent == "copilot":
            return {"sessionId": "s1", "cwd": cwd, "toolName": tool, "toolArgs": json.dumps(arguments)}
        call = {"tool_name": tool, "tool_input": arguments}
        if agent == "cursor":
            return {"conversation_id": "s1", "hook_event_name": "preToolUse", "workspace_roots": [cwd], **call}
        event = "BeforeTool" if agent == "gemini" else "PreToolUse"
        return {"session_id": "s1", "cwd": cwd, "hook_event_name": event, **call}

    def start(self, agent, payload, *options, program=CALLWALL):
        source = [] if "--server" in options else ["--policy", self.policy]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*program, "hook", agent, *source, *options], env=self.env, cwd=self.home, **pipes)
        process.stdin.write(payload if isinstance(payload, bytes) else json.dumps(payload).encode())
        process.stdin.close()
        return process

    def finish(self, agent, process):
        with process:
            output, errors = process.stdout.read(), process.stderr.read()
        assert process.returncode == 0, errors
        return read_reply(agent, output)

    def send(self, agent, payload, *options, **more):
        return self.finish(agent, self.start(agent, payload, *options, **more))

    def call(self, agent, arguments, *options, tool=None):
        return self.send(agent, self.payload(agent, arguments, tool), *options)

    def cli(self, *words, status=0):
        command = [sys.executable, "-P", "-m", "callwall", *map(str, words)]
        done = subprocess.run(command, env=self.env, cwd=self.project, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def decisions(self):
        events = map(json.loads, self.cli("audit", "export").splitlines())
        return [event for event in events if event["kind"] == "decision"]
