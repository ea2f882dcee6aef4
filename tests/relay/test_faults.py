"""Providers and clients that misbehave."""

import gzip
import json
import time

import openai
import pytest

from tests.support.model_clients import API_ERRORS
from tests.support.model_provider import AWAIT_HANG_UP, BREAK, EVENT_STREAM, Raw
from tests.support.model_wire import APIS, Use, chat_chunk, chat_fragment, events, gemini_chunk, sse, streamed, whole
from tests.support.server import wait_until

SEARCH, SHELL = Use("search", {"query": "x"}), Use("shell", {"command": "XXXXXXXXXXXXXXXXXXXXXXXX"})
NO_SHELL = {"tool": "shell", "verdict": "deny"}
CHAT, STREAMED = "/v1/chat/completions", {"model": "gpt-4o", "messages": [], "stream": True}
JSON = {"content-type": "application/json"}


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None), (3, 1)])
@pytest.mark.parametrize(("policy", "expected"), [((), [SHELL, SEARCH]), ((NO_SHELL,), [SEARCH])])
def test_parallel_calls_are_not_merged_whatever_their_indexes(agent, provider, indexes, policy, expected):
    first, second = indexes
    fragments = [
        chat_fragment(first, SHELL.text[:9], "shell", "a"),
        chat_fragment(second, SEARCH.text[:4], "search", "b"),
        chat_fragment(first, SHELL.text[9:], call_id="a"),
        chat_fragment(second, SEARCH.text[4:], call_id="b"),
    ]
    provider.script(Raw([chat_chunk({"role": "assistant"}), *fragments, chat_chunk({}, "tool_calls"), sse("[DONE]")]))
    assert agent(*policy).converse("chat", stream=True).turn().calls == expected


def cut_inside_a_call(api):
    if api == "gemini":
        start = {"name": "shell", "willContinue": True, "partialArgs": [{"jsonPath": "$.c", "stringValue": "XXXX"}]}
        return [sse(gemini_chunk([{"text": "Hello"}])), sse(gemini_chunk([{"functionCall": start}]))]
    stream = events(api, "Hello", SHELL)
    return stream[: next(number for number, event in enumerate(stream) if b"XXXXXXX" in event) + 1]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("ending", [[], [BREAK], [b'data: {"XXXX']], ids=["clean", "reset", "mid-event"])
def test_a_stream_that_dies_inside_a_call_is_an_error_and_delivers_none_of_it(agent, provider, api, ending):
    bot, told = agent(), []
    provider.script(Raw(cut_inside_a_call(api) + ending))
    conversation = bot.converse(api, stream=True)
    conversation.on_text = told.append
    with pytest.raises(API_ERRORS, match="provider") as raised:
        conversation.turn()
    assert "XX" not in str(raised.value) and told in ([], ["Hello"])
    assert wait_until(bot.spent) and [event.verdict for event in bot.events(stage="response")] == ["deny"]


def test_a_connection_that_breaks_after_the_last_event_spoils_nothing(agent, provider):
    bot, stream = agent(), events("anthropic", SEARCH)
    provider.script(Raw([*stream, lambda: wait_until(bot.spent), BREAK]))
    assert bot.converse("anthropic", stream=True).turn().calls == [SEARCH]


@pytest.mark.parametrize("api", APIS)
def test_a_client_that_leaves_early_ends_the_request_and_is_charged(agent, provider, api):
    bot, stream = agent(), events(api, "word " * 400 + "unseen end")
    provider.script(Raw([*stream[:200], AWAIT_HANG_UP]))
    conversation, told = bot.converse(api, stream=True), []

    def leave_after_a_while(text):
        told.append(text)
        if len(told) == 150:
            raise KeyboardInterrupt

    conversation.on_text = leave_after_a_while
    with pytest.raises(KeyboardInterrupt):
        conversation.turn()
    conversation.http.close()
    assert provider.hung_up.wait(30)
    [bill] = wait_until(lambda: bot.events(kind="spend"))
    details = json.loads(bill.details) if isinstance(bill.details, str) else bill.details
    assert details["estimated"] and 250 < details["output_tokens"] < 400 and bill.cost > 0


def test_a_client_that_leaves_before_a_whole_reply_is_charged_for_all_that_it_asked_for(agent, provider):
    bot = agent()
    provider.script(Raw([AWAIT_HANG_UP], headers=JSON))
    with bot.server.begin(CHAT, {"model": "gpt-4o", "messages": [], "max_tokens": 10_000}, bot.secret):
        wait_until(lambda: provider.received)
    assert provider.hung_up.wait(30)
    assert wait_until(bot.spent) == pytest.approx(10, abs=0.01)


def test_a_slow_client_slows_the_provider(agent, provider):
    event, progress = chat_chunk({"content": "x" * 60_000}), []
    provider.script(Raw(progress.append(number) or event for number in range(3000)))
    with agent().post(CHAT, STREAMED, stream=True):

        def stalled():
            before = len(progress)
            time.sleep(0.4)
            return len(progress) == before

        wait_until(stalled)
        assert 0 < len(progress) < 1000
    assert provider.hung_up.wait(30)


@pytest.mark.parametrize("write", [whole, streamed])
@pytest.mark.parametrize("content_type", ["text/plain", "application/json", "text/event-stream"])
def test_a_wrong_content_type_hides_nothing(agent, provider, write, content_type):
    provider.script(Raw([b"\n", b" \n", write("chat", SHELL)], headers={"content-type": content_type}))
    answer = agent(NO_SHELL).post(CHAT, STREAMED)
    assert "blocked the call" in answer.text and "XX" not in answer.text


@pytest.mark.parametrize("write", [whole, streamed])
def test_a_compressed_reply_is_inspected(agent, provider, write):
    provider.script(Raw([gzip.compress(write("chat", SHELL))], headers={"content-encoding": "gzip"}))
    answer = agent(NO_SHELL).post(CHAT, STREAMED)
    assert "blocked the call" in answer.text and "content-encoding" not in answer.headers


@pytest.mark.parametrize(
    "answer",
    [
        Raw([gzip.compress(whole("chat", SHELL))], headers={"content-encoding": "x-unknown"}),
        Raw([whole("chat", SHELL)], headers={"content-type": "application/json; charset=utf-7"}),
        Raw([whole("chat", SHELL).replace(b'"id": "c1"', b'"choices": []')], headers=JSON),
        Raw([b"<html>XX</html>"], headers={"content-type": "text/html"}),
        Raw([b"XX"], 307, {"location": "/elsewhere"}),
    ],
)
def test_a_reply_that_cannot_be_inspected_is_refused(agent, provider, answer):
    provider.script(answer)
    refusal = agent().post(CHAT, STREAMED)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (502, "firewall_uninspectable")
    assert "XX" not in refusal.text and len(provider.received) == 1


def test_a_providers_error_passes_through_and_costs_nothing(agent, provider):
    bot = agent({"verdict": "cap_cost", "cap_cost_cents": 100})
    provider.script(Raw([b'{"error": ', b'"slow down"}'], 429, {**JSON, "retry-after": "7", "set-cookie": "a=b"}))
    answer = bot.post(CHAT, STREAMED)
    assert (answer.status_code, answer.content, answer.headers["retry-after"]) == (429, b'{"error": "slow down"}', "7")
    assert "set-cookie" not in answer.headers and bot.spent() == 0


def test_a_provider_that_hangs_up_gives_an_error_worth_retrying(agent, provider):
    provider.script(Raw([BREAK], headers=EVENT_STREAM))
    answer = agent().post(CHAT, STREAMED)
    assert (answer.status_code, answer.json()["error"]["code"]) == (502, "upstream_failed")
    assert "x-should-retry" not in answer.headers


@pytest.mark.parametrize("arguments", ['{"command": "rm', "[1]", "not JSON"])
def test_malformed_arguments_are_withheld_where_a_rule_would_read_them(agent, provider, arguments):
    clause = {"path": "$.command", "op": "contains", "value": "rm"}
    bot = agent({"tool": "shell", "args_match": {"clauses": [clause]}, "verdict": "deny"})
    provider.script([Use("shell", arguments), Use("search", "not JSON")])
    turn = bot.converse("chat", stream=True).turn()
    assert turn.calls == [Use("search", "not JSON")] and "not a JSON object" in turn.text
    assert [event.verdict for event in bot.events(stage="response")] == ["deny", "audit"]


def test_a_notice_quotes_none_of_the_arguments(agent, provider):
    provider.script([Use("search", {"url": "http://10.9.8.7/"}), Use("search", '{"XXkey": 1, "XXkey": 2}')])
    body = agent().post(CHAT, STREAMED).text
    assert body.count("blocked the call") == 2 and "10.9" not in body and "XXkey" not in body


def test_calls_wrapped_in_another_are_judged(agent, provider):
    def wrapped(*uses):
        inner = [{"recipient_name": f"functions.{use.name}", "parameters": use.arguments} for use in uses]
        return Use("multi_tool_use.parallel", {"tool_uses": inner})

    provider.script([wrapped(SEARCH, SHELL), wrapped(Use("search", {"query": "ana@example.com"}))])
    bot = agent(NO_SHELL, {"tool": "search", "verdict": "sanitize", "sanitize": {"presets": ["email"]}})
    assert bot.converse("chat", stream=False).turn().calls == [wrapped(Use("search", {"query": "[redacted:email]"}))]


def test_an_mcp_approval_that_needs_a_mask_is_held(agent, provider):
    item = {"type": "mcp_approval_request", "id": "r", "server_label": "crm", "name": "mail"}
    provider.script([{**item, "arguments": '{"to": "ana@example.com"}'}])
    bot = agent({"tool": "crm.*", "verdict": "sanitize", "sanitize": {"presets": ["email"]}})
    with pytest.raises(openai.BadRequestError, match=r"holding this.*cannot be rewritten safely"):
        bot.converse("responses", stream=False).turn()


def test_a_background_reply_is_judged_when_it_is_fetched(agent, provider):
    bot = agent(NO_SHELL)
    provider.script(Raw([whole("responses", SHELL)], headers=JSON), Raw(events("responses", SHELL)))
    client = bot.converse("responses", stream=False).client
    assert "blocked the call" in client.responses.retrieve("resp_0").output_text
    assert "XX" not in str(list(client.responses.retrieve("resp_0", stream=True)))
