import base64
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwall.relay.spend.meter import Meter
from callwall.relay.spend.prices import prices_of
from callwall.relay.spend.tokens import UNKNOWN, likely_tokens, most_tokens
from callwall.shared_state.providers import BUILT_IN
from tests.support.model_provider import Raw
from tests.support.model_wire import APIS, Use, streamed, whole
from tests.support.needs import public_data
from tests.support.relayed import DIALECTS, relayed
from tests.support.server import wait_until

CHAT = "/v1/chat/completions"
# Of 100,000 tokens read and 10,000 written, at the published prices.
CENTS = {"chat": 35, "responses": 35, "anthropic": 45, "gemini": 22.5}


def cap(cents):
    return {"verdict": "cap_cost", "cap_cost_cents": cents}


def cents(api, body, model="gpt-4o", **request):
    meter = Meter(DIALECTS[api], {"model": model, **request}, b"x " * 2000, None, "")
    cost = meter.used(relayed(api, body).reply.reader)
    return cost.amount / 1e6, cost.details["estimated"]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("write", [whole, streamed])
def test_usage_is_priced(api, write):
    assert cents(api, write(api, "Hi", tokens=(100_000, 10_000))) == (CENTS[api], False)


def test_cached_tokens_and_service_tiers_have_their_own_prices():
    body = whole("anthropic", "Hi", tokens=(0, 0)).replace(
        b'"usage": {', b'"usage": {"cache_read_input_tokens": 100000, '
    )
    assert cents("anthropic", body)[0] == 3
    body = whole("chat", "Hi", tokens=(100_000, 10_000))
    assert cents("chat", body, service_tier="priority")[0] > CENTS["chat"]


def test_costs_agree_with_the_price_librarys_own_sums():
    from genai_prices import Usage, calc_price
    from genai_prices.data_snapshot import get_snapshot

    rng, checked = random.Random(1), 0
    for provider in get_snapshot().providers:
        for model in provider.models if provider.id in BUILT_IN or provider.id == "google" else ():
            read = rng.choice([1000, 200_000, 200_001, 900_000])
            counts = {"input_tokens": read, "cache_read_tokens": read // 3, "cache_write_tokens": read // 4}
            counts |= {"cache_write_1h_tokens": read // 5, "output_tokens": 5000, "output_reasoning_tokens": 2000}
            origin = BUILT_IN.get(provider.id, BUILT_IN["gemini"])
            if (prices := prices_of(model.id, origin)).known and model.is_match(model.id):
                theirs = calc_price(Usage(**counts), model.id, provider_id=provider.id).total_price
                assert prices.cost(counts) == pytest.approx(float(theirs) * 1e8, abs=1), model.id
                checked += 1
    assert checked > 100


def with_fields(api, usage=(), **fields):
    reply = json.loads(whole(api, "Hi", tokens=(1000, 100))) | fields
    return json.dumps(reply | ({"usage": reply["usage"] | usage} if usage else {})).encode()


def test_what_is_billed_beside_the_totals_is_counted():
    own = {"type": "message", "input_tokens": 1000, "output_tokens": 100}
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}
    advice = {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 100_000, "output_tokens": 2000}
    for others, expected in (([compaction], 59.7), ([advice], 55.45), ([own | {"type": "fallback_message"}], 0.9)):
        assert cents("anthropic", with_fields("anthropic", {"iterations": [own, *others]}))[0] == expected
    hosted = [{"type": "web_search_call"}] * 10 + [{"type": "code_interpreter_call", "container_id": "c"}] * 2
    assert cents("responses", with_fields("responses", output=hosted))[0] == 13.35
    grounded = [{"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b"]}}]
    assert cents("gemini", with_fields("gemini", candidates=grounded))[0] == 3.725


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_replys_service_tier_sets_the_price(api):
    assert cents(api, with_fields(api, service_tier="priority"))[0] == 0.595
    assert cents(api, with_fields(api, service_tier="default"), service_tier="priority")[0] == 0.35


def test_the_bound_on_tokens_goes_by_the_kind_of_each_part():
    def most(part):
        request = {"messages": [{"content": [part]}]}
        return most_tokens(request, len(json.dumps(request)), "gpt-4o").tokens

    data = "A" * 1_000_000
    assert 10_000 < most({"type": "image_url", "image_url": {"url": "data:," + data}}) < 11_000
    assert 10_000 < most({"type": "tool_result", "content": [{"type": "image", "source": {"data": data}}]}) < 11_000
    assert 10_000 < most({"inlineData": {"mimeType": "image/png", "data": data}}) < 11_000
    assert most({"type": "text", "text": data}) > len(data) and most({"type": "item_reference", "id": "a"}) > UNKNOWN
    assert most({"type": "tool_use", "input": {"type": "file"}}) < 100
    assert most({"type": "tool_use", "input": {"type": "image", "data": data}}) > len(data)


def test_an_unknown_model_is_priced_as_a_large_one():
    body = whole("chat", "Hi", tokens=(100_000, 10_000)).replace(b"gpt-4o", b"home-made")
    assert cents("chat", body, "home-made") == (75, True)
    assert cents("chat", body, "openai/gpt-4o") == (35, False)


@pytest.mark.parametrize(
    "usage", [b"null", b'{"prompt_tokens": -5, "completion_tokens": 1}', b'{"prompt_tokens": "9"}', b'{"other": 1}']
)
def test_without_usable_usage_the_cost_is_estimated(usage):
    body = whole("chat", "x" * 4000).rpartition(b'"usage": ')[0] + b'"usage": ' + usage + b"}"
    assert cents("chat", body) == (1.25, True)


def test_counts_that_contradict_each_other_are_still_priced():
    cached = b'"usage": {"prompt_tokens_details": {"cached_tokens": 999999}, '
    assert cents("chat", whole("chat", "Hi", tokens=(100_000, 10_000)).replace(b'"usage": {', cached))[0] == 35


def test_an_image_is_not_counted_as_text():
    image = base64.b64encode(random.Random(1).randbytes(1_500_000))
    assert likely_tokens(b'{"data": "%b"}' % image) < 10_000
    for text in ("word " * 80_000, "語" * 130_000):
        assert likely_tokens(json.dumps(text).encode()) > 90_000 < likely_tokens(text.encode())


def test_every_recorded_reply_with_usage_is_priced_from_it():
    for path in public_data("wire").glob("*.json"):
        found = json.loads(path.read_text())
        api = found["api"].removeprefix("openai-")
        reader = relayed(api, found["body"].encode()).reply.reader
        details = Meter(DIALECTS[api], {}, b"", None, "").used(reader).details
        stated = [reader.usage.get(key, 0) for key in ("prompt_tokens", "input_tokens", "promptTokenCount")]
        assert details["input_tokens"] >= max(stated), path.name


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_cap_stops_a_run_that_offers_no_tools(agent, provider, api, stream):
    bot, provider.tokens = agent(cap(40)), (100_000, 10_000)
    conversation = bot.converse(api, stream=stream, tools=(), headers={"X-Callwall-Run": "one"})
    turns = 1 if CENTS[api] > 40 else 2
    for _ in range(turns):
        conversation.turn()
        conversation.say("More.")
    with pytest.raises(Exception, match="firewall blocked this request"):
        conversation.turn()
    assert bot.spent() == turns * CENTS[api] and len(provider.received) == turns
    assert bot.converse(api, stream=stream, headers={"X-Callwall-Run": "two"}).turn().text == "Done."


def test_parallel_requests_cannot_overrun_a_cap(agent, provider):
    bot, go = agent(cap(35)), threading.Event()
    provider.script(*[Raw([lambda: go.wait(30), whole("chat", "Hi", tokens=(0, 10_000))])] * 8)
    request = {"model": "gpt-4o", "messages": [], "max_tokens": 10_000}
    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(bot.post, CHAT, request) for _ in range(8)]
        wait_until(lambda: len(bot.events(kind="decision")) == 8)
        go.set()
    assert sorted(answer.result().status_code for answer in answers) == [200] * 3 + [400] * 5
    assert bot.spent() == 30


@pytest.mark.parametrize("scope", [{}, {"tool": "search"}])
def test_cheap_requests_wait_for_room_under_a_small_cap_and_none_is_refused(agent, provider, scope):
    bot = agent(cap(2) | scope)
    request = {"model": "gpt-4o", "messages": [], "tools": [{"type": "function", "function": {"name": "search"}}]}
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: bot.post(CHAT, request).ok, range(8)))
    assert bot.events(verdict="deny") == []
    assert bot.spent() == pytest.approx(8 * 0.015)


@pytest.mark.parametrize("rule", [cap(1000), cap(1) | {"shadow": True}])
def test_far_from_a_cap_or_under_a_shadowed_one_no_request_waits(agent, provider, rule):
    bot, together = agent(rule), threading.Barrier(8)
    provider.script(*[Raw([lambda: together.wait(20), whole("chat", "Hi")])] * 8)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: bot.post(CHAT, {"model": "gpt-4o", "messages": []}).ok, range(8)))


@pytest.mark.parametrize(
    ("headers", "fields"),
    [({"session_id": "s-1"}, {}), ({"X-Claude-Code-Session-Id": "s-1"}, {}), ({}, {"metadata": {"session_id": "s-1"}})],
)
def test_the_clients_session_is_the_run(agent, provider, headers, fields):
    bot = agent()
    provider.script([Use("search", {})])
    bot.post(CHAT, {"model": "m", "messages": [], **fields}, headers=headers)
    assert [event.run_id for event in bot.events()] == ["s-1"] * 3
