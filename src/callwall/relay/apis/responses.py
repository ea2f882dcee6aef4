"""OpenAI Responses: requests. Replies are in `responses_reply`, and the items of both in `responses_items`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from callwall.relay.apis.responses_items import (
    NOTICE_PREFIX,
    REMARK_PREFIX,
    answered_call,
    function_names,
    is_client_call,
    runs_in_container,
)
from callwall.relay.apis.responses_reply import ResponsesReader
from callwall.relay.dialect import Dialect, Offered, Problem, Reader, hosted_server, hosted_tool
from callwall.relay.fields import Json, count_at, object_at, objects_at, require_spelling, schema_at, text_at, texts_at

_TOOL_KEYS = frozenset({"tools", "input", "prompt", "multi_agent", "type", "name"})
_CLIENT_RUN = frozenset({"local_shell", "apply_patch", "computer", "computer_use", "computer_use_preview"})
_SUBAGENTS = 3  # at a time, unless the request says
_VARIANT = re.compile(r"(_use)?(_preview)?(_[0-9]{4}_[0-9]{2}_[0-9]{2})?$")


class Responses(Dialect):
    reader: ClassVar[type[Reader[Any]]] = ResponsesReader
    prices = ("openai", "responses")
    json_formats = (("text", "format", "type"),)
    output_limits = ("max_output_tokens",)
    named_events = one_use_limit = True

    def offered(self, request: Json) -> list[Offered]:
        require_spelling(request, _TOOL_KEYS)
        definitions = list(_definitions(request))
        found = [offer for definition in definitions for offer in _offers(*definition)]
        asking = {tool.get("server_label") for tool, _, _ in definitions if _asks(tool)}
        for item in _items(request):
            if item.get("type") == "mcp_list_tools":
                label, tools = text_at(item, "server_label"), objects_at(item, "tools")
                for tool in tools:
                    name, schema = text_at(tool, "name"), schema_at(tool, "input_schema")
                    found.append(hosted_tool(label, name, schema, tools, tool, label in asking))
        if object_at(request, "multi_agent").get("enabled"):
            found.append(Offered("multi_agent", None, request, "multi_agent", provider_run=True))
        if request.get("prompt"):
            found.append(Offered("stored_prompt", provider_run=True))
        return found

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        # An empty namespace is refused, and an empty list of a server's tools might be read as no list.
        husks = [
            Offered("", None, home, entry)
            for tool, home, entry in _definitions(request)
            if id(tool.get("tools")) in emptied or id(_allowed_tools(tool)) in emptied
        ]
        self.take_out(husks)
        left = {_identity(tool) for tool, _, _ in _definitions(request)}
        left |= {_identity(member) for tool, _, _ in _definitions(request) for member in objects_at(tool, "tools")}

        def remains(choice: Json) -> bool:
            return _identity(choice) in left and f"{choice.get('server_label')}.{choice.get('name')}" not in names

        if type(choice := request.get("tool_choice")) is dict:
            if choice.get("type") == "allowed_tools":
                choice["tools"] = list(filter(remains, objects_at(choice, "tools")))
                if not choice["tools"]:
                    request["tool_choice"] = "none"
            elif not remains(choice):
                request["tool_choice"] = "auto"
        if not left:
            for key in ("tools", "tool_choice", "parallel_tool_calls"):
                request.pop(key, None)

    def use_limit(self, request: Json, tool: Offered) -> int:
        return count_at(request, "max_tool_calls")

    def limit_uses(self, request: Json, uses: int) -> bool:
        request["max_tool_calls"] = uses
        return True

    def passes(self, request: Json, input_tokens: int) -> int:
        edits = objects_at(request, "context_management")
        compacts = any(input_tokens >= count_at(edit, "compact_threshold") for edit in edits)
        team = object_at(request, "multi_agent")
        return 1 + compacts + (count_at(team, "max_concurrent_subagents") or _SUBAGENTS) * bool(team.get("enabled"))

    def session(self, request: Json) -> str | None:
        return _conversation(request) or super().session(request)

    def earlier_turn(self, request: Json) -> str | None:
        return text_at(request, "previous_response_id") or _conversation(request)

    def keeps_history(self, request: Json) -> bool:
        return request.get("store") is not False

    def mend_history(self, request: Json, results: list[Json]) -> bool:
        key = "items" if "items" in request else "input"
        items = objects_at(request, key) if key == "items" else input_items(request)
        if not results and not any(map(_is_notice, items)):
            return False
        # A held call that was approved may have reached the client by another way, as in a conversation's items.
        answered = set(map(answered_call, items))
        request[key] = [result for result in results if answered_call(result) not in answered]
        request[key] += _without_notice_ids(items)
        return True

    def error_event(self, problem: Problem) -> Json:
        # The documented event is flat, but the SDK raises only on a nested `error`.
        return {"type": "error", **problem.as_json(), "param": None, **self.error(problem)}


def input_items(request: Json) -> list[Json]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if type(given) is str else objects_at(request, "input")


def _items(request: Json) -> list[Json]:
    """A response's input, or the items that a conversation is given."""
    return [
        item for key in ("input", "items") if type(request.get(key)) is not str for item in objects_at(request, key)
    ]


def _definitions(request: Json) -> Iterator[tuple[Json, list[Json], Json]]:
    """Each tool, with the list and the entry that would have to go to be rid of it."""
    for holder in (request, *_items(request)):
        if holder.get("tools") is None or (holder is not request and holder.get("type") == "mcp_list_tools"):
            continue
        if holder is not request and type(holder["tools"]) is dict:
            for key in ("add", "replace"):
                entries = objects_at(holder["tools"], key)
                for entry in entries:
                    yield object_at(entry, "definition") or object_at(entry, "reference") or entry, entries, entry
        else:
            tools = objects_at(holder, "tools")
            yield from ((tool, tools, tool) for tool in tools)


def _offers(tool: Json, home: list[Json], entry: Json, namespace: str = "") -> list[Offered]:
    require_spelling(tool, _TOOL_KEYS)
    kind = text_at(tool, "type")
    if kind == "namespace":
        members = objects_at(tool, "tools")
        return [offer for member in members for offer in _offers(member, members, member, text_at(tool, "name"))]
    if kind in ("function", "custom", ""):
        # Compatible servers also take the nesting of Chat Completions.
        definition = tool if "name" in tool else object_at(tool, "function")
        name, *aliases = function_names(text_at(definition, "name"), namespace or text_at(tool, "namespace"))
        return [Offered(name, schema_at(definition, "parameters"), home, entry, aliases=tuple(aliases))]
    if kind == "mcp":
        return hosted_server(text_at(tool, "server_label"), _allowed_tools(tool), home, entry, asks=_asks(tool))
    client_run = kind in _CLIENT_RUN or tool.get("execution") == "client"
    client_run |= kind == "shell" and not runs_in_container(tool)
    family = _VARIANT.sub("", kind, count=1)
    # A client's built-in goes by the name that its calls will have.
    name = family if client_run else kind
    return [Offered(name, schema_at(tool, "parameters"), home, entry, not client_run, (family, kind))]


def _allowed_tools(server: Json) -> list[str] | None:
    allowed = server.get("allowed_tools")
    return texts_at(allowed, "tool_names") if type(allowed) is dict else texts_at(server, "allowed_tools")


def _asks(server: Json) -> bool:
    """Whether each of the server's calls comes to the client for approval, and so is judged, before it runs."""
    return server.get("type") == "mcp" and server.get("require_approval") == "always"


def _identity(tool: Json) -> tuple[str, str]:
    kind = _VARIANT.sub("", text_at(tool, "type"), count=1)
    return kind, text_at(tool, "server_label") or text_at(tool, "name")


def _conversation(request: Json) -> str | None:
    conversation = request.get("conversation")
    return (text_at(conversation, "id") if type(conversation) is dict else text_at(request, "conversation")) or None


def _is_notice(item: Json) -> bool:
    return text_at(item, "id").startswith(NOTICE_PREFIX)


def _without_notice_ids(items: list[Json]) -> list[Json]:
    """The provider has never heard of a notice, and refuses reasoning that is parted from the calls it led to."""
    fixed: list[Json] = []
    in_blocked_turn = False
    for item in items:
        if text_at(item, "id").startswith(REMARK_PREFIX):
            # Its calls ran, so their reasoning stays, and next to them.
            place = len(fixed)
            while place and is_reasoning(fixed[place - 1]):
                place -= 1
            fixed[place:place] = _as_plain_message(item)
            continue
        if _is_notice(item):
            while fixed and is_reasoning(fixed[-1]):
                fixed.pop()
            in_blocked_turn = True
            fixed += _as_plain_message(item)
            continue
        in_blocked_turn = in_blocked_turn and is_client_call(item)
        if in_blocked_turn and item["type"] in ("function_call", "custom_tool_call"):
            item.pop("id", None)
        fixed.append(item)
    return fixed


def is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning" or text_at(item, "id").startswith("rs_")


def _as_plain_message(notice: Json) -> list[Json]:
    text = notice.get("content")
    if type(text) is not str:
        text = "".join(text_at(part, "text") for part in objects_at(notice, "content"))
    return [{"type": "message", "role": "assistant", "content": text}] if text else []
