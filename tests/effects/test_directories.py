"""An argument that names a directory moves a call only if the tool surely takes it."""

import pytest

from callwall.engine.call import Call
from callwall.engine.inputs import inputs_of, with_inputs
from callwall.engine.policy import Policy
from callwall.hooks.agents import AGENTS
from callwall.hooks.judging import read_hook_call

PLACE = {"cwd": "/app", "home": "/home/me"}
GUARDED = {"path_in": ["/app", "/srv"]}
BY_EFFECTS = {"when": {"effects.writes": GUARDED}, "verdict": "deny", "on_doubt": "audit"}
POLICY = Policy.from_dict({"rules": [BY_EFFECTS], "tools": {"job": {"shell": "arguments.x", "cwd": "arguments.at"}}})
REMOVE = "rm notes.txt"


def denied(tool, arguments, **fields):
    return POLICY.evaluate(tool, arguments, context=PLACE, **fields).verdict == "deny"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Bash", {"command": REMOVE, "cwd": "/tmp"}),
        ("Bash", {"command": REMOVE, "env": {"DIR": "/tmp"}}),
        ("Bash", {"command": REMOVE, "cwd": "/tmp", "workdir": "/var"}),
        ("Bash", {"command": REMOVE, "cwd": [f"/tmp/{number}" for number in range(100)]}),
        ("bash", {"command": REMOVE, "workdir": "/tmp"}),  # opencode's has it, and Anthropic's has not
        ("shell", {"commands": [REMOVE], "workdir": "/tmp"}),
        ("exec_command", {"cmd": REMOVE, "WorkDir": "/tmp"}),
        ("exec_command", {"cmd": REMOVE, "workdir": "/srv", "cwd": "/tmp"}),
        ("run_shell_command", {"command": REMOVE, "directory": "/tmp"}),
        ("server.run_python", {"code": "import os; os.remove('a')", "cwd": "/tmp"}),
        ("job", {"x": REMOVE, "cwd": "/tmp"}),
    ],
)
def test_one_that_may_be_ignored_lowers_no_verdict(tool, arguments):
    assert denied(tool, arguments)


def test_it_may_be_heeded_too_and_ordinary_work_passes_either_way():
    elsewhere = {"context": {"cwd": "/work"}}
    assert POLICY.evaluate("Bash", {"command": REMOVE, "cwd": "/srv"}, **elsewhere).verdict == "deny"
    assert POLICY.evaluate("Bash", {"command": REMOVE, "cwd": "sub"}, **elsewhere).goes_ahead


def test_nor_does_it_get_round_self_protection_or_into_a_permit():
    edit = {"command": "echo {} > .claude/settings.json", "cwd": "/tmp/a/.."}
    assert Policy.from_dict([]).evaluate("Bash", edit, context=PLACE).guard == "self_protection"
    in_tmp = [{"when": {"effects.writes": {"path_in": ["/tmp"]}}, "verdict": "allow"}]
    policy = Policy.from_dict({"rules": in_tmp, "default_verdict": "deny"})
    assert not policy.evaluate("bash", {"command": "> a", "workdir": "/tmp"}, context=PLACE).goes_ahead


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("exec_command", {"cmd": REMOVE, "workdir": "/tmp"}),
        ("exec_command", {"cmd": REMOVE, "workdir": "/tmp", "shell": "pwsh"}),
        ("shell", {"command": ["rm", "notes.txt"], "workdir": "/tmp"}),
        ("local_shell", {"command": ["rm", "notes.txt"], "working_directory": "/tmp"}),
        ("run_shell_command", {"command": REMOVE, "dir_path": "/tmp"}),
        ("job", {"x": REMOVE, "at": "/tmp"}),
    ],
)
def test_one_that_the_catalog_or_the_policy_gives_moves_the_call(tool, arguments):
    assert not denied(tool, arguments)


@pytest.mark.parametrize(("tool", "name"), [("bash", "workdir"), ("server.run_command", "cwd")])
def test_so_does_one_in_the_schema_also_in_a_replay(tool, name):
    call = Call(tool, {"command": REMOVE, name: "/tmp"}, context=PLACE)
    assert POLICY.decide(call).verdict == "deny"
    call.schema = {"properties": {"command": {"type": "string"}, name: {"type": "string"}}}
    assert POLICY.decide(call).goes_ahead
    assert POLICY.decide(with_inputs(call, inputs_of(POLICY.assess(call)))).goes_ahead


@pytest.mark.parametrize(("declared", "verdict"), [({"cwd": {"type": "string"}}, "audit"), ({}, "deny")])
def test_a_replay_does_not_take_the_logged_part_of_a_schema_for_the_whole(declared, verdict):
    policy, call = Policy.from_dict([]), Call("server.run_command", {"command": "ls", "cwd": "/tmp", "timeout": "5"})
    call.schema = {"properties": {"command": {"type": "string"}, "timeout": {"type": "integer"}, **declared}}
    replayed = with_inputs(call, inputs_of(policy.assess(call)))
    assert policy.decide(call).verdict == policy.decide(replayed).verdict == verdict


@pytest.mark.parametrize("rule", [BY_EFFECTS, {"when": {"arguments.command": {"writes": ["/srv"]}}, "verdict": "deny"}])
@pytest.mark.parametrize(
    ("agent", "tool", "start", "directories", "verdict"),
    [
        ("claude-code", "mcp__box__run_command", "/srv", {"cwd": "/tmp"}, "deny"),
        ("claude-code", "mcp__box__run_command", "/tmp", {"cwd": "/srv"}, "deny"),
        ("claude-code", "mcp__box__run_command", "/tmp", {"cwd": "sub"}, "audit"),
        ("opencode", "bash", "/srv", {"workdir": "/tmp"}, "audit"),
        ("opencode", "bash", "/tmp", {"cwd": ".", "workdir": "/srv"}, "deny"),
    ],
)
def test_a_hook_knows_only_its_agents_own_tools(rule, agent, tool, start, directories, verdict):
    request = AGENTS[agent].read({"tool_name": tool, "tool_input": {"command": REMOVE, **directories}, "cwd": start})
    assert Policy.from_dict([rule]).decide(read_hook_call(request, agent, "deny")).verdict == verdict
