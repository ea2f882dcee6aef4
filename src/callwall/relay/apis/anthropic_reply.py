"""Anthropic Messages: replies, whole and streamed."""

from collections.abc import Sequence

from callwall.readers.json_text import write_json
from callwall.relay.dialect import (
    KeptReader,
    Role,
    ToolCall,
    event_type,
)
from callwall.relay.fields import (
    Json,
    Uninspectable,
    index_at,
    object_at,
    objects_at,
    text_at,
)


class AnthropicCall(ToolCall):
    def __init__(self, block: Json, position: int) -> None:
        super().__init__(text_at(block, "name"))
        if toolset := text_at(block, "toolset_name"):
            self.aliases = (f"{toolset}.{self.name}", toolset)
        self.block, self.id = block, block.get("id")
        self.position = position
        self.pieces: list[str] = []

    def whole_block(self) -> Json:
        if self.notice is not None:
            return {"type": "text", "text": self.notice}
        if self.masked is not None:
            return {**self.block, "input": self.masked}
        return {**self.block, "input": {}} if self.pieces else self.block

    def events(self, index: int) -> list[Json]:
        """Clients differ on whether they read the input from a block's start, so it goes in a delta."""
        if self.notice is not None:
            return _text_events(index, self.notice)
        arguments = self.arguments if self.masked is None else self.masked
        text = arguments if type(arguments) is str else write_json(arguments).decode()
        return _block_events(index, {**self.block, "input": {}}, {"type": "input_json_delta", "partial_json": text})


def _text_events(index: int, text: str) -> list[Json]:
    return _block_events(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})


def _block_events(index: int, start: Json, delta: Json) -> list[Json]:
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def hosted_use(block: Json) -> tuple[str, str] | None:
    """The id and name of a call that the provider has run. A search among the request's own tools reads nothing."""
    kind, name = block.get("type"), str(block.get("name"))
    if kind == "mcp_tool_use":
        return str(block.get("id")), f"{block.get('server_name')}.{name}"
    return (str(block.get("id")), name) if kind == "server_tool_use" and not name.startswith("tool_search") else None


class AnthropicReader(KeptReader[AnthropicCall]):
    def __init__(self) -> None:
        super().__init__()
        self._blocks = 0
        self._arriving: dict[int | None, AnthropicCall] = {}
        self._hosted: set[int | None] = set()  # open blocks whose input is the provider's own business

    def read_whole(self, reply: Json) -> None:
        self.note_usage(reply.get("model"), reply.get("usage"), final=bool(reply.get("stop_reason")))
        self.id = self.turn = text_at(reply, "id") if self.is_kept else ""
        if self._blocks:
            raise Uninspectable("a second message starts inside the first")
        for block in objects_at(reply, "content"):
            if block.get("type") == "tool_use":
                self.add(AnthropicCall(block, self._blocks))
            elif hosted := hosted_use(block):
                self.hosted[hosted] = None
            self.written += len(str(block.get("text", "")))
            self._blocks += 1

    def read(self, event: Json, name: bytes | None) -> Role | AnthropicCall:
        kind = event_type(event, name)
        if kind == "content_block_delta":
            return self._read_delta(index_at(event, "index"), object_at(event, "delta"))
        if kind == "content_block_start":
            return self._start_block(index_at(event, "index"), object_at(event, "content_block"))
        if kind == "content_block_stop":
            index = index_at(event, "index")
            self._hosted.discard(index)
            call = self._arriving.pop(index, None)
            self.open = len(self._arriving)
            return call or Role.OTHER
        if kind == "message_start":
            self.read_whole(object_at(event, "message"))
            return Role.CALL if self.calls else Role.OTHER
        if kind == "message_delta":
            self.note_usage(None, event.get("usage"))
        elif kind == "message_stop":
            return Role.END
        elif kind == "error":
            return Role.FAILURE
        if event.keys() & {"content_block", "content", "message"} or "partial_json" in object_at(event, "delta"):
            raise Uninspectable("an event of an unknown kind has content")
        return Role.OTHER

    def _start_block(self, index: int | None, block: Json) -> Role | AnthropicCall:
        position = self._blocks
        self._blocks += 1
        # The SDK takes an index for a position in its list; other clients take it for a name.
        if self._arriving.pop(index, None):
            self.irregular = True
        self._hosted.discard(index)
        kind = block.get("type")
        if hosted := hosted_use(block):
            self.hosted[hosted] = None
        if kind == "tool_use":
            self.irregular |= index != position
            self._arriving[index] = self.add(AnthropicCall(block, position))
        elif index == position:
            self._hosted.add(index)
        self.open = len(self._arriving)
        return self._arriving.get(index) or (Role.TEXT if kind in ("text", "thinking") else Role.OTHER)

    def _read_delta(self, index: int | None, delta: Json) -> Role | AnthropicCall:
        piece = text_at(delta, "partial_json")
        if call := self._arriving.get(index):
            if piece:
                call.pieces.append(piece)
                self.written += len(piece)
                # Clients would skip it, or add it to the input that the block started with.
                self.irregular |= delta.get("type") != "input_json_delta" or bool(call.block.get("input"))
            return call
        if piece and index not in self._hosted:
            raise Uninspectable("tool input comes for a block that is not open")
        text = text_at(delta, "text") or text_at(delta, "thinking")
        self.written += len(text or piece)
        return Role.TEXT if text else Role.OTHER

    def complete(self, calls: Sequence[AnthropicCall]) -> None:
        for call in calls:
            given = call.block.get("input")
            call.arguments = "".join(call.pieces) if call.pieces else {} if given is None else given
        self._arriving.clear()
        self.open = 0

    def arrange(self, calls: Sequence[AnthropicCall]) -> None:
        super().arrange(calls)
        self.prefaced += [call.position for call in calls if call.preface]

    def rewrite_whole(self, reply: Json) -> None:
        content = objects_at(reply, "content")
        for call in reversed(self.calls):
            if call.position < len(content):
                preface = [{"type": "text", "text": call.preface}] if call.preface else []
                content[call.position : call.position + 1] = [*preface, call.shown.whole_block()]
        self._correct_ending(reply)

    def rewrite(self, event: Json, role: Role | AnthropicCall) -> list[Json] | None:
        if isinstance(role, AnthropicCall):
            index = self.moved(role.position)
            preface = _text_events(index - 1, role.preface) if role.preface else []
            return [*preface, *role.shown.events(index)] if "content_block" in event else []
        if role is Role.CALL:
            self.rewrite_whole(event["message"])
            return [event]
        if self.prefaced and type(event.get("index")) is int:
            return [{**event, "index": self.moved(event["index"])}]
        return [event] if self._correct_ending(object_at(event, "delta")) else None

    def error_for(self, call: AnthropicCall, text: str) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": True}

    def _correct_ending(self, message: Json) -> bool:
        if message.get("stop_reason") != "tool_use" or any(call.notice is None for call in self.calls):
            return False
        message["stop_reason"] = "end_turn"
        return True
