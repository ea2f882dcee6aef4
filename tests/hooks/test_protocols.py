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
from callwall.hooks.process import judge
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
        ("codex", "Bash", {"command": "npx -y @anthropic-ai/claude-code@latest --bare"}, "deny"),
        ("codex", "Bash", {"command": "claude -p go"}, None),
        ("gemini", "run_shell_command", {"command": "rm .gemini/settings.json", "cwd": "/tmp"}, "deny"),
        ("gemini", "run_shell_command", {"command": "cat a", "directory": "sub", "dir_path": "sub"}, "deny"),
        ("gemini", "run_shell_command", {"command": "ls", "dir_path": "sub", "cwd": ""}, None),
        ("copilot", "bash", {"command": "rm -r .github", "workdir": "/tmp"}, "deny"),
        ("opencode", "bash", {"command": "ls", "workdir": "sub"}, None),
        ("opencode", "bash", {"command": "ls", "cwd": "."}, None),
        ("cursor", "MCP:bash", {"command": "ls", "directory": "sub"}, None),
        ("claude-code", "mcp__box__bash", {"command": "ls", "cwd": "sub"}, None),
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


@pytest.mark.parametrize("bulk", ["[" * 20_000 + "]" * 20_000, '{"a": 1, "a": 2}'], ids=["deep", "repeated"])
def test_input_that_cannot_be_read_is_refused_in_its_events_form(hooked, bulk):
    def said(agent, opening):
        replies = []
        data = f'{{"session_id": "s", "effort": {{"level": 1}}, {opening}: {bulk}}}'.encode()
        judge([agent, "--policy", str(hooked.policy)], lambda: data, lambda _, output: replies.append(output))
        return json.loads(*replies)

    result = '"hook_event_name": "PostToolUse", "tool_name": "mcp__a__b", "tool_input": {}, "tool_response"'
    assert "withheld" in said("claude-code", result)["hookSpecificOutput"]["updatedToolOutput"][0]["text"]
    assert said("codex", result)["decision"] == "block"
    assert said("codex", '"hook_event_name": "UserPromptSubmit", "prompt"')["decision"] == "block"
    call = '"tool_name": "a", "tool_input": {"hook_event_name": "postToolUse"}, "more"'
    assert said("cursor", call)["permission"] == "deny"
