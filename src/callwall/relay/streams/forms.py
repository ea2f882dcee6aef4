"""Which form a reply has, and how an event that the relay has changed or made is written in each."""

from callwall.readers.json_text import write_json
from callwall.relay.dialect import Dialect, Problem
from callwall.relay.fields import Json, parse_object
from callwall.relay.reply import Reply, StreamedReply, WholeReply
from callwall.relay.streams.aws_frames import FAILED, ChunkFramer, NamedFramer, chunk_frame, error_frame, event_frame
from callwall.relay.streams.json_array import ArrayFramer
from callwall.relay.streams.json_lines import LineFramer, write_line
from callwall.web.sse import SseEvent


class ArrayReply(StreamedReply):
    framing = ArrayFramer

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect)
        self.keep_alive = b"\n"

    def _in_place_of(self, event: SseEvent, payloads: list[Json]) -> bytes:
        return b"".join((b",\r\n" if self._begun else b"[") + write_json(payload) for payload in payloads)

    def _as_last(self, event: SseEvent) -> bytes:
        return self._in_place_of(event, [parse_object(event.data or b"")]) + b"]"


class LineReply(StreamedReply):
    framing = LineFramer

    def _in_place_of(self, event: SseEvent, payloads: list[Json]) -> bytes:
        return b"".join(map(write_line, payloads))

    def failure(self, problem: Problem) -> bytes:
        return write_line(self.dialect.error_event(problem))


class FrameReply(StreamedReply):
    framing: type[NamedFramer] = NamedFramer

    def _in_place_of(self, event: SseEvent, payloads: list[Json]) -> bytes:
        return event.raw if event.name == FAILED else b"".join(map(self._frame, payloads))

    @staticmethod
    def _frame(payload: Json) -> bytes:
        [(name, event)] = payload.items()
        return event_frame(name, write_json(event))

    def failure(self, problem: Problem) -> bytes:
        return error_frame(problem.code, problem.message)


class ChunkReply(FrameReply):
    framing = ChunkFramer

    @staticmethod
    def _frame(payload: Json) -> bytes:
        return chunk_frame(write_json(payload))


def open_reply(dialect: Dialect, start: bytes, *, hide_usage: bool = False, lines: bool = False) -> Reply:
    """`start` is the body up to a byte that is not white space. Clients ignore the content type, and so must this."""
    first = start.lstrip()[:1]
    if lines:
        return LineReply(dialect)
    if first == b"{":
        return WholeReply(dialect)
    if dialect.frames:
        return (FrameReply if dialect.frames == "named" else ChunkReply)(dialect, hide_usage=hide_usage)
    if first == b"[" and dialect.array_streams:
        return ArrayReply(dialect)
    return StreamedReply(dialect, hide_usage=hide_usage)
