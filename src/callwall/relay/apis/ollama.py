"""Ollama's own API: `/api/chat`, and `/api/generate`, whose replies have a message's fields at their top.

A call always comes whole. The server and many of its clients are in Go, and match keys in any letter case.
"""

from collections.abc import Sequence

from callwall.relay.dialect import Dialect, Offered, Problem, Reader, Role, ToolCall
from callwall.relay.fields import (
    Json,
    Uninspectable,
    count_at,
    object_at,
    objects_at,
    require_spelling,
    schema_at,
    text_at,
)

_OF_A_REQUEST = {"model", "messages", "prompt", "system", "suffix", "context", "stream", "options", "tools", "template"}
_OF_A_MESSAGE = {"role", "content", "images", "tool_calls", "tool_name", "tool_call_id"}
KEYS = frozenset(_OF_A_REQUEST | _OF_A_MESSAGE | {"message", "function", "name", "arguments"})


class OllamaCall(ToolCall):
    def __init__(self, entry: Json) -> None:
        function = object_at(entry, "function")
        require_spelling(entry, KEYS)
        require_spelling(function, KEYS)
        super().__init__(text_at(function, "name"), {} if function.get("arguments") is None else function["arguments"])
        self.entry, self.id = entry, entry.get("id")

    def whole_entry(self) -> Json:
        if self.masked is None:
            return self.entry
        return {**self.entry, "function": {**object_at(self.entry, "function"), "arguments": self.masked}}


def message_of(event: Json) -> tuple[Json, str]:
    """What holds the calls, and its key for the text."""
    return (event, "response") if event.get("message") is None else (object_at(event, "message"), "content")


class OllamaReader(Reader[OllamaCall]):
    def __init__(self) -> None:
        super().__init__()
        self._unwritten: list[OllamaCall] = []
        self._has_text = False

    def read(self, event: Json, name: bytes | None) -> Role:
        message, key = message_of(event)
        require_spelling(event, KEYS)
        require_spelling(message, KEYS)
        if message is not event and event.get("tool_calls"):
            raise Uninspectable("it has calls outside its `message`")
        entries, text = objects_at(message, "tool_calls"), text_at(message, key)
        for entry in entries:
            self.written += len(str(self.add(OllamaCall(entry)).arguments))
        self._has_text |= bool(text)
        said = text or text_at(message, "thinking")
        self.written += len(said)
        if event.get("done"):
            read, written = count_at(event, "prompt_eval_count"), count_at(event, "eval_count")
            self.note_usage(event.get("model"), {"prompt_tokens": read, "completion_tokens": written})
        if entries or event.get("error"):
            return Role.CALL if entries else Role.FAILURE
        return Role.END if event.get("done") else Role.TEXT if said else Role.OTHER

    def complete(self, calls: Sequence[OllamaCall]) -> None:
        return

    def arrange(self, calls: Sequence[OllamaCall]) -> None:
        self._unwritten += calls

    def rewrite(self, event: Json, role: Role | OllamaCall) -> list[Json] | None:
        message, key = message_of(event)
        if not (count := len(objects_at(message, "tool_calls"))):
            return None
        calls, self._unwritten = self._unwritten[:count], self._unwritten[count:]
        del message["tool_calls"]
        event.pop("logprobs", None)  # they would spell the arguments
        if kept := [call.whole_entry() for call in calls if call.notice is None]:
            message["tool_calls"] = kept
        if notices := [told for call in calls if (told := call.notice or call.remark)]:
            message[key] = text_at(message, key) + "\n\n".join(["", *notices] if self._has_text else notices)
            self._has_text = True
        return [event]


class Ollama(Dialect):
    reader = OllamaReader
    prices = ("openai", "chat")  # the reader states usage in its terms
    output_limits = ("num_predict",)
    # The SDK would try to parse a blank line.
    keep_alive = b'{"message":{"role":"assistant","content":""},"response":"","done":false}\n'

    def offered(self, request: Json) -> list[Offered]:
        require_spelling(request, KEYS)
        tools, found = objects_at(request, "tools"), []
        for tool in tools:
            function = object_at(tool, "function")
            require_spelling(tool, KEYS)
            require_spelling(function, KEYS)
            found.append(Offered(text_at(function, "name"), schema_at(function, "parameters"), tools, tool))
        return found

    def tidy(self, request: Json, removed: Sequence[Offered], names: set[str], emptied: set[int]) -> None:
        if not request["tools"]:
            del request["tools"]

    def output_limit(self, request: Json) -> tuple[int, int]:
        return count_at(object_at(request, "options"), *self.output_limits), 1

    def limit_output(self, request: Json, tokens: int) -> None:
        request["options"] = {**object_at(request, "options"), "num_predict": tokens}

    def parses_text(self, request: Json) -> bool:
        return bool(request.get("format"))

    def streams_lines(self, request: Json) -> bool:
        return request.get("stream") is not False

    def error(self, problem: Problem) -> Json:
        """The SDKs keep only the text."""
        return {**problem.as_json(), "error": f"{problem.code}: {problem.message}"}
