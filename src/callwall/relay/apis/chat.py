"""OpenAI Chat Completions, with the liberties that compatible vendors take."""

import re
from collections.abc import Sequence
from typing import Any

from callwall.readers.json_text import read_json, write_json
from callwall.relay.apis.gemini import cached_tools, spelling
from callwall.relay.dialect import (
    Dialect,
    Offered,
    Reader,
    Role,
    ToolCall,
    custom_input,
    hosted_server,
)
from callwall.relay.fields import (
    Json,
    Uninspectable,
    index_at,
    object_at,
    objects_at,
    require_spelling,
    schema_at,
    text_at,
    texts_at,
)

_TOOL_KEYS = frozenset({"messages", "tools", "functions", "web_search_options", "type", "function", "custom", "name"})
_PAYLOAD_KEYS = {"function": "arguments", "custom": "input"}
_CALL_ENDINGS = ("tool_calls", "function_call")
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt|o[0-9])")
LEGACY = -1  # the slot of `function_call`, which has no index


class ChatCall(ToolCall):
    def __init__(self, slot: int | None, kind: str) -> None:
        super().__init__("")
        self.slot = slot
        self.kind = kind
        self.envelope: Json = {}  # its id, and whatever the vendor adds
        self.pieces: list[str] = []
        self.as_object = False  # some vendors send the arguments themselves, not their text

    def is_followed_by(self, call_id: str, name: str, piece: str) -> bool:
        """Whether a fragment with a name, in this call's slot, starts another call."""
        if not self.name:
            return False
        if call_id and self.envelope.get("id"):
            if call_id != self.envelope["id"]:
                return True
            if name == self.name:
                return False
        return bool(self.pieces) and (name != self.name or (self.pieces[-1].endswith("}") and piece.startswith("{")))

    def payload(self) -> Json:
        value: Any = "".join(self.pieces)
        if self.masked is not None:
            value = custom_input(self.masked) if self.kind == "custom" else write_json(self.masked).decode()
        if self.as_object and len(self.pieces) == 1:
            value = read_json(value)
        return {"name": self.name, _PAYLOAD_KEYS[self.kind]: value}


class _Choice:
    def __init__(self) -> None:
        self.calls: list[ChatCall] = []
        self.latest: dict[int | None, ChatCall] = {}
        self.by_id: dict[tuple[int | None, str], ChatCall] = {}
        self.has_text = False
        self.open = False
        self.ruled = False
        self.rewritten = False

    def kept(self) -> list[ChatCall]:
        return [call for call in self.calls if call.notice is None]

    def notices(self) -> str:
        notices = [text for call in self.calls if (text := call.notice or call.remark)]
        return "\n\n".join(["", *notices] if notices and self.has_text else notices)


class ChatReader(Reader[ChatCall]):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, _Choice] = {}
        self._has_stopped = False

    def _note_sources(self, reply: Json) -> None:
        if reply.get("citations") or reply.get("search_results"):
            self.hosted["", "web_search"] = None

    def read_whole(self, reply: Json) -> None:
        self._note_sources(reply)
        self.note_usage(reply.get("model"), reply.get("usage"), reply.get("service_tier"))
        for position, choice in enumerate(objects_at(reply, "choices")):
            if _fragments(object_at(choice, "delta")):
                raise Uninspectable("a whole reply has pieces of a streamed call")
            message = object_at(choice, "message")
            state = self._choices[position] = _Choice()
            self._read_text(state, message)
            for slot, entry in _fragments(message):
                kind, name, piece = _payload(entry, "function")
                self._extend(self._start(state, slot, kind), entry, name, piece)

    def read(self, event: Json, name: bytes | None) -> Role:
        has_text = has_call = False
        for choice in objects_at(event, "choices"):
            if "message" in choice and _fragments(object_at(choice, "message")):
                raise Uninspectable("a streamed choice has calls outside its `delta`")
            index = index_at(choice, "index") or 0
            state = self._choices.get(index) or self._choices.setdefault(index, _Choice())
            delta = object_at(choice, "delta")
            has_text |= self._read_text(state, delta)
            if "tool_calls" in delta or "function_call" in delta:
                for slot, fragment in _fragments(delta):
                    self._join(state, slot, fragment)
                    has_call = True
            if choice.get("finish_reason"):
                self.open -= state.open
                state.open, self._has_stopped = False, True
        if event.get("usage") or not self.model:
            self._note_sources(event)
            final = self._has_stopped or not event.get("choices")  # some servers state the usage so far in each event
            self.note_usage(event.get("model"), event.get("usage"), event.get("service_tier"), final=final)
        return Role.CALL if has_call else Role.FAILURE if event.get("error") else Role.TEXT if has_text else Role.OTHER

    def _read_text(self, state: _Choice, message: Json) -> bool:
        content = message.get("content")
        if message.get("annotations") or message.get("executed_tools"):
            self.hosted["", "web_search"] = None
        if message.get("context"):
            self.hosted["", "data_sources"] = None
        if content:
            state.has_text = True
        text = content or message.get("reasoning_content") or message.get("reasoning") or message.get("refusal")
        if text:
            self.written += len(str(text))
        return bool(text)

    def _join(self, state: _Choice, slot: int | None, fragment: Json) -> None:
        if state.ruled:
            raise Uninspectable("a choice's calls go on after it has finished")
        call_id = text_at(fragment, "id")
        call = state.by_id.get((slot, call_id)) if call_id else None
        # Vendors that give all their calls one id still send them one after another.
        if call is None or state.latest[slot].envelope.get("id") == call_id:
            call = state.latest.get(slot)
        kind, name, piece = _payload(fragment, call.kind if call else "function")
        if not name and slot is None and state.calls and (call is None or call.slot is not None):
            call = state.latest[slot] = state.calls[-1]
            self.irregular = True
        if call is None or (name and (kind != call.kind or call.is_followed_by(call_id, name, piece))):
            previous = state.calls[-1].slot if state.calls else None
            self.irregular |= bool(state.calls) and (previous is None or slot != previous + 1 or previous == LEGACY)
            call = state.latest[slot] = self._start(state, slot, kind)
        elif (name and call.name) or kind != call.kind or call.as_object:
            self.irregular = True
        elif call_id and call.envelope.get("id") not in (None, "", call_id):
            self.irregular = True  # a client that goes by id would see a second call
        if call_id:
            state.by_id[slot, call_id] = call
        self._extend(call, fragment, name, piece)
        if not state.open:
            state.open = True
            self.open += 1

    def _start(self, state: _Choice, slot: int | None, kind: str) -> ChatCall:
        state.calls.append(self.add(ChatCall(slot, kind)))
        return state.calls[-1]

    def _extend(self, call: ChatCall, fragment: Json, name: str, piece: str) -> None:
        if name != call.name:
            call.name += name
        if piece:
            call.pieces.append(piece)
            call.as_object = type(object_at(fragment, call.kind).get("arguments")) is dict
            self.written += len(piece)
        for key, value in fragment.items():
            if key not in ("index", "function", "custom") and not call.envelope.get(key):
                call.envelope[key] = value

    def complete(self, calls: Sequence[ChatCall]) -> None:
        for call in calls:
            text, call.id = "".join(call.pieces), call.envelope.get("id")
            call.arguments = {"input": text} if call.kind == "custom" else text
        for state in self._choices.values():
            state.ruled = bool(state.calls)
            state.open = False
        self.open = 0

    def rewrite_whole(self, reply: Json) -> None:
        for position, choice in enumerate(objects_at(reply, "choices")):
            if (state := self._choices[position]).calls:
                _put_calls(state, choice, choice["message"], streamed=False)
                _correct_ending(state, choice)

    def rewrite(self, event: Json, role: Role | ChatCall) -> list[Json] | None:
        choices = objects_at(event, "choices")
        changed = False
        left = []
        for choice in choices:
            state = self._choices[index_at(choice, "index") or 0]
            delta = object_at(choice, "delta")
            changed |= _correct_ending(state, choice)
            if _fragments(delta):
                changed = True
                if not state.rewritten:
                    state.rewritten = True
                    _put_calls(state, choice, delta, streamed=True)
                else:
                    _take_calls(choice, delta)
                    if not choice.get("finish_reason") and not any(delta[key] for key in delta if key != "role"):
                        continue
            left.append(choice)
        if not changed:
            return None
        return [{**event, "choices": left}] if left or event.get("usage") else []


def _fragments(message: Json) -> list[tuple[int | None, Json]]:
    found = [(index_at(entry, "index"), entry) for entry in objects_at(message, "tool_calls")]
    # One vendor puts a blank `function_call` on every message.
    if "function_call" in message and any((legacy := object_at(message, "function_call")).values()):
        found.append((LEGACY, {"function": legacy}))
    return found


def _payload(entry: Json, usual_kind: str) -> tuple[str, str, str]:
    """A call's or a fragment's kind, name and text."""
    function = object_at(entry, "function")
    if "custom" in entry and any((custom := object_at(entry, "custom")).values()):
        if any(function.values()):
            raise Uninspectable("a call is both a function and a custom tool")
        return "custom", text_at(custom, "name"), text_at(custom, "input")
    if "name" in entry and not function:
        raise Uninspectable("a call has a name but no `function`")
    arguments = function.get("arguments")
    piece = write_json(arguments).decode() if type(arguments) is dict else text_at(function, "arguments")
    return "function" if any(function.values()) else usual_kind, text_at(function, "name"), piece


def _take_calls(choice: Json, message: Json) -> None:
    message.pop("tool_calls", None)
    message.pop("function_call", None)
    # Some servers list the tokens of the arguments there.
    if choice.get("logprobs"):
        choice["logprobs"] = None


def _put_calls(state: _Choice, choice: Json, message: Json, *, streamed: bool) -> None:
    """All of a choice's calls, whole and numbered from 0, where the first of them stood."""
    _take_calls(choice, message)
    for call in state.kept():
        if call.slot == LEGACY:
            message.setdefault("function_call", call.payload())
            continue
        entries = message.setdefault("tool_calls", [])
        entry = {**call.envelope, "type": call.kind, call.kind: call.payload()}
        # Gemini signs only the first of parallel calls, and wants the signature back on the first.
        if not entries and (signature := state.calls[0].envelope.get("extra_content")):
            entry.setdefault("extra_content", signature)
        entries.append({"index": len(entries), **entry} if streamed or call.slot is not None else entry)
    if notices := state.notices():
        content = message.get("content") or ""
        is_text = type(content) is str
        message["content"] = content + notices if is_text else [*content, {"type": "text", "text": notices}]


def _correct_ending(state: _Choice, choice: Json) -> bool:
    if choice.get("finish_reason") not in _CALL_ENDINGS or not state.calls or state.kept():
        return False
    choice["finish_reason"] = "stop"
    return True


class Chat(Dialect):
    reader = ChatReader
    prices = ("openai", "chat")
    json_formats = (("response_format", "type"),)
    output_limits = ("max_completion_tokens", "max_tokens")

    def offered(self, request: Json) -> list[Offered]:
        require_spelling(request, _TOOL_KEYS)
        tools, functions = objects_at(request, "tools"), objects_at(request, "functions")
        found = [offer for tool in tools for offer in _offers(tool, tools)]
        found += [_function(function, functions, function) for function in functions]
        if request.get("web_search_options") is not None:
            found.append(Offered("web_search", None, request, "web_search_options", True, ("web_search_options",)))
        for source in (sources := objects_at(request, "data_sources")):  # which Azure searches for the model
            found.append(Offered(text_at(source, "type"), None, sources, source, True, ("data_sources",)))
        if self.stored_context(request):
            found.append(cached_tools())
        return found

    def stored_context(self, request: Json) -> str | None:
        """Gemini's cache, which its Chat endpoint takes as a vendor's field."""
        if "extra_body" not in request and "google" not in request:
            return None
        holders = (object_at(each, "google") for each in (object_at(request, "extra_body"), request))
        return next(filter(None, (text_at(each, spelling(each, "cachedContent")) for each in holders)), None)

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        # A server whose list of tools has become empty might be read as having no list.
        if tools := objects_at(request, "tools"):
            tools[:] = [tool for tool in tools if id(tool.get("allowed_tools")) not in emptied]
        if request.get("data_sources") == []:
            del request["data_sources"]
        if type(choice := request.get("tool_choice")) is dict:
            allowed = objects_at(object_at(choice, "allowed_tools"), "tools")
            allowed[:] = [tool for tool in allowed if _chosen(tool) not in names]
            if _chosen(choice) in names or ("allowed_tools" in choice and not allowed):
                request["tool_choice"] = "none" if "allowed_tools" in choice else "auto"
        if type(choice := request.get("function_call")) is dict and text_at(choice, "name") in names:
            del request["function_call"]
        for key, *dependants in (("tools", "tool_choice", "parallel_tool_calls"), ("functions", "function_call")):
            if not request.get(key):
                for unused in (key, *dependants):
                    request.pop(unused, None)

    def limit_output(self, request: Json, tokens: int) -> None:
        # OpenAI's reasoning models refuse the older key, and some other vendors know no other.
        newer = request.get("max_completion_tokens") or _OPENAI_MODEL.match(str(request.get("model")))
        request["max_completion_tokens" if newer else "max_tokens"] = tokens

    def ask_for_usage(self, request: Json) -> bool:
        options = object_at(request, "stream_options")
        if not request.get("stream") or options.get("include_usage"):
            return False
        request["stream_options"] = {**options, "include_usage": True}
        return True


def _offers(tool: Json, tools: list[Json]) -> list[Offered]:
    require_spelling(tool, _TOOL_KEYS)
    kind, found = text_at(tool, "type"), []
    for key in _PAYLOAD_KEYS:
        if tool.get(key):
            found.append(_function(object_at(tool, key), tools, tool))
    if kind == "mcp":
        found += hosted_server(text_at(tool, "server_label"), texts_at(tool, "allowed_tools"), tools, tool)
    elif kind and kind not in _PAYLOAD_KEYS:
        found.append(Offered(kind, None, tools, tool, provider_run=True))
    return found or [_function(tool, tools, tool)]


def _function(definition: Json, home: list[Json], entry: Json) -> Offered:
    require_spelling(definition, _TOOL_KEYS)
    return Offered(text_at(definition, "name"), schema_at(definition, "parameters"), home, entry)


def _chosen(choice: Json) -> str:
    return text_at(object_at(choice, "function") or object_at(choice, "custom"), "name")
