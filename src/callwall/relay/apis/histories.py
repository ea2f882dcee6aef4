"""Where each API's request has its prompts, its earlier calls and their results."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.anthropic_reply import hosted_use
from callwall.relay.apis.bedrock import INVOKED, Converse
from callwall.relay.apis.chat import Chat
from callwall.relay.apis.converse_reply import is_hosted
from callwall.relay.apis.gemini import Gemini, has_hosted_result, repeated, spelling
from callwall.relay.apis.listings import Listing
from callwall.relay.apis.ollama import KEYS as OLLAMA_KEYS
from callwall.relay.apis.ollama import Ollama
from callwall.relay.apis.responses import Responses
from callwall.relay.apis.responses_items import call_arguments, call_names, hosted_call, is_client_call, result_item
from callwall.relay.dialect import Dialect
from callwall.relay.fields import Json, object_at, objects_at, require_spelling, text_at

# model: the model has spoken. hosted: a tool that the provider ran. unread: an image, a file or a sealed summary.
Role = Literal["system", "user", "model", "call", "result", "hosted", "unread"]

_ROLES: dict[Any, Role] = {"system": "system", "developer": "system", "assistant": "model", "model": "model"}
MEDIA = frozenset({"image", "image_url", "input_image", "input_audio", "audio_url", "video_url", "file", "input_file"})
_UNREAD = MEDIA | {"document", "search_result", "container_upload"}
_GEMINI_WRAPPERS = ("result", "output", "content")  # the API takes only objects, so clients wrap what a tool returns


class Part(Struct, gc=False):
    """A text or a result is `home[key]`; a call's arguments are `value`."""

    role: Role
    message: int = -1  # its position; -1 before all messages
    home: Any = None
    key: str = ""
    call_id: str = ""
    name: str = ""
    value: Any = None  # of a result: what `withhold` is given
    by_name: bool = False  # the call and its result are paired by name
    is_data: bool = False  # the result is not a list of content blocks, whatever it looks like


class History(NamedTuple):
    parts: Callable[[Json], Iterator[Part]]
    withhold: Callable[[Json, str], None]  # puts a notice in a result's place
    keeps_hosted: bool  # whether the use of a provider-run tool always shows in later requests


def _said(role: Role, number: int, home: Json, key: str) -> Iterator[Part]:
    if type(home.get(key)) is str:
        yield Part(role, number, home, key)
    else:
        for block in objects_at(home, key):
            yield from _said_in(role, number, block)


def _said_in(role: Role, number: int, block: Json) -> Iterator[Part]:
    if type(block.get("text")) is str:
        yield Part(role, number, block, "text")
    elif text_at(block, "type") in _UNREAD:
        yield Part("unread", number)


def _id(holder: Json, key: str) -> str:
    return str(holder.get(key) or "")


def _chat(request: Json) -> Iterator[Part]:
    for number, message in enumerate(objects_at(request, "messages")):
        role = text_at(message, "role").lower()
        if role in ("tool", "function"):
            call_id = _id(message, "tool_call_id")
            yield Part("result", number, message, "content", call_id, _id(message, "name"), message, role != "tool")
        elif role != "assistant":
            yield from _said(_ROLES.get(role, "user"), number, message, "content")
        else:
            yield Part("model", number)
            for call in objects_at(message, "tool_calls"):
                function, custom = object_at(call, "function"), object_at(call, "custom")
                arguments = {"input": custom.get("input")} if custom else function.get("arguments")
                yield Part("call", number, None, "", _id(call, "id"), _id(custom or function, "name"), arguments)
            if legacy := object_at(message, "function_call"):
                yield Part("call", number, None, "", "", _id(legacy, "name"), legacy.get("arguments"), True)


def _responses(request: Json) -> Iterator[Part]:
    yield from _said("system", -1, request, "instructions")
    if type(request.get("input")) is str:
        yield Part("user", 0, request, "input")
        return
    for number, item in enumerate([*objects_at(request, "input"), *objects_at(request, "items")]):
        kind, call_id = text_at(item, "type"), _id(item, "call_id") or _id(item, "id")
        if kind.endswith("_call_output") and kind != "multi_agent_call_output":
            yield Part("result", number, item, "output", call_id, "", item)
        elif is_client_call(item):
            yield Part("call", number, None, "", call_id, call_names(item)[0], call_arguments(item))
        elif hosted := hosted_call(item):
            yield Part("hosted", number, None, "", *hosted)
        elif kind == "compaction":
            yield Part("unread", number)
        elif (role := _ROLES.get(text_at(item, "role"), "user")) == "model":
            yield Part("model", number)
        elif "role" in item:
            yield from _said(role, number, item, "content")


def _anthropic(request: Json) -> Iterator[Part]:
    yield from _said("system", -1, request, "system")
    for number, message in enumerate(objects_at(request, "messages")):
        role, is_text = _ROLES.get(text_at(message, "role"), "user"), type(message.get("content")) is str
        if role == "model" or is_text:
            yield Part(role, number, message, "content")
        for block in () if is_text else objects_at(message, "content"):
            kind = block.get("type")
            if kind == "tool_result":
                yield Part("result", number, block, "content", _id(block, "tool_use_id"), "", block)
            elif kind == "tool_use":
                yield Part("call", number, None, "", _id(block, "id"), _id(block, "name"), block.get("input"))
            elif hosted := hosted_use(block):
                yield Part("hosted", number, None, "", *hosted)
            elif kind == "compaction":
                yield Part("unread", number)
            elif role != "model":
                yield from _said_in(role, number, block)


def _gemini(request: Json) -> Iterator[Part]:
    if type(request.get(key := spelling(request, "systemInstruction"))) is str:
        yield Part("system", -1, request, key)
    else:
        for part in repeated(object_at(request, key), "parts"):
            yield from _said_in("system", -1, part)
    for number, content in enumerate(repeated(request, "contents")):
        if (role := _ROLES.get(text_at(content, "role").lower(), "user")) == "model":
            yield Part("model", number)
        for part in repeated(content, "parts"):
            if call := object_at(part, spelling(part, "functionCall")):
                yield Part("call", number, None, "", _id(call, "id"), _id(call, "name"), call.get("args"), True)
            elif result := object_at(part, spelling(part, "functionResponse")):
                given = object_at(result, "response")
                wrapper = next((key for key in _GEMINI_WRAPPERS if key in given and len(given) == 1), None)
                home, key = (given, wrapper) if wrapper else (result, "response")
                yield Part("result", number, home, key, _id(result, "id"), _id(result, "name"), result, True, True)
            elif role != "model" and type(part.get("text")) is str:
                yield Part(role, number, part, "text")
            elif role != "model" or has_hosted_result(part):
                yield Part("unread", number)


def _converse(request: Json) -> Iterator[Part]:
    for block in objects_at(request, "system"):
        yield from _said_to_bedrock("system", -1, block)
    for variable in object_at(request, "promptVariables"):
        yield from _said_to_bedrock("user", -1, object_at(request["promptVariables"], variable))
    for number, message in enumerate(objects_at(request, "messages")):
        if (role := _ROLES.get(text_at(message, "role"), "user")) == "model":
            yield Part("model", number)
        for block in objects_at(message, "content"):
            if use := object_at(block, "toolUse"):
                kind: Role = "hosted" if is_hosted(use) else "call"
                yield Part(kind, number, None, "", _id(use, "toolUseId"), _id(use, "name"), use.get("input"))
            elif role == "model":
                continue
            elif result := object_at(block, "toolResult"):
                output = _ConverseOutput(objects_at(result, "content"))
                yield Part("result", number, output, "content", _id(result, "toolUseId"), "", result, False, True)
            else:
                yield from _said_to_bedrock(role, number, block)


def _said_to_bedrock(role: Role, number: int, block: Json) -> Iterator[Part]:
    holder = object_at(object_at(block, "guardContent"), "text") or block
    if type(holder.get("text")) is str:
        yield Part(role, number, holder, "text")
    elif not block.keys() <= {"cachePoint", "toolAddition", "toolRemoval"}:
        yield Part("unread", number)


class _ConverseOutput(dict[str, Any]):
    """What a result's blocks hold, less their encoded bytes. What is put in its place goes back into them."""

    def __init__(self, blocks: list[Json]) -> None:
        self._places = [(block, key) for block in blocks for key in block]
        values = [{"type": "image"} if _is_encoded(key, block[key]) else block[key] for block, key in self._places]
        super().__init__(content=values[0] if len(values) == 1 else values)

    def __setitem__(self, name: str, masked: Any) -> None:
        for (block, key), value in zip(self._places, [masked] if len(self._places) == 1 else masked, strict=True):
            if not _is_encoded(key, block[key]):
                block[key] = value


def _is_encoded(key: str, value: Any) -> bool:
    return key != "json" and type(value) is dict and type(source := value.get("source")) is dict and "bytes" in source


def _ollama(request: Json) -> Iterator[Part]:
    for key in ("system", "template"):
        yield from _said("system", -1, request, key)
    if request.get("images") or request.get("context"):  # the tokens of earlier turns
        yield Part("unread")
    for key in ("prompt", "suffix"):
        yield from _said("user", 0, request, key)
    for number, message in enumerate(objects_at(request, "messages")):
        require_spelling(message, OLLAMA_KEYS)
        if (role := text_at(message, "role").lower()) == "tool":
            name = _id(message, "tool_name") or _id(message, "name")
            yield Part("result", number, message, "content", _id(message, "tool_call_id"), name, message, True)
        elif role == "assistant":
            yield Part("model", number)
            for call in objects_at(message, "tool_calls"):
                used = object_at(call, "function")
                yield Part("call", number, None, "", _id(call, "id"), _id(used, "name"), used.get("arguments"), True)
        else:
            yield from _said(_ROLES.get(role, "user"), number, message, "content")
            if message.get("images"):
                yield Part("unread", number)


def _named_results(request: Json) -> Iterator[Part]:
    """A result that names no tool is that of the call with its id, else of the first call that has no result yet."""
    waiting: dict[str, Part] = {}
    for number, part in enumerate(_ollama(request)):
        if part.role == "model":
            waiting.clear()
        elif part.role == "call":
            waiting[part.call_id or str(number)] = part
        elif part.role == "result" and waiting and not part.name:
            part.name = waiting.pop(part.call_id if part.call_id in waiting else next(iter(waiting))).name
        yield part


def _withhold_output(item: Json, notice: str) -> None:
    item["output"] = result_item({"type": item["type"].removesuffix("_output")}, notice)["output"]


def _withhold_response(result: Json, notice: str) -> None:
    result["response"] = {"error": notice}
    result.pop("parts", None)


def _withhold_blocks(result: Json, notice: str) -> None:
    result["content"] = [{"text": notice}]  # only some models take a `status`


HISTORIES: dict[type[Dialect], History] = {
    Chat: History(_chat, lambda message, notice: message.update(content=notice), False),
    Responses: History(_responses, _withhold_output, True),
    Listing: History(_responses, _withhold_output, True),
    Anthropic: History(_anthropic, lambda block, notice: block.update(content=notice, is_error=True), True),
    Gemini: History(_gemini, _withhold_response, False),
    Converse: History(_converse, _withhold_blocks, False),
    Ollama: History(_named_results, lambda message, notice: message.update(content=notice), True),
}
HISTORIES |= {kind: HISTORIES[api] for kind, api in INVOKED.items()}
