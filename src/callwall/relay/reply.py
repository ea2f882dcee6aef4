"""One reply on its way to the client, without I/O: what may go now, which calls are due, and the bytes that follow.

Text goes at once. From a call's first byte, events wait in order until the reply ends, or until more text comes after
whole calls. What is released is the provider's own bytes unless a ruling, or a doubt, changed something.
Every event is parsed: nothing is let by on its looks.
"""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Protocol

from callwall.readers.json_text import write_json
from callwall.relay.continuation import Continuation, Round
from callwall.relay.dialect import Dialect, Problem, Reader, Role, ToolCall
from callwall.relay.fields import Json, Uninspectable, parse_object
from callwall.web.sse import EventTooLarge, Framer, SseEvent, write_event

MAX_HELD_BYTES = 64 * 1024 * 1024
_TOO_LARGE = "the part of it that must be read as a whole is over the limit of 64 MB"
# Looking one up in its class is slow, and each event needs several.
_TEXT, _CALL, _OTHER, _END, _FAILURE = Role.TEXT, Role.CALL, Role.OTHER, Role.END, Role.FAILURE


class CutOff(Exception):
    """The stream ended inside a call."""


class Framing(Protocol):
    """Cuts a stream into events, which do not depend on where it was split and whose bytes add up to it."""

    def feed(self, chunk: bytes) -> list[SseEvent]: ...

    def close(self) -> list[SseEvent]: ...


class Reply(ABC):
    """After `feed` or `close`, `advance` until nothing comes; whenever `due`, rule on `calls()` and `release`."""

    streamed = False

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.reader: Reader[Any] = dialect.reader()
        self.due = False
        self.ended = False  # the provider has said all that it had to say
        self.patient = False  # rule on all calls together, at the end
        self.held = 0  # bytes that have come and are not yet passed on
        self._ruled = 0
        self._altered = False
        self._joined: Continuation[Any] | None = None

    def follow(self, earlier: Continuation[Any], begun: bool) -> None:
        """This is a later round of the client's reply. `begun`: the client has a part of that."""
        if earlier.streamed != self.streamed:
            raise Uninspectable("only some of its rounds are streamed")
        self._joined, self._altered = earlier, True

    @abstractmethod
    def as_round(self, body: bytes) -> Round[Any]:
        """`body` is all that was fed, of which little is kept."""

    @abstractmethod
    def feed(self, chunk: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def advance(self) -> bytes:
        """What may go to the client before the next ruling. Raises Uninspectable or CutOff."""
        return b""

    @abstractmethod
    def release(self) -> bytes: ...

    def calls(self) -> list[ToolCall]:
        return self.reader.calls[self._ruled :]

    def _must_rewrite(self) -> bool:
        calls = self.calls()
        self._ruled += len(calls)
        self.due = False
        self._altered |= self.reader.irregular or any(call.notice or call.masked is not None for call in calls)
        if self._altered and calls:
            self.reader.arrange(calls)
        return self._altered


class WholeReply(Reply):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self._body = bytearray()
        self._value: Json = {}

    def feed(self, chunk: bytes) -> None:
        self._body += chunk
        self.held += len(chunk)
        if self.held > MAX_HELD_BYTES:
            raise Uninspectable(_TOO_LARGE)

    def close(self) -> None:
        self._value = parse_object(self._body)
        self.reader.read_whole(self._value)
        self.reader.complete(self.reader.calls)
        self.due = self.ended = True

    def release(self) -> bytes:
        if not self._must_rewrite():
            return bytes(self._body)
        self.reader.rewrite_whole(self._value)
        if self._joined:
            self._joined.join_whole(self._value)
        return write_json(self._value)

    def as_round(self, body: bytes) -> Round[Any]:
        return Round(self.reader, [parse_object(body)], None)


class StreamedReply(Reply):
    """Server-sent events. The other forms of stream are in `streams`."""

    streamed = True
    framing: type[Framing] = Framer

    def __init__(self, dialect: Dialect, *, hide_usage: bool = False) -> None:
        """`hide_usage`: the relay asked for a last event of usage, which the client does not expect."""
        super().__init__(dialect)
        self._framer = self.framing()
        self._hide_usage, self.keep_alive = hide_usage, dialect.keep_alive
        self._unread: deque[SseEvent] = deque()
        # Only bytes are kept, and parsed again if they must change: a long call has many thousands of events.
        self._waiting: list[tuple[SseEvent, Role | ToolCall]] = []
        self._waiting_bytes = 0
        self._completed = 0
        self._closed = False
        self._failed = False
        self._fault: Exception | None = None
        self._begun = False
        self._has_spoken = False

    def follow(self, earlier: Continuation[Any], begun: bool) -> None:
        super().follow(earlier, begun)
        self._begun = begun

    def as_round(self, body: bytes) -> Round[Any]:
        framer, reader = self.framing(), self.dialect.reader()
        events = [event for event in framer.feed(body) + (framer.close() if self._closed else []) if event.data]
        read = [(parse_object(one.data or b""), one.name) for one in events if not _is_done(one.data or b"")]
        sent = next(number for number, one in enumerate(read) if reader.read(*one) and reader.calls)
        return Round(self.reader, [payload for payload, _ in read], sent)

    def feed(self, chunk: bytes) -> None:
        if self._failed:
            return
        try:
            events = self._framer.feed(chunk)
        except EventTooLarge as error:
            raise Uninspectable(str(error)) from None
        self._unread += events
        self.held = len(chunk) + (self._waiting_bytes if events else self.held)

    def close(self) -> None:
        self._unread += self._framer.close()
        self._closed = True

    def advance(self) -> bytes:
        if self._fault:
            raise self._fault
        passed: list[bytes] = []
        try:
            while self._unread and not self.due and not self._failed:
                self._read(self._unread.popleft(), passed)
                if passed and self._unread and self.reader.written and not self._has_spoken:
                    self._has_spoken = True
                    return b"".join(passed)  # the first text does not wait for the rest of a large chunk to be parsed
            if self._closed and not self.due and not self._failed:
                if self.reader.open:
                    raise CutOff
                self.ended = True
                if self._waiting:
                    self._fall_due()
        except (Uninspectable, CutOff) as fault:
            if not passed:
                raise
            # What came before the fault goes out first, wherever the input was split.
            self._fault = fault
        return b"".join(passed)

    def _read(self, event: SseEvent, passed: list[bytes]) -> None:
        reader = self.reader
        if event.stray:
            event = _without_stray_lines(event)
        role: Role | ToolCall
        if not event.data:
            role = _OTHER
        elif _is_done(event.data):
            role, event.data = _END, None
        else:
            payload = parse_object(event.data)
            role = reader.read(payload, event.name)
            if self._hide_usage and payload.get("choices") == [] and payload.get("usage") and role is _OTHER:
                return
        self.ended |= role is _END
        if role is _FAILURE and self._waiting and len(reader.calls) > self._ruled:
            # A client that is told of a failure asks again; the calls of the failed attempt must not run as well.
            self._failed = self.ended = True
            self._waiting.clear()
            passed.append(self._as_last(event))
        elif not reader.calls and type(role) is Role and role is not _CALL and not reader.irregular:
            if written := self._written(event, None) if self._joined else event.raw:
                passed.append(written)
                self._begun = True
        else:
            self._wait(event, role)

    def _wait(self, event: SseEvent, role: Role | ToolCall) -> None:
        self._waiting.append((event, role))
        self._waiting_bytes += len(event.raw)
        if self._waiting_bytes > MAX_HELD_BYTES:
            raise Uninspectable(_TOO_LARGE)
        none_to_rule = len(self.reader.calls) == self._ruled
        if role is _END or none_to_rule or (role is _TEXT and not self.reader.open and not self.patient):
            self._fall_due()

    def _fall_due(self) -> None:
        self.reader.complete(self.reader.calls[self._completed :])
        self._completed = len(self.reader.calls)
        self.due = True

    def postpone(self) -> None:
        """Rule on the calls that are due at the end, with those still to come."""
        self.patient = True
        self.due = False

    def release(self) -> bytes:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not self._must_rewrite():
            self._begun = True
            return b"".join(event.raw for event, _ in waiting)
        released = []
        for event, role in waiting:
            payloads = self.reader.rewrite(parse_object(event.data), role) if event.data else None
            released.append(self._written(event, payloads))
            self._begun |= bool(released[-1])
        return b"".join(released)

    def _written(self, event: SseEvent, payloads: list[Json] | None) -> bytes:
        if self._joined and event.data:
            given = [parse_object(event.data)] if payloads is None else payloads
            payloads = [joined for payload in given for joined in self._joined.join_event(payload)]
        return event.raw if payloads is None else self._in_place_of(event, payloads)

    def _in_place_of(self, event: SseEvent, payloads: list[Json]) -> bytes:
        if self.dialect.named_events and event.name is not None:
            return b"".join(self._named(payload, event) for payload in payloads)
        return b"".join(event.with_data(write_json(payload)) for payload in payloads)

    @staticmethod
    def _named(payload: Json, event: SseEvent) -> bytes:
        name = str(payload["type"]).encode(errors="replace") if "type" in payload else b""
        return write_event(write_json(payload), name if name.isascii() and len(name.split()) == 1 else event.name)

    def _as_last(self, event: SseEvent) -> bytes:
        return event.raw

    def failure(self, problem: Problem) -> bytes:
        """The stream's last bytes."""
        data = write_json(self.dialect.error_event(problem))
        event = SseEvent(write_event(data, b"error" if self.dialect.named_events else None), data)
        closing = self.reader.after_error(problem)
        return self._as_last(event) + (self._named(closing, event) if closing else b"")


def _is_done(data: bytes) -> bool:
    return data.rstrip() == b"[DONE]"


def _without_stray_lines(event: SseEvent) -> SseEvent:
    if event.data is not None:
        return SseEvent(event.with_data(event.data), event.data, event.name, event.id)
    # Gemini reports a failure in the middle of a stream as bare JSON.
    if parse_object(event.stray).keys() != {"error"}:
        raise Uninspectable("it has JSON outside its events")
    return SseEvent(event.raw, event.stray)
