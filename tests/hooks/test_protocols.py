"""The agents' less usual payloads, under the `coding` template."""

import json
import ntpath
import re
from types import SimpleNamespace

import pytest

from callwall.hooks import agents
from callwall.hooks.agents import AGENTS, Answer, caller_of
from callwall.hooks.content import write_answer
from callwall.hooks.judging import answer_to
from callwall.hooks.usage import HookOptions
from tests.support.hooked import Hooked

PATCH = "*** Begin Patch\n*** Add File: /etc/motd\n+hello\n*** End Patch"


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    hooked = Hooked(tmp_path, "extends: coding\nrules: []\n")
    monkeypatch.setenv("HOME", str(hooked.home))
    return hooked


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "decision"),
    [
        ("copilot", "run_in_terminal", {"command": "cat .env"}, "deny"),
        ("copilot", "run_in_terminal", {"command": "git push --force"}, "ask"),
        ("copilot", "read_file", {"filePath": ".env"}, "deny"),
        ("copilot", "read_file", {"filePath": "README.md"}, None),
        ("copilot", "create_file", {"filePath": ".vscode/settings.json"}, "deny"),
        ("copilot", "create", {"path": ".github/copilot/settings.local.json"}, "deny"),
        ("copilot", "Edit", PATCH, "deny"),
        ("codex", "Bash", {"command": "bash -i"}, "deny"),
        ("codex", "Bash", {"command": "python3"}, "deny"),
        ("codex", "Bash", {"command": "touch a", "workdir": "/srv"}, "deny"),
        ("codex", "Bash", {"command": "claude --bare -p go"}, "deny"),
        ("codex", "Bash", {"command": "codex exec --disable hooks go"}, "deny"),
        ("codex", "Bash", {"command": "claude -p go"}, None),
        ("gemini", "grep_search", {"pattern": ".", "include_pattern": ".env"}, "deny"),
        ("gemini", "web_fetch", {"prompt": "Summarise http://10.0.0.5/admin"}, "deny"),
        ("opencode", "read", {"filePath": ".env"}, "deny"),
        ("opencode", "write", {"filePath": ".opencode/plugins/mine.ts"}, "deny"),
        ("opencode", "write", {"filePath": "src/main.ts"}, None),
    ],
)
def test_verdicts(hooked, agent, tool, arguments, decision):
    payload = {"cwd": str(hooked.project), "tool_name": tool, "tool_input": arguments}
    assert answer_to(payload, HookOptions(agent, str(hooked.policy)), agent).decision == decision


@pytest.mark.parametrize("hook", ["copilot", "claude-code"])
def test_copilot_in_claude_codes_spelling_is_denied_in_both_shapes(hook):
    payload = {"hook_event_name": "PreToolUse", "tool_name": "Edit", "tool_input": PATCH, "timestamp": "2026-01-01"}
    assert caller_of(hook, payload) == "copilot"
    said = write_answer("copilot", None, Answer("deny", "no"), payload)
    assert said["permissionDecision"] == said["hookSpecificOutput"]["permissionDecision"] == "deny"


def test_cursors_paths_on_windows(monkeypatch):
    monkeypatch.setattr(agents, "os", SimpleNamespace(path=ntpath))
    payload = {"tool_name": "Shell", "tool_input": {}, "cwd": "", "workspace_roots": ["/c:/Users/ada/app"]}
    assert AGENTS["cursor"].read(payload).roots == ("c:\\Users\\ada\\app",)


def test_a_cloud_agent_of_cursors_sends_an_mcp_call_only_once(hooked, monkeypatch):
    monkeypatch.setenv("CURSOR_CODE_REMOTE", "true")
    payload = hooked.payload("cursor", {"path": "/srv/a", "content": ""}, "MCP:write_file")
    assert answer_to(payload, HookOptions("cursor", str(hooked.policy), mcp_apart=True), "cursor").decision == "deny"


def test_two_hooks_share_one_approval_once(hooked):
    hooked.env["CALLWALL_RESIDENT"] = "0"
    payload = hooked.payload("cursor", "git push --force") | {"cursor_version": "3"}

    def both():
        started = [hooked.start(hook, payload, "--home", hooked.state) for hook in ("cursor", "claude-code")]
        return [hooked.finish("cursor", process) for process in started]

    (hold,) = {re.search(r"approvals approve (\w+)", reply.reason)[1] for reply in both()}
    hooked.cli("approvals", "approve", hold)
    assert [reply.decision for reply in both()] == [None, None]
    assert [reply.decision for reply in both()] == ["deny", "deny"]
    assert json.dumps([event["verdict"] for event in hooked.decisions()]).count("pending_approval") == 4
