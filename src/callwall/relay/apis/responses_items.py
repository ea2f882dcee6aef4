"""The items of OpenAI Responses that are calls: what each is called, where its arguments are, how it is answered."""

from collections import Counter
from typing import Any

from callwall.readers.json_text import write_json
from callwall.relay.dialect import custom_input, hosted_aliases
from callwall.relay.fields import Json, object_at, text_at

NOTICE_PREFIX = "msg_callwall_"
REMARK_PREFIX = NOTICE_PREFIX + "masked_"

_PROVIDER_RUN = frozenset(
    {
        "clock_call",
        "code_interpreter_call",
        "file_search_call",
        "image_generation_call",
        "mcp_call",
        "multi_agent_call",
        "web_search_call",
        "x_search_call",
    }
)
_READ_NOTHING = ("clock_call", "image_generation_call", "tool_search_call")
_FEES = {
    "web_search_call": "web_searches",
    "x_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "image_generation_call": "images",
}
_PAYLOAD_KEYS = {
    "function_call": "arguments",
    "mcp_approval_request": "arguments",
    "tool_search_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
}
_ENVELOPE = frozenset(
    {"type", "id", "call_id", "status", "caller", "created_by", "execution", "pending_safety_checks", "async"}
)
_BLANK_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def is_client_call(item: Json) -> bool:
    """Whether the call is yet to be run or approved by the client. An unknown kind of call counts."""
    kind = text_at(item, "type")
    if kind == "shell_call":
        return not runs_in_container(item)
    if kind in ("tool_search_call", "video_read_call", "video_metadata_call"):
        return item.get("execution") != "server"
    return kind == "mcp_approval_request" or (kind.endswith("_call") and kind not in _PROVIDER_RUN)


def call_id(item: Json) -> str:
    # Some gateways give an item a new `id` in each event; its `call_id` stays.
    return text_at(item, "call_id") or text_at(item, "id")


def answered_call(item: Json) -> str:
    """The `call_id` of the call whose result this is. Empty if it is no result."""
    return call_id(item) if text_at(item, "type").endswith("_output") else text_at(item, "approval_request_id")


def hosted_call(item: Json) -> tuple[str, str] | None:
    """The id and name of a call that the provider has run, and whose result others may have written."""
    kind = text_at(item, "type")
    if not kind.endswith("_call") or kind in _READ_NOTHING or is_client_call(item):
        return None
    name = f"{item.get('server_label')}.{item.get('name')}" if kind == "mcp_call" else kind.removesuffix("_call")
    return str(item.get("id")), name


def hosted_fees(output: list[Json]) -> dict[str, int]:
    """What the provider bills beside tokens. A container is billed once, however often it is used."""
    fees = Counter(_FEES[kind] for item in output if (kind := text_at(item, "type")) in _FEES)
    containers = {str(item.get("container_id")) for item in output if item.get("type") == "code_interpreter_call"}
    containers |= {
        str(item["environment"]) for item in output if item.get("type") == "shell_call" and runs_in_container(item)
    }
    return {**fees, "containers": len(containers)}


def runs_in_container(shell: Json) -> bool:
    return text_at(object_at(shell, "environment"), "type").startswith("container")


def function_names(name: str, namespace: str) -> tuple[str, ...]:
    """The name in the policy, then its aliases. Codex gives each MCP server a namespace, `mcp__server__`."""
    if namespace.startswith("mcp__"):
        return f"{namespace.rstrip('_')}__{name.lstrip('_')}", name
    return (name, f"{namespace}.{name}") if namespace else (name,)


def call_names(item: Json) -> tuple[str, ...]:
    kind, name = item["type"], text_at(item, "name")
    if kind in ("function_call", "custom_tool_call"):
        return function_names(name, text_at(item, "namespace"))
    if kind == "mcp_approval_request":
        label = text_at(item, "server_label")
        return f"{label}.{name}", *hosted_aliases(label, name)
    return (kind.removesuffix("_call"),)


def _payload_key(item: Json) -> str | None:
    """None: the arguments are all the item's own fields."""
    if item["type"] == "computer_call":
        return None if item.get("actions") else "action"
    return _PAYLOAD_KEYS.get(item["type"])


def call_arguments(item: Json) -> Any:
    key = _payload_key(item)
    if key is None:
        return {key: value for key, value in item.items() if key not in _ENVELOPE}
    if key == "input":
        return {"input": text_at(item, key)}
    return "" if item.get(key) is None else item[key]


def with_arguments(item: Json, arguments: Json) -> Json:
    key = _payload_key(item)
    if key is None:
        return {key: value for key, value in item.items() if key in _ENVELOPE} | arguments
    if key == "input":
        return {**item, key: custom_input(arguments)}
    return {**item, key: write_json(arguments).decode() if type(item.get(key)) is str else arguments}


def streamed_key(item: Json) -> str | None:
    """The key of the text that is the whole of a call's arguments, and arrives in deltas."""
    return {"function_call": "arguments", "custom_tool_call": "input"}.get(item["type"])


def streamed_texts(item: Json) -> list[Any]:
    """What the call's deltas add up to; a shell call has one text for each command."""
    if key := streamed_key(item):
        return [item.get(key) or ""]
    commands = object_at(item, "action").get("commands") if item["type"] == "shell_call" else None
    return commands if type(commands) is list else [object_at(item, "operation").get("diff") or ""]


def notice_item(item_id: str, text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": item_id, "type": "message", "role": "assistant", "status": "completed", "content": content}


def result_item(item: Json, text: str) -> Json:
    """What a client would send back had it declined the call itself."""
    kind = item["type"]
    result: Json = {"type": f"{kind}_output", "call_id": item.get("call_id"), "output": text}
    if kind == "mcp_approval_request":
        return {"type": "mcp_approval_response", "approval_request_id": item.get("id"), "approve": False}
    if kind == "tool_search_call":
        return {"type": "tool_search_output", "call_id": item.get("call_id"), "execution": "client", "tools": []}
    if kind == "shell_call":
        result["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
    elif kind == "computer_call":
        result["output"] = {"type": "computer_screenshot", "image_url": _BLANK_IMAGE}
    elif kind == "apply_patch_call":
        result["status"] = "failed"
    elif kind == "local_shell_call":
        result["id"] = result.pop("call_id")
    return {**result, "caller": item["caller"]} if item.get("caller") else result
