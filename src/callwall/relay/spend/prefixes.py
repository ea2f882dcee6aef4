"""A tighter bound on the input of a request that repeats an earlier one and adds to it, as an agent's next turn does.

The provider has said how many tokens the repeated part is. Only the rest is bounded by its size.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from callwall.readers.json_text import write_json
from callwall.relay.fields import Json
from callwall.relay.providers import Habits
from callwall.relay.spend.tokens import most_tokens

WORTH_MEASURING = 4096  # bytes
_HISTORIES = ("messages", "input", "contents")
# These may differ from turn to turn. They are bounded by their size each time, as are short blocks of `system`.
_VARYING = ("metadata", "client_metadata", "max_tokens", "max_completion_tokens", "max_output_tokens", "stream")
_SHORT_BLOCK = 256


class Prefixes:
    """Of one request. `scope` names all else that the count depends on: the upstream, the model and the policy."""

    def __init__(self, request: Json, model: str, scope: Sequence[object], measured: Habits) -> None:
        self._request, self._model, self._measured = request, model, measured
        self._size = len(write_json(request))
        key = next((key for key in _HISTORIES if type(request.get(key)) is list), "")
        self._history: list[Any] = list(request[key]) if key and not _may_drop_input(request) else []
        fixed = {name: value for name, value in request.items() if name != key and name not in _VARYING}
        if type(system := fixed.get("system")) is list:
            fixed["system"] = [block for block in system if len(write_json(block)) > _SHORT_BLOCK]
        text = write_json(fixed)
        # A deferred tool is not counted until a later turn loads it.
        tools = fixed["tools"] if type(fixed.get("tools")) is list else ()
        deferred = (write_json(tool) for tool in tools if b'"defer_loading":true' in text)
        covered = len(text) - sum(len(tool) for tool in deferred if b'"defer_loading":true' in tool)
        digest = sha256(write_json([scope, model]) + text)
        self._ends: list[tuple[str, int]] = []  # after each message: the digest so far, and the bytes that it covers
        for message in self._history:
            digest.update(write_json(_unmarked(message)))
            covered += len(write_json(message))
            self._ends.append((digest.hexdigest(), covered))

    def most_tokens(self) -> int | None:
        """None if the provider has counted no part of this request."""
        for count, (digest, covered) in reversed(list(enumerate(self._ends, 1))):
            if known := self._measured.get((digest, "", "tokens")):
                fetched = most_tokens({"messages": self._history[:count]}, 0, self._model).fetched
                rest = most_tokens({"messages": self._history[count:]}, self._size - covered, self._model)
                return int(known) + fetched + rest.tokens
        return None

    def note(self, tokens: int) -> None:
        """The provider's count. It has not seen what the relay took out, which a later turn may keep."""
        if self._ends and tokens:
            taken_out = max(self._size - len(write_json(self._request)), 0)
            self._measured.note((self._ends[-1][0], "", "tokens"), str(tokens + taken_out))


def _may_drop_input(request: Json) -> bool:
    """Then one count says nothing about the next. Earlier turns' thinking, once dropped, stays so."""
    editing = request.get("context_management")
    edits = editing.get("edits") if type(editing) is dict else None
    if type(edits) is list:
        editing = not all(type(edit) is dict and str(edit.get("type")).startswith("clear_thinking") for edit in edits)
    return bool(editing or request.get("truncation") == "auto" or request.get("transforms"))


def _unmarked(message: Any) -> Any:
    """Clients move their cache marks to the latest messages, and turn a text into a block to carry one."""
    content = message.get("content") if type(message) is dict else None
    if type(content) is str:
        content = [{"type": "text", "text": content}]
    if type(content) is not list:
        return message
    blocks = [{k: v for k, v in one.items() if k != "cache_control"} if type(one) is dict else one for one in content]
    return {**message, "content": blocks}
