"""Agents that share the provider's key reach only what they have stored there themselves."""

import json
import re
import threading
from io import BytesIO
from urllib.parse import parse_qs, urlsplit

import anthropic
import openai
import pytest
from google import genai
from google.genai.errors import ClientError

from callwall.admin.identity import keys
from callwall.store.tables import STORED_OWNERS
from tests.support.model_provider import Provider, Raw
from tests.support.server import wait_until

ASKING = {"model": "gpt-4o", "input": "Hello."}


class Storage:
    """Numbers what is made, and lists its files two to a page, in each API's way."""

    def __init__(self, provider):
        self.provider, self.files, self.asked, self.upload = provider, [], [], ""

    def answer(self, request):
        address, number = urlsplit(request.path), len(self.asked)
        self.asked.append(request)
        if address.path.endswith(("/responses", "/completions")):
            return Provider.answer(self.provider, request)
        kind, reply = address.path.rpartition("/")[2], {}
        if (step := request.headers.get("x-goog-upload-command")) == "start":
            self.upload = json.loads(request.body)["file"].get("name", f"files/file-{number}")
            return Raw([b"{}"], headers={"x-goog-upload-url": f"{self.provider.url}/upload/v1beta/files?upload_id=1"})
        if step:
            self.files.append(self.upload.removeprefix("files/"))
            reply = {"file": {"name": self.upload}}
            return Raw([json.dumps(reply).encode()], headers={"x-goog-upload-status": "final"})
        if request.method == "POST" and kind in ("files", "complete"):
            self.files.append(name := f"file-{number}")
            reply = {"id": name} if kind == "files" else {"file": {"id": name}}
            reply = {"file": {"name": f"files/{name}"}} if "/upload/" in address.path else reply
        elif request.method == "POST":
            reply = {"name": f"{kind}/c{number}"} if kind == "cachedContents" else {"id": f"{kind}_{number}"}
        elif kind == "files":
            reply = self._page({name: value for name, [value] in parse_qs(address.query).items()}, request)
        return Raw([json.dumps(reply).encode()], headers={"content-type": "application/json"})

    def _page(self, query, request):
        after = query.get("after") or query.get("page") or query.get("pageToken")
        start = self.files.index(after) + 1 if after else 0
        page, more = self.files[start : start + 2], start + 2 < len(self.files)
        if "x-goog-api-key" in request.headers:
            return {"files": [{"name": f"files/{each}"} for each in page], "nextPageToken": page[-1] * more}
        data = {"data": [{"id": each} for each in page]}
        if "anthropic-version" in request.headers:
            return data | {"next_page": page[-1] if more else None}
        return data | {"has_more": more, "first_id": page[0], "last_id": page[-1]}


@pytest.fixture
def storage(provider, monkeypatch):
    monkeypatch.setattr(provider, "answer", (storage := Storage(provider)).answer)
    return storage


def ask(bot, method, path, body=None, **options):
    return bot.server.request(method, path, body, bot.secret, **options)


def is_any_noted(bot):
    with bot.admin.store.read() as tx:
        return STORED_OWNERS.where(tx).exists()


def listed(bot, api):
    url, key = bot.server.url, bot.secret
    if api == "gemini":
        with genai.Client(api_key=key, http_options={"base_url": url}) as client:
            return [file.name.removeprefix("files/") for file in client.files.list()]
    kind, url = (openai.OpenAI, f"{url}/v1") if api == "openai" else (anthropic.Anthropic, url)
    with kind(base_url=url, api_key=key) as client:
        return [file.id for file in client.files.list()]


@pytest.mark.parametrize("api", ["openai", "anthropic", "gemini"])
def test_each_key_lists_its_own_files_whatever_lies_between_them(agent, storage, api):
    ada, bob, path = agent(), agent(), "/upload/v1beta/files" if api == "gemini" else "/v1/files"
    made = {ada: [], bob: []}
    storage.files.append("file-from-the-dashboard")
    for bot in (bob, bob, ada, *[bob] * 5, ada, bob, bob):
        assert bot.post(path, {}).ok
        made[bot].append(storage.files[-1])
    assert (listed(ada, api), listed(bob, api), listed(agent(), api)) == (made[ada], made[bob], [])
    assert not any(f'"{name}"' in ask(ada, "GET", "/v1/files").text for name in made[bob])


def reading(name):
    return {"model": "gpt-4o", "input": [{"role": "user", "content": [{"type": "input_file", "file_id": name}]}]}


@pytest.mark.parametrize(
    ("making", "method", "path", "body"),
    [
        ("/v1/files", "GET", "/v1/files/file-0/content", None),
        ("/v1/files", "DELETE", "/relay/local/v1/files/file-0", None),
        ("/v1/files", "POST", "/v1/responses", reading("file-0")),
        ("/v1/files", "POST", "/v1/responses/input_tokens", reading("file-0")),
        ("/v1/files", "POST", "/v1/containers/cntr_1/files", {"file_id": "file-0"}),
        ("/v1/uploads/upload_1/complete", "GET", "/v1/files/file-0", None),
        ("/v1/uploads", "POST", "/v1/uploads/uploads_0/cancel", {}),
        ("/v1/conversations", "GET", "/v1/conversations/conversations_0/items", None),
        ("/v1/conversations", "POST", "/v1/conversations/conversations_0/items", {"items": []}),
        ("/v1/conversations", "DELETE", "/v1/conversations/conversations_0", None),
        ("/v1/conversations", "POST", "/v1/responses", ASKING | {"conversation": "conversations_0"}),
        ("/v1/responses", "GET", "/v1/responses/resp_1/input_items", None),
        ("/v1/responses", "POST", "/v1/responses", ASKING | {"previous_response_id": "resp_1"}),
        ("/v1beta/cachedContents", "DELETE", "/v1beta/cachedContents/c0", None),
        ("/v1beta/cachedContents", "POST", "/v1beta/models/m:generateContent", {"cachedContent": "cachedContents/c0"}),
        (
            "/v1beta/cachedContents",
            "POST",
            "/v1beta/openai/chat/completions",
            {"model": "m", "messages": [], "extra_body": {"google": {"cached_content": "cachedContents/c0"}}},
        ),
        (
            "/upload/v1beta/files",
            "POST",
            "/v1beta/models/m:generateContent",
            {"contents": [{"parts": [{"fileData": {"fileUri": "https://provider.example/v1beta/files/file-0"}}]}]},
        ),
    ],
)
def test_only_its_maker_reaches_what_is_stored(agent, storage, making, method, path, body):
    ada, bob = agent(), agent()
    assert ada.post(making, ASKING).ok
    wait_until(lambda: is_any_noted(ada))
    refused = ask(bob, method, path, body)
    assert (refused.status_code, len(storage.asked)) == (403, 1) and "firewall_not_owner" in refused.text
    assert [event.verdict for event in bob.events()] == ["deny"]
    assert ask(ada, method, path, body).ok and len(storage.asked) == 2


def upload(bot, **config):
    """The SDK sends the bytes straight to the provider, so the relay never sees the reply that names the file."""
    files = bot.converse("gemini", stream=False).client.files
    return files.upload(file=BytesIO(b"The notes."), config={"mime_type": "text/plain", **config}).name


@pytest.mark.parametrize("config", [{}, {"name": "notes"}])
def test_a_file_that_geminis_sdk_uploads_is_its_makers(agent, storage, config):
    ada, bob = agent(), agent()
    name = upload(ada, **config)
    assert name == "files/notes" if config else re.fullmatch("files/[a-z0-9]{1,40}", name)
    assert (listed(ada, "gemini"), listed(bob, "gemini")) == ([name.removeprefix("files/")], [])
    assert [ask(bot, "GET", f"/v1beta/{name}").status_code for bot in (ada, bob)] == [200, 403]
    with pytest.raises(ClientError, match="another agent key"):
        upload(bob, name=name)


def test_the_start_of_an_upload_that_is_not_strict_json_passes_as_it_is(agent, provider):
    """As Google's examples for curl write it."""
    provider.script(Raw([b"{}"]))
    body = b"{'file': {'display_name': 'notes'}}"
    assert agent().post("/upload/v1beta/files", data=body, headers={"X-Goog-Upload-Command": "start"}).ok
    assert provider.received[0].body == body


def test_an_id_that_the_provider_gives_out_again_is_closed_to_its_earlier_maker(agent, provider):
    ada, bob = agent(), agent()
    provider.script(*[Raw([b'{"file": {"name": "files/notes"}}'])] * 3)
    assert ada.post("/upload/v1beta/files", {}).ok and bob.post("/upload/v1beta/files", {}).ok
    assert [ask(bot, "GET", "/v1beta/files/notes").status_code for bot in (ada, bob)] == [403, 200]


def test_a_file_named_like_anothers_cache_does_not_take_it_over(agent, provider):
    ada, bob = agent(), agent()
    provider.script(Raw([b'{"name": "cachedContents/c0"}']), Raw([b'{"file": {"name": "files/c0"}}']), Raw([b"{}"]))
    assert ada.post("/v1beta/cachedContents", {}).ok and bob.post("/upload/v1beta/files", {}).ok
    assert bob.post("/v1beta/models/m:generateContent", {"cachedContent": "c0"}).status_code == 403
    assert [ask(bot, "DELETE", "/v1beta/cachedContents/c0").status_code for bot in (bob, ada)] == [403, 200]


def test_a_response_whose_client_left_is_its_makers(agent, provider):
    """One that runs in the background goes on at the provider."""
    ada, bob, done = agent(), agent(), threading.Event()
    created = {"type": "response.created", "response": {"id": "resp_1", "status": "queued", "output": []}}
    provider.script(Raw([b"data: %b\n\n" % json.dumps(created).encode(), lambda: done.wait(60)]))
    try:
        with ada.server.begin("/v1/responses", ASKING | {"background": True, "stream": True}, ada.secret) as connection:
            assert b"resp_1" in connection.getresponse().readline()
        wait_until(lambda: is_any_noted(ada))
    finally:
        done.set()
    assert ask(bob, "GET", "/v1/responses/resp_1/input_items").status_code == 403


def test_no_spelling_hides_anothers_file(agent, storage):
    ada, bob = agent(), agent()
    ada.post("/v1/files", {})
    escaped = json.dumps(reading("file-0")).replace("file_id", "fil\\u0065_id")
    assert bob.post("/v1/responses", data=escaped).status_code == 403
    assert bob.post("/v1/containers/cntr_1/files", files={"file_id": (None, "file-0")}).status_code == 403


def test_what_has_no_known_maker_is_open_by_its_id_and_an_own_key_reaches_all(agent, storage):
    ada, bob = agent(), agent()
    ada.post("/v1/files", {})
    assert ask(bob, "GET", "/v1/files/file-from-the-dashboard").ok
    own = {"X-Callwall-Key": bob.secret, "Authorization": "Bearer bobs-own"}
    assert bob.server.request("GET", "/v1/files/file-0", headers=own).ok
    assert storage.asked[-1].headers["authorization"] == "Bearer bobs-own"
    assert bob.server.request("GET", "/v1/files/file-0", headers={"X-Callwall-Key": bob.secret}).status_code == 403


def test_an_agents_next_key_reaches_what_its_last_has_made(agent, storage):
    bot = agent()
    old, new, other = (keys.add_key(bot.admin, f"{bot.key.name}-{n}", name)[1] for n, name in enumerate("aab"))
    assert bot.server.request("POST", "/v1/files", {}, old).ok
    assert [bot.server.request("GET", "/v1/files/file-0", None, key).ok for key in (new, other)] == [True, False]
