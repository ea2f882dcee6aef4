"""Caps against a provider that bills all it can: it never bills more than the cap, nor more than was counted."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests

from callwall.admin.identity.keys import revoke_key
from callwall.relay.app import _UNWATCHED_SECONDS
from tests.support.billing import JSON, Biller, model_request
from tests.support.model_provider import AWAIT_HANG_UP, BREAK, Raw
from tests.support.model_wire import APIS, Use, events, streamed, whole
from tests.support.server import wait_until

CAP = 100
FILES = {
    "chat": {"type": "file", "file": {"file_id": "f"}},
    "responses": {"type": "input_file", "file_id": "f"},
    "anthropic": {"type": "document", "source": {"type": "file", "file_id": "f"}},
    "gemini": {"fileData": {"fileUri": "f", "mimeType": "application/pdf"}},
}
SEARCH = {"responses": {"type": "web_search"}, "anthropic": {"type": "web_search_20250305", "name": "web_search"}}


def cap(cents):
    return {"verdict": "cap_cost", "cap_cost_cents": cents}


def kinds():
    """The API, the cap, how the client behaves, and the request. A larger cap has room for a whole window."""
    for api in APIS:
        roomy = {"anthropic": 700, "gemini": 300}.get(api, CAP)
        yield api, "limit", CAP, "reads", {"limit": 10_000}
        yield api, "dense text", CAP, "reads", {"limit": 1000, "text": "~" * 60_000}
        yield api, "no limit", CAP, "reads", {}
        yield api, "no limit, streamed", CAP, "reads", {"stream": True}
        yield api, "file", roomy, "reads", {"limit": 1000, "parts": [FILES[api]]}
        yield api, "leaves a stream", CAP, "leaves", {"limit": 10_000, "stream": True}
        yield api, "times out", CAP, "times out", {"limit": 10_000}
    yield "responses", "earlier response", CAP, "reads", {"limit": 1000, "previous_response_id": "resp_old"}
    yield "responses", "conversation", CAP, "reads", {"limit": 1000, "conversation": "conv_old"}
    yield "responses", "background", CAP, "reads", {"background": True}
    yield "anthropic", "thread", 700, "reads", {"limit": 1000, "thread": {"type": "continue"}}
    yield "gemini", "cache", 300, "reads", {"limit": 1000, "cachedContent": "cachedContents/old"}
    cached = {"google": {"cached_content": "cachedContents/old"}}
    yield "chat", "Gemini's cache", CAP, "reads", {"limit": 1000, "extra_body": cached}
    for api, tool in SEARCH.items():
        yield api, "hosted search", CAP, "reads", {"limit": 1000, "tools": [tool]}


def settled(bot):
    """Whether each request that was let through has its cost."""
    events = bot.events()
    admitted = sum(event.stage == "inbound" and event.verdict == "allow" for event in events)
    return sum(event.kind == "spend" for event in events) == admitted > 0


@pytest.mark.parametrize(
    ("api", "cents", "client", "fields"),
    [pytest.param(api, *rest, id=f"{api}: {name}") for api, name, *rest in kinds()],
)
def test_forty_parallel_requests_stay_within_a_cap(agent, provider, api, cents, client, fields):
    bot, biller = agent(cap(cents)), Biller()
    provider.script(*[biller] * 40)
    path, body = model_request(api, **fields)
    assert bot.post(*model_request(api, limit=10**9)).status_code == 400  # the prices are loaded

    def ask(_):
        with (
            suppress(requests.Timeout),
            bot.post(path, body, stream=True, timeout=(30, 0.08 if client == "times out" else 60)) as answer,
        ):
            assert answer.status_code == 200 or "over the cap" in answer.text
            return client == "leaves" or answer.content

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(ask, range(40)))
    # On a busy machine, all may time out before any is sent, and some may not even have been read yet.
    wait_until(lambda: provider.received or bot.post(path, body).ok)
    revoke_key(bot.admin, bot.key.id)
    wait_until(lambda: settled(bot))
    assert 0 < biller.cents <= cents and len(provider.received) < 40
    if fields.get("background") or client != "reads":
        assert biller.cents - 1e-4 <= bot.spent() <= cents
    else:
        assert bot.spent() == pytest.approx(biller.cents, abs=1e-4)


def let_it_notice(server):
    """That a client has left. The relay looks from a fixed time on, and then needs a few turns of its loop."""
    time.sleep(_UNWATCHED_SECONDS)
    assert all(server.request("GET", "/healthz").ok for _ in range(3))


def test_nothing_more_is_sent_once_the_client_has_left(agent, provider):
    bot, left = agent(cap(CAP)), threading.Event()

    def refuse(_):
        left.wait(60)
        return Raw([b'{"error": "unknown field stream_options"}'], 422, JSON)

    provider.script(refuse)
    with bot.server.begin(
        "/v1/chat/completions", {"model": "gpt-4.1-mini", "messages": [], "stream": True}, bot.secret
    ):
        wait_until(lambda: provider.received)
    let_it_notice(bot.server)
    left.set()
    wait_until(lambda: settled(bot))
    assert len(provider.received) == 1 and bot.spent() == 0


MEDIA = {
    "embeddings": (
        "/v1/embeddings",
        {"model": "text-embedding-3-large", "input": "x" * 40_000},
        {"prompt_tokens": 40_000},
        0.52,
    ),
    "gemini embeddings": (
        "/v1beta/models/gemini-embedding-001:embedContent",
        {"content": "x" * 40_000},
        {"promptTokenCount": 40_000},
        0.6,
    ),
    "images": (
        "/v1/images/generations",
        {"model": "gpt-image-1", "quality": "low"},
        {"input_tokens": 0, "output_tokens": 400},
        1.6,
    ),
    "older images": ("/v1/images/generations", {"prompt": "A cat."}, None, 2),
    "speech": ("/v1/audio/speech", {"model": "tts-1", "input": "x" * 1000}, None, 1.5),
    "transcription": ("/v1/audio/transcriptions", None, {"type": "duration", "seconds": 100}, 1),
}


@pytest.mark.parametrize("kind", MEDIA)
def test_routes_without_calls_are_counted_and_capped(agent, provider, kind):
    path, body, usage, cents = MEDIA[kind]
    form = {} if body else {"data": {"model": "whisper-1"}, "files": {"file": b"x" * 75_000}}
    reply = json.dumps({"data": "x" * 10_000, "usage": usage}).encode()
    provider.script(*[Raw([reply[:-9], reply[-9:]], headers=JSON)] * 41)
    bot, free = agent(cap(5)), agent()
    with ThreadPoolExecutor(40) as pool:
        passed = sum(pool.map(lambda _: bot.post(path, body, **form).ok, range(40)))
    assert passed == len(provider.received) and 5 - 2 * cents < passed * cents <= 5
    assert bot.spent() == pytest.approx(passed * cents)
    assert free.post(path, body, **form).content == reply and wait_until(free.spent) == pytest.approx(cents)


@pytest.mark.parametrize("api", APIS)
def test_a_limit_is_set_only_where_an_enforced_cap_needs_it(agent, provider, api):
    path, body = model_request(api)
    for rule in (cap(10_000), cap(5) | {"shadow": True}, cap(5)):
        assert (bot := agent(rule)).post(path, body).ok
    assert [received.json == body for received in provider.received] == [True, True, False]
    assert 3000 < bot.events(kind="spend")[0].details["output_limit"] < 5000


def test_a_limit_that_the_model_refuses_is_lowered_and_never_dropped(agent, provider):
    def refusal(message):
        return Raw([json.dumps({"error": {"message": message}}).encode()], 400, JSON)

    bot, request = agent(cap(50)), {"model": "home-made", "messages": []}
    provider.script(refusal("max_tokens must be at most 8192"), refusal("the maximum context length is passed"))
    assert bot.post("/v1/chat/completions", request).ok
    assert [received.json["max_tokens"] for received in provider.received][1:] == [8192, 4096]
    provider.script(refusal("no such model"))
    assert bot.post("/v1/chat/completions", request).json() == {"error": {"message": "no such model"}}


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("max_tokens", "'max_tokens' or 'max_completion_tokens' is too large: {}. The maximum context length is 2048"),
        ("max_completion_tokens", "max_tokens is too large: {}. This model supports at most 2048 completion tokens"),
    ],
)
def test_a_limit_is_lowered_under_the_key_that_the_model_takes(agent, provider, key, message):
    def answer(request):
        if key not in request.json:
            return Raw([b'{"error": "Use max_completion_tokens instead."}'], 400, JSON)
        if request.json[key] > 2048:
            return Raw([json.dumps({"error": message.format(request.json[key])}).encode()], 400, JSON)
        return Raw([whole("chat", "Hi")], headers=JSON)

    provider.script(*[answer] * 7)
    assert agent(cap(50)).post("/v1/chat/completions", {"model": "home-made", "messages": []}).ok
    assert provider.received[-1].json == {"model": "home-made", "messages": [], key: 2048}
    assert len(provider.received) == (2 if key == "max_tokens" else 3)


def test_usage_is_asked_for_under_a_cap_unless_the_server_refuses_that(agent, provider):
    bot, request = agent(cap(99)), {"model": "gpt-4-turbo", "messages": [], "stream": True}
    assert "usage" not in bot.post("/v1/chat/completions", request).text
    provider.script(Raw([b'{"error": "unknown field stream_options"}'], 422, JSON))
    assert all(one.post("/v1/chat/completions", request).ok for one in (bot, bot, agent()))
    assert ["stream_options" in received.json for received in provider.received] == [True, True, False, False, False]


def test_the_size_of_a_stored_context_is_remembered_so_that_a_small_cap_lets_it_go_on(agent, provider):
    bot = agent(cap(5))
    first = bot.post(*model_request("responses", limit=100)).json()["id"]
    assert bot.post(*model_request("responses", limit=100, previous_response_id=first)).ok
    assert "whole window" in bot.post(*model_request("responses", limit=100, previous_response_id="resp_other")).text
    provider.script(Raw([b'{"id": "conv_1"}'], headers=JSON))
    assert (
        bot.post("/v1/conversations", {}).ok
        and bot.post(*model_request("responses", limit=100, conversation="conv_1")).ok
    )
    provider.script(Raw([b"{}"], headers=JSON))
    assert bot.post("/v1/conversations/conv_1/items", {"items": []}).ok
    assert "whole window" in bot.post(*model_request("responses", limit=100, conversation="conv_1")).text


def test_a_cache_is_charged_with_its_storage_and_its_size_is_remembered(agent, provider):
    bot = agent(cap(20))
    provider.script(Raw([b'{"name": "cachedContents/c", "usageMetadata": {"totalTokenCount": 10000}}'], headers=JSON))
    cache = {"model": "models/gemini-2.5-pro", "contents": [{"parts": [{"text": "x" * 10_000}]}], "ttl": "7200s"}
    assert bot.post("/v1beta/cachedContents", cache).ok and bot.spent() == pytest.approx(1.25 + 9)
    assert bot.post(*model_request("gemini", limit=100, cachedContent="cachedContents/c")).ok


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_breaks_off_is_charged_its_limit(agent, provider, api):
    bot = agent(cap(CAP))
    provider.script(Raw([events(api, "Some words.")[0], lambda: time.sleep(0.05), BREAK]))
    bot.post(*model_request(api, limit=10_000, stream=True))
    wait_until(lambda: settled(bot))
    assert bot.spent() == pytest.approx(15 if api == "anthropic" else 10, abs=0.1)


def test_a_provider_that_could_call_an_mcp_server_is_stopped_as_soon_as_the_client_leaves(agent, provider):
    bot, server = agent(cap(CAP)), {"type": "mcp", "server_label": "crm"}
    provider.script(Raw([events("responses", "Hi")[0], AWAIT_HANG_UP]))
    bot.post(*model_request("responses", limit=1000, stream=True, tools=[server]), stream=True).close()
    assert provider.hung_up.wait(20) and wait_until(lambda: settled(bot)) and bot.spent() > 50


def test_an_error_that_merely_names_a_limit_does_not_lift_it_for_later_requests(agent, provider):
    bot, request = agent(cap(CAP)), model_request("responses", limit=1000, tools=[SEARCH["responses"]])
    provider.script(*[Raw([b'{"error": "unknown parameter max_tool_calls_2"}'], 400, JSON)] * 2)
    assert [bot.post(*request).status_code for _ in range(2)] == [400, 200]
    assert provider.received[-1].json["max_tool_calls"] == 16


def test_calls_that_come_after_the_client_has_left_open_no_hold(agent, provider):
    bot, left = agent(cap(CAP), {"tool": "pay", "verdict": "pending_approval"}), threading.Event()
    first, *rest = events("chat", Use("pay", {}), tokens=(0, 1000))
    provider.script(Raw([first, left.wait, *rest]))
    bot.post(*model_request("chat", stream=True), stream=True).close()
    let_it_notice(bot.server)
    left.set()
    wait_until(lambda: settled(bot))
    assert bot.spent() == 1 and bot.events(stage="response") == []


@pytest.mark.parametrize("rules", [[], [cap(1000)]])
def test_a_background_response_is_corrected_once_when_it_is_fetched(agent, provider, rules):
    bot, done = agent(*rules), whole("responses", "Hi", tokens=(100_000, 1000), turn=900 + len(rules))
    queued = json.loads(done) | {"status": "queued", "output": [], "usage": {"input_tokens": 0, "output_tokens": 0}}
    provider.script(*[Raw([body], headers=JSON) for body in (*[json.dumps(queued).encode()] * 2, done, done)])
    assert bot.post(*model_request("responses", background=True)).ok and wait_until(bot.spent) > 4
    for _ in range(3):
        assert bot.server.request("GET", f"/v1/responses/{queued['id']}", key=bot.secret).ok
    assert bot.spent() == 26 and len(bot.events(kind="spend")) == 2


def test_a_dearer_tier_that_a_reply_has_shown_is_reserved_from_then_on(agent, provider):
    bot, body = agent(cap(15)), streamed("chat", "Hi").replace(b'"created"', b'"service_tier": "priority", "created"')
    provider.script(Raw([body]))
    request = {"model": "gpt-4o-2024-08-06", "messages": [], "max_tokens": 10_000}
    assert [bot.post("/v1/chat/completions", request).status_code for _ in range(2)] == [200, 400]


def turns(api, *texts, **fields):
    """A request of so many messages. As in real clients, the cache mark is on the last."""
    path, body = model_request(api, limit=100, **fields)
    key = next(key for key in ("messages", "input", "contents") if key in body)
    body[key] = [model_request(api, text)[1][key][0] for text in texts]
    if api == "anthropic":
        body[key][-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    return path, body


@pytest.mark.parametrize("api", APIS)
def test_a_later_turn_reserves_what_the_provider_counted_and_only_the_new_bytes(agent, provider, api):
    bot, biller, prose = agent(cap(500)), Biller(), "~abc" * 20_000
    provider.script(*[biller] * 5)

    def reserved(*texts, **fields):
        assert bot.post(*turns(api, *texts, **fields)).ok
        cents = max(bot.events(kind="decision", stage="inbound"), key=lambda event: event.seq).cost / 1e6
        assert cents >= biller.bills[-1]
        return cents

    first = reserved(prose)
    assert reserved(prose, "~" * 1000) < first * 0.3
    assert reserved(prose, "~" * 1000, "~" * 30_000) < first * 0.7
    assert reserved("~" * len(prose), "~" * 1000) > first
    reserved(prose, truncation="auto")
    assert reserved(prose, "More.", truncation="auto") > first
