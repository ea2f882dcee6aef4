import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.hooked import CALLWALL, SHELL_TOOLS, Hooked
from tests.support.server import free_port, serve, wait_until

POLICY = {
    "rules": [
        {
            "label": "no deploys",
            "notes": "Ask Ada.",
            "when": {"arguments.command": {"runs": ["deploy"]}},
            "verdict": "deny",
        },
        {"label": "releases", "when": {"arguments.command": {"runs": ["release"]}}, "verdict": "pending_approval"},
        {"tool": "crm.wipe", "verdict": "deny"},
        {"when": {"arguments": {"contains": "@"}}, "verdict": "sanitize", "sanitize": {"presets": ["email"]}},
        {"when": {"arguments.command": {"writes": ["/srv"]}}, "verdict": "deny"},
    ]
}
every_agent = pytest.mark.parametrize("agent", SHELL_TOOLS)


@pytest.fixture
def hooked(tmp_path):
    return Hooked(tmp_path, POLICY)


def patched(code):
    """The hook, with something in it broken first."""
    return [sys.executable, "-c", f"{code}\nfrom callwall.cli import main\nmain()"]


def approval_id(reply):
    return re.search(r"approvals approve (\w+)", reply.reason)[1]


@every_agent
def test_verdicts(hooked, agent):
    assert hooked.call(agent, "ls") == (None, "", None)
    denied = hooked.call(agent, "ls && deploy")
    assert denied.decision == "deny"
    assert "Ask Ada" in denied.reason
    held = hooked.call(agent, "release")
    assert held.decision == ("ask" if agent in ("claude-code", "copilot") else "deny")
    assert (held.decision == "deny") == ("approvals approve" in held.reason)
    events = hooked.decisions()
    assert [event["verdict"] for event in events] == ["audit", "deny", "pending_approval"]
    assert {(event["agent"], event["run_id"], event["context"]["root"]) for event in events} == {
        (agent, "s1", str(hooked.project))
    }


@every_agent
def test_arguments_are_masked_but_commands_and_edits_are_held(hooked, agent):
    masked = hooked.call(agent, {"to": "ada@example.org", "n": 1}, tool="mcp__mail__create_draft")
    assert masked.arguments == {"to": "[redacted:email]", "n": 1}
    assert masked.decision == ("allow" if agent in ("codex", "cursor") else None)
    for tool, arguments in (
        (None, "echo ada@example.org"),
        ("Write", {"file_path": "a", "content": "ada@example.org"}),
    ):
        held = hooked.call(agent, arguments, tool=tool)
        assert held.decision in ("ask", "deny")
        assert held.arguments is None


@every_agent
def test_failures_block(hooked, agent):
    sound = hooked.payload(agent, "ls")
    crash = patched("import callwall.hooks.judging as j\nj.read_hook_call = None")
    late = patched(
        "import time, callwall.hooks.judging as j, callwall.hooks.client as u, callwall.hooks.process as p\n"
        "u.DECIDING_SECONDS, p._LAST_LOG_SECONDS = 0.05, 60\nj.answer_call = lambda *_: time.sleep(600)"
    )
    failures = {
        "not usable JSON": hooked.send(agent, b"\xff garbage"),
        "no `tool_input`": hooked.send(agent, {}),
        "is repeated": hooked.send(agent, json.dumps(sound).encode()[:-1] + b', "x": 1, "x": 2}'),
        "no option `--polcy`": hooked.send(agent, sound, "--polcy"),
        "cannot be reached": hooked.send(agent, sound, "--server", f"http://127.0.0.1:{free_port()}", "--key", "k"),
        "internal error": hooked.send(agent, sound, program=crash),
        "no decision came": hooked.send(agent, sound, program=late),
    }
    hooked.policy.write_text("rules: [{verdict: alow}]")
    failures["alow"] = hooked.send(agent, sound)
    logged = [event["reason"] for event in hooked.decisions() if event["guard"] == "hook_failure"]
    assert all(any(cause in reason for reason in logged) for cause in failures)
    for cause, reply in failures.items():
        assert reply.decision == "deny"
        assert cause in reply.reason


def test_a_locked_store_blocks(hooked):
    hooked.call("codex", "ls")
    with closing(sqlite3.connect(hooked.state / "callwall.db")) as database:
        database.execute("BEGIN EXCLUSIVE")
        started = {agent: hooked.start(agent, hooked.payload(agent, "ls")) for agent in SHELL_TOOLS}
        replies = [hooked.finish(agent, process) for agent, process in started.items()]
    assert all(reply.decision == "deny" and "could not judge" in reply.reason for reply in replies)


@pytest.mark.parametrize(
    "command", [[*CALLWALL, "hook", "emacs"], [*patched("import sys\nsys.modules['msgspec'] = None"), "hook", "codex"]]
)
def test_with_no_protocol_status_two_blocks(hooked, command):
    done = subprocess.run(command, input=b"{}", env=hooked.env, capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"callwall blocked this call" in done.stderr


def test_twenty_at_once_on_a_new_store(hooked):
    started = [hooked.start("codex", hooked.payload("codex", f"echo {number}")) for number in range(20)]
    assert [hooked.finish("codex", process) for process in started] == [(None, "", None)] * 20
    assert {event["arguments"]["command"] for event in hooked.decisions()} == {f"echo {number}" for number in range(20)}
    hooked.cli("audit", "verify")


def test_an_approved_call_goes_ahead_once(hooked):
    held = hooked.call("claude-code", "release", "--on-hold", "deny")
    hooked.cli("approvals", "approve", approval_id(held))
    assert hooked.call("claude-code", "release", "--on-hold=deny").decision is None
    assert hooked.call("claude-code", "release", "--on-hold=deny").decision == "deny"


@pytest.mark.parametrize(("action", "decision"), [("approve", None), ("reject", "deny")])
def test_waiting_for_a_reviewer(hooked, action, decision):
    hold = approval_id(hooked.call("gemini", "release", "--on-hold", "wait", "--wait", "0"))
    waiting = hooked.start("gemini", hooked.payload("gemini", "release"), "--on-hold", "wait", "--wait", "200")
    wait_until(lambda: len(hooked.decisions()) == 2, 120)
    assert waiting.poll() is None
    hooked.cli("approvals", action, hold)
    reply = hooked.finish("gemini", waiting)
    assert reply.decision == decision
    assert "holding" not in reply.reason


def test_a_server_judges_and_logs(hooked, tmp_path):
    with serve(tmp_path / "server", POLICY) as server:
        hooked.env["CALLWALL_KEY"] = server.key()
        commands = ["ls", "deploy", "release", "callwall key add mine"]
        replies = [hooked.call("claude-code", command, "--server", server.url) for command in commands]
        assert [reply.decision for reply in replies] == [None, "deny", "ask", "deny"]
        events = [event for event in server.events() if event["kind"] == "decision"]
        assert [event["verdict"] for event in events] == ["audit", "deny", "pending_approval", "deny"]
        hooked.env["CALLWALL_KEY"] = "cwk_revoked"
        assert hooked.call("claude-code", "ls", "--server", server.url).decision == "deny"


def test_cursors_other_events(hooked):
    def send(event, *options, **fields):
        payload = {"hook_event_name": event, "cwd": "", "workspace_roots": [str(hooked.project)], **fields}
        return hooked.send("cursor", b"\xef\xbb\xbf" + json.dumps(payload).encode(), *options).decision

    assert send("beforeShellExecution", command="release") == "ask"
    assert send("beforeMCPExecution", tool_name="wipe", tool_input="{}", mcp_server_name="crm", command="npx") == "deny"
    assert send("beforeMCPExecution", tool_name="send", tool_input='{"to": "ada@example.org"}') == "deny"
    assert send("beforeReadFile", file_path=str(hooked.state / "secret"), content="") == "deny"
    assert send("preToolUse", tool_name="MCP:run", tool_input={"command": "deploy"}) == "deny"
    assert send("preToolUse", "--mcp-apart", tool_name="MCP:run", tool_input={"command": "deploy"}) is None


def test_geminis_mcp_names_and_directory(hooked):
    payload = hooked.payload("gemini", {}, "mcp_crm_wipe") | {
        "mcp_context": {"server_name": "crm", "tool_name": "wipe"}
    }
    assert hooked.send("gemini", payload).decision == "deny"
    assert hooked.call("gemini", {"command": "rm x", "dir_path": "/srv"}).decision == "deny"


@pytest.mark.parametrize(("caller", "decision"), [("cursor", "deny"), ("copilot", "ask")])
def test_others_who_run_claude_codes_hook_get_their_own_answer(hooked, caller, decision):
    process = hooked.start("claude-code", hooked.payload(caller, "release"))
    assert hooked.finish(caller, process).decision == decision


def test_the_hook_loads_nothing_heavy(hooked):
    hooked.call("codex", "ls")
    hooked.call("codex", "ls")
    process = hooked.start(
        "codex", hooked.payload("codex", "ls"), program=[sys.executable, "-Ximporttime", *CALLWALL[1:]]
    )
    with process:
        loaded = {line.rpartition("|")[2].strip() for line in process.stderr.read().decode().splitlines()}
    assert "tree_sitter" in loaded
    assert not loaded & {
        "click",
        "rich",
        "asyncio",
        "yaml",
        "aiohttp",
        "cryptography",
        "sqlglot",
        "importlib.resources",
    }


def test_a_failure_is_logged(hooked):
    hooked.send("codex", b"garbage")
    hooked.policy.write_text("rules: [{verdict: dney}]")
    assert hooked.call("codex", "ls").decision == "deny"
    logged = sorted((event["tool"] or "", event["verdict"], event["guard"]) for event in hooked.decisions())
    assert logged == [("", "deny", "hook_failure"), ("Bash", "deny", "hook_failure")]


def test_the_reviewer_sees_the_command_that_will_run_and_the_log_keeps_no_secret(tmp_path):
    hooked, secret = Hooked(tmp_path, {"rules": []}), "AKIA" + "J7QW2ZP4XN6RT3LM"
    command = f"$UPLOADER --data {secret}"
    hold = approval_id(hooked.call("claude-code", command, "--on-hold", "deny"))
    assert command in hooked.cli("approvals", "show", hold)
    hooked.cli("approvals", "approve", hold)
    assert hooked.call("claude-code", command, "--on-hold", "deny") == (None, "", None)
    assert [event["verdict"] for event in hooked.decisions()] == ["pending_approval", "allow"]
    assert secret not in hooked.cli("audit", "export")


def test_what_a_rule_masks_stays_out_of_the_log_and_the_log_has_the_answer_that_was_given(hooked):
    replies = [
        hooked.call("claude-code", "echo jane@example.org"),
        hooked.call("claude-code", {"jane@example.org": "to@"}, tool="WebSearch"),
    ]
    assert [reply.decision for reply in replies] == ["ask", "deny"]
    assert [event["verdict"] for event in hooked.decisions()] == ["pending_approval", "deny"]
    assert "jane@" not in hooked.cli("audit", "export")


def test_a_model_is_told_to_correct_its_malformed_arguments(hooked):
    reply = hooked.send("copilot", hooked.payload("copilot", {}, "search") | {"toolArgs": '{"query": '})
    assert reply.decision == "deny" and "Correct them" in reply.reason and "fix the firewall" not in reply.reason
