"""What a provider stores: files, and conversations, which may hold a call that was never let through."""

import json
from io import BytesIO
from urllib.parse import parse_qs, urlsplit

import openai
import pytest
from agents import Agent, OpenAIConversationsSession, OpenAIResponsesModel, RunConfig, Runner, function_tool

from tests.relay.test_agent_loops import BIG_REFUNDS, NO_EMAIL, NO_SHELL, REFUND, SEARCH, SHELL, decide, pending
from tests.support.model_provider import Provider, Raw
from tests.support.model_wire import Use


class Store:
    """The provider's conversations, in front of its scripted model."""

    def __init__(self, provider, items=()):
        self.provider, self.items = provider, list(items)

    def answer(self, request):
        address = urlsplit(request.path)
        if address.path.endswith("/responses"):
            return Provider.answer(self.provider, request)
        reply = {"id": "conv_1", "object": "conversation"}
        if request.method == "POST" and address.path.endswith("/items"):
            assert "msg_callwall" not in str([item.get("id") for item in request.json["items"]])
            for item in request.json["items"]:
                text = item.get("content")
                blocks = (
                    {"content": [{"type": "input_text", "text": text}]}
                    if isinstance(text, str) and item["role"] == "user"
                    else {}
                )
                self.items.append({"type": "message", **item, **blocks})
        elif address.path.endswith("items"):
            query = {name: value for name, [value] in parse_qs(address.query).items()}
            items = self.items if query.get("order") == "asc" else self.items[::-1]
            start = [item.get("id") for item in items].index(query["after"]) + 1 if "after" in query else 0
            page = items[start : start + int(query.get("limit", 20))]
            reply = {"data": page, "has_more": start + len(page) < len(items), "last_id": page and page[-1].get("id")}
        elif "/items/" in address.path:
            [reply] = [item for item in self.items if address.path.endswith(item["id"])]
        return Raw([json.dumps(reply).encode()], headers={"content-type": "application/json"})


@pytest.fixture
def stored(provider, monkeypatch):
    store = Store(provider)
    monkeypatch.setattr(provider, "answer", store.answer)
    return store.items


def call(number, use):
    return {
        "type": "function_call",
        "id": f"fc_{number}",
        "call_id": f"c{number}",
        "name": use.name,
        "arguments": use.text,
    }


def result(number):
    return {"type": "function_call_output", "id": f"out_{number}", "call_id": f"c{number}", "output": "ok"}


def said(number):
    return {"type": "message", "id": f"msg_{number}", "role": "user", "content": []}


@pytest.mark.parametrize("run", [{}, {"X-Callwall-Run": "ticket-1"}], ids=["no run", "run"])
async def test_the_agents_sdks_session(agent, provider, stored, run):
    bot, ran = agent(NO_SHELL), []

    @function_tool
    def search(query: str) -> str:
        ran.append(query)
        return "found"

    provider.script([SEARCH, SHELL], ["First answer."], [SEARCH], ["Second answer."])
    async with openai.AsyncOpenAI(base_url=f"{bot.server.url}/v1", api_key=bot.secret, default_headers=run) as client:
        helper = Agent("helper", tools=[search], model=OpenAIResponsesModel("gpt-4o", client))
        options = {
            "session": OpenAIConversationsSession(openai_client=client),
            "run_config": RunConfig(tracing_disabled=True),
        }
        answers = [(await Runner.run(helper, text, **options)).final_output for text in ("Look.", "Again.")]
    assert answers == ["First answer.", "Second answer."] and ran == ["café"] * 2
    assert "First answer." in str(provider.received[2].json["input"]) and not pending(bot)
    assert len(bot.events(stage="response", tool="search")) == 2


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("limit", [4, 5, 6, 7, 20])
def test_calls_with_results_are_history_wherever_a_page_ends(agent, stored, order, limit):
    for n in range(0, 12, 3):
        stored += [said(n), call(n, REFUND), result(n), call(n + 1, REFUND), call(n + 2, SHELL)]
        stored += [result(n + 1), result(n + 2)]
    stored.append(call(99, SEARCH))
    bot = agent(BIG_REFUNDS, NO_SHELL)
    items = bot.converse("responses", stream=False).client.conversations.items.list("conv_1", order=order, limit=limit)
    assert [item.id for item in items] == [item["id"] for item in (stored if order == "asc" else stored[::-1])]
    assert [event.tool for event in bot.events(stage="response")] == ["search"]


@pytest.mark.parametrize(
    "path", ["conversations/conv_1/items", "conversations/conv_1/items/fc_1", "responses/r/input_items"]
)
def test_a_call_without_a_result_is_judged(agent, stored, path):
    bot = agent(NO_SHELL, NO_EMAIL, BIG_REFUNDS)

    def read(use):
        stored[:] = [said(0), call(1, use)]
        return bot.server.request("GET", f"/v1/{path}", key=bot.secret).text

    assert "XXX" not in (denied := read(SHELL)) and "blocked the call to `shell`" in denied
    assert "[redacted:email]" in read(Use("search", {"query": "ana@example.com"}))
    assert "firewall_approval_pending" in read(REFUND)
    decide(bot, pending(bot)[0])
    assert "order-4711" in read(REFUND) and "firewall_approval_pending" in read(REFUND)


@pytest.mark.parametrize("path", ["conversations/conv_1/items", "responses/r/input_items"])
def test_a_call_with_its_result_is_read_back_masked(agent, stored, path):
    stored += [said(0), call(1, Use("search", {"query": "ana@example.com"})), result(1), call(2, SHELL), result(2)]
    bot = agent(NO_SHELL, NO_EMAIL)
    items = bot.server.request("GET", f"/v1/{path}?order=asc", key=bot.secret).json()["data"]
    assert json.loads(items[1]["arguments"]) == {"query": "[redacted:email]"}
    assert items[2:] == stored[2:] and bot.events(stage="response") == []


def test_an_upload_to_gemini_starts_at_the_relay(agent, provider):
    """The SDK sends the bytes to the address that it is given, with no key."""
    next_step = {"x-goog-upload-url": f"{provider.url}/upload/v1beta/files?upload_id=u1"}
    provider.script(
        Raw([b"{}"], 200, next_step), Raw([b'{"file": {"name": "files/a"}}'], 200, {"x-goog-upload-status": "final"})
    )
    files = agent().converse("gemini", stream=False).client.files
    assert files.upload(file=BytesIO(b"The notes."), config={"mime_type": "text/plain"}).name == "files/a"
    assert [sent.headers.get("x-goog-api-key") for sent in provider.received] == ["for-gemini", None]
    assert provider.received[1].body == b"The notes." and "cwk_" not in str(provider.received)


def test_a_held_call_that_the_client_has_answered_is_not_answered_twice(agent, provider):
    provider.script([REFUND], ["Next."])
    conversation = agent(BIG_REFUNDS).converse("responses", stream=False, conversation="conv_2")
    with pytest.raises(openai.APIError):
        conversation.turn()
    conversation.history = [{"type": "function_call_output", "call_id": "call_1_0", "output": "Refunded."}]
    assert conversation.turn().text == "Next."
