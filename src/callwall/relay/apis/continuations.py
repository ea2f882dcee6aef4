"""How each API gives a model the errors for its denied calls, and joins what it says next to the same reply."""

from itertools import chain, takewhile
from typing import Any

from callwall.relay.apis.anthropic import Anthropic
from callwall.relay.apis.anthropic_reply import AnthropicReader
from callwall.relay.apis.bedrock import INVOKED, Converse
from callwall.relay.apis.chat import LEGACY, Chat, ChatReader
from callwall.relay.apis.converse_continuation import ConverseContinuation
from callwall.relay.apis.gemini import Gemini, GeminiReader, is_call, repeated, spelling
from callwall.relay.apis.ollama import Ollama
from callwall.relay.apis.ollama_continuation import OllamaContinuation
from callwall.relay.apis.responses import Responses, input_items, is_reasoning
from callwall.relay.apis.responses_items import NOTICE_PREFIX, is_client_call, notice_item
from callwall.relay.apis.responses_reply import ResponsesReader, item_events
from callwall.relay.continuation import Continuation, Round
from callwall.relay.dialect import Dialect
from callwall.relay.fields import Json, as_object, index_at, object_at, objects_at, text_at

_BREAK = "\n\n"
_THINKING = ("thinking", "redacted_thinking")
_CHAT_TEXTS = ("content", "reasoning_content", "reasoning")


class ChatContinuation(Continuation[ChatReader]):
    def __init__(self) -> None:
        super().__init__()
        self._text = ""
        self._id: Any = None
        self._given: set[str] = set()  # the keys of the deltas that the client has
        self._earlier: set[str] = set()

    def turn(self, cut: Round[ChatReader]) -> list[Json]:
        key = "message" if cut.sent is None else "delta"
        pieces = [object_at(choice, key) for event in cut.payloads for choice in objects_at(event, "choices")]
        message: Json = {"role": "assistant", "content": None}
        for name in _CHAT_TEXTS:
            if text := "".join(piece[name] for piece in pieces if type(piece.get(name)) is str):
                message[name] = text
        if details := [detail for piece in pieces for detail in objects_at(piece, "reasoning_details")]:
            message["reasoning_details"] = details
        errors = []
        for number, call in enumerate(cut.reader.calls):
            if call.slot == LEGACY:
                message["function_call"] = call.payload()
                errors.append({"role": "function", "name": call.name, "content": call.notice})
                continue
            call_id = call.id or f"call_{len(self.added)}_{number}"
            entry = {**call.envelope, "id": call_id, "type": call.kind, call.kind: call.payload()}
            message.setdefault("tool_calls", []).append(entry)
            errors.append({"role": "tool", "tool_call_id": call_id, "content": call.notice})
        return [message, *errors]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        request["messages"] = [*objects_at(request, "messages"), *chain(*added)]

    def keep(self, reply: Json) -> None:
        for choice in objects_at(reply, "choices"):
            if type(text := object_at(choice, "message").get("content")) is str:
                self._text = _BREAK.join(filter(None, [self._text, text]))

    def join_whole(self, reply: Json) -> None:
        self.sum_usage(reply)
        for choice in objects_at(reply, "choices"):
            message = object_at(choice, "message")
            if self._text and type(text := message.get("content") or "") is str:
                message["content"] = _BREAK.join(filter(None, [self._text, text]))

    def begin_round(self) -> None:
        self._earlier = set(self._given)

    def join_event(self, event: Json) -> list[Json]:
        self.sum_usage(event)
        if event.get("id"):
            self._id = event["id"] = self._id or event["id"]
        for choice in objects_at(event, "choices"):
            delta = object_at(choice, "delta")
            # Clients join the deltas under each key, which would double the role and mix two signed thoughts.
            for key in self._earlier & {"role", "reasoning_details"}:
                delta.pop(key, None)
            if "content" in self._earlier and delta.get("content") and type(delta["content"]) is str:
                self._earlier.remove("content")
                delta["content"] = _BREAK + delta["content"]
            self._given.update(key for key, value in delta.items() if value)
        return [event]


class ResponsesContinuation(Continuation[ResponsesReader]):
    """The provider has the whole history under the last round's id, but a stream must keep its first."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Json] = []
        self._items: dict[int, Json] = {}  # of this round
        self._first: list[Json] = []  # events that are due before this round's
        self._id: Any = None
        self._sequence = 0

    def turn(self, cut: Round[ResponsesReader]) -> list[Json]:
        last = cut.payloads[0] if cut.sent is None else object_at(cut.payloads[-1], "response")
        done = [object_at(one, "item") for one in cut.payloads if one.get("type") == "response.output_item.done"]
        errors = [cut.reader.error_for(call, call.notice or "") for call in cut.reader.calls]
        return [*(done or objects_at(last, "output")), *errors]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        if request.get("conversation"):  # it has all but the latest errors
            request["input"] = [item for item in added[-1] if _is_error(item)]
            return
        items = list(chain(*added))
        if request.get("store") is False:  # an id would refer to nothing
            items = [item for item in items if item.get("encrypted_content") or not is_reasoning(item)]
            items = [_without_id(item) for item in items]
        request["input"] = [*input_items(request), *items]

    def keep(self, reply: Json) -> None:
        self._items = dict(enumerate(takewhile(lambda item: not is_client_call(item), objects_at(reply, "output"))))

    def join_whole(self, reply: Json) -> None:
        self.sum_usage(reply)
        if objects_at(reply, "output") or not self._items:  # some servers end a stream with no output
            reply["output"] = [*self._earlier, *objects_at(reply, "output")]

    def begin_round(self) -> None:
        self._earlier += self._items.values()
        self._items = {}
        if self._earlier and is_reasoning(last := self._earlier[-1]):
            # The provider refuses reasoning without the call that it led to. By this, `mend_history` knows it.
            self._earlier.append(notice_item(f"{NOTICE_PREFIX}{text_at(last, 'id')[-32:]}", ""))
            self._first += item_events(self._earlier[-1], len(self._earlier) - 1)

    def join_event(self, event: Json) -> list[Json]:
        if response := object_at(event, "response"):
            if event.get("type") not in ("response.created", "response.queued", "response.in_progress"):
                self.join_whole(response)
            elif self._id:
                return []
            self._id = response["id"] = self._id or response.get("id")
        if (index := index_at(event, "output_index")) is not None:
            event["output_index"] = len(self._earlier) + index
            if "item" in event:
                self._items[index] = event["item"]
        events, self._first = [*self._first, event], []
        for one in events if "sequence_number" in event else ():
            one["sequence_number"] = self._sequence
            self._sequence += 1
        return events


def _is_error(item: Json) -> bool:
    return text_at(item, "type").endswith(("_output", "_response")) and item.get("status") != "completed"


def _without_id(item: Json) -> Json:
    needless = item.get("type") in ("message", "function_call", "custom_tool_call")
    return {key: value for key, value in item.items() if key != "id" or not needless}


class AnthropicContinuation(Continuation[AnthropicReader]):
    """A message may hold the signed thinking of one round only, so once it has a block, later thinking is left out."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Json] = []
        self._started = self._has_earlier = False
        self._blocks = 0
        self._indexes: dict[int | None, int] = {}
        self._usage: Json = {}
        self._container: Any = None
        self._thread = ""

    def turn(self, cut: Round[AnthropicReader]) -> list[Json]:
        blocks: list[Json] = []
        by_index: dict[int | None, Json] = {}
        inputs: dict[int | None, list[str]] = {}
        for event in cut.payloads:
            message, delta = object_at(event, "message") or event, object_at(event, "delta")
            blocks += objects_at(message, "content")
            self._container = object_at(delta or message, "container").get("id") or self._container
            index = index_at(event, "index")
            if "content_block" in event:
                blocks.append(dict(object_at(event, "content_block")))
                by_index[index] = blocks[-1]
            elif index in by_index and "partial_json" in delta:
                inputs.setdefault(index, []).append(text_at(delta, "partial_json"))
            elif index in by_index:
                _add_delta(by_index[index], delta)
        for index, pieces in inputs.items():
            by_index[index]["input"] = as_object("".join(pieces)) or by_index[index].get("input") or {}
        said = [block for block in blocks if block.get("type") != "text" or text_at(block, "text").strip()]
        said.sort(key=lambda block: block.get("type") == "tool_use")  # nothing may part a call from its result
        errors = [cut.reader.error_for(call, call.notice or "") for call in cut.reader.calls]
        self._thread = cut.reader.turn
        return [{"role": "assistant", "content": said}, {"role": "user", "content": errors}]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        request["messages"] = [*objects_at(request, "messages"), *chain(*added)]
        if self._thread:  # it has all but the latest errors
            request.update(messages=added[-1][1:], thread={"type": "continue", "previous_message_id": self._thread})
            request.pop("system", None)
            request.pop("tools", None)
        if self._container and not request.get("container"):  # a script there waits for the result
            request["container"] = self._container

    def _shows(self, block: Json) -> bool:
        return not self._has_earlier or block.get("type") not in _THINKING

    def keep(self, reply: Json) -> None:
        before = takewhile(lambda block: block.get("type") != "tool_use", objects_at(reply, "content"))
        self._earlier += filter(self._shows, before)

    def join_whole(self, reply: Json) -> None:
        self._sum(reply)
        reply["content"] = [*self._earlier, *filter(self._shows, objects_at(reply, "content"))]

    def _sum(self, holder: Json) -> None:
        """Clients take the size of their context from the last of `iterations`, where there are any."""
        self._usage |= {key: count for key, count in object_at(holder, "usage").items() if count is not None}
        rounds = (objects_at(one, "iterations") or [{**one, "type": "message"}] for one in (*self.usages, self._usage))
        holder["usage"] = dict(self._usage)
        self.sum_usage(holder)
        holder["usage"]["iterations"] = list(chain(*rounds))

    def begin_round(self) -> None:
        self._has_earlier, self._indexes, self._usage = bool(self._earlier or self._blocks), {}, {}

    def join_event(self, event: Json) -> list[Json]:
        if event.get("type") == "message_start":
            return self._start(event, object_at(event, "message"))
        if event.get("type") == "message_delta":
            self._sum(event)
        if (index := index_at(event, "index")) is None:
            return [event]
        if "content_block" in event:
            self._indexes.pop(index, None)
            if self._shows(object_at(event, "content_block")):
                self._indexes[index] = self._blocks
                self._blocks += 1
        return [{**event, "index": self._indexes[index]}] if index in self._indexes else []

    def _start(self, event: Json, message: Json) -> list[Json]:
        self._sum(message)
        if not self._started:
            self._started, self._blocks = True, len(objects_at(message, "content"))
            return [event]
        events: list[Json] = []
        for index, block in enumerate(objects_at(message, "content")):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        if message.get("stop_reason"):
            events.append({"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}})
        return [joined for one in events for joined in self.join_event(one)]


def _add_delta(block: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = [*objects_at(block, "citations"), value]
        elif key != "type" and type(value) is str:
            block[key] = text_at(block, key) + value


class GeminiContinuation(Continuation[GeminiReader]):
    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Json] = []
        self._has_text = self._needs_break = False

    def turn(self, cut: Round[GeminiReader]) -> list[Json]:
        said = [part for event in cut.payloads for part in _parts(event) if not is_call(part) and any(part.values())]
        errors = [
            {"functionResponse": {"name": call.name, "response": {"error": call.notice}} | _id_of(call.id)}
            for call in cut.reader.calls
        ]
        parts = [*said, *(call.whole_part() for call in cut.reader.calls)]
        return [{"role": "model", "parts": parts}, {"role": "user", "parts": errors}]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        request["contents"] = [*({"role": "user"} | one for one in repeated(request, "contents")), *chain(*added)]

    def keep(self, reply: Json) -> None:
        self._earlier += self._parted(list(takewhile(lambda part: not is_call(part), _parts(reply))))

    def join_whole(self, reply: Json) -> None:
        self.join_event(reply)
        for candidate in objects_at(reply, "candidates") if self._earlier else ():
            candidate["content"] = {"role": "model", "parts": [*self._earlier, *_parts(reply)]}

    def begin_round(self) -> None:
        self._needs_break = self._has_text

    def join_event(self, event: Json) -> list[Json]:
        self.sum_usage(event, spelling(event, "usageMetadata"))
        self._parted(_parts(event))
        return [event]

    def _parted(self, parts: list[Json]) -> list[Json]:
        """Puts a break between the texts of two rounds. A signed part stays as it is."""
        for part in parts:
            if text_at(part, "text") and not part.get("thought"):
                if self._needs_break and len(part) == 1:
                    part["text"] = _BREAK + part["text"]
                self._has_text, self._needs_break = True, False
        return parts


def _parts(event: Json) -> list[Json]:
    return [part for one in objects_at(event, "candidates") for part in objects_at(object_at(one, "content"), "parts")]


def _id_of(call_id: Any) -> Json:
    return {"id": call_id} if call_id else {}


CONTINUATIONS: dict[type[Dialect], type[Continuation[Any]]] = {
    Chat: ChatContinuation,
    Responses: ResponsesContinuation,
    Anthropic: AnthropicContinuation,
    Gemini: GeminiContinuation,
    Converse: ConverseContinuation,
    Ollama: OllamaContinuation,
}
CONTINUATIONS |= {kind: CONTINUATIONS[api] for kind, api in INVOKED.items()}
