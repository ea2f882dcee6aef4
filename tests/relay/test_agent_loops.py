"""Whole agent loops, through a real server, with each official SDK."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwall.admin.policies import rules
from callwall.enforcement.approvals.review import decide_hold, list_holds
from tests.support.billing import model_request
from tests.support.model_clients import API_ERRORS
from tests.support.model_provider import Raw
from tests.support.model_wire import APIS, Use, events
from tests.support.server import wait_until

SEARCH, SHELL = Use("search", {"query": "café"}), Use("shell", {"command": "XXXXXXXXXXXX"})
REFUND = Use("refund", {"amount": 600, "order": "order-4711"})
NO_SHELL = {"label": "no shell", "tool": "shell", "verdict": "deny"}
BIG_REFUNDS = {"tool": "refund", "when": {"arguments.amount": {"gt": 500}}, "verdict": "pending_approval"}
NO_EMAIL = {"tool": "search", "verdict": "sanitize", "sanitize": {"presets": ["email"]}}
MAIL, MASKED = Use("search", {"query": "to ana@example.com"}), Use("search", {"query": "to [redacted:email]"})

every_api = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def run_to_the_end(conversation):
    """The calls that the agent ran, and all that it was told."""
    ran, told = [], ""
    while True:
        turn = conversation.turn()
        ran += turn.calls
        told += turn.text
        if not turn.calls:
            return ran, told
        conversation.answer("ok")


def pending(agent):
    return [hold for hold in list_holds(agent.admin.store, "default") if hold.key_id == agent.key.id]


def decide(agent, hold, approve=True, note=""):
    decide_hold(agent.admin.store, "default", hold.id, approve, "reviewer", note)


def held(conversation):
    with pytest.raises(API_ERRORS, match="holding this for a reviewer") as raised:
        conversation.turn()
    return raised.value


@every_api
@both_ways
def test_denied_and_carries_on(agent, provider, api, stream):
    bot = agent(NO_SHELL)
    provider.script(["Looking.", SHELL, SEARCH], [SEARCH, SHELL], [SHELL], ["All done."])
    conversation = bot.converse(api, stream=stream)
    ran, told = run_to_the_end(conversation)
    assert ran == [SEARCH, SEARCH]
    assert told.count("blocked the call to `shell`: rule `no shell`") == 3
    conversation.say("Go on without it.")
    assert conversation.turn().text == "All done."
    assert b"XXX" not in provider.received[-1].body
    assert [event.verdict for event in bot.events(stage="response", tool="shell")] == ["deny"] * 3
    assert len(bot.events(kind="decision", stage="inbound")) == 4


@every_api
@both_ways
def test_held_approved_and_run_once(agent, provider, api, stream):
    bot = agent(BIG_REFUNDS)
    provider.script(["Refunding.", SEARCH, REFUND], ["Refunded."])
    conversation = bot.converse(api, stream=stream)
    error = held(conversation)
    held(conversation)
    [hold] = pending(bot)
    assert hold.id in str(error) and hold.arguments == REFUND.arguments

    decide(bot, hold)
    assert run_to_the_end(conversation) == ([SEARCH, REFUND], "Refunding.Refunded.")
    assert len(provider.received) == 2

    provider.script([REFUND])
    held(bot.converse(api, stream=stream))
    assert len(provider.received) == 3 and pending(bot)[0].id != hold.id


@every_api
@both_ways
def test_an_unchanged_agent_just_pauses_while_the_relay_waits(agent, provider, api, stream):
    bot = agent(BIG_REFUNDS, hold_wait_seconds=60)
    provider.script([REFUND], ["Refunded."])
    with ThreadPoolExecutor() as pool:
        loop = pool.submit(run_to_the_end, bot.converse(api, stream=stream))
        decide(bot, wait_until(lambda: pending(bot))[0])
        assert loop.result() == ([REFUND], "Refunded.")
    with bot.admin.store.read() as tx:
        assert not tx.all("SELECT id FROM held_replies WHERE key_id = ?", (bot.key.id,))


def test_a_waiting_stream_is_kept_alive_and_then_told(agent, provider):
    provider.script([REFUND])
    request = {"model": "m", "max_tokens": 9, "messages": [], "stream": True}
    body = agent(BIG_REFUNDS, hold_wait_seconds=1.2).post("/v1/messages", request).text
    assert body.index("event: ping") < body.index("firewall_approval_pending") and "order-4711" not in body


@both_ways
def test_a_rejection_reaches_the_model_with_the_reviewers_note(agent, provider, stream):
    bot = agent(BIG_REFUNDS)
    provider.script([SEARCH, REFUND])
    conversation = bot.converse("anthropic", stream=stream)
    held(conversation)
    decide(bot, pending(bot)[0], False, "Ask finance first")
    turn = conversation.turn()
    assert turn.calls == [SEARCH] and "Ask finance first" in turn.text and len(provider.received) == 1


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_two_held_calls_with_text_between_go_together(agent, provider, api):
    bot, other = agent(BIG_REFUNDS), Use("refund", {"amount": 700})
    provider.script([REFUND, "And another one.", other])
    conversation = bot.converse(api, stream=True)
    held(conversation)
    first, second = pending(bot)
    decide(bot, first)
    held(conversation)
    decide(bot, second)
    assert conversation.turn().calls == [REFUND, other] and len(provider.received) == 1


def test_of_many_repeats_only_one_gets_the_approved_call(agent, provider):
    bot = agent(BIG_REFUNDS)
    provider.script(*[[REFUND]] * 9)
    request = {"model": "m", "messages": []}
    first = bot.post("/v1/chat/completions", request)
    assert (first.status_code, first.headers["x-should-retry"]) == (400, "false")
    assert first.json()["error"]["approval_id"] == pending(bot)[0].id
    decide(bot, pending(bot)[0])
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: bot.post("/v1/chat/completions", request), range(8)))
    assert sorted(answer.status_code for answer in answers) == [200] + [400] * 7


def test_a_held_reply_is_encrypted_replayed_byte_for_byte_and_for_its_own_request_only(agent, provider):
    bot, stranger = agent(BIG_REFUNDS), agent(BIG_REFUNDS)
    reply = events("chat", "Long " * 300, REFUND)
    provider.script(Raw(reply))
    request = {"model": "m", "messages": [], "stream": True}
    assert "firewall_approval_pending" in bot.post("/v1/chat/completions", request).text
    with bot.admin.store.read() as tx:
        [row] = tx.all("SELECT * FROM held_replies WHERE key_id = ?", (bot.key.id,))
    assert "4711" not in str(row[4:5]) and "Long Long" not in str(row)
    decide(bot, pending(bot)[0])
    for other in (
        stranger.post("/v1/chat/completions", request),
        bot.post("/v1/chat/completions", {**request, "model": "n"}),
        bot.post("/v1/chat/completions", request, headers={"X-Callwall-Run": "another"}),
    ):
        assert "Done." in other.text
    assert bot.post("/v1/chat/completions", dict(reversed(request.items()))).content == b"".join(reply)


@pytest.mark.parametrize("stage", ["response", "inbound"])
def test_an_approval_does_not_outlast_a_new_denial(agent, provider, stage):
    bot = agent(BIG_REFUNDS)
    provider.script([REFUND])
    conversation = bot.converse("chat", stream=False)
    held(conversation)
    decide(bot, pending(bot)[0])
    rules.add_rule(bot.admin, bot.policy.id, {"tool": "refund", "stage": stage, "verdict": "deny", "priority": -1})
    assert conversation.turn().calls == []


def test_a_held_reply_that_took_the_run_over_its_cap_is_still_released(agent, provider):
    bot, provider.tokens = agent({"verdict": "cap_cost", "cap_cost_cents": 5}, BIG_REFUNDS), (100_000, 0)
    provider.script([REFUND])
    conversation = bot.converse("chat", stream=True)
    held(conversation)
    decide(bot, pending(bot)[0])
    assert conversation.turn().calls == [REFUND] and bot.spent() == 25


def test_an_inbound_approval_releases_the_request_but_not_the_arguments(agent, provider):
    bot = agent({"tool_name_glob": "refund", "verdict": "pending_approval"})
    provider.script([REFUND])
    conversation = bot.converse("responses", stream=False)
    held(conversation)
    assert provider.received == [] and pending(bot)[0].stage == "inbound"
    decide(bot, pending(bot)[0])
    held(conversation)
    assert pending(bot)[0].arguments == REFUND.arguments
    decide(bot, pending(bot)[0])
    assert conversation.turn().calls == [REFUND] and len(provider.received) == 1


@every_api
@both_ways
def test_masked_and_told(agent, provider, api, stream):
    bot = agent(NO_EMAIL, NO_SHELL)
    provider.script(["Looking.", SEARCH, MAIL], [MAIL, SHELL], ["All done."])
    ran, told = run_to_the_end(bot.converse(api, stream=stream))
    assert ran == [SEARCH, MASKED, MASKED] and told.count("`search` go on with a value masked") == 2
    second, third = (received.json for received in provider.received[1:])
    [history] = second.keys() & {"messages", "input", "contents"}
    assert third[history][: len(second[history])] == second[history] and "a value masked" in str(second)


@pytest.mark.parametrize(
    ("api", "kind"), [("anthropic", "content_block_start"), ("responses", "response.output_item.added")]
)
def test_what_follows_a_masked_call_in_a_stream_keeps_its_order(agent, provider, api, kind):
    provider.script([MAIL, "Between.", MAIL, "After."], [MAIL, "Between.", MAIL, "After."])
    bot = agent(NO_EMAIL)
    lines = bot.post(*model_request(api, stream=True)).text.splitlines()
    starts = [event for line in lines if line.startswith("data:") and (event := json.loads(line[5:]))["type"] == kind]
    assert [event.get("index", event.get("output_index")) for event in starts] == list(range(6))
    assert bot.converse(api, stream=True).turn().calls == [MASKED, MASKED]


def test_a_client_that_parses_the_text_as_json_is_told_of_a_mask_in_a_header(agent, provider):
    provider.script([MAIL])
    answer = agent(NO_EMAIL).post(*model_request("chat", response_format={"type": "json_object"}))
    assert answer.json()["choices"][0]["message"]["content"] is None and answer.headers["x-callwall-masked"] == "1"


@every_api
def test_arguments_are_judged_by_the_offered_schema(agent, provider, api):
    clause = {"path": "$.amount", "op": "gt", "value": 500}
    provider.script([Use("refund", {"amount": "600"}), Use("refund", {"amount": "60"})])
    bot = agent({"tool": "refund", "args_match": {"clauses": [clause]}, "verdict": "deny"})
    assert bot.converse(api, stream=True).turn().calls == [Use("refund", {"amount": "60"})]


@both_ways
@pytest.mark.parametrize("kept_as", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_keeps_stays_valid(agent, provider, stream, kept_as):
    provider.script([SEARCH, SHELL], ["Next."], ["Last."])
    options = {"conversation": f"conv_{stream}"} if kept_as == "conversation" else {}
    conversation = agent(NO_SHELL).converse("responses", stream=stream, **options)
    assert conversation.turn().calls == [SEARCH]
    for expected in ("Next.", "Last."):
        conversation.history = []
        conversation.answer("ok")
        conversation.options = options or {"previous_response_id": conversation.reply.id}
        assert conversation.turn().text == expected
    assert "no shell" in provider.received[1].json["input"][0]["output"]


@both_ways
@pytest.mark.parametrize("withheld", [SHELL, REFUND], ids=["denied", "held"])
def test_an_anthropic_thread_stays_valid(agent, provider, stream, withheld):
    provider.script([SEARCH, withheld], ["Next."], ["Last."])
    conversation = agent(NO_SHELL, BIG_REFUNDS).converse("anthropic", stream=stream, thread={"type": "create"})
    if withheld is SHELL:
        assert conversation.turn().calls == [SEARCH]
    else:
        held(conversation)
        conversation.calls = []
    for number, expected in enumerate(("Next.", "Last."), 1):
        conversation.history, conversation.tools = [], ()
        conversation.options = {"thread": {"type": "continue", "previous_message_id": f"msg_{number}"}}
        conversation.answer("ok") if conversation.calls else conversation.say("Go on.")
        assert conversation.turn().text == expected
    assert "[callwall]" in provider.received[1].json["messages"][0]["content"][0]["content"]


@pytest.mark.parametrize("approved", [False, True])
def test_a_conversation_goes_on_after_a_hold(agent, provider, approved):
    bot = agent(BIG_REFUNDS)
    provider.script([REFUND], ["Next."])
    conversation = bot.converse("responses", stream=True, conversation="conv_1")
    held(conversation)
    if approved:
        decide(bot, pending(bot)[0])
        assert conversation.turn().calls == [REFUND]
        conversation.history = []
        conversation.answer("ok")
    conversation.say("Something else.")
    assert conversation.turn().text == "Next."


@every_api
def test_text_is_neither_swallowed_nor_delayed(agent, provider, api):
    stream, seen = events(api, "First, a pause. Then the rest."), threading.Event()
    pause = next(number for number, event in enumerate(stream) if b"First," in event) + 1
    in_time = []

    def chunks():
        yield from stream[:pause]
        in_time.append(seen.wait(20))
        yield from stream[pause:]

    provider.script(Raw(chunks()))
    conversation = agent(NO_SHELL).converse(api, stream=True)
    conversation.on_text = lambda text: seen.set()
    assert conversation.turn().text == "First, a pause. Then the rest."
    assert in_time == [True]
