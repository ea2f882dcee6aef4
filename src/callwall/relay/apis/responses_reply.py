"""OpenAI Responses: replies. A stream states a call up to five times, and all the copies must agree."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from callwall.readers.json_text import write_json
from callwall.relay.apis.responses_items import (
    NOTICE_PREFIX,
    REMARK_PREFIX,
    call_arguments,
    call_id,
    call_names,
    hosted_call,
    hosted_fees,
    is_client_call,
    notice_item,
    result_item,
    streamed_key,
    streamed_texts,
    with_arguments,
)
from callwall.relay.dialect import KeptReader, Problem, Role, ToolCall, event_type
from callwall.relay.fields import Json, Uninspectable, index_at, object_at, objects_at, schema_at, text_at

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_PIECES = {"function_call": "response.function_call_arguments", "custom_tool_call": "response.custom_tool_call_input"}
_CLIENT_PIECES = (*_PIECES.values(), "response.apply_patch_call_operation_diff")
_TEXT_KEYS = ("arguments", "input", "command", "diff")


class ResponsesCall(ToolCall):
    def __init__(self, item: Json, index: int | None) -> None:
        super().__init__("")
        self.item = item  # the copy that is judged: the first finished one, else the latest
        self.index = index  # None: it appears in whole responses only
        self.finished = False
        self.drafts: list[Json] = []
        self.pieces: dict[int, list[str]] = {}
        self.wholes: list[tuple[int, Any]] = []

    def read_item(self) -> None:
        self.finished, self.id = True, self.item.get("call_id")
        self.name, *aliases = call_names(self.item)
        self.aliases, self.arguments = tuple(aliases), call_arguments(self.item)
        # The provider would run the arguments that it has kept, not the masked ones.
        self.maskable = self.item["type"] != "mcp_approval_request"

    def copies_agree(self) -> bool:
        texts = streamed_texts(self.item)
        key = streamed_key(self.item)
        joined = {number: "".join(pieces) for number, pieces in self.pieces.items()}
        if key and joined and self.drafts:
            joined[0] = str(self.drafts[0].get(key) or "") + joined.get(0, "")
        stated = [*joined.items(), *self.wholes]
        return all(number < len(texts) and texts[number] == text for number, text in stated if text) and all(
            call_names(draft) == call_names(self.item) and _begins(call_arguments(draft), self.arguments)
            for draft in self.drafts
        )

    def told(self, prefix: str, text: str) -> Json:
        identity = write_json([self.item.get("id"), self.item.get("call_id"), self.index])
        return notice_item(prefix + hashlib.sha256(identity).hexdigest()[:32], text)

    def whole_item(self) -> Json:
        if self.notice is not None:
            return self.told(NOTICE_PREFIX, self.notice)
        return self.item if self.masked is None else with_arguments(self.item, self.masked)

    def in_its_place(self) -> list[Json]:
        preface = [self.told(REMARK_PREFIX, self.preface)] if self.preface else []
        return [*preface, self.shown.whole_item()]


def item_events(item: Json, index: int) -> list[Json]:
    place = {"item_id": item.get("id"), "output_index": index}
    draft, middle = item, []
    if item["type"] == "message":
        [part] = item["content"]
        place["content_index"] = 0
        draft = {**item, "status": "in_progress", "content": []}
        middle = [
            {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
            {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", **place, "part": part},
        ]
    elif (key := streamed_key(item)) and type(item.get(key)) is str:
        draft = {**item, "status": "in_progress", key: ""}
        middle = [
            {"type": f"{_PIECES[item['type']]}.delta", **place, "delta": item[key]},
            {"type": f"{_PIECES[item['type']]}.done", **place, "name": item.get("name"), key: item[key]},
        ]
    return [
        {"type": "response.output_item.added", "output_index": index, "item": draft},
        *middle,
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _begins(draft: Any, final: Any) -> bool:
    """Whether an early copy of the arguments holds nothing that the final one does not."""
    if type(draft) is dict and type(final) is dict:
        return all(not value or value == final.get(key) for key, value in draft.items())
    return not draft or draft == final


class ResponsesReader(KeptReader[ResponsesCall]):
    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[int | None, ResponsesCall] = {}
        self._by_item_id: dict[str, ResponsesCall] = {}
        self._by_identity: dict[str, list[ResponsesCall]] = {}
        self._indexes: set[int | None] = set()
        self._hosted_shells: set[int | None] = set()
        self._schemas: dict[str, Json | None] = {}
        self._to_write: set[ResponsesCall] = set()
        self._hosted_items: list[Json] = []
        self._sequence = -1

    def read_whole(self, reply: Json) -> None:
        self._read_response(reply, final=True)
        self.written = sum(len(str(item.get("content", ""))) for item in objects_at(reply, "output"))

    def read(self, event: Json, name: bytes | None) -> Role | ResponsesCall:
        kind = event_type(event, name)
        if "item" in event:
            if "response" in event or kind not in ("response.output_item.added", "response.output_item.done"):
                raise Uninspectable("an event of an unknown kind has an item")
            return self._read_item(event, object_at(event, "item"), final=kind.endswith("done"))
        if "response" in event:
            final = kind in _ENDINGS
            has_calls = self._read_response(object_at(event, "response"), final=final)
            return Role.END if final else Role.CALL if has_calls else Role.OTHER
        if kind == "error" or event.get("error"):
            return Role.FAILURE
        delta = event.get("delta")
        self.written += len(delta) if type(delta) is str else 0
        if self._is_piece(kind, event):
            return self._read_piece(kind, event)
        return Role.TEXT if delta else Role.OTHER

    def _is_piece(self, kind: str, event: Json) -> bool:
        if kind.startswith("response.shell_call_command"):
            return index_at(event, "output_index") not in self._hosted_shells
        if kind.startswith(_CLIENT_PIECES):
            return True
        return bool(self._by_index) and "output_index" in event and index_at(event, "output_index") in self._by_index

    def _read_piece(self, kind: str, event: Json) -> Role | ResponsesCall:
        by_id = self._by_item_id.get(text_at(event, "item_id"))
        call = self._by_index.get(index_at(event, "output_index")) or by_id
        if call is None or call.finished:
            self.irregular = True
            return Role.CALL
        self.irregular |= by_id not in (None, call) or event.get("name") not in (None, "", call.item.get("name"))
        number = index_at(event, "command_index") or 0
        if kind.endswith(".delta"):
            call.pieces.setdefault(number, []).append(text_at(event, "delta"))
        call.wholes += [(number, event[key]) for key in _TEXT_KEYS if key in event]
        return call

    def _read_item(self, event: Json, item: Json, *, final: bool) -> Role | ResponsesCall:
        index = index_at(event, "output_index")
        call = self._by_index.get(index)
        if not is_client_call(item):
            self.irregular |= self._by_index.pop(index, None) is not None
            self._indexes.add(index)
            self.hosted |= dict.fromkeys(filter(None, [hosted_call(item)]))
            if item.get("type") == "shell_call":
                self._hosted_shells.add(index)
            if final and text_at(item, "type").endswith("_call"):  # some servers end a stream with no output
                self._hosted_items.append({key: item.get(key) for key in ("type", "container_id", "environment")})
            self._learn_schemas(item)
            return Role.OTHER
        if call is None or call_id(call.item) != call_id(item) or (call.finished and not final):
            known = self._by_identity.get(call_id(item), [])
            call = next((other for other in known if final and not other.finished), None)
            self.irregular |= call is not None or index in self._indexes
            if call is None:
                free = index if index not in self._indexes else 1 + max(used or 0 for used in self._indexes)
                call = self._start(item, len(self._indexes) if free is None else free)
                self._indexes.update((index, call.index))
            self._by_index[index] = call
            self._hosted_shells.discard(index)
        self.irregular |= call.finished  # a client that acts on each `done` would run it twice
        if item_id := text_at(item, "id"):
            self._by_item_id[item_id] = call
        self._note_copy(call, item, final=final)
        return call

    def _read_response(self, response: Json, *, final: bool) -> bool:
        is_over = response.get("status") not in ("queued", "in_progress")
        self.note_usage(response.get("model"), response.get("usage"), response.get("service_tier"), final=is_over)
        if final:
            self.fees = hosted_fees(objects_at(response, "output") or self._hosted_items)
            self.hosted |= dict.fromkeys(filter(None, map(hosted_call, objects_at(response, "output"))))
        self.id = self.id or text_at(response, "id")
        conversation = response.get("conversation")
        if response.get("store") is not False:
            self.turn = text_at(conversation if type(conversation) is dict else response, "id")
        copies = list(self._copies(response))
        for _, item, call in copies:
            self._note_copy(call or self._start(item, None), item, final=final)
        if copies:
            for holder in (response, *response["output"]):
                self._learn_schemas(holder)
        return bool(copies)

    def _copies(self, response: Json) -> Iterator[tuple[int, Json, ResponsesCall | None]]:
        seen: Counter[str] = Counter()
        for position, item in enumerate(objects_at(response, "output")):
            if is_client_call(item):
                known = self._by_identity.get(identity := call_id(item), [])
                yield position, item, known[seen[identity]] if seen[identity] < len(known) else None
                seen[identity] += 1

    def _start(self, item: Json, index: int | None) -> ResponsesCall:
        call = self.add(ResponsesCall(item, index))
        self._by_identity.setdefault(call_id(item), []).append(call)
        self.open += 1
        return call

    def _note_copy(self, call: ResponsesCall, item: Json, *, final: bool) -> None:
        if call.finished:
            self.irregular |= any(read(item) != read(call.item) for read in (call_names, call_arguments))
            return
        call.item = item
        if final:
            call.finished = True
            self.open -= 1
        else:
            call.drafts.append(item)

    def _learn_schemas(self, holder: Json) -> None:
        """The request need not have declared a tool: it may be stored, or have been found by a search."""
        if type(holder.get("tools")) is list:
            for tool in objects_at(holder, "tools"):
                self._schemas[text_at(tool, "name")] = schema_at(tool, "parameters") or schema_at(tool, "input_schema")
                self._learn_schemas(tool)

    def complete(self, calls: Sequence[ResponsesCall]) -> None:
        for call in calls:
            if not call.finished and call.pieces and (key := streamed_key(call.item)):
                call.item = {**call.item, key: "".join(call.pieces.get(0, ()))}
            call.read_item()
            call.schema = self._schemas.get(text_at(call.item, "name"))
            self.irregular |= not call.copies_agree()
        self.open = 0

    def arrange(self, calls: Sequence[ResponsesCall]) -> None:
        for whole in (True, False):
            super().arrange([call for call in calls if (call.index is None) == whole])
        self._to_write.update(calls)
        self.prefaced += [call.index for call in calls if call.preface and call.index is not None]

    def rewrite_whole(self, reply: Json) -> None:
        for position, _, call in reversed(list(self._copies(reply))):
            if call is not None:
                reply["output"][position : position + 1] = call.in_its_place()

    def rewrite(self, event: Json, role: Role | ResponsesCall) -> list[Json] | None:
        events = [event]
        if isinstance(role, ResponsesCall):
            items = role.in_its_place() if role in self._to_write else []
            first = self.moved(role.index or 0) + 1 - len(items)
            events = [one for index, item in enumerate(items, first) for one in item_events(item, index)]
            self._to_write.discard(role)
        elif "response" in event:
            self.rewrite_whole(object_at(event, "response"))
        elif role is Role.CALL:
            events = []
        elif type(event.get("output_index")) is int:
            event["output_index"] = self.moved(event["output_index"])
        number = event.get("sequence_number")
        if type(number) is int:
            if self._sequence < 0:
                self._sequence = number
            for one in events:
                one["sequence_number"] = self._sequence
                self._sequence += 1
        return events

    def after_error(self, problem: Problem) -> Json | None:
        # Codex skips the error event, and reports this one.
        response = {"id": self.id, "object": "response", "status": "failed", "output": [], "error": problem.as_json()}
        return {"type": "response.failed", "response": response}

    def error_for(self, call: ResponsesCall, text: str) -> Json:
        return result_item(call.item, text)
