import base64
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwall.relay.providers import Provider, Providers
from callwall.relay.spend import Meter, input_tokens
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
    cost, details = Meter(DIALECTS[api], {"model": model, **request}, b"x " * 2000, None, "").used(
        relayed(api, body).reply.reader
    )
    return cost / 1e6, details["estimated"]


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
    assert input_tokens(b'{"data": "%b"}' % image) < 10_000
    for text in ("word " * 80_000, "語" * 130_000):
        assert input_tokens(json.dumps(text).encode()) > 90_000 < input_tokens(text.encode())


def test_every_recorded_reply_with_usage_is_priced_from_it():
    for path in public_data("wire").glob("*.json"):
        found = json.loads(path.read_text())
        api = found["api"].removeprefix("openai-")
        reader = relayed(api, found["body"].encode()).reply.reader
        details = Meter(DIALECTS[api], {}, b"", None, "").used(reader)[1]
        stated = [reader.usage.get(key, 0) for key in ("prompt_tokens", "input_tokens", "promptTokenCount")]
        assert details["input_tokens"] >= max(stated), path.name


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_cap_stops_a_run_that_offers_no_tools(agent, provider, api, stream):
    bot, provider.tokens = agent(cap(40)), (100_000, 10_000)
    agent().converse(api, stream=stream).turn()  # shows whether usage comes unasked
    provider.received.clear()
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


def test_parallel_requests_without_a_limit_spend_what_they_would_in_turn(agent, provider):
    bot, provider.tokens = agent(cap(15)), (0, 10_000)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: bot.post(CHAT, {"model": "gpt-4o", "messages": []}), range(8)))
    assert sorted(answer.status_code for answer in answers) == [200] * 2 + [400] * 6
    assert bot.spent() == 20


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


def test_a_stream_that_states_its_usage_unasked_is_left_alone_under_a_cap(agent, provider):
    bot, body = agent(cap(99)), streamed("chat", "Hi", tokens=(5, 5))
    provider.script(Raw([body]), Raw([body]))
    request = {"model": "gpt-4o-mini", "messages": [], "stream": True}
    assert [bot.post(CHAT, request).content for _ in range(2)] == [body, body]
    assert [received.json for received in provider.received] == [request, request]


def test_usage_is_asked_for_once_it_was_missing_and_is_kept_from_the_client(agent, provider):
    bot, request = agent(cap(99)), {"model": "gpt-4-turbo", "messages": [], "stream": True}
    assert "usage" not in bot.post(CHAT, request).text + bot.post(CHAT, request).text
    assert "usage" in bot.post(CHAT, {**request, "stream_options": {"include_usage": True}}).text
    agent().post(CHAT, request)
    assert ["stream_options" in received.json for received in provider.received] == [False, True, True, False]


def test_openai_itself_is_asked_for_usage_from_the_start():
    assert Providers({}).withholds_usage(Provider("openai", BUILT_IN["openai"], None), "gpt-4o")


@pytest.mark.parametrize(
    ("headers", "fields"),
    [({"session_id": "s-1"}, {}), ({"X-Claude-Code-Session-Id": "s-1"}, {}), ({}, {"metadata": {"session_id": "s-1"}})],
)
def test_the_clients_session_is_the_run(agent, provider, headers, fields):
    bot = agent()
    provider.script([Use("search", {})])
    bot.post(CHAT, {"model": "m", "messages": [], **fields}, headers=headers)
    assert [event.run_id for event in bot.events()] == ["s-1"] * 3
