"""Hooks, the library and the MCP proxy inside get their decisions from outside, and nothing more."""

import json
import shlex
import sys

import pytest

from tests.support.laptops import company_in
from tests.support.sandbox import CALLWALL
from tests.support.server import serve

SHELL = shlex.join(CALLWALL)
HOLD = {"extends": "coding", "rules": [{"tool": "refund", "verdict": "pending_approval"}]}


def asking(box, tool, arguments, *options):
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(box.project)}
    payload = json.dumps(event | {"tool_name": tool, "tool_input": arguments})
    hook = ["hook", "claude-code", "--home", box.state, "--on-hold", "deny", *options]
    return f"echo {shlex.quote(payload)} | {SHELL} {shlex.join(map(str, hook))}"


def verdicts(output):
    answers = (json.loads(line).get("hookSpecificOutput", {}) for line in output.splitlines())
    return [answer.get("permissionDecision") for answer in answers]


def test_a_hook_is_judged_by_the_sandboxs_policy_which_its_own_can_only_tighten(box):
    box.write({".env": "", "loose.yaml": "shadow_mode: true", "tight.yaml": "rules: [{tool: Read, verdict: deny}]"})
    box.env["CALLWALL_RESIDENT"] = "1"
    script = [
        asking(box, "Read", {"file_path": "a"}, "--policy", box.state / "coding.yaml"),
        asking(box, "Read", {"file_path": ".env"}, "--policy", "loose.yaml"),
        "until ls /run/callwall-hooks/*.sock >/dev/null; do sleep 0.1; done",
        asking(box, "Read", {"file_path": "a"}, "--policy", "tight.yaml"),
        "ln -s $PWD/.env /tmp/made-inside",
        asking(box, "Read", {"file_path": "/tmp/made-inside"}),
        asking(box, "Bash", {"command": "echo > .claude/settings.json"}),
    ]
    assert verdicts(box.run("\n".join(script)).stdout) == [None, "deny", "deny", "deny", "deny"]
    assert [event["verdict"] for event in box.events()] == ["audit", "deny", "deny", "deny", "deny"]
    assert "0 would be decided differently" in box.outside(f"{SHELL} init -t coding ~/c.yaml; {SHELL} replay ~/c.yaml")


def test_a_hold_is_approved_outside_and_not_inside(box):
    script = f"{asking(box, 'refund', {})}; read hold; {SHELL} approvals approve $hold >&2; " + "; ".join(
        [asking(box, "refund", {}), asking(box, "refund", {}, "--on-hold", "wait", "--wait", 60)]
    )
    with box.start(script, *box.policy(HOLD)) as running:
        assert verdicts(running.stdout.readline()) == ["deny"]
        hold = box.events()[0]["approval_id"]
        print(hold, file=running.stdin, flush=True)
        assert verdicts(running.stdout.readline()) == ["deny"]
        box.outside(f"{SHELL} approvals approve {hold}")
        assert verdicts(running.stdout.readline()) == [None]


def test_the_channel_has_no_other_route_and_looks_at_no_file(box):
    program = """
from callwall.enforcement.client.sandboxed import SandboxedClient
ask = SandboxedClient(None).request
call = {"tool": "Read", "arguments": {"file_path": "a"}, "place": {"cwd": "/srv"}, "agent": "other"}
routes = ("/approvals/x/callback", "/evaluate_plan", "/mcp/../x/review", "/device/hold")
print(*(ask("POST", each)[0] for each in routes), *(ask("POST", "/evaluate", each)[0] for each in (["a"], call)))
print(ask("POST", "/evaluate", {"tool": "a", "agent": "other", "at": "2001-01-01T00:00:00Z"})[0])
"""
    assert box.run([sys.executable, "-c", program], "--agent", "one").stdout == "400 400 400 400 400 428\n200\n"
    assert [event["agent"] for event in box.events()] == ["one"]


def test_the_library_keeps_its_own_rules_and_masks(box):
    program = """
from callwall import Blocked, Firewall
rules = [{"tool": "own", "verdict": "deny"}, {"tool": "say", "verdict": "sanitize", "sanitize": {"custom": ["blue"]}}]
firewall = Firewall({"rules": rules}, wait=0)
for name in ("own", "refund", "say"):
    try:
        print(firewall.guard(lambda text: text, name=name)("blue"))
    except Blocked as error:
        print(type(error).__name__)
"""
    done = box.run([sys.executable, "-c", program], *box.policy(HOLD))
    assert done.stdout.split() == ["Blocked", "ApprovalPending", "[redacted:custom]"], done.stderr
    assert [event["tool"] for event in box.events() if event["stage"] == "mcp"] == ["own", "refund", "say"]


SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "drop")]
    result = {"tools": tools} if request["method"] == "tools/list" else {"content": []}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.parametrize("remote", [False, True])
def test_the_stdio_mcp_proxy(box, remote):
    policy = {"rules": [{"tool": "db.drop", "verdict": "deny"}]}
    proxy = [*CALLWALL, "mcp", "--name", "db", "--", sys.executable, "-c", SERVER]

    def session(*options):
        with box.start(proxy, *options) as running:
            for method, params in (("tools/list", {}), *(("tools/call", {"name": n}) for n in ("read", "drop"))):
                request = {"jsonrpc": "2.0", "id": json.dumps(params), "method": method, "params": params}
                print(json.dumps(request), file=running.stdin, flush=True)
                yield json.loads(running.stdout.readline())["result"]

    if remote:
        with serve(box.directory / "server", policy) as server:
            box.env["CALLWALL_KEY"] = server.key()
            listed, read, dropped = session("--server", server.url)
    else:
        listed, read, dropped = session(*box.policy(policy))
    assert [tool["name"] for tool in listed["tools"]] == ["read"]
    assert (read.get("isError"), dropped.get("isError")) == (None, True)


def test_on_a_joined_machine_the_mounts_are_the_servers_and_the_project_only_tightens(box):
    def reads(verdict, name):
        return {"when": {"effects.reads": {"path_in": [name]}}, "verdict": verdict}

    wide = {"when": {"effects.writes": {"path_in": ["~"]}}, "verdict": "allow"}
    own = json.dumps({"rules": [wide, reads("allow", "a"), reads("deny", "b")]})
    box.write({"a": "", "b": "", "c": "", ".callwall.yaml": own})
    with company_in(box.directory) as company:
        company.policy(reads("deny", "a"))
        box.env["CALLWALL_HOME"] = company.laptop().store.home
        denied = [f"{asking(box, 'Read', {'file_path': name})} | grep deny" for name in "abc"]
        scripts = ["cat a", "cat b", "touch ~/d", "rm .callwall.yaml", "cat c", *denied]
        assert box.succeeding(scripts) == ["cat c", *denied[:2]]
