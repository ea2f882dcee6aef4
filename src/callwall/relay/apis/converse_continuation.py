"""How Converse gives a model the errors for its denied calls, and joins what it says next to the same reply."""

from collections import defaultdict
from itertools import chain, takewhile

from callwall.relay.apis.converse_reply import INDEX, ConverseReader, blocks_of, is_call, opened
from callwall.relay.continuation import Continuation, Round
from callwall.relay.fields import Json, as_object, index_at, object_at, objects_at, text_at


class ConverseContinuation(Continuation[ConverseReader]):
    """A message may hold the signed reasoning of one round only, so once it has a block, later ones are left out."""

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Json] = []
        self._started = self._has_earlier = False
        self._blocks = 0
        self._indexes: dict[int, int | None] = {}  # of this round; None for a block that is left out

    def turn(self, cut: Round[ConverseReader]) -> list[Json]:
        blocks = blocks_of(cut.payloads[0]) if cut.sent is None else _streamed_blocks(cut.payloads)
        said = [
            block for block in blocks if not is_call(block) and ("text" not in block or text_at(block, "text").strip())
        ]
        calls = cut.reader.calls
        uses = [{"toolUse": {**call.use, "input": as_object(call.arguments) or {}}} for call in calls]
        errors = [{"toolResult": {"toolUseId": call.id, "content": [{"text": call.notice}]}} for call in calls]
        return [{"role": "assistant", "content": said + uses}, {"role": "user", "content": errors}]

    def extend(self, request: Json, added: list[list[Json]]) -> None:
        request["messages"] = [*objects_at(request, "messages"), *chain(*added)]

    def _shows(self, block: Json) -> bool:
        return not self._has_earlier or "reasoningContent" not in block

    def keep(self, reply: Json) -> None:
        self._earlier += filter(self._shows, takewhile(lambda block: not is_call(block), blocks_of(reply)))

    def join_whole(self, reply: Json) -> None:
        self.sum_usage(reply)
        blocks = blocks_of(reply)
        blocks[:] = [*self._earlier, *filter(self._shows, blocks)]

    def begin_round(self) -> None:
        self._has_earlier, self._indexes = bool(self._earlier or self._blocks), {}

    def join_event(self, event: Json) -> list[Json]:
        kind, payload = opened(event)
        if kind == "messageStart":
            started, self._started = self._started, True
            return [] if started else [event]
        if not kind.startswith("contentBlock"):
            self.sum_usage(payload)
            return [event]
        if (index := index_at(payload, INDEX) or 0) not in self._indexes:
            shows = self._shows(object_at(payload, "delta"))
            self._indexes[index] = self._blocks if shows else None
            self._blocks += shows
        payload[INDEX] = self._indexes[index]
        return [] if payload[INDEX] is None else [event]


def _streamed_blocks(events: list[Json]) -> list[Json]:
    """The text and reasoning. A tool that the provider ran is left out, with its result."""
    pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for _, payload in map(opened, events):
        delta, index = object_at(payload, "delta"), index_at(payload, INDEX) or 0
        if text := text_at(delta, "text"):
            pieces[index]["said"].append(text)
        for key in (reasoning := object_at(delta, "reasoningContent")):
            pieces[index][key].append(text_at(reasoning, key))
    blocks: list[Json] = []
    for block in pieces.values():
        whole = {key: "".join(texts) for key, texts in block.items()}
        if "said" in whole:
            blocks.append({"text": whole["said"]})
        else:
            is_sealed = "redactedContent" in whole
            blocks.append({"reasoningContent": whole if is_sealed else {"reasoningText": {"text": "", **whole}}})
    return blocks
