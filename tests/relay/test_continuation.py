"""`on_response_deny: continue`, through a real server, with each official SDK."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from anthropic import beta_tool

from callwall.relay.continuation import MAX_CONTINUATIONS
from tests.relay.test_agent_loops import (
    BIG_REFUNDS,
    NO_SHELL,
    REFUND,
    SEARCH,
    SHELL,
    both_ways,
    decide,
    every_api,
    held,
    pending,
    run_to_the_end,
)
from tests.support.billing import model_request
from tests.support.model_provider import Raw
from tests.support.model_wire import Thought, Use, dumps, gemini_chunk
from tests.support.server import wait_until

BLOCKED = "blocked the call to `shell`: rule `no shell`"


@pytest.fixture
def bot(agent):
    return agent(NO_SHELL, BIG_REFUNDS, on_response_deny="continue")


@every_api
@both_ways
def test_the_model_gets_an_error_and_its_answer_goes_on(bot, provider, api, stream):
    provider.script(["Looking.", SHELL], [SHELL, SHELL], ["I may not, but here is the answer."], ["Bye."])
    conversation = bot.converse(api, stream=stream)
    turn = conversation.turn()
    assert turn.text.replace("\n", "") == "Looking.I may not, but here is the answer."
    assert not turn.calls and not turn.wants_results
    assert [sent.body.decode().count(BLOCKED) for sent in provider.received] == [0, 1, 3]
    conversation.say("Thanks.")
    assert conversation.turn().text == "Bye." and b"XXX" not in provider.received[-1].body
    assert [event.verdict for event in bot.events(stage="response")] == ["deny"] * 3


@every_api
@both_ways
@pytest.mark.parametrize("lead", [[], ["Looking."]], ids=["silent", "speaking"])
def test_the_agents_loop_goes_on_with_the_next_calls(bot, provider, api, stream, lead):
    provider.script([*lead, SHELL], [*lead, SEARCH], [SHELL], [SHELL, SEARCH], [SEARCH, SHELL], ["All done."])
    ran, told = run_to_the_end(bot.converse(api, stream=stream))
    assert ran == [SEARCH] * 3 and told.endswith("All done.") and len(provider.received) == 6
    # Later turns still know what was denied, and never see its arguments.
    assert BLOCKED in provider.received[2].body.decode() and b"XXX" not in provider.received[-1].body


@every_api
@both_ways
def test_a_model_that_insists_is_stopped(bot, provider, api, stream):
    provider.script(*[[SHELL]] * 9)
    turn = bot.converse(api, stream=stream).turn()
    assert turn.text.count(BLOCKED) == 1 and not turn.calls and not turn.wants_results
    assert len(provider.received) == 1 + MAX_CONTINUATIONS


@every_api
@both_ways
def test_usage_is_summed_and_each_round_is_charged(agent, provider, api, stream):
    bot = agent(NO_SHELL, {"verdict": "cap_cost", "cap_cost_cents": 5000}, on_response_deny="continue")
    provider.script(["Looking.", SHELL], [SHELL], ["Done."])
    path, request = model_request(api, stream=stream)
    request |= {"stream_options": {"include_usage": True}} if api == "chat" and stream else {}
    text = bot.post(path, request, headers={"X-Callwall-Run": "r"}).text
    last = json.loads([line for line in text.splitlines() if '"usage' in line][-1].removeprefix("data:"))
    usage = last.get("usageMetadata") or last.get("response", last)["usage"]
    assert {60, 30} <= {count for count in usage.values() if type(count) is int}
    assert [(event.run_id, event.details["output_tokens"]) for event in bot.events(kind="spend")] == [("r", 10)] * 3


@both_ways
def test_a_cap_ends_the_rounds_with_the_denial(agent, provider, stream):
    bot = agent(NO_SHELL, {"verdict": "cap_cost", "cap_cost_cents": 5}, on_response_deny="continue")
    provider.tokens = (100_000, 0)
    provider.script([SHELL])
    assert "blocked the call" in bot.converse("chat", stream=stream).turn().text
    assert len(provider.received) == 1 and bot.spent() == 25


@every_api
@both_ways
def test_a_provider_that_refuses_the_next_round_leaves_a_valid_reply(bot, provider, api, stream):
    provider.script(["One.", SHELL], ["Two.", SHELL], Raw([b"{}"], 429), ["Bye."])
    conversation = bot.converse(api, stream=stream)
    assert conversation.turn().text.replace("\n", "").startswith("One.Two.[callwall] The firewall blocked")
    conversation.say("Thanks.")
    assert conversation.turn().text == "Bye."


@both_ways
@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_signed_thinking_stays_valid(bot, provider, api, stream):
    provider.script([Thought("Try the shell."), SHELL], [Thought("Search instead."), SEARCH], ["Done."])
    ran, told = run_to_the_end(bot.converse(api, stream=stream))
    assert ran == [SEARCH] and told.endswith("Done.")
    second, third = (sent.body.decode() for sent in provider.received[1:])
    assert Thought("Try the shell.").signature in second
    kept = "Try the shell." if api == "anthropic" else "Search instead."
    assert third.count("signed:") == 1 and Thought(kept).signature in third


@both_ways
@pytest.mark.parametrize("kept_as", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_keeps(bot, provider, stream, kept_as):
    provider.script([SHELL], [SHELL], [SHELL, SEARCH], ["Next."])
    options = {"conversation": f"conv_{stream}"} if kept_as == "conversation" else {}
    conversation = bot.converse("responses", stream=stream, **options)
    assert conversation.turn().calls == [SEARCH]
    conversation.history = []
    conversation.answer("ok")
    conversation.options = options or {"previous_response_id": conversation.reply.id}
    assert conversation.turn().text == "Next."


@every_api
@both_ways
def test_a_later_round_can_be_held(bot, provider, api, stream):
    provider.script(["Looking.", SHELL], [REFUND], ["Refunded."])
    conversation = bot.converse(api, stream=stream)
    held(conversation)
    decide(bot, pending(bot)[0])
    assert run_to_the_end(conversation) == ([REFUND], "Refunded.") and len(provider.received) == 3


@both_ways
@pytest.mark.parametrize("wait", [0, 60])
def test_a_rejection_is_a_denial_too(agent, provider, stream, wait):
    bot = agent(BIG_REFUNDS, on_response_deny="continue", hold_wait_seconds=wait)
    provider.script([REFUND], ["I will ask finance."])
    conversation = bot.converse("anthropic", stream=stream)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(conversation.turn) if wait else held(conversation)
        decide(bot, wait_until(lambda: pending(bot))[0], False, "Ask finance first")
        assert (first.result() if wait else conversation.turn()).text == "I will ask finance."
    [error] = provider.received[1].json["messages"][-1]["content"]
    assert error["is_error"] and "Ask finance first" in error["content"]


@pytest.mark.parametrize("lead", [[], [{"text": "Looking."}]])
def test_a_stream_that_is_one_array(bot, provider, lead):
    def array(*parts):
        chunks = [gemini_chunk([part], (20, 10) if part is parts[-1] else None) for part in parts]
        return Raw([dumps(chunks).encode()], headers={"content-type": "application/json"})

    provider.script(array(*lead, {"functionCall": {"name": "shell", "args": {}}}), array({"text": "Done."}))
    chunks = bot.post("/v1beta/models/gemini-2.5-pro:streamGenerateContent", {"contents": []}).json()
    texts = [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks]
    assert texts == (["Looking.", "\n\nDone."] if lead else ["Done."])


def test_several_answers_at_once_are_not_continued(bot, provider):
    provider.script([SHELL])
    assert BLOCKED in bot.post(*model_request("chat", n=2)).text and len(provider.received) == 1


@both_ways
@pytest.mark.parametrize("chained", [False, True], ids=["history", "previous_response_id"])
async def test_the_agents_sdks_runner_reaches_its_final_answer(bot, provider, stream, chained):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    ran = []
    tools = [function_tool(lambda n=name: ran.append(n) or "ok", name_override=name) for name in ("search", "shell")]
    provider.script([Thought("A."), Use("shell", {})], [Use("search", {})], [Use("shell", {})], ["The answer."])
    async with AsyncOpenAI(base_url=f"{bot.server.url}/v1", api_key=bot.secret, max_retries=0) as client:
        agent = Agent(name="helper", model=OpenAIResponsesModel("gpt-4o", client), tools=tools)
        options = {"run_config": RunConfig(tracing_disabled=True), "auto_previous_response_id": chained}
        if stream:
            result = Runner.run_streamed(agent, "Help.", **options)
            [_ async for _ in result.stream_events()]
        else:
            result = await Runner.run(agent, "Help.", **options)
    assert (ran, result.final_output, result.context_wrapper.usage.output_tokens) == (["search"], "The answer.", 40)


@both_ways
@pytest.mark.parametrize("options", [{}, {"thread": False}], ids=["thread", "history"])
def test_anthropics_tool_runner_reaches_its_final_answer(bot, provider, stream, options):
    ran = []

    @beta_tool
    def search(query: str) -> str:
        """Searches."""
        ran.append(query)
        return "ok"

    provider.script([Thought("A."), SHELL], [Thought("B."), SEARCH, SHELL], [SHELL], ["The answer."])
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Help."}], "stream": stream}
    runner = bot.converse("anthropic", stream=stream).client.beta.messages.tool_runner(
        tools=[search], **request, **options
    )
    assert [block.text for block in runner.until_done().content] == ["The answer."] and ran == ["café"]
    assert ["thread" in sent.json for sent in provider.received] == [not options] * 4
