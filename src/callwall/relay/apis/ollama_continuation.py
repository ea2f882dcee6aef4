"""How Ollama's API gives a model the errors for its denied calls, and joins what it says next to the same reply."""

from itertools import chain

from callwall.relay.apis.ollama import OllamaReader, message_of
from callwall.relay.continuation import Continuation, Round
from callwall.relay.fields import Json, Uninspectable, count_at, objects_at, text_at

_COUNTS = {"prompt_eval_count": "prompt_tokens", "eval_count": "completion_tokens"}


class OllamaContinuation(Continuation[OllamaReader]):
    def __init__(self) -> None:
        super().__init__()
        self._text = ""  # of the earlier rounds of a whole reply
        self._has_text = self._needs_break = False

    def turn(self, cut: Round[OllamaReader]) -> list[Json]:
        pieces, calls = [message_of(event)[0] for event in cut.payloads], cut.reader.calls
        said = {key: "".join(text_at(piece, key) for piece in pieces) for key in ("content", "thinking")}
        errors = [{"role": "tool", "tool_name": call.name, "content": call.notice} for call in calls]
        return [{"role": "assistant", **said, "tool_calls": [call.entry for call in calls]}, *errors]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        if "messages" not in request:
            raise Uninspectable("a prompt has no history to add to")
        request["messages"] = [*objects_at(request, "messages"), *chain(*added)]

    def keep(self, reply: Json) -> None:
        self._text += self._parted(reply)

    def join_whole(self, reply: Json) -> None:
        self.join_event(reply)
        message, key = message_of(reply)
        message[key] = self._text + text_at(message, key)

    def begin_round(self) -> None:
        self._needs_break = self._has_text

    def join_event(self, event: Json) -> list[Json]:
        self._parted(event)
        for key, counted_as in _COUNTS.items() if event.get("done") else ():
            event[key] = count_at(event, key) + sum(usage.get(counted_as, 0) for usage in self.usages)
        return [event]

    def _parted(self, event: Json) -> str:
        """Its text, after a break if it is the first of a later round."""
        message, key = message_of(event)
        if text := text_at(message, key):
            text = message[key] = "\n\n" * self._needs_break + text
            self._has_text, self._needs_break = True, False
        return text
