"""The items that OpenAI has stored, as a conversation or as a response's input, a page at a time.

The provider's copy has each call as the model made it, also one that was withheld or never delivered. A call with its
result is history, and is only masked. One without could be run by whoever reads it, so it is judged.
"""

from collections.abc import Sequence

from callwall.relay.apis.responses import Responses
from callwall.relay.apis.responses_items import answered_call, call_id, is_client_call
from callwall.relay.apis.responses_reply import ResponsesCall
from callwall.relay.dialect import Reader, Role
from callwall.relay.fields import Json, Uninspectable, objects_at


class ListingReader(Reader[ResponsesCall]):
    def read_whole(self, reply: Json) -> None:
        items = objects_at(reply, "data") if "data" in reply else [reply]
        if reply.get("has_more") and (end := _whole_turns(items)) < len(items):
            del items[end:]
            reply["last_id"], self.irregular = items[-1].get("id"), True
        answered = set(filter(None, map(answered_call, items)))
        calls = [ResponsesCall(dict(item), position) for position, item in enumerate(items) if is_client_call(item)]
        for call in calls:
            if call_id(call.item) not in answered:
                self.add(call)
        self.past = [call for call in calls if call_id(call.item) in answered]
        self.complete(self.past)

    def read(self, event: Json, name: bytes | None) -> Role:
        raise Uninspectable("a list of items is streamed")

    def complete(self, calls: Sequence[ResponsesCall]) -> None:
        for call in calls:
            call.read_item()

    def arrange(self, calls: Sequence[ResponsesCall]) -> None:
        """Each item keeps its place."""

    def rewrite(self, event: Json, role: Role | ResponsesCall) -> list[Json] | None:
        for call in *self.calls, *self.past:
            item = event["data"][call.index] if "data" in event else event
            item.clear()
            item.update(call.whole_item())
        return [event]


def _whole_turns(items: list[Json]) -> int:
    """Where to end a page so that no call is parted from its result. The client gets the rest with the next page."""
    places: dict[str, list[int]] = {}
    for position, item in enumerate(items):
        if pair := call_id(item) if is_client_call(item) else answered_call(item):
            places.setdefault(pair, []).append(position)
    alone = sorted(found[0] for found in places.values() if len(found) == 1)
    # Those at the page's start have no earlier place to go to.
    end = next((position for number, position in enumerate(alone) if position > number), len(items))
    for first, *others in sorted(places.values(), reverse=True):
        if others and first < end <= others[-1]:
            end = first
    return end or len(items)


class Listing(Responses):
    reader = ListingReader
