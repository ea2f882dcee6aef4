"""A request's history as the stages `prompt` and `result` take it, and their decisions written back. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from callwall.engine.call import MAX_NAME, Call
from callwall.engine.decision import Decision
from callwall.policy.model import PromptKind
from callwall.relay.apis.histories import MEDIA, History, Part
from callwall.relay.authorship import is_output, system_spans, user_spans
from callwall.relay.fields import Json

_UNREAD = "[content that the firewall cannot read]"
_OUT_OF_ORDER = 64  # how far a result's id is looked for, among calls that are paired by name


class Transcript:
    """`calls` are the prompts and results, oldest first, and `parts` says where each stands."""

    def __init__(self, caller: Call, history: History, opening: PromptKind) -> None:
        """`opening`: what the first of the user's messages is."""
        self._caller, self._history, self._opening = caller, history, opening
        self.calls: list[Call] = []
        self.parts: list[Part] = []
        self._spans: list[tuple[int, int]] = []
        self._unanswered: defaultdict[str, deque[Part]] = defaultdict(deque)
        self._user_spoke = False
        self.opened: int | None = None  # how many of `calls` came before the model first answered the user
        self._follows: PromptKind | None = None  # what the user's role holds until the model speaks again
        self.last_message = -1

    def expect(self, stored: Mapping[str, Sequence[Any]]) -> None:
        """The calls that the provider keeps: by id, each one's name and arguments."""
        for call_id, (name, arguments) in stored.items():
            self._unanswered[call_id].append(Part("call", call_id=call_id, name=name, value=arguments))

    def read(self, parts: Iterable[Part]) -> None:
        for part in parts:
            role, self.last_message = part.role, part.message
            if role == "user" or role == "system":
                self._read_text(part)
            elif role == "result":
                self._read_result(part)
            elif role == "unread":
                self._add(part, replace(self._caller, stage="prompt", text=_UNREAD, prompt_kind="summary"))
            else:
                self._follows = None
                if self.opened is None and self._user_spoke:
                    self.opened = len(self.calls)
                if role == "call":
                    self._unanswered[part.name if part.by_name else part.call_id].append(part)
                elif role == "hosted":
                    self._add(part, self._result(part, {}, _UNREAD, can_rewrite=False))

    def _add(self, part: Part, call: Call, start: int = 0, end: int = 0) -> None:
        self.calls.append(call)
        self.parts.append(part)
        self._spans.append((start, end))

    def _read_text(self, part: Part) -> None:
        text, own = part.home[part.key], self._opening
        if part.role == "system":
            spans = user_spans(text) if self._user_spoke else system_spans(text)
            own = "opening" if own == "user" else own
        else:
            self._follows = "summary" if is_output(text) else self._follows
            spans = user_spans(text)
            own = self._follows or (own if self.opened is None or own == "aside" else "user")
        for start, end, kind in spans:
            if (piece := text[start:end]) and not piece.isspace():
                self._add(part, replace(self._caller, stage="prompt", text=piece, prompt_kind=kind or own), start, end)
                self._user_spoke |= part.role == "user" and not (kind or self._follows)

    def _read_result(self, part: Part) -> None:
        self._follows = self._follows or "reminder"  # what comes with results was added by the agent's software
        content = _content(part)
        if waiting := self._unanswered[part.name if part.by_name else part.call_id]:
            if (call := waiting[0]).call_id != part.call_id:
                call = next((one for one in islice(waiting, _OUT_OF_ORDER) if one.call_id == part.call_id), call)
            waiting.remove(call)
            part.name = call.name
            self._add(part, self._result(part, {} if call.value in (None, "") else call.value, content))
        else:
            self._add(part, self._result(part, None, content))

    def _result(self, part: Part, arguments: Any, content: Any, can_rewrite: bool = True) -> Call:
        return replace(
            self._caller,
            stage="result",
            tool=part.name[:MAX_NAME] or "unknown",
            arguments=arguments,
            call_id=part.call_id[:MAX_NAME] or None,
            result=content,
            can_rewrite=can_rewrite,
        )

    def rewrite(self, changes: Mapping[int, Decision]) -> None:
        """`changes` has the decisions that mask or deny, by position."""
        for number in sorted(changes, reverse=True):  # so that the spans before it stay where they are
            part, (start, end), decision = self.parts[number], self._spans[number], changes[number]
            if part.role != "result":
                text = part.home[part.key]
                part.home[part.key] = text[:start] + decision.result + text[end:]
            elif decision.verdict == "deny":
                self._history.withhold(part.value, decision.result)
            elif (blocks := _blocks(part)) is None:
                part.home[part.key] = decision.result
            elif type(decision.result) is str:
                blocks[0]["text"] = decision.result
            else:
                for block, masked in zip(blocks, decision.result, strict=True):
                    _, *held = masked.values()  # a pattern may have masked the keys too
                    for value in held:
                        block.update({"text": value} if type(value) is str else value)


def _blocks(part: Part) -> list[Json] | None:
    given = part.home.get(part.key)
    is_list = type(given) is list and not part.is_data
    return given if is_list and all(type(one) is dict and type(one.get("type")) is str for one in given) else None


def _content(part: Part) -> Any:
    """The same however it is sent: clients turn a text into a block, and back, to move a cache's breakpoint."""
    if (blocks := _blocks(part)) is None:
        given = part.home.get(part.key)
        is_screenshot = not part.is_data and type(given) is dict and given.get("type") == "computer_screenshot"
        return [{"type": "image"}] if is_screenshot else "" if given is None else given
    plain = list(map(_plain, blocks))
    return plain[0]["text"] if len(plain) == 1 and "text" in plain[0] else plain


def _plain(block: Json) -> Json:
    """As MCP has it. Encoded bytes are neither searched nor masked."""
    if type(block.get("text")) is str:
        return {"type": "text", "text": block["text"]}
    source = block.get("source")
    if block["type"] in MEDIA or (type(source) is dict and source.get("type") == "base64"):
        return {"type": "image"}
    return {"type": "resource", "resource": {key: value for key, value in block.items() if key != "cache_control"}}
