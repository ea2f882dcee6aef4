"""Anthropic Messages: requests, beta blocks included. Replies are in `anthropic_reply`."""

import re
from collections.abc import Iterator, Sequence

from callwall.relay.apis.anthropic_reply import AnthropicReader
from callwall.relay.dialect import (
    Dialect,
    Offered,
    Problem,
    hosted_aliases,
    hosted_server,
    hosted_tool,
)
from callwall.relay.fields import (
    Json,
    Uninspectable,
    count_at,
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
            request.pop("tool_choice", None)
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
