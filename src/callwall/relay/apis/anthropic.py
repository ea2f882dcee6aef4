"""Anthropic Messages, beta blocks included."""

import re
from collections.abc import Iterator, Sequence

from callwall.readers.json_text import write_json
from callwall.relay.dialect import (
    Dialect,
    Offered,
    Problem,
    Reader,
    Role,
    ToolCall,
    event_type,
    hosted_aliases,
    hosted_server,
    hosted_tool,
)
from callwall.relay.fields import (
    Json,
    Uninspectable,
    count_at,
    index_at,
    object_at,
    objects_at,
    require_spelling,
    schema_at,
    text_at,
    texts_at,
)

_TOOL_KEYS = frozenset({"tools", "mcp_servers", "messages", "name", "type"})
# A built-in that is not listed here counts as the provider's, which is the stricter reading.
_CLIENT_RUN = frozenset({"", "custom", "bash", "text_editor", "computer", "memory", "browser", "wait"})
_COUNTABLE = frozenset({"web_search", "web_fetch", "advisor"})  # these take `max_uses`
_COMPACTS_FROM = 150_000
_VERSION = re.compile(r"(_toolset)?(_[0-9]{8})?$")
_SESSION = re.compile(r'(?:_session_|"session_id":\s*")([\w-]+)')
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}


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


class AnthropicReader(Reader[AnthropicCall]):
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


class Anthropic(Dialect):
    reader = AnthropicReader
    prices = ("anthropic", "default")
    json_formats = (("output_config", "format", "type"), ("output_format", "type"))
    output_limits = ("max_tokens",)
    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'
    named_events = caches_on_request = rereads = True

    def offered(self, request: Json) -> list[Offered]:
        require_spelling(request, _TOOL_KEYS)
        tools, servers = objects_at(request, "tools"), objects_at(request, "mcp_servers")
        found = [offer for tool in tools for offer in _offers(tool, tools, tool)]
        with_toolset = {text_at(tool, "mcp_server_name") for tool in tools if tool.get("type") == "mcp_toolset"}
        for blocks, block in _tool_changes(request):
            if block["type"] == "mcp_tool_listing":
                found += _listed(block)
            elif block["type"] == "tool_addition":
                found += _added(blocks, block)
        for server in servers:
            label, settings = text_at(server, "name"), object_at(server, "tool_configuration")
            if (label not in with_toolset or settings) and settings.get("enabled") is not False:
                found += hosted_server(label, texts_at(settings, "allowed_tools"), servers, server)
        return found

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        tools, servers = objects_at(request, "tools"), objects_at(request, "mcp_servers")
        # The provider refuses a server without its toolset, and a toolset without its server.
        servers[:] = [
            server
            for server in servers
            if f"{server.get('name')}.*" not in names
            and id(object_at(server, "tool_configuration").get("allowed_tools")) not in emptied
        ]
        labels = {server.get("name") for server in servers}
        tools[:] = [
            tool for tool in tools if tool.get("type") != "mcp_toolset" or tool.get("mcp_server_name") in labels
        ]
        # A cache breakpoint usually sits on the last tool; without it every turn would cost more.
        for tool in removed:
            if tools and tool.home is tools and tool.entry.get("cache_control") and not tools[-1].get("defer_loading"):
                tools[-1].setdefault("cache_control", tool.entry["cache_control"])
        messages = objects_at(request, "messages")
        for message in messages:
            _forget(message, names)
        messages[:] = [message for message in messages if message.get("content") != []]
        if text_at(object_at(request, "tool_choice"), "name") in names:
            del request["tool_choice"]
        if not servers:
            request.pop("mcp_servers", None)
        if not tools:
            request.pop("tools", None)
            request.pop("tool_choice", None)

    def use_limit(self, request: Json, tool: Offered) -> int:
        is_countable = not _COUNTABLE.isdisjoint(tool.aliases) and tool.home is request.get("tools")
        return count_at(tool.entry, "max_uses") if is_countable else super().use_limit(request, tool)

    def limit_uses(self, request: Json, uses: int) -> bool:
        for tool in objects_at(request, "tools"):
            if _VERSION.sub("", text_at(tool, "type"), count=1) in _COUNTABLE and not count_at(tool, "max_uses"):
                tool["max_uses"] = uses
        return True

    def passes(self, request: Json, input_tokens: int) -> int:
        edits = objects_at(object_at(request, "context_management"), "edits")
        compacts = any(
            text_at(edit, "type").startswith("compact")
            and input_tokens >= (count_at(object_at(edit, "trigger"), "value") or _COMPACTS_FROM)
            for edit in edits
        )
        fallbacks = request.get("fallbacks")
        others = len(fallbacks) if type(fallbacks) is list else bool(fallbacks)
        return 1 + (compacts or bool(request.get("compaction"))) + others

    def stored_context(self, request: Json) -> str | None:
        thread = object_at(request, "thread")
        return "thread" if thread and thread.get("type") != "create" else None  # its size is never known

    def keeps_history(self, request: Json) -> bool:
        return bool(request.get("thread"))

    def earlier_turn(self, request: Json) -> str | None:
        return text_at(object_at(request, "thread"), "previous_message_id") or None

    def go_on_from(self, request: Json, turn: str) -> None:
        request["thread"] = {"type": "continue", "previous_message_id": turn}

    def mend_history(self, request: Json, results: list[Json]) -> bool:
        if results:  # the provider joins messages of one role, and wants results first
            request["messages"] = [{"role": "user", "content": results}, *objects_at(request, "messages")]
        return bool(results)

    def session(self, request: Json) -> str | None:
        user = object_at(request, "metadata").get("user_id")
        found = _SESSION.search(user) if type(user) is str else None
        return found[1] if found else None

    def error(self, problem: Problem) -> Json:
        kind = _ERROR_TYPES.get(problem.status, "invalid_request_error" if problem.status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, **problem.as_json()}}


def _offers(tool: Json, home: list[Json], entry: Json) -> list[Offered]:
    require_spelling(tool, _TOOL_KEYS)
    kind = text_at(tool, "type")
    if kind == "mcp_toolset":
        return _toolset(tool, home, entry)
    if not kind or kind == "custom":
        return [Offered(text_at(tool, "name"), schema_at(tool, "input_schema"), home, entry)]
    family = _VERSION.sub("", kind, count=1)
    return [Offered(text_at(tool, "name") or family, None, home, entry, family not in _CLIENT_RUN, (family, kind))]


def _toolset(toolset: Json, home: list[Json], entry: Json) -> list[Offered]:
    label, configs = text_at(toolset, "mcp_server_name"), object_at(toolset, "configs")
    if object_at(toolset, "default_config").get("enabled") is not False:
        if toolset.get("tools"):
            return _listed(toolset)
        [whole] = hosted_server(label, None, home, entry)
        whole.switched_off = frozenset(name for name in configs if object_at(configs, name).get("enabled") is False)
        for name in [name for name in configs if name not in whole.switched_off]:
            whole.aliases += hosted_aliases(label, name)
        return [whole]
    enabled = [name for name in configs if object_at(configs, name).get("enabled") is not False]
    return [hosted_tool(label, name, None, configs, name) for name in enabled]


def _listed(listing: Json) -> list[Offered]:
    label, tools = text_at(listing, "mcp_server_name"), objects_at(listing, "tools")
    configs = object_at(listing, "configs")
    return [
        # Taking a tool off the list is not known to switch it off, so a denial refuses the request.
        hosted_tool(label, text_at(tool, "name"), schema_at(tool, "input_schema"), None, None)
        for tool in tools
        if object_at(configs, text_at(tool, "name")).get("enabled") is not False
    ]


def _tool_changes(request: Json) -> Iterator[tuple[list[Json], Json]]:
    for message in objects_at(request, "messages"):
        if type(message.get("content")) is not str:
            blocks = objects_at(message, "content")
            for block in blocks:
                kind = block.get("type")
                if kind == "tool_addition" or kind == "mcp_tool_listing":
                    yield blocks, block
                elif kind == "compaction":
                    changes = objects_at(block, "tool_changes")
                    yield from ((changes, change) for change in changes if "type" in change)


def _added(blocks: list[Json], block: Json) -> list[Offered]:
    tool = object_at(block, "tool")
    kind, label = tool.get("type"), text_at(tool, "server_name")
    if definition := object_at(tool, "definition") or object_at(block, "tool_definition"):
        return _offers(definition, blocks, block)
    if kind == "mcp_tool_reference":
        return [hosted_tool(label, text_at(tool, "name"), None, blocks, block)]
    if kind == "mcp_toolset_reference":
        return hosted_server(label, None, blocks, block)
    if not text_at(tool, "name"):
        raise Uninspectable("a `tool_addition` names no tool")
    return [Offered(tool["name"], None, blocks, block)]


def _forget(message: Json, names: set[str]) -> None:
    """A history that refers to a tool which is no longer there is refused by the provider."""
    if type(message.get("content")) is not list:
        return
    blocks = message["content"]
    blocks[:] = [
        block
        for block in blocks
        if block.get("type") != "tool_removal" or text_at(object_at(block, "tool"), "name") not in names
    ]
    for block in blocks:
        if block.get("type") == "tool_result" and type(block.get("content")) is list:
            for part in objects_at(block, "content"):
                if part.get("type") == "tool_reference" and (name := text_at(part, "tool_name")) in names:
                    part.clear()
                    part.update(type="text", text=f"The tool `{name}` is not available.")
