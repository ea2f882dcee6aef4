"""The clouds' official SDKs, as `model_clients` has the others. Each has dummy credentials and an explicit endpoint."""

import json
from functools import cache

import anthropic
import boto3
import ollama
import openai
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

from tests.support import model_clients
from tests.support.model_clients import (
    _TLS,
    SCHEMA,
    AnthropicConversation,
    ChatConversation,
    Conversation,
    GeminiConversation,
    ResponsesConversation,
    Turn,
)
from tests.support.model_wire import Use

API_ERRORS = (*model_clients.API_ERRORS, ClientError, ollama.ResponseError)
CLAUDE = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "eu.amazon.nova-pro-v1:0"


class AzureChat(ChatConversation):
    upstream = "azure"

    def connect(self, url, key, headers, http):
        where = {"azure_endpoint": f"{url}/relay/{self.upstream}", "api_version": "2025-04-01-preview"}
        return openai.AzureOpenAI(**where, api_key=key, default_headers=headers, http_client=http, max_retries=0)


class AzureResponses(AzureChat, ResponsesConversation):
    pass


class AzureV1(ResponsesConversation):
    def connect(self, url, key, headers, http):
        return openai.OpenAI(base_url=f"{url}/relay/azure/openai/v1/", api_key=key, http_client=http, max_retries=0)


class Foundry(AnthropicConversation):
    def connect(self, url, key, headers, http):
        base = f"{url}/relay/azure/anthropic"
        return anthropic.AnthropicFoundry(base_url=base, api_key=key, http_client=http, max_retries=0)


class VertexChat(ChatConversation):
    def connect(self, url, key, headers, http):
        base = f"{url}/relay/vertex/v1/projects/shop/locations/global/endpoints/openapi"
        return openai.OpenAI(base_url=base, api_key=key, http_client=http, max_retries=0)


class VertexClaude(AnthropicConversation):
    def connect(self, url, key, headers, http):
        self.options.setdefault("model", "claude-sonnet-4-5@20250929")
        where = {"base_url": f"{url}/relay/vertex/v1", "project_id": "shop", "region": "global"}
        return anthropic.AnthropicVertex(**where, access_token=key, http_client=http, max_retries=0)


class VertexGemini(GeminiConversation):
    def connect(self, url, key, headers, http):
        tls = {"client_args": {"verify": _TLS}, "async_client_args": {"verify": _TLS, "ssl": _TLS}}
        options = types.HttpOptions(base_url=f"{url}/relay/vertex", httpx_client=http, **tls)
        where = {"project": "shop", "location": "global", "http_options": options}
        return genai.Client(vertexai=True, credentials=Credentials(key), **where)


class BedrockClaude(AnthropicConversation):
    def connect(self, url, key, headers, http):
        self.options.setdefault("model", CLAUDE)
        keys = {"aws_access_key": key, "aws_secret_key": "unused", "aws_region": "us-east-1"}
        return anthropic.AnthropicBedrock(base_url=f"{url}/relay/bedrock", **keys, http_client=http, max_retries=0)


_session = cache(boto3.Session)


def bedrock_client(url, key, upstream="bedrock", **more):
    keys = {"aws_access_key_id": key, "aws_secret_access_key": "unused", "region_name": "us-east-1", **more}
    settings = Config(retries={"total_max_attempts": 2}, proxies={})
    return _session().client("bedrock-runtime", endpoint_url=f"{url}/relay/{upstream}", config=settings, **keys)


def converse_message(events, on_text=lambda text: None):
    """A stream's blocks and stop reason. A block that is not the next in order fails."""
    blocks, stop = [], None
    for event in events:
        [(kind, payload)] = event.items()
        stop = payload.get("stopReason", stop)
        if (index := payload.get("contentBlockIndex")) == len(blocks):
            blocks.append(payload.get("start", {}))
        assert index in (None, len(blocks) - 1)
        for key, piece in payload.get("delta", {}).items():
            if key == "text":
                blocks[index]["text"] = blocks[index].get("text", "") + piece
                on_text(piece)
                continue
            holder = blocks[index][key] if key == "toolUse" else blocks[index].setdefault(key, {})
            holder = holder if key == "toolUse" else holder.setdefault("reasoningText", {})
            holder.update({name: holder.get(name, "") + text for name, text in piece.items()})
        if kind == "contentBlockStop" and (use := blocks[index].get("toolUse")):
            use["input"] = json.loads(use.get("input") or "{}")
    return blocks, stop


class Converse(Conversation):
    model = CLAUDE

    def connect(self, url, key, headers, http):
        self.model = self.options.pop("model", self.model)
        return bedrock_client(url, key, self.options.pop("upstream", "bedrock"))

    def say(self, text):
        self.history.append({"role": "user", "content": [{"text": text}]})

    def ask(self, request):
        if self.stream:
            return self.client.converse_stream(modelId=self.model, **request)["stream"]
        return self.client.converse(modelId=self.model, **request)

    def turn(self):
        tools = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in self.tools]
        self.reply = self.ask({"messages": self.history, "toolConfig": {"tools": tools}, **self.options})
        if self.stream:
            blocks, stop = converse_message(self.reply, self.on_text)
        else:
            blocks, stop = self.reply["output"]["message"]["content"], self.reply["stopReason"]
        self.history.append({"role": "assistant", "content": blocks})
        self.calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        text = "".join(block.get("text", "") for block in blocks)
        return Turn(text, [Use(call["name"], call["input"]) for call in self.calls], stop == "tool_use")

    def answer(self, result):
        content = result if isinstance(result, list) else [{"text": result}]
        results = [{"toolResult": {"toolUseId": call["toolUseId"], "content": content}} for call in self.calls]
        self.history.append({"role": "user", "content": results})


class InvokedNova(Converse):
    model = NOVA

    def ask(self, request):
        given = {"modelId": self.model, "body": json.dumps(request)}
        if self.stream:
            events = self.client.invoke_model_with_response_stream(**given)["body"]
            return (json.loads(event["chunk"]["bytes"]) for event in events)
        return json.load(self.client.invoke_model(**given)["body"])


class Ollama(Conversation):
    def connect(self, url, key, headers, http):
        return ollama.Client(f"{url}/relay/ollama", headers={"Authorization": f"Bearer {key}"}, verify=_TLS)

    def turn(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in self.tools]
        reply = self.client.chat("qwen3:8b", self.history, tools=tools, stream=self.stream, **self.options)
        text, self.calls = "", []
        for line in reply if self.stream else [reply]:
            self.reply, text = line, text + line.message.content
            self.calls += line.message.tool_calls or []
        self.history.append(ollama.Message(role="assistant", content=text, tool_calls=self.calls))
        return Turn(text, [Use(call.function.name, call.function.arguments) for call in self.calls], bool(self.calls))

    def answer(self, result):
        self.history += [{"role": "tool", "tool_name": call.function.name, "content": result} for call in self.calls]


CLIENTS = {
    kind.__name__: kind
    for kind in (
        *(AzureChat, AzureResponses, AzureV1, Foundry, VertexChat, VertexClaude, VertexGemini),
        *(BedrockClaude, Converse, InvokedNova, Ollama),
    )
}
