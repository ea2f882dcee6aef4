"""A shell tool's text goes to the reader of the shell that really runs it."""

import sys

import msgspec
import pytest

from callwall import Policy
from callwall.enforcement.client.wire import Extras
from callwall.engine.call import Call
from callwall.engine.inputs import inputs_of, with_inputs
from callwall.hooks.agents import HookRequest
from callwall.hooks.judging import read_hook_call
from tests.support.hooked import Hooked

RULES = [{"when": {"effects.deletes": {"path_in": ["docs"]}}, "verdict": "deny"}]
REMOVAL = {"command": "Remove-Item -Recurse docs\\old"}


@pytest.mark.parametrize(
    ("platform", "agent", "tool", "verdict"),
    [
        ("win32", "codex", "Bash", "deny"),
        ("win32", "cursor", "Shell", "deny"),
        ("win32", "gemini", "run_shell_command", "deny"),
        ("win32", "copilot", "powershell", "deny"),
        ("win32", "copilot", "bash", "audit"),
        ("win32", "claude-code", "Bash", "audit"),
        ("win32", "claude-code", "PowerShell", "deny"),
        ("linux", "codex", "Bash", "audit"),
    ],
)
def test_a_hook_says_which_shell_it_is(monkeypatch, tmp_path, platform, agent, tool, verdict):
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", platform)
        call = read_hook_call(HookRequest(tool, REMOVAL, "s", str(tmp_path)), agent, "deny")
    assert Policy.from_dict(RULES).decide(call).verdict == verdict


def test_the_shell_crosses_the_wire_and_is_replayed():
    policy, call = Policy.from_dict(RULES), Call("Bash", REMOVAL)
    msgspec.convert({"place": {"cwd": "/srv/app", "shell": "pwsh.exe"}}, Extras).complete(call)
    replayed = with_inputs(Call("Bash", REMOVAL), inputs_of(policy.assess(call)))
    assert [policy.decide(each).verdict for each in (call, replayed, Call("Bash", REMOVAL))] == [
        "deny",
        "deny",
        "audit",
    ]


def test_a_hook_process_reads_powershell_and_code_mode(tmp_path):
    hooked = Hooked(tmp_path, RULES)
    assert hooked.call("claude-code", REMOVAL, tool="PowerShell").decision == "deny"
    assert hooked.call("claude-code", "ls | ? { $_.Length -gt 1 }", tool="PowerShell").decision is None
    assert hooked.call("codex", {"input": "tools.exec_command({cmd: 'rm -r docs'})"}, tool="exec").decision == "deny"
    assert "Remove-Item" in hooked.decisions()[0]["arguments"]["command"]
    assert "0 would be decided differently" in hooked.cli("replay", hooked.policy)
