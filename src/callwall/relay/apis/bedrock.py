"""Amazon Bedrock: requests of Converse, and of InvokeModel for the families whose own bodies are of a known API."""

from collections.abc import Sequence
from typing import ClassVar

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.anthropic_reply import AnthropicCall, AnthropicReader
from callwall.relay.apis.chat import Chat, ChatReader
from callwall.relay.apis.converse_reply import ConverseReader
from callwall.relay.dialect import Dialect, Frames, Offered, Problem, Role, hosted_server, hosted_tool
from callwall.relay.fields import Json, Uninspectable, count_at, object_at, objects_at, schema_at, text_at
from callwall.relay.streams.aws_frames import event_frame

_NATIVE = "additionalModelRequestFields"  # passed to the model as they are; Claude's built-in tools go there
_METRICS = "amazon-bedrock-invocationMetrics"
_CLAUDE = Anthropic()
# Bedrock refuses a history with calls unless some tool is offered.
_NO_TOOL = {"name": "no_tool", "description": "No tool is available.", "inputSchema": {"json": {"type": "object"}}}
_OTHER_FAMILY = "is not of the model family that its id says; use Converse for this model"


class OnBedrock(Dialect):
    frames: ClassVar[Frames | None] = "chunks"
    keep_alive = event_frame("keepAlive", b"{}")  # the SDKs skip a type that they do not know
    status_of_unreadable = 424  # as Bedrock's own error of a model; the SDKs would repeat a 502, and pay each time

    def error(self, problem: Problem) -> Json:
        """AWS's SDKs read the outer fields, and Anthropic's the inner."""
        return {**_CLAUDE.error(problem), **problem.as_json()}


class Converse(OnBedrock):
    reader = ConverseReader
    prices = ("aws", "default")
    json_formats = (("outputConfig", "textFormat", "type"), (_NATIVE, "output_config", "format", "type"))
    output_limits = ("maxTokens", "max_new_tokens", "max_tokens")
    frames: ClassVar[Frames | None] = "named"

    def __init__(self, *, stored_prompt: bool = False) -> None:
        """`stored_prompt`: the model's id is that of a prompt, which may have tools of its own."""
        self._stored_prompt = stored_prompt

    def offered(self, request: Json) -> list[Offered]:
        found = _configured(request)
        for message in objects_at(request, "messages"):
            blocks = objects_at(message, "content")
            found += [offer for block in blocks if "toolAddition" in block for offer in _added(blocks, block)]
        if native := object_at(request, _NATIVE):
            found += _CLAUDE.offered(native) + _configured(native)
        return found + [Offered("stored_prompt", provider_run=True)] * self._stored_prompt

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        if (native := object_at(request, _NATIVE)).keys() & {"tools", "mcp_servers"}:
            _CLAUDE.tidy(native, removed, names, emptied)
        messages, settings = objects_at(request, "messages"), object_at(request, "toolConfig")
        for message in messages:
            message["content"] = [block for block in objects_at(message, "content") if _removes(block) not in names]
        messages[:] = [message for message in messages if message["content"]]
        if text_at(object_at(object_at(settings, "toolChoice"), "tool"), "name") in names:
            settings.pop("toolChoice", None)
        if settings and all(tool.keys() <= {"cachePoint"} for tool in objects_at(settings, "tools")):
            del request["toolConfig"]
            if any("toolUse" in block for message in messages for block in message["content"]):
                request["toolConfig"] = {"tools": [{"toolSpec": _NO_TOOL}]}

    def output_limit(self, request: Json) -> tuple[int, int]:
        native = object_at(request, _NATIVE)
        places = object_at(request, "inferenceConfig"), native, object_at(native, "inferenceConfig")
        return max(count_at(place, *self.output_limits) for place in places), 1

    def limit_output(self, request: Json, tokens: int) -> None:
        request["inferenceConfig"] = {**object_at(request, "inferenceConfig"), "maxTokens": tokens}

    def session(self, request: Json) -> str | None:
        return super().session({"metadata": request.get("requestMetadata")})


def _configured(holder: Json) -> list[Offered]:
    """Whatever is not a `toolSpec` counts as the provider's, which is the stricter reading."""
    tools, found = objects_at(object_at(holder, "toolConfig"), "tools"), []
    for tool in tools:
        for kind in tool:
            if kind != "cachePoint" and (definition := object_at(tool, kind)):
                schema = schema_at(object_at(definition, "inputSchema"), "json")
                found.append(Offered(text_at(definition, "name") or kind, schema, tools, tool, kind != "toolSpec"))
    return found


def _added(blocks: list[Json], block: Json) -> list[Offered]:
    tool = object_at(object_at(block, "toolAddition"), "tool")
    name, server = text_at(tool, "name"), text_at(tool, "serverName")
    if server:
        return [hosted_tool(server, name, None, blocks, block)] if name else hosted_server(server, None, blocks, block)
    return [Offered(name, None, blocks, block)]


def _removes(block: Json) -> str | None:
    return text_at(object_at(object_at(block, "toolRemoval"), "tool"), "name") or None


class InvokedNova(Converse):
    frames = "chunks"


class _ClaudeReader(AnthropicReader):
    """An inference profile does not say which model it is, and this reader would find no calls in another's reply."""

    def read_whole(self, reply: Json) -> None:
        if reply.get("type") != "message":
            raise Uninspectable(f"it {_OTHER_FAMILY}")
        super().read_whole(reply)

    def read(self, event: Json, name: bytes | None) -> Role | AnthropicCall:
        if "type" not in event:
            raise Uninspectable(f"it {_OTHER_FAMILY}")
        return super().read(event, name)


class InvokedClaude(OnBedrock, Anthropic):
    reader = _ClaudeReader

    def offered(self, request: Json) -> list[Offered]:
        if "anthropic_version" not in request or "messages" not in request:
            raise Uninspectable("it is not a request of Claude's Messages API; use Converse for this model")
        return super().offered(request)


class _ChatReader(ChatReader):
    def read_whole(self, reply: Json) -> None:
        if "choices" not in reply:
            raise Uninspectable(f"it {_OTHER_FAMILY}")
        super().read_whole(reply)

    def read(self, event: Json, name: bytes | None) -> Role:
        if not event.keys() & {"choices", "usage", "error", _METRICS}:
            raise Uninspectable(f"it {_OTHER_FAMILY}")
        if (metrics := object_at(event, _METRICS)) and not self.usage_final:
            read, written = count_at(metrics, "inputTokenCount"), count_at(metrics, "outputTokenCount")
            self.note_usage(None, {"prompt_tokens": read, "completion_tokens": written})
        return super().read(event, name)


class InvokedChat(OnBedrock, Chat):
    reader = _ChatReader


INVOKED: dict[type[Dialect], type[Dialect]] = {InvokedNova: Converse, InvokedClaude: Anthropic, InvokedChat: Chat}
