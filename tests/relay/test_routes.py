"""Which routes are relayed, to whom, and with whose key."""

import http.client

import pytest

from callwall.admin import workspaces
from callwall.admin.identity import keys
from callwall.admin.registry import upstreams as registry
from callwall.errors import UserError
from callwall.relay.headers import outbound
from callwall.relay.providers import Provider, Providers, _own_provider
from callwall.relay.routes import find_route
from callwall.shared_state.providers import BUILT_IN
from callwall.web.asgi import HttpError, Request
from tests.support.model_provider import Raw
from tests.support.model_wire import APIS
from tests.support.server import free_port

CHAT = {"model": "m", "messages": []}
OK = Raw([b'{"data": ', b"[]}"], headers={"content-type": "application/json"})


@pytest.mark.parametrize(
    ("api", "header", "value"),
    [
        ("chat", "authorization", "Bearer for-openai"),
        ("responses", "authorization", "Bearer for-openai"),
        ("anthropic", "x-api-key", "for-anthropic"),
        ("gemini", "x-goog-api-key", "for-gemini"),
    ],
)
def test_the_servers_key_takes_the_place_of_the_agents(agent, provider, api, header, value):
    agent().converse(api, stream=False).turn()
    assert provider.received[0].headers[header] == value and "cwk_" not in str(provider.received)


@pytest.mark.parametrize("api", APIS)
def test_a_client_may_keep_its_own_key(agent, provider, api):
    bot = agent()
    headers, bot.secret = {"X-Callwall-Key": bot.secret}, "the-clients-own"
    bot.converse(api, stream=False, headers=headers).turn()
    sent = str(provider.received)
    assert "the-clients-own" in sent and "cwk_" not in sent and "for-" not in sent


def test_a_key_in_the_query_is_taken_out_of_it(agent, provider):
    bot = agent()
    path = "/v1beta/models/gemini-2.5-pro:streamGenerateContent"
    assert bot.server.request("POST", f"{path}?key={bot.secret}&alt=sse", {"contents": []}).ok
    assert provider.received[0].path == f"{path}?alt=sse"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/embeddings", "/v1/batches"])
def test_nothing_is_relayed_without_a_live_agent_key(agent, provider, path):
    bot = agent()
    provider.script(OK)
    assert bot.post("/v1/embeddings", {}).ok
    keys.revoke_key(bot.admin, bot.key.id)
    for key in (None, "sk-a-providers-key", bot.secret):
        assert bot.server.request("POST", path, CHAT, key).status_code in ((401, 403) if key == bot.secret else (401,))
    assert len(provider.received) == 1


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/models"),
        ("GET", "/v1/models/meta/llama3:8b"),
        ("GET", "/v1beta/models?pageSize=5"),
        ("POST", "/v1/embeddings"),
        ("POST", "/v1/files"),
        ("GET", "/v1/files/file-1/content"),
        ("DELETE", "/v1/files/file-1"),
        ("GET", "/v1/containers/cntr_1/files/cfile_1/content"),
        ("POST", "/v1/uploads/upload_1/parts"),
        ("GET", "/v1/conversations/conv_1"),
        ("DELETE", "/v1/conversations/conv_1/items/msg_1"),
        ("POST", "/v1/messages/count_tokens?beta=true"),
        ("POST", "/v1/responses/input_tokens"),
        ("POST", "/v1beta/models/gemini-2.5-pro:countTokens"),
    ],
)
def test_harmless_routes_pass(agent, provider, method, path):
    bot = agent(default_verdict="deny")
    provider.script(OK)
    assert bot.server.request(method, path, key=bot.secret).content == b'{"data": []}'
    assert provider.received[0][:2] == (method, path)


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("POST", "/v1/batches", {}),
        ("GET", "/v1/batches/batch_1", {}),
        ("POST", "/v1/threads/runs", {}),
        ("GET", "/v1/chat/completions/chatcmpl-1", {}),
        ("GET", "/v1/messages/batches/b/results", {}),
        ("POST", "/v1beta/interactions", {}),
        ("POST", "/v1beta/models/m:batchGenerateContent", {}),
        ("GET", "/v1/responses", {"Connection": "Upgrade", "Upgrade": "websocket"}),
        ("GET", "/v1/models", {"Connection": "Upgrade", "Upgrade": "websocket"}),
        ("GET", "/v1/models/../files/f/content", {}),
        ("GET", "/v1/models/%2e%2e/files", {}),
        ("GET", "/v1/models/%252e%252e", {}),
        ("POST", "/v1/embeddings%3f/../batches", {}),
        ("POST", "/v1/chat/completions%0a", {}),
    ],
)
def test_routes_that_could_carry_calls_unseen_are_refused(agent, provider, method, path, headers):
    bot = agent()
    connection = http.client.HTTPConnection("127.0.0.1", bot.server.port, timeout=30)
    connection.request(method, path, headers={"Authorization": f"Bearer {bot.secret}", **headers})
    assert connection.getresponse().status == 403 and provider.received == []
    connection.close()


def test_an_upstream_of_the_command_line_is_reached_by_its_name(agent, provider):
    bot = agent()
    assert bot.post("/relay/local/v1/chat/completions", CHAT).ok
    assert provider.received[0].path == "/v1/chat/completions" and "authorization" not in provider.received[0].headers
    assert bot.post("/relay/other/v1/chat/completions", CHAT).json()["error"]["code"] == "unknown_upstream"


def test_a_registered_upstream_governs_the_next_request(agent, provider):
    bot = agent()
    registry.save_upstream(bot.admin, "vendor", f"{provider.url}/openai/v1/", "vendor-key")
    assert (
        bot.post("/relay/vendor/v1/chat/completions", CHAT).ok and bot.post("/relay/vendor/chat/completions", CHAT).ok
    )
    for received in provider.received:
        assert (received.path, received.headers["authorization"]) == (
            "/openai/v1/chat/completions",
            "Bearer vendor-key",
        )
    registry.save_upstream(bot.admin, "vendor", f"http://127.0.0.1:{free_port()}")
    assert bot.post("/relay/vendor/v1/chat/completions", CHAT).json()["error"]["code"] == "upstream_failed"
    registry.remove_upstream(bot.admin, "vendor")
    assert bot.post("/relay/vendor/v1/chat/completions", CHAT).status_code == 404


@pytest.mark.parametrize(("path", "cure"), [("/chat/completions", "must end in /v1"), ("/v1/v1/messages", "no /v1")])
def test_a_mistaken_base_url_is_named(agent, path, cure):
    assert cure in agent().post(path, CHAT).json()["error"]["message"]


def test_an_agent_key_in_the_servers_environment_is_not_a_providers(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "cwk_made_up")
    assert _own_provider("openai", BUILT_IN["openai"]).credential is None
    assert _own_provider("openai", "http://127.0.0.1:8484").credential.value == "cwk_made_up"


def test_a_workspace_has_its_own_credentials_and_cannot_draw_out_the_servers(agent, provider):
    bot = agent()
    theirs = workspaces.create_workspace(bot.admin, "relay-tenant", "boss")
    secret = keys.add_key(theirs, "bot")[1]
    refusal = bot.server.request("POST", "/v1/chat/completions", CHAT, secret)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (401, "no_provider_key")
    registry.save_upstream(theirs, "openai", credential="tenant-key")
    bot.server.request("POST", "/v1/chat/completions", CHAT, secret)
    bot.post("/v1/chat/completions", CHAT)
    registry.save_upstream(bot.admin, "openai", provider.url)
    bot.post("/v1/chat/completions", CHAT)
    registry.remove_upstream(bot.admin, "openai")
    sent = [received.headers.get("authorization") for received in provider.received]
    assert sent == ["Bearer tenant-key", "Bearer for-openai", None]


def test_the_operator_can_share_the_servers_keys_with_a_workspace(agent, provider):
    bot = agent()
    secret = keys.add_key(workspaces.create_workspace(bot.admin, "trusted-tenant", "chief"), "bot")[1]
    assert bot.server.request("POST", "/v1/chat/completions", CHAT, secret).ok
    assert provider.received[0].headers["authorization"] == "Bearer for-openai"


@pytest.mark.parametrize(
    ("name", "base", "variables"),
    [
        ("anthropic", registry.BUILT_IN["anthropic"], "ANTHROPIC_API_KEY for"),
        ("eu-aws", "https://bedrock-runtime.eu-west-1.amazonaws.com", "EU_AWS_API_KEY or EU_AWS_IDENTITY"),
        ("vertex", "https://europe-west1-aiplatform.googleapis.com/v1", "VERTEX_API_KEY or VERTEX_IDENTITY"),
        ("azure", "https://shop.openai.azure.com", "AZURE_API_KEY or AZURE_IDENTITY"),
    ],
)
def test_a_missing_provider_key_is_named_before_anything_is_sent(name, base, variables):
    request = Request({"method": "POST", "path": "/v1/messages", "headers": [], "query_string": b""}, None)
    with pytest.raises(HttpError, match=f"set {variables}"):
        outbound(request, find_route(request), Provider(name, base, None))


@pytest.mark.parametrize("given", [{"a b": "http://127.0.0.1:9"}, {"a": "http://"}, {"a": "http://u:p@127.0.0.1:9"}])
def test_a_bad_upstream_stops_the_server_with_its_name(given):
    with pytest.raises(UserError, match="`a"):
        Providers(given)
