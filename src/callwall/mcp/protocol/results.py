"""A server's answers as results to judge, without I/O: which they are, and what of them is text."""

from collections.abc import Iterator
from typing import Any

from callwall.mcp.protocol.filter import CallMessage
from callwall.mcp.protocol.messages import (
    BLOCKED,
    INTERNAL_ERROR,
    Message,
    ProtocolError,
    failure,
    object_at,
)
from callwall.readers.json_text import read_json

UNKNOWN_TOOL = "unknown"
_LISTS = ("content", "contents", "messages")
_CARRIERS = (*_LISTS, "structuredContent", "result", "error")  # the last two in a finished task
_RESERVED_CODES = range(-32768, -31999)


def carries_result(response: Message) -> bool:
    """By its shape, since a result may come on a resumed stream, from a task, or under an id spelled another way."""
    if "error" in response.fields:
        return (code := response.error.get("code")) == INTERNAL_ERROR or code not in _RESERVED_CODES
    if isinstance(tasks := response.result.get("tasks"), list) and any(map(_holds_outcome, tasks)):
        return True
    return _holds_outcome(response.result)


def _holds_outcome(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return any(key in part for key in _CARRIERS) or ("statusMessage" in part and part.get("status") == "failed")


def unambiguous(response: Message) -> tuple[Message, str]:
    """The response in a form that every client reads as callwall does, and which of its fields holds the answer."""
    key = "error" if response.fields.get("error") is not None else "result"
    kept = ("jsonrpc", "id", key)
    if not response.doubt and all(name in kept or value is None for name, value in response.fields.items()):
        return response, key
    return Message(read_json(Message({name: response.fields.get(name) for name in kept}).as_judged())), key


def swap_binaries(answer: Any, values: Iterator[str]) -> list[str]:
    """Puts `values` in the place of the base64 of images, audio and blobs, and gives what was there."""
    taken = []
    for holder, key in _binaries(answer):
        taken.append(holder[key])
        holder[key] = next(values)
    return taken


def _binaries(answer: Any) -> Iterator[tuple[dict[str, Any], str]]:
    if not isinstance(answer, dict):
        return
    for entries in map((object_at(answer, "result") or answer).get, _LISTS):  # a finished task holds its result
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                block = object_at(entry, "content") or entry
                holder = object_at(block, "resource") or block
                key = "data" if "mimeType" in holder and "data" in holder else "blob"
                if isinstance(holder.get(key), str):
                    yield holder, key


def withheld(response: Message, notice: str, call: CallMessage | None) -> Message:
    return call.tool_error(notice) if call else failure(response.id, ProtocolError(BLOCKED, notice))
