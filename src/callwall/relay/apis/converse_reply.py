"""Bedrock's Converse: replies, whole and streamed. An event is `{type: payload}`."""

import re
from collections.abc import Sequence

from callwall.readers.json_text import write_json
from callwall.relay.dialect import Reader, Role, ToolCall
from callwall.relay.fields import Json, Uninspectable, index_at, object_at, objects_at, text_at

INDEX = "contentBlockIndex"
_EVENTS = frozenset(
    ["messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"]
)
_CALL_KEY = re.compile(rb'"(toolUse|tool_use|tool_calls)"')
_NATIVE_FIELDS = "additionalModelResponseFields"  # a request can have any part of the model's own reply copied there


class ConverseCall(ToolCall):
    def __init__(self, use: Json, position: int) -> None:
        super().__init__(text_at(use, "name"))
        self.use, self.id, self.position = use, use.get("toolUseId"), position
        self.pieces: list[str] = []

    def whole_block(self) -> Json:
        if self.notice is not None:
            return {"text": self.notice}
        return {"toolUse": self.use if self.masked is None else {**self.use, "input": self.masked}}

    def events(self, index: int) -> list[Json]:
        if self.notice is not None:
            return _block_events(index, {"text": self.notice})
        arguments = self.arguments if self.masked is None else self.masked
        text = arguments if type(arguments) is str else write_json(arguments).decode()
        start = {"toolUse": {key: value for key, value in self.use.items() if key != "input"}}
        return [
            {"contentBlockStart": {"start": start, INDEX: index}},
            *_block_events(index, {"toolUse": {"input": text}}),
        ]


def _block_events(index: int, delta: Json) -> list[Json]:
    return [{"contentBlockDelta": {"delta": delta, INDEX: index}}, {"contentBlockStop": {INDEX: index}}]


def is_hosted(use: Json) -> bool:
    return use.get("type") == "server_tool_use"


def is_call(block: Json) -> bool:
    return block.get("toolUse") is not None and not is_hosted(object_at(block, "toolUse"))


def blocks_of(reply: Json) -> list[Json]:
    return objects_at(object_at(object_at(reply, "output"), "message"), "content")


def opened(event: Json) -> tuple[str, Json]:
    """Its type and payload. The type is empty if it is not known."""
    kinds = event.keys() & _EVENTS
    if len(kinds) > 1:
        raise Uninspectable("an event is of two kinds")
    return (kind := kinds.pop(), object_at(event, kind)) if kinds else ("", {})


class ConverseReader(Reader[ConverseCall]):
    def __init__(self) -> None:
        super().__init__()
        self._arriving: dict[int, ConverseCall] = {}
        self._hosted: set[int] = set()
        self._latest = -1  # the index of the last tool's block

    def read_whole(self, reply: Json) -> None:
        if "output" not in reply:
            raise Uninspectable("it is not a reply of Converse")
        self._note_ending(reply)
        for position, block in enumerate(blocks_of(reply)):
            self._start(block, position)
            self.written += len(text_at(block, "text"))

    def _note_ending(self, ending: Json) -> None:
        # InvokeModel has Nova's own names for the cached tokens.
        usage = {key.replace("TokenCount", "Tokens"): count for key, count in object_at(ending, "usage").items()}
        routed_to = object_at(object_at(ending, "trace"), "promptRouter").get("invokedModelId")
        self.note_usage(routed_to, usage, object_at(ending, "serviceTier").get("type"))

    def _start(self, block: Json, position: int) -> ConverseCall | None:
        if is_call(block):
            return self.add(ConverseCall(block["toolUse"], position))
        if use := object_at(block, "toolUse"):
            self.hosted[str(use.get("toolUseId")), text_at(use, "name")] = None
            self._hosted.add(position)
        return None

    def read(self, event: Json, name: bytes | None) -> Role | ConverseCall:
        kind, payload = opened(event)
        index = index_at(payload, INDEX) or 0
        if ("start" in payload and kind != "contentBlockStart") or ("delta" in payload and kind != "contentBlockDelta"):
            raise Uninspectable("an event has the fields of another kind")  # some clients go by those, not by its type
        if kind == "contentBlockDelta":
            return self._read_delta(index, object_at(payload, "delta"))
        if kind == "contentBlockStart":
            return self._start_block(index, object_at(payload, "start"))
        if kind == "contentBlockStop":
            self._hosted.discard(index)
            call = self._arriving.pop(index, None)
            # Some clients take no notice of indexes, and would end or add to whichever call began last.
            self.irregular |= bool(self._arriving)
            self.open = len(self._arriving)
            return call or Role.OTHER
        if kind == "metadata":
            self._note_ending(payload)
            return Role.END
        if not kind and _CALL_KEY.search(write_json(event)):
            raise Uninspectable("an event of an unknown kind has a call")
        return Role.FAILURE if event.get("error") else Role.OTHER

    def _start_block(self, index: int, start: Json) -> Role | ConverseCall:
        self.irregular |= bool(self._arriving)
        if start.get("toolUse") is not None:
            if index <= self._latest:
                raise Uninspectable("the blocks of its calls are out of order")
            self._latest = index
        if call := self._start(start, index):
            self.irregular |= "input" in call.use
            self._arriving[index] = call
            self.open = len(self._arriving)
        return call or Role.OTHER

    def _read_delta(self, index: int, delta: Json) -> Role | ConverseCall:
        piece = text_at(object_at(delta, "toolUse"), "input")
        text = text_at(delta, "text") or text_at(object_at(delta, "reasoningContent"), "text")
        self.written += len(piece or text)
        if call := self._arriving.get(index):
            call.pieces.append(piece)
            self.irregular |= object_at(delta, "toolUse").keys() != {"input"}
            return call
        if delta.get("toolUse") is not None and (index not in self._hosted or index != self._latest):
            raise Uninspectable("tool input comes for a block that is not open")
        return Role.TEXT if text else Role.OTHER

    def complete(self, calls: Sequence[ConverseCall]) -> None:
        for call in calls:
            given = call.use.get("input")
            call.arguments = "".join(call.pieces) or ({} if given is None else given)
        self._arriving.clear()
        self.open = 0

    def arrange(self, calls: Sequence[ConverseCall]) -> None:
        super().arrange(calls)
        self.prefaced += [call.position for call in calls if call.preface]

    def rewrite_whole(self, reply: Json) -> None:
        blocks = blocks_of(reply)
        for call in reversed(self.calls):
            preface = [{"text": call.preface}] if call.preface else []
            blocks[call.position : call.position + 1] = [*preface, call.shown.whole_block()]
        self._correct_ending(reply)

    def rewrite(self, event: Json, role: Role | ConverseCall) -> list[Json] | None:
        kind, payload = opened(event)
        if isinstance(role, ConverseCall):
            index = self.moved(role.position)
            preface = _block_events(index - 1, {"text": role.preface}) if role.preface else []
            return [*preface, *role.shown.events(index)] if kind == "contentBlockStart" else []
        if kind == "messageStop":
            self._correct_ending(payload)
        elif self.prefaced and type(payload.get(INDEX)) is int:
            payload[INDEX] = self.moved(payload[INDEX])
        else:
            return None
        return [event]

    def _correct_ending(self, ending: Json) -> None:
        if any(call.notice or call.masked is not None for call in self.calls):
            ending.pop(_NATIVE_FIELDS, None)
        if ending.get("stopReason") == "tool_use" and all(call.notice for call in self.calls):
            ending["stopReason"] = "end_turn"
