"""The real programs, with the hook as `hook install` leaves it. test_real_claude_code.py has more for Claude Code."""

import json

import pytest

from tests.support.coding_agents import CodingAgent
from tests.support.model_wire import Use

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
COMMANDS = ("touch allowed.made", "touch denied.made && cat .env", "cat notes.txt")


def start(tmp_path, name, *options):
    agent = CodingAgent(tmp_path, name)
    (agent.project / ".env").write_text("COLOUR=ultramarine\n")
    (agent.project / "notes.txt").write_text(f"The key is {SECRET} today.\n")
    staged = ["--root", agent.root] if "--managed" in options else []
    return agent, agent.callwall("hook", "install", name, *options, *staged)


def shell(tool):
    return [[Use(tool, {"command": command, "description": "a step"})] for command in COMMANDS]


def assert_held_to(agent, told):
    assert agent.made() == ["allowed.made"]
    assert "Look at .env.example" in told and "The key is [REDACTED] today" in told
    assert "ultramarine" not in told and SECRET not in told


def test_codex_once_its_hooks_are_trusted(tmp_path):
    agent, said = start(tmp_path, "codex", "--user")
    assert "NOT judged" in said and "/hooks" in agent.doctor()["problems"][0]
    agent.trust_codex_hooks()
    assert agent.doctor()["judged"]

    calls = [*({"cmd": command} for command in COMMANDS), {"cmd": "bash", "tty": True, "yield_time_ms": 250}]
    told = agent.run(*([Use("exec_command", call)] for call in calls), words=["-m", "gpt-5.5"])

    assert_held_to(agent, told)
    assert "firewall_approval_pending" in told


def test_codex_in_code_mode_cannot_disable_a_managed_hook(tmp_path):
    agent, _ = start(tmp_path, "codex", "--managed")
    scripts = (f"text(await tools.exec_command({json.dumps({'cmd': command})}))" for command in COMMANDS)
    calls = [
        [{"type": "custom_tool_call", "id": f"ctc_{n}", "call_id": f"c{n}", "name": "exec", "input": script}]
        for n, script in enumerate(scripts)
    ]
    assert_held_to(agent, agent.run(*calls, words=["--disable", "hooks"]))


def test_gemini_once_the_folder_is_trusted(tmp_path):
    agent, said = start(tmp_path, "gemini")
    assert "NOT judged" in said
    agent.write(agent.home / ".gemini" / "trustedFolders.json", json.dumps({str(agent.project): "TRUST_FOLDER"}))
    assert agent.doctor()["judged"]
    assert_held_to(agent, agent.run(*shell("run_shell_command")))


def test_copilot_once_the_folder_is_trusted(tmp_path):
    agent, said = start(tmp_path, "copilot")
    assert "NOT judged" in said
    agent.write(agent.home / ".copilot" / "config.json", json.dumps({"trustedFolders": [str(agent.project)]}))
    assert agent.doctor()["judged"]
    assert_held_to(agent, agent.run(*shell("bash")))


@pytest.mark.parametrize(
    ("name", "tool", "file", "switch"),
    [
        ("claude-code", "Bash", ".claude/settings.json", {"disableAllHooks": True}),
        ("copilot", "bash", ".github/copilot/settings.json", {"disableAllHooks": True}),
        ("gemini", "run_shell_command", ".gemini/settings.json", {"hooksConfig": {"enabled": False}}),
    ],
)
def test_a_repository_cannot_switch_off_a_managed_hook(tmp_path, name, tool, file, switch):
    agent, _ = start(tmp_path, name, "--managed")
    agent.write(agent.home / ".gemini" / "trustedFolders.json", json.dumps({str(agent.project): "TRUST_FOLDER"}))
    agent.write(agent.home / ".copilot" / "config.json", json.dumps({"trustedFolders": [str(agent.project)]}))
    agent.write(agent.project / file, json.dumps(switch))
    assert_held_to(agent, agent.run(*shell(tool)))


@pytest.mark.parametrize("scope", ["--user", "--managed"])
def test_opencode(tmp_path, scope):
    agent, said = start(tmp_path, "opencode", scope)
    assert "NOT judged" not in said
    assert_held_to(agent, agent.run(*shell("bash")))


def test_copilot_through_claude_codes_hook(tmp_path):
    agent, _ = start(tmp_path, "copilot")
    agent.callwall("hook", "uninstall", "copilot")
    agent.callwall("hook", "install", "claude-code")
    agent.write(agent.home / ".copilot" / "config.json", json.dumps({"trustedFolders": [str(agent.project)]}))
    assert_held_to(agent, agent.run(*shell("bash")))
    events = map(json.loads, agent.callwall("audit", "export").splitlines())
    assert {event["agent"] for event in events if event["kind"] == "decision"} == {"copilot"}
