"""`on_response_deny: continue`, without I/O: one reply to the client, made of several rounds with the model.

A round whose calls are all denied is cut off before its first call. The model gets that turn back with an error for
each call, and what it says next goes on from the cut.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

from callwall.relay.dialect import Reader
from callwall.relay.fields import Json

MAX_CONTINUATIONS = 3
AnyReader = TypeVar("AnyReader", bound=Reader[Any])


class Round(NamedTuple, Generic[AnyReader]):
    """A reply whose calls are all denied."""

    reader: AnyReader
    payloads: list[Json]  # its events, or the whole of it
    sent: int | None  # how many events came before the first call; None if it was not streamed


class Continuation(ABC, Generic[AnyReader]):
    def __init__(self) -> None:
        self.added: list[list[Json]] = []  # to the request, by each round that was cut off
        self.notices: list[str] = []
        self.usages: list[Json] = []
        self.streamed = False
        self.first_turn = ""  # the id with which the stream began, if the provider keeps a history under it

    @abstractmethod
    def turn(self, cut: Round[AnyReader]) -> list[Json]:
        """The model's turn as it made it, and the errors, in the form that a request's history has."""

    @abstractmethod
    def extend(self, request: Json, added: list[list[Json]]) -> None: ...

    @abstractmethod
    def keep(self, reply: Json) -> None:
        """Notes what a whole reply has before its first call."""

    @abstractmethod
    def join_whole(self, reply: Json) -> None: ...

    @abstractmethod
    def join_event(self, event: Json) -> list[Json]:
        """What the client gets for an event of the current round."""

    def begin_round(self) -> None:
        """What `join_event` has seen so far belongs to earlier rounds."""
        return

    def go_on(self, cut: Round[AnyReader], turn: list[Json]) -> None:
        """The provider has taken the next request."""
        if cut.sent is None:
            self.keep(cut.payloads[0])
        elif not self.added:  # the first round went out as it came
            for event in cut.payloads[: cut.sent]:
                self.join_event(event)
        self.streamed = cut.sent is not None
        if self.streamed and not self.added and cut.reader.turn == cut.reader.id:
            self.first_turn = cut.reader.turn
        self.added.append(turn)
        self.usages.append(cut.reader.usage)
        self.notices += [call.notice for call in cut.reader.calls if call.notice not in self.notices]
        self.begin_round()

    def sum_usage(self, holder: Json, key: str = "usage") -> None:
        if type(holder.get(key)) is dict:
            for earlier in self.usages:
                holder[key] = _sum(earlier, holder[key])


def _sum(earlier: Any, later: Any) -> Any:
    if type(earlier) is dict and type(later) is dict:
        return {key: _sum(earlier.get(key), later.get(key)) for key in later | earlier}
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later
