"""The tools that a request offers."""

import gzip
import json

import pytest

from callwall.admin import agents
from callwall.store.discovered import list_tools
from tests.support.model_clients import API_ERRORS, SCHEMA
from tests.support.model_provider import Raw
from tests.support.model_wire import APIS, Use, whole

NO_SHELL = {"label": "no shell", "tool_name_glob": "shell", "stage": "inbound", "verdict": "deny"}
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/gemini-2.5-pro:generateContent",
}
HISTORY = {"messages": [], "input": [], "contents": []}


@pytest.mark.parametrize("api", APIS)
def test_a_denied_tool_blocks_the_request(agent, provider, api):
    bot = agent(NO_SHELL)
    with pytest.raises(API_ERRORS, match="it offers `shell`: rule `no shell`") as raised:
        bot.converse(api, stream=True).turn()
    answer = raised.value.response
    assert (answer.status_code, answer.headers["x-should-retry"]) == (400, "false")
    assert answer.json()["error"]["code"] == "firewall_blocked"
    assert provider.received == []
    assert [(event.verdict, event.tool) for event in bot.events(stage="inbound")] == [("deny", "shell")]


@pytest.mark.parametrize("api", APIS)
def test_a_stripped_tool_is_neither_offered_nor_let_through(agent, provider, api):
    provider.script([Use("shell", {}), Use("search", {})])
    turn = agent(NO_SHELL, on_inbound_deny="strip").converse(api, stream=False).turn()
    assert b"shell" not in provider.received[0].body and b"search" in provider.received[0].body
    assert turn.calls == [Use("search", {})] and "keeps this tool from the model" in turn.text


def test_shadow_mode_changes_nothing(agent, provider):
    reply = whole("chat", Use("shell", "{not JSON"))
    provider.script(Raw([reply]))
    bot = agent(NO_SHELL, {"tool": "shell", "when": {"arguments.a": {"eq": 1}}, "verdict": "deny"}, shadow_mode=True)
    body = b'{ "tools": [{"type": "function", "function": {"name": "shell"}}], "top_p": 0.10 }'
    assert bot.post(PATHS["chat"], data=body).content == reply and provider.received[0].body == body
    assert [event.would_verdict for event in bot.events(kind="decision")] == ["deny", "deny"]


@pytest.mark.parametrize(
    ("api", "offer", "denied"),
    [
        ("chat", {"web_search_options": {}}, "web_search"),
        ("responses", {"tools": [{"type": "web_search_preview"}]}, "web_search"),
        ("responses", {"tools": [{"type": "web_search_preview"}]}, "web_search_preview"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "git"}]}, "git.*"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "git"}]}, "git.push"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "git"}]}, "mcp__git__push"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "git"}]}, "*.push"),
        ("responses", {"tools": [{"type": "mcp", "server_label": "git", "allowed_tools": ["push"]}]}, "push"),
        ("responses", {"prompt": {"id": "pmpt_1"}}, "stored_prompt"),
        ("anthropic", {"tools": [{"type": "code_execution_20260120", "name": "code_execution"}]}, "code_execution"),
        ("anthropic", {"mcp_servers": [{"name": "git", "authorization_token": "hush-hush"}]}, "git.push"),
        ("gemini", {"tools": [{"googleSearch": {}}]}, "google_search"),
        ("gemini", {"tools": [{"google_search": {}}]}, "googleSearch"),
    ],
)
def test_a_tool_that_the_provider_runs_is_stopped_in_the_request(agent, provider, api, offer, denied):
    bot = agent({"tool": denied, "verdict": "deny"})
    assert bot.post(PATHS[api], HISTORY | offer).json()["error"]["code"] == "firewall_blocked"
    assert agent({"tool": "other.thing", "verdict": "deny"}).post(PATHS[api], HISTORY | offer).ok
    assert len(provider.received) == 1 and "hush" not in str(bot.events())


@pytest.mark.parametrize("server", [{"allowed_tools": ["log"]}, {"require_approval": "always"}])
def test_a_hosted_server_that_cannot_run_the_denied_tool_unseen_passes(agent, server):
    offer = {"tools": [{"type": "mcp", "server_label": "git", **server}]}
    assert agent({"tool": "git.push", "verdict": "deny"}).post(PATHS["responses"], HISTORY | offer).ok


@pytest.mark.parametrize(
    ("api", "cache"),
    [
        ("gemini", {"cachedContent": "cachedContents/1"}),
        ("chat", {"extra_body": {"google": {"cached_content": "cachedContents/1"}}}),
        ("chat", {"google": {"cachedContent": "cachedContents/1"}}),
    ],
)
def test_a_denied_tool_that_cannot_be_stripped_blocks(agent, provider, api, cache):
    bot = agent(allowed_tools=["search"], on_inbound_deny="strip")
    answer = bot.post(PATHS[api], HISTORY | cache)
    assert "cannot be taken out" in answer.text and provider.received == []
    assert [event.verdict for event in bot.events()] == ["deny"]


def test_a_rule_may_name_a_call_with_its_namespace(agent, provider):
    item = {"type": "function_call", "id": "f", "call_id": "c", "namespace": "crm", "name": "drop", "arguments": "{}"}
    provider.script([item], [item], [item])
    for glob, arrives in (("crm.drop", False), ("drop", False), ("erp.drop", True)):
        assert (
            bool(agent({"tool": glob, "verdict": "deny"}).converse("responses", stream=False).turn().calls) == arrives
        )


def test_tools_that_are_stored_for_later_are_judged(agent, provider):
    bot = agent(NO_SHELL)
    items = {"items": [{"type": "additional_tools", "tools": [{"type": "function", "name": "shell"}]}]}
    assert bot.post("/v1/conversations", items).status_code == 400
    assert (
        bot.post("/v1beta/cachedContents", {"tools": [{"functionDeclarations": [{"name": "shell"}]}]}).status_code
        == 400
    )
    assert provider.received == []


@pytest.mark.parametrize("api", APIS)
def test_discovered_tools_learn_their_schemas(agent, api):
    bot = agent()
    bot.converse(api, stream=False, tools=[f"seen_in_{api}"]).turn()
    [tool] = [tool for tool in list_tools(bot.admin.store, "default") if tool.name == f"seen_in_{api}"]
    assert tool.schema == SCHEMA


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b'{"tools": [], "tools": [{"function": {"name": "shell"}}]}', {}, "`tools` is repeated"),
        (b'{"TOOLS": [{"function": {"name": "shell"}}]}', {}, "must be spelt `tools`"),
        (b'{"tools": "shell"}', {}, "`tools` is not a list"),
        (b"[]", {}, "not a JSON object"),
        (b"", {}, "not JSON"),
        (b"[" * 100_000, {}, "nested"),
        (json.dumps({"tools": [{"function": {"name": "n" * 2000}}]}).encode(), {}, "1024 characters"),
        (gzip.compress(b"{}"), {"content-encoding": "gzip"}, "compressed"),
        (b"{}", {"x-callwall-context": "[1]"}, "X-Callwall-Context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_cannot_be_read_is_refused_with_the_cause(agent, provider, body, headers, cause):
    answer = agent().post(PATHS["chat"], data=body, headers=headers)
    assert answer.status_code in (400, 415) and cause in answer.json()["error"]["message"]
    assert provider.received == []


def test_the_callers_headers_reach_the_policy_and_the_log(agent, provider):
    bot = agent({"tool": "shell", "when": {"context.env": {"eq": "prod"}}, "verdict": "deny"})
    provider.script([Use("shell", {})])
    headers = {"X-Callwall-Run": "run-1", "X-Callwall-Agent": "ops", "X-Callwall-Context": '{"env": "prod"}'}
    assert bot.converse("chat", stream=False, headers=headers).turn().calls == []
    assert {(event.run_id, event.agent) for event in bot.events()} == {("run-1", "ops")}
    assert not any(name.startswith("x-callwall") for name in provider.received[0].headers)


def test_a_suspended_agent_gets_nothing(agent, provider):
    bot = agent(on_inbound_deny="strip")
    agents.suspend(bot.admin, bot.key.name)
    for path in (PATHS["chat"], "/v1/embeddings"):
        assert "is suspended" in bot.post(path, HISTORY).json()["error"]["message"]
    assert provider.received == []


def test_hosted_multi_agent_is_judged_when_offered_and_its_calls_are_left_alone(agent, provider):
    request, rule = (
        {"model": "m", "input": "Hi", "multi_agent": {"enabled": True}},
        {"tool": "multi_agent", "verdict": "deny"},
    )
    assert "`multi_agent`" in agent(default_verdict="deny").post("/v1/responses", request).json()["error"]["message"]
    assert agent(rule, on_inbound_deny="strip").post("/v1/responses", request).ok
    assert [received.json for received in provider.received] == [{"model": "m", "input": "Hi"}]
    items = [{"type": "multi_agent_call", "call_id": "a"}, {"type": "multi_agent_call_output", "call_id": "a"}]
    provider.script(items)
    assert agent(allowed_tools=["multi_agent"]).post("/v1/responses", request).json()["output"] == items
