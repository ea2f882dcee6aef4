"""Rules on the tools that Codex's code calls, through a real server and the official SDK."""

import json

import pytest

from callwall import Policy
from tests.support.model_provider import Raw
from tests.support.model_wire import sse

RULES = [
    {"label": "refunds", "tool": "shop.refund", "when": {"arguments.amount": {"gt": 500}}, "verdict": "deny"},
    {"label": "keys", "when": {"effects.reads": {"path_in": ["**/.env"]}}, "verdict": "deny"},
    {"label": "pushes", "tool": "exec_command", "when": {"arguments.cmd": {"runs": ["git push"]}}, "verdict": "deny"},
    {"label": "outside", "when": {"effects.writes": {"not_path_in": ["."]}}, "verdict": "deny"},
]
PATCH = "*** Begin Patch\n*** Add File: %s\n+x\n*** End Patch"
SCRIPTS = {
    "const r = await tools.exec_command({cmd: 'git status'}); text(r.output)": None,
    "text('cat .env; git push'); await tools.write_stdin({session_id: load('s'), chars: ''})": None,
    f"await tools.apply_patch(`{PATCH % 'a.txt'}`); await tools.mcp__shop__refund({{amount: 5}})": None,
    "await Promise.all(['a', '.env'].map(f => tools.exec_command({cmd: `cat ${f}`})))": "keys",
    "const sh = cmd => tools.exec_command({cmd}); await sh('git ' + 'push')": "pushes",
    "await tools.exec_command({cmd: 'gc .env', shell: 'pwsh'})": "keys",
    "await tools.mcp__shop__refund({amount: 30 * 20})": "refunds",
    "await tools.mcp__shop__refund({amount: load('n')})": "refunds",
    f"await tools.apply_patch(`{PATCH % '/etc/a'}`)": "outside",
    "await tools.exec_command({cmd: 'touch a', workdir: '/etc'})": "outside",
    "await tools.exec_command({cmd: load('c')})": "keys",
}


def reply(script, stream):
    item = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec", "input": script}
    response = {"id": "resp_1", "object": "response", "model": "gpt-4o", "status": "completed", "output": [item]}
    if not stream:
        return Raw([json.dumps(response).encode()], headers={"content-type": "application/json"})
    at = {"output_index": 0}
    events = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", **at, "item": {**item, "input": ""}},
        {"type": "response.custom_tool_call_input.delta", **at, "item_id": "ctc_1", "delta": script},
        {"type": "response.output_item.done", **at, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return Raw([sse({**event, "sequence_number": number}, named=True) for number, event in enumerate(events)])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_rules_apply_to_the_calls_inside_a_script(agent, provider, stream):
    codex = agent(*RULES)
    for script, rule in SCRIPTS.items():
        provider.script(reply(script, stream))
        turn = codex.converse("responses", stream=stream).turn()
        assert [call.arguments["input"] for call in turn.calls] == ([] if rule else [script]), script
    assert [event.rule or None for event in codex.events(tool="exec")] == list(SCRIPTS.values())


@pytest.mark.parametrize("script", ["tools[load('t')]({amount: 900})", "eval(load('s'))", "tools.a({"])
def test_a_script_that_hides_its_calls_is_held_if_any_call_could_be_stopped(script):
    def judged(rules, **settings):
        return Policy.from_dict({"rules": rules, **settings}).evaluate("exec", {"input": script})

    assert judged([RULES[0]]).verdict == "pending_approval" and "refunds" not in judged([RULES[0]]).reason
    assert judged([], allowed_tools=["exec"]).verdict == "pending_approval"
    assert judged([{**RULES[0], "shadow": True}]).goes_ahead


def test_one_unknown_command_is_no_doubt_about_other_tools():
    script = "tools.exec_command({cmd: `ls ${load('d')}`})"
    assert Policy.from_dict([RULES[0]]).evaluate("exec", {"input": script}).goes_ahead
