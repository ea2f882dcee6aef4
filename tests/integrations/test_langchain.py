import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command

from callwall import Firewall
from callwall.engine.decision import MASKED_NOTICE
from callwall.integrations.langchain import FirewallMiddleware, guarded_tool_node
from tests.support.credentials import card
from tests.support.frameworks import POLICY, logged, review, verdicts
from tests.support.server import serve

THREAD = {"configurable": {"thread_id": "ticket-7"}}
START_MESSAGE = {"messages": [("user", "Go on.")]}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def build(kind, firewall, ran, *calls, checkpointer=None):
    @tool
    def refund(amount: float, note: str = "") -> str:
        """Refunds an order."""
        ran.append((amount, note))
        return "refunded"

    asked = AIMessage("", tool_calls=[{"name": "refund", "args": a, "id": f"c{n}"} for n, a in enumerate(calls)])
    model = ScriptedModel(messages=iter([asked, AIMessage("Done.")]))
    if kind == "agent":
        return create_agent(model, [refund], middleware=[FirewallMiddleware(firewall)], checkpointer=checkpointer)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", guarded_tool_node(firewall, [refund]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer)


@pytest.fixture(params=["agent", "graph"])
def kind(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda agent, *given: agent.invoke(*given)
    return lambda agent, *given: asyncio.run(agent.ainvoke(*given))


def tool_messages(state):
    assert state["messages"][-1].content == "Done."
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def answer(**decision):
    return Command(resume={"decisions": [decision]})


def test_one_call_is_denied_and_one_masked_and_the_agent_goes_on(kind, invoke, firewall, ran):
    agent = build(kind, firewall, ran, {"amount": "9000"}, {"amount": 5, "note": f"card {card()}"})
    with firewall.run("own-run"):
        denied, masked = tool_messages(invoke(agent, START_MESSAGE, THREAD))
    assert (denied.status, masked.status) == ("error", "success")
    assert denied.content.startswith("firewall deny: rule `too much`")
    assert ran == [(5, "card [REDACTED]")]
    assert masked.content.endswith(MASKED_NOTICE)
    assert {event.run_id for event in logged()} == {"own-run"}


def test_a_hold_interrupts_the_graph_and_an_approval_runs_the_call_once(kind, invoke, firewall, ran):
    agent = build(kind, firewall, ran, {"amount": 600}, checkpointer=InMemorySaver())
    [paused] = invoke(agent, START_MESSAGE, THREAD)["__interrupt__"]
    assert (paused.value["action_requests"][0]["args"], ran) == ({"amount": 600}, [])
    tool_messages(invoke(agent, answer(type="approve"), THREAD))
    assert ran == [(600, "")]
    assert (logged()[-1].approval_id, logged()[-1].run_id) == (paused.value["approval_id"], "ticket-7")
    assert verdicts().count("allow") == 1


@pytest.mark.parametrize("resume", [answer(type="reject", message="Ask billing."), Command(resume="yes")])
def test_any_other_answer_rejects(invoke, firewall, ran, resume):
    agent = build("agent", firewall, ran, {"amount": 600}, checkpointer=InMemorySaver())
    invoke(agent, START_MESSAGE, THREAD)
    [message] = tool_messages(invoke(agent, resume, THREAD))
    assert (message.status, ran) == ("error", [])
    assert "rejected" in message.content


def test_parallel_holds_each_get_their_own_answer(firewall, ran):
    agent = build("agent", firewall, ran, {"amount": 600}, {"amount": 5}, {"amount": 700}, checkpointer=InMemorySaver())
    paused = {
        i.value["action_requests"][0]["args"]["amount"]: i.id
        for i in agent.invoke(START_MESSAGE, THREAD)["__interrupt__"]
    }
    answers = {paused[600]: answer(type="reject").resume, paused[700]: answer(type="approve").resume}
    tool_messages(agent.invoke(Command(resume=answers), THREAD))
    assert ran == [(5, ""), (700, "")]


def test_without_a_thread_a_hold_waits_for_a_reviewer(invoke, firewall, ran):
    review(approve=True)
    tool_messages(invoke(build("agent", firewall, ran, {"amount": 600}), START_MESSAGE))
    assert ran == [(600, "")]


def test_a_node_with_several_calls_waits_so_that_none_runs_twice(firewall, ran):
    review(approve=True)
    agent = build("graph", firewall, ran, {"amount": 600}, {"amount": 5}, checkpointer=InMemorySaver())
    tool_messages(agent.invoke(START_MESSAGE, THREAD))
    assert sorted(ran) == [(5, ""), (600, "")]


def test_the_agents_side_cannot_approve_a_servers_hold(tmp_path, ran):
    with serve(tmp_path / "server", POLICY) as server:
        firewall = Firewall.remote(server.url, server.key(), wait=0)
        agent = build("agent", firewall, ran, {"amount": 600}, checkpointer=InMemorySaver())
        agent.invoke(START_MESSAGE, THREAD)
        [message] = tool_messages(agent.invoke(answer(type="approve"), THREAD))
    assert (message.content.split()[0], ran) == ("firewall_approval_pending", [])
