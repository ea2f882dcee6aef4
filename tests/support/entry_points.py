"""A driver for every way in which a call reaches callwall, around one server and one store.

A driver takes a `Site` and a list of `ToolUse`s, makes each call on the MCP server `crm`, and yields the arguments that
the tool got, or None where it did not run. No tool does anything, and no name is really looked up.
With a `Run`, the calls follow its prompt, and a use that has a `result` yields what the model was given of that.
"""

import asyncio
import json
import sys
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from callwall import Blocked, Firewall
from callwall.admin.actor import local_admin
from callwall.admin.identity.keys import add_key
from callwall.admin.registry.servers import add_server, delete_server
from callwall.cli.group import callwall
from callwall.engine.decision import MASKED_NOTICE
from callwall.hooks.content import read_content, write_answer
from callwall.hooks.judging import answer_to
from callwall.hooks.usage import HookOptions
from callwall.store import open_store
from callwall.store.query.search import iter_events
from tests.mcp.wires import GATEWAY, HttpWire
from tests.support.egress import NAMES
from tests.support.logs import json_lines
from tests.support.loopback import QuietHandler, serving
from tests.support.server import CALLWALL, Server

SERVER = "crm"
# Answers each call with its arguments. Plain JSON-RPC, since an SDK would take a second to start.
_ECHO_SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    params = asked.get("params", {})
    returned = json.loads(sys.argv[2]).get(params.get("name")) or params.get("arguments") or {}
    result = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        },
        "tools/list": {"tools": [{"name": name, "inputSchema": s} for name, s in json.loads(sys.argv[1]).items()]},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(returned)}]},
    }.get(asked.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
_WITH_MADE_UP_NAMES = f"""
import callwall.cli, callwall.enforcement.destinations as destinations
destinations.system_resolver = lambda name: {NAMES}.get(name, [])
callwall.cli.main()
"""


class ToolUse(NamedTuple):
    name: str
    arguments: Any  # an object, or malformed text
    schema: dict
    result: Any = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


class Run(NamedTuple):
    id: str | None = None
    prompt: str = "Go on."


UNNAMED = Run()


class _Model(QuietHandler):
    """Makes whichever call the request's `user` spells."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = {"id": "c1", "type": "function", "function": json.loads(request["user"])}
        choice = {"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        reply = {"id": "r", "object": "chat.completion", "choices": [choice], "last_message": request["messages"][-1]}
        self.wfile.write(json.dumps(reply).encode())


class Site:
    """Embedded callers share the server's store, so that one log has every decision."""

    def __init__(self, server, store):
        self.server, self.store, self.admin = server, store, local_admin(store)
        self.policy = str(server.policy_file)
        self.key = add_key(self.admin, "tests")[1]

    def enter(self, patch):
        """Points this process at the store and at the made-up names."""
        patch.setenv("CALLWALL_HOME", str(self.server.home))
        patch.setenv("HOME", self.server.env["HOME"])
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("LANGSMITH_TRACING", "false")
        patch.setattr("callwall.enforcement.destinations.system_resolver", lambda name: NAMES.get(name, []))

    def firewall(self, remote):
        return Firewall.remote(self.server.url, self.key, wait=0) if remote else Firewall(self.policy, wait=0)

    def decisions(self):
        return [event for event in iter_events(self.store, "default") if event.kind == "decision"]


@contextmanager
def site_with(directory, policy):
    with serving(_Model) as model, pytest.MonkeyPatch.context() as patch:
        home, env = directory / "state", {"OPENAI_API_KEY": "made-up", "HOME": str(directory / "home")}
        server = Server(home, policy, ["--upstream", f"openai={model.url}"], env, 1, None)
        server.program = [sys.executable, "-c", _WITH_MADE_UP_NAMES]
        try:
            server.start()
            patch.setenv("CALLWALL_HOME", str(home))
            patch.delenv("CALLWALL_DATABASE_URL", raising=False)
            patch.delenv("CALLWALL_SECRET", raising=False)
            with closing(open_store()) as store:
                patch.undo()
                yield Site(server, store)
        finally:
            server.stop()


def _echo(use):
    return lambda **given: use.result or given


def echo_command(uses):
    tables = ({use.name: getattr(use, field) for use in uses} for field in ("schema", "result"))
    return [sys.executable, "-Sc", _ECHO_SERVER, *map(json.dumps, tables)]


def _tell_prompt(site, run, remote):
    """For MCP, which carries none."""
    if run.id:
        site.firewall(remote).judge_prompt(run.prompt, run_id=run.id)


async def library(site, uses, remote, run=UNNAMED):
    firewall = site.firewall(remote)
    with firewall.run(run.id, prompt=run.id and run.prompt):
        for use in uses:
            try:
                given = firewall.enforce(f"{SERVER}.{use.name}", use.arguments, schema=use.schema).arguments
                yield firewall.judge_result(f"{SERVER}.{use.name}", given, use.result or given)
            except Blocked:
                yield None


async def decision_api(site, uses, run=UNNAMED):
    evaluate = partial(site.server.evaluate, site.key, server=SERVER, run_id=run.id)
    evaluate("", stage="prompt", text=run.prompt)
    for use in uses:
        response = evaluate(use.name, use.arguments, schema=use.schema)
        if (given := response.json()["arguments"] if response.status_code == 200 else None) is not None:
            given = evaluate(use.name, given, stage="result", result=use.result or given).json()["result"]
        yield given


async def relay(site, uses, run=UNNAMED):
    """A tool is offered only to tell its schema. A result goes to the model with the next request."""
    messages = [{"role": "user", "content": run.prompt}]

    def ask(use):
        name = f"mcp__{SERVER}__{use.name}"
        offer = [{"type": "function", "function": {"name": name, "parameters": use.schema}}]
        body = {"model": "m", "messages": messages, "user": json.dumps({"name": name, "arguments": use.text})}
        body |= {"tools": offer} if "properties" in use.schema else {}
        response = site.server.request("POST", "/v1/chat/completions", body, site.key, {"X-Callwall-Run": run.id})
        return response.json() if response.ok else {"choices": [{"message": {}}]}

    for use in uses:
        said = ask(use)["choices"][0]["message"]
        calls = said.get("tool_calls")
        if calls and use.result:
            messages += [said, {"role": "tool", "tool_call_id": calls[0]["id"], "content": json.dumps(use.result)}]
            yield json.loads(ask(use)["last_message"]["content"])
        else:
            yield json.loads(calls[0]["function"]["arguments"]) if calls else None


async def mcp_proxy(site, uses, remote, run=UNNAMED):
    _tell_prompt(site, run, remote)
    source = ["--server", site.server.url, "--key", site.key] if remote else ["--policy", site.policy]
    words = [
        *CALLWALL[1:],
        "mcp",
        *source,
        *(["--run", run.id] if run.id else []),
        "--name",
        SERVER,
        "--",
        *echo_command(uses),
    ]
    async with Client(StdioServerParameters(command=CALLWALL[0], args=words, env=site.server.env)) as client:
        results = [await client.call_tool(use.name, use.arguments) for use in uses]
    for result in results:
        yield None if result.is_error else json.loads(result.content[0].text)


async def mcp_gateway(site, uses, run=UNNAMED):
    _tell_prompt(site, run, True)
    registered = add_server(site.admin, {"name": SERVER, "command": echo_command(uses)})
    wire = HttpWire([f"{site.server.url}{GATEWAY}/{SERVER}"], site.key)
    wire.headers |= {"X-Callwall-Run": run.id} if run.id else {}
    wire.shake_hands()
    results = [wire.call(use.name, use.arguments)["result"] for use in uses]
    delete_server(site.admin, registered.id)
    for result in results:
        yield None if result.get("isError") else json.loads(result["content"][0]["text"])


async def _as_claude_code(answer, uses, run):
    """The events of a session. `answer` gives the hook's output for one."""
    session = {"session_id": run.id or "s", "cwd": "/srv/app"}
    assert await answer({"hook_event_name": "UserPromptSubmit", "prompt": run.prompt, **session}) == {}
    for use in uses:
        call = {"tool_name": f"mcp__{SERVER}__{use.name}", "tool_input": use.arguments, **session}
        said = (await answer({"hook_event_name": "PreToolUse", **call})).get("hookSpecificOutput", {})
        if said.get("permissionDecision") in ("deny", "ask"):
            yield None
            continue
        call["tool_input"] = said.get("updatedInput", use.arguments)
        blocks = [{"type": "text", "text": json.dumps(use.result or call["tool_input"])}]
        said = (await answer({"hook_event_name": "PostToolUse", "tool_response": blocks, **call})).get(
            "hookSpecificOutput", {}
        )
        yield json.loads(said.get("updatedToolOutput", blocks)[0]["text"])


def hook(site, uses, remote, run=UNNAMED):
    """All of the hook but its process."""
    source = {"server": site.server.url, "key": site.key} if remote else {"policy": site.policy}

    async def answer(event):
        answered = answer_to(event, HookOptions("claude-code", **source), "claude-code")
        return write_answer("claude-code", read_content("claude-code", event), answered)

    return _as_claude_code(answer, uses, run)


def claude_agent_sdk(site, uses, remote, run=UNNAMED):
    """Calls the hook that the adapter gives the SDK, as the SDK does."""
    from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, tool

    from callwall.integrations.claude_agent_sdk import guard_options

    schemas = {use.name: {"properties": {}, **use.schema} for use in uses}
    tools = [tool(name, name, schema)(asyncio.sleep) for name, schema in schemas.items()]
    options = ClaudeAgentOptions(mcp_servers={SERVER: create_sdk_mcp_server(SERVER, tools=tools)})
    hooks = guard_options(site.firewall(remote), options).hooks
    return _as_claude_code(lambda event: hooks[event["hook_event_name"]][0].hooks[0](event, "c1", None), uses, run)


async def openai_agents(site, uses, remote, run=UNNAMED):
    """The SDK names an MCP server's tool without its server."""
    from agents import RunConfig, Runner
    from agents.mcp import MCPServerStdio
    from agents.testing import ScriptedModel, assistant_message, function_call

    from callwall.integrations.openai_agents import GuardedAgent

    command, *words = echo_command(uses)
    calls = [[function_call(use.name, use.arguments, call_id=f"c{number}")] for number, use in enumerate(uses)]
    model, firewall = ScriptedModel([*calls, [assistant_message("Done.")]]), site.firewall(remote)
    params = {"command": command, "args": words, "env": {}}
    async with MCPServerStdio(params, True, SERVER, client_session_timeout_seconds=60) as server:
        agent = GuardedAgent("desk", model=model, mcp_servers=[server], firewall=firewall, on_hold="wait")
        start = partial(Runner.run, agent, max_turns=len(uses) + 1, run_config=RunConfig(tracing_disabled=True))
        result = await start(run.prompt)
        while result.interruptions:  # the SDK itself asks about arguments that it cannot read
            state = result.to_state()
            state.approve(result.interruptions[0])
            result = await start(state)
    for output in (item.output for item in result.new_items if item.type == "tool_call_output_item"):
        block = output[0] if isinstance(output, list) else output  # the notice of a mask follows it
        yield json.loads(block["text"]) if isinstance(block, dict) else None


async def langchain(site, uses, remote, run=UNNAMED):
    from langchain_core.messages import AIMessage
    from langchain_core.tools import StructuredTool
    from langgraph.graph import START, MessagesState, StateGraph

    from callwall.integrations.langchain import guarded_tool_node

    tools = [
        StructuredTool(name=f"{SERVER}.{use.name}", description="Echoes.", args_schema=use.schema, func=_echo(use))
        for use in uses
    ]
    graph = StateGraph(MessagesState).add_node("tools", guarded_tool_node(site.firewall(remote), tools))
    agent, messages = graph.add_edge(START, "tools").compile(), [("user", run.prompt)]
    for use in uses:
        asked = AIMessage("", tool_calls=[{"name": f"{SERVER}.{use.name}", "args": use.arguments, "id": "c1"}])
        messages = agent.invoke({"messages": [*messages, asked]})["messages"]
        answer = messages[-1]
        yield None if answer.status == "error" else json.loads(answer.content.removesuffix(MASKED_NOTICE))


async def pydantic_ai(site, uses, remote, run=UNNAMED):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from callwall.integrations.pydantic_ai import FirewallCapability

    def model(messages, info):
        return ModelResponse([TextPart("Done.") if len(messages) > 1 else ToolCallPart(name, use.arguments, "c1")])

    capability = FirewallCapability(site.firewall(remote), "wait")
    for use in uses:
        name = f"{SERVER}.{use.name}"
        tool = Tool.from_schema(_echo(use), name, "Echoes.", use.schema)
        agent = Agent(FunctionModel(model), tools=[tool], capabilities=[capability])
        agent.instrument = False
        answer = (await agent.run(run.prompt, conversation_id=run.id)).all_messages()[2].parts[0]
        yield answer.content if getattr(answer, "outcome", None) == "success" else None


def run_cli(*words):
    """In this process. Gives what it prints."""
    return CliRunner().invoke(callwall, list(map(str, words)), catch_exceptions=False).stdout


def check(site, uses):
    """Logs nothing, so it gives decisions."""
    words = (["--server", SERVER, "--schema", json.dumps(use.schema), use.name, use.text] for use in uses)
    return [json.loads(run_cli("check", "--json", site.policy, *each)) for each in words]


def replay(site, uses):
    """Logs nothing, so it gives decisions."""
    calls = ({"tool": f"mcp__{SERVER}__{use.name}", "arguments": use.arguments, "schema": use.schema} for use in uses)
    file = site.server.home.parent / "calls.jsonl"
    file.write_text(json_lines(*calls))
    return list(map(json.loads, run_cli("replay", "--json", site.policy, file).splitlines()))


DRIVERS = {"decision_api": decision_api, "relay": relay, "mcp_gateway": mcp_gateway} | {
    f"{driver.__name__}-{place}": partial(driver, remote=place == "remote")
    for driver in (library, mcp_proxy, hook, claude_agent_sdk, openai_agents, langchain, pydantic_ai)
    for place in ("embedded", "remote")
}
