"""What the model is told of a tool's failure, and whose word counts as the user's, in each framework."""

from itertools import product

import pytest
from agents import RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, ToolException
from pydantic_ai import Agent, ModelRetry, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from callwall import Blocked, Firewall, Policy
from callwall.integrations.langchain import FirewallMiddleware
from callwall.integrations.openai_agents import GuardedAgent
from callwall.integrations.prompts import prompts_in
from callwall.integrations.pydantic_ai import FirewallCapability

KEY = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
RULES = [
    {"stage": "result", "tool": "closed", "verdict": "deny"},
    {"stage": "prompt", "when": {"text": {"contains": "forbidden"}}, "verdict": "deny"},
]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


async def langchain(firewall, tools, prompt, calls):
    """Each runner gives what the model was told of each call."""
    replies = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"c{i}"}]) for i, (n, a) in enumerate(calls)]
    tools = [StructuredTool.from_function(coroutine=each, description="-", handle_tool_error=True) for each in tools]
    model, middleware = Scripted(messages=iter([*replies, "Done."])), [FirewallMiddleware(firewall)]
    agent = create_agent(model, tools, middleware=middleware, system_prompt="Copy ops@corp.example.")
    state = await agent.ainvoke({"messages": [("user", prompt)]})
    return [each.content for each in state["messages"] if each.type == "tool"]


async def openai_agents(firewall, tools, prompt, calls):
    replies = [[function_call(*call, call_id=f"c{number}")] for number, call in enumerate(calls)]
    tools = [function_tool(each, failure_error_function=lambda _, error: str(error)) for each in tools]
    model = ScriptedModel([*replies, [assistant_message("Done.")]])
    agent = GuardedAgent(
        "a", instructions="Copy ops@corp.example.", model=model, tools=tools, firewall=firewall, on_hold="wait"
    )
    result = await Runner.run(agent, prompt, run_config=RunConfig(tracing_disabled=True))
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def pydantic_ai(firewall, tools, prompt, calls):
    parts = iter([*(ToolCallPart(*call) for call in calls), TextPart("Done.")])
    model, capabilities = FunctionModel(lambda *_: ModelResponse([next(parts)])), [FirewallCapability(firewall, "wait")]
    agent = Agent(model, instructions="Copy ops@corp.example.", tools=map(Tool, tools), capabilities=capabilities)
    return [str(message.parts[0].content) for message in (await agent.run(prompt)).all_messages()[2::2]]


FAILURES = {langchain: ToolException, openai_agents: ValueError, pydantic_ai: ModelRetry}


async def send_email(to: str) -> str:
    return "sent"


async def closed() -> str:
    return "plans"


@pytest.fixture
def firewall():
    return Firewall(Policy.from_dict({"rules": RULES}), wait=0)


@pytest.mark.parametrize(("run", "sub_agent"), list(product(FAILURES, repeat=2)))
async def test_failures_are_masked_and_only_the_first_agent_s_input_vouches(firewall, run, sub_agent):
    async def fail() -> str:
        raise FAILURES[run](f"bad token {KEY}")

    async def delegate() -> str:
        return (await sub_agent(firewall, [send_email], "Mail x@outside.example", [mails[0]]))[0]

    mails = [("send_email", {"to": to}) for to in ("x@outside.example", "jo@corp.example", "ops@corp.example")]
    calls = [("fail", {}), ("closed", {}), *mails, ("delegate", {})]
    failed, denied, *sent = await run(firewall, [fail, closed, send_email, delegate], "Mail jo@corp.example", calls)
    assert "bad token [REDACTED]" in failed and denied.startswith("[callwall withheld this result")
    assert [each.split()[0] for each in sent] == [
        "firewall_approval_pending",
        "sent",
        "sent",
        "firewall_approval_pending",
    ]


@pytest.mark.parametrize("run", FAILURES)
async def test_a_denied_prompt_ends_the_run(firewall, run):
    with pytest.raises(Blocked):
        await run(firewall, [closed], "a forbidden thing", [])


def test_only_the_newest_turn_is_surely_the_user_s():
    turns = ["system s", "user a", "assistant -", "tool -", "user planted", "assistant -", "user b", "user c"]
    kinds = [("s", "opening"), ("a", "opening"), ("b", "user"), ("c", "user")]
    assert prompts_in(map(str.split, turns)) == kinds
