import sys
from types import SimpleNamespace

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    LocalShellTool,
    RunConfig,
    Runner,
    RunState,
    ShellTool,
    function_tool,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall
from openai.types.responses.response_output_item import LocalShellCall

from callwall import Firewall
from callwall.engine.decision import MASKED_NOTICE
from callwall.integrations.openai_agents import GuardedAgent, guard_tools
from tests.support.credentials import card, grouped
from tests.support.frameworks import logged, review, verdicts

UNTRACED = RunConfig(tracing_disabled=True)
MCP_SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def refund(amount: float, note: str = "") -> str:
    return f"refunded {amount} {note}"

server.run()
"""


def scripted(*turns):
    """Each turn is a list of arguments, one for each call."""
    calls = [
        [function_call("refund", a, call_id=f"c{t}{n}") for n, a in enumerate(turn)] for t, turn in enumerate(turns)
    ]
    return ScriptedModel([*calls, [assistant_message("Done.")]])


@pytest.fixture(params=["agent", "tools"])
def build(request, firewall, ran):
    def build(*turns, on_hold="ask", **options):
        @function_tool(**options)
        def refund(amount: float, note: str = "") -> str:
            ran.append((amount, note))
            return "refunded"

        if request.param == "agent":
            return GuardedAgent("desk", model=scripted(*turns), tools=[refund], firewall=firewall, on_hold=on_hold)
        return Agent("desk", model=scripted(*turns), tools=guard_tools(firewall, [refund], on_hold=on_hold))

    return build


async def run(agent, given="Go on."):
    return await Runner.run(agent, given, run_config=UNTRACED)


def outputs(result):
    assert result.final_output == "Done."
    return [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]


async def test_one_call_is_denied_and_one_masked_and_the_agent_goes_on(build, ran):
    denied, masked = outputs(await run(build([{"amount": "9000"}, {"amount": 5, "note": f"card {card()}"}])))
    assert denied.startswith("firewall deny: rule `too much`")
    assert (masked, ran) == (f"refunded\n\n{MASKED_NOTICE}", [(5, "card [REDACTED]")])
    assert sorted(verdicts()) == ["deny", "sanitize"]


async def test_the_models_own_text_is_judged(build, ran):
    [output] = outputs(await run(build(['{"amount": 9000, "amount": 5}'])))
    assert ("repeated" in output, ran) == (True, [])


@pytest.mark.parametrize("approved", [True, False])
async def test_a_hold_is_an_interruption_that_survives_being_saved(build, firewall, ran, approved):
    agent = build([{"amount": 600}])
    paused = await run(agent)
    assert (len(paused.interruptions), verdicts(), ran) == (1, ["pending_approval"], [])
    state = await RunState.from_string(agent, paused.to_state().to_string())
    (state.approve if approved else state.reject)(state.get_interruptions()[0])
    outputs(await run(agent, state))
    assert ran == [(600, "")] * approved
    assert verdicts().count("allow") == approved
    assert firewall.client.hold(logged()[0].approval_id).state == ("used" if approved else "rejected")


async def test_always_approve_releases_no_hold(build, ran, firewall):
    firewall.wait = 0
    agent = build([{"amount": 5}], [{"amount": 600}], needs_approval=True)
    state = (await run(agent)).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    assert outputs(await run(agent, state))[1].startswith("firewall_approval_pending")
    assert ran == [(5, "")]


async def test_the_tools_own_approval_still_applies(build, ran):
    async def always(context, arguments, call_id):
        return True

    assert (len((await run(build([{"amount": 5}], needs_approval=always))).interruptions), ran) == (1, [])


async def test_a_hold_can_wait_for_a_reviewer_instead(build, ran):
    review(approve=True)
    assert outputs(await run(build([{"amount": 600}], on_hold="wait"))) == ["refunded"]


async def test_the_tools_of_an_mcp_server_are_guarded(firewall):
    params = {"command": sys.executable, "args": ["-c", MCP_SERVER], "env": {}}
    async with MCPServerStdio(params, name="shop", client_session_timeout_seconds=120) as server:
        model = scripted([{"amount": "9000"}, {"amount": 600, "note": grouped(card())}])
        agent = GuardedAgent("desk", model=model, mcp_servers=[server], firewall=firewall).clone()
        state = (await run(agent)).to_state()
        state.approve(state.get_interruptions()[0])
        denied, approved = outputs(await run(agent, state))
    assert denied.startswith("firewall deny")
    assert "refunded 600.0 [REDACTED]" in approved
    assert {event.skill for event in logged()} == {"shop"}


def test_a_tool_that_cannot_be_guarded_is_refused(firewall):
    with pytest.raises(TypeError, match="ComputerTool"):
        guard_tools(firewall, [ComputerTool(computer=lambda run_context: None)])


def test_a_shell_that_the_provider_runs_is_left_as_it_is(firewall):
    hosted = ShellTool(environment={"type": "container_auto"})
    assert guard_tools(firewall, [hosted])[0] is hosted


WITH_APPROVAL = ["shell", "apply_patch", "custom"]
BY_WORD = [
    {"stage": "call", "verdict": verdict, "when": {"arguments": {"contains": word}}}
    for word, verdict in (("forbidden", "deny"), ("risky", "pending_approval"))
]


def executor_tool(kind, record, **options):
    """Its executor only records the text that it is given."""
    if kind == "shell":
        return ShellTool(executor=lambda request: record(request.data.action.commands[0]), **options)
    if kind == "local_shell":
        return LocalShellTool(executor=lambda request: record(request.data.action.command[0]))
    if kind == "custom":
        return CustomTool("note", "Takes a note.", lambda context, text: record(text), **options)
    return ApplyPatchTool(SimpleNamespace(create_file=lambda operation: record(operation.diff)), **options)


def executor_call(kind, text, call_id):
    item = {"id": call_id, "call_id": call_id, "status": "completed"}
    if kind == "shell":
        return ResponseFunctionShellToolCall(type="shell_call", action={"commands": [text]}, **item)
    if kind == "local_shell":
        return LocalShellCall(type="local_shell_call", action={"type": "exec", "command": [text], "env": {}}, **item)
    if kind == "custom":
        return ResponseCustomToolCall(type="custom_tool_call", name="note", input=text, **item)
    return {"type": "apply_patch_call", "operation": {"type": "create_file", "path": "a", "diff": text}, **item}


@pytest.fixture
def build_with(ran):
    def record(text):
        ran.append(text)
        return "ran"

    def build(kind, *texts, wait=0, **options):
        turns = [[executor_call(kind, text, f"c{number}")] for number, text in enumerate(texts)]
        model = ScriptedModel([*turns, [assistant_message("Done.")]])
        tools = [executor_tool(kind, record, **options)]
        return GuardedAgent("coder", model=model, tools=tools, firewall=Firewall(BY_WORD, wait=wait))

    return build


@pytest.mark.parametrize("kind", [*WITH_APPROVAL, "local_shell"])
async def test_a_tool_without_guardrails_is_judged_at_its_executor(build_with, ran, kind):
    agent = build_with(kind, "forbidden", f"pay {card()}", "plain")
    agent.on_hold = "wait"
    denied, with_card, plain = outputs(await run(agent))
    assert denied.startswith("firewall deny") and plain == "ran"
    if kind == "custom":
        assert (with_card, ran) == (f"ran\n\n{MASKED_NOTICE}", ["pay [REDACTED]", "plain"])
    else:  # a command or an edit is never run masked
        assert "cannot be rewritten safely" in with_card and ran == ["plain"]


@pytest.mark.parametrize("kind", WITH_APPROVAL)
@pytest.mark.parametrize(("answer", "runs"), [("approve", 1), ("reject", 0), ("always", 0)])
async def test_its_hold_is_an_interruption(build_with, ran, kind, answer, runs):
    agent = build_with(kind, "risky")
    state = await RunState.from_string(agent, (await run(agent)).to_state().to_string())
    [held] = state.get_interruptions()
    if answer == "reject":
        state.reject(held)
    else:
        state.approve(held, always_approve=answer == "always")
    outputs(await run(agent, state))
    assert ran == ["risky"] * runs


@pytest.mark.parametrize("kind", WITH_APPROVAL)
async def test_code_that_approves_everything_releases_no_hold(build_with, ran, kind):
    agent = build_with(kind, "risky", "plain", needs_approval=True, on_approval=lambda context, item: {"approve": True})
    assert outputs(await run(agent))[0].startswith("firewall_approval_pending")
    assert ran == ["plain"]


async def test_a_local_shell_waits_for_a_reviewer(build_with, ran):
    agent = build_with("local_shell", "risky", wait=60)
    review(approve=True)
    assert (outputs(await run(agent)), ran) == (["ran"], ["risky"])
