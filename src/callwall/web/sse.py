"""Server-sent events without I/O: bytes in, whole events out, each with the bytes that it came in.

Lines end at CR, LF or CRLF and at nothing else, as in the official SDKs. The events do not depend on where the input
is split, and their `raw` bytes add up to the input. Time is linear, and memory is one event.
"""

import re
from codecs import BOM_UTF8

from msgspec import Struct

MAX_EVENT_BYTES = 64 * 1024 * 1024
KEEP_ALIVE = b": keep-alive\n\n"

_BLANK_LINE = re.compile(rb"\n\n|[\n\r]\r\n?")
_BLANK_LINE_WITHOUT_CR = re.compile(rb"\n\n")  # a literal is found ten times as fast
_CR = ord("\r")


class EventTooLarge(ValueError):
    """One event is over the framer's limit."""


class SseEvent(Struct, gc=False):
    raw: bytes
    data: bytes | None = None  # the `data` lines joined by LF; None if there is none, as in a comment
    name: bytes | None = None
    id: bytes | None = None
    # Lines that are neither a field nor a comment. Most clients skip them, but some read them as bare JSON,
    # so `raw` is only as safe as `data` when this is empty.
    stray: bytes = b""

    def with_data(self, data: bytes) -> bytes:
        """This event's bytes with other data, and without its comments and stray lines."""
        return write_event(data, self.name, self.id)


def write_event(data: bytes, name: bytes | None = None, id: bytes | None = None) -> bytes:
    """`name` and `id` must be single lines, as those of an Event are."""
    head = b"" if id is None else b"id: %b\n" % id
    if name is not None:
        head += b"event: %b\n" % name
    return b"%bdata: %b\n\n" % (head, b"\ndata: ".join(data.splitlines()))


class Framer:
    __slots__ = ("_first", "_limit", "_pending")

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._first = True

    def feed(self, chunk: bytes) -> list[SseEvent]:
        """The events that `chunk` completes. Raises EventTooLarge."""
        pending = self._pending
        # A blank line may have begun in the last three bytes; nothing before them is searched again.
        searched = max(len(pending) - 3, 0)
        pending += chunk
        events = []
        start = 0
        blank_line = _BLANK_LINE if pending.find(b"\r", searched) >= 0 else _BLANK_LINE_WITHOUT_CR
        for blank in blank_line.finditer(pending, searched):
            end = blank.end()
            if end == len(pending) and pending[-1] == _CR:
                continue  # the next byte may be this CR's LF
            events.append(self._read(bytes(pending[start:end])))
            start = end
        del pending[:start]
        if len(pending) > self._limit:
            raise self._too_large()
        return events

    def close(self) -> list[SseEvent]:
        """What followed the last blank line, as an event: some clients act on it although it was never ended."""
        raw = bytes(self._pending)
        self._pending.clear()
        return [self._read(raw)] if raw else []

    def _read(self, raw: bytes) -> SseEvent:
        if len(raw) > self._limit:
            raise self._too_large()
        lines = (raw.removeprefix(BOM_UTF8) if self._first else raw).splitlines()
        self._first = False
        match lines:
            case [line, b""] if line.startswith(b"data: "):
                return SseEvent(raw, line[6:])
            case [name, line, b""] if name.startswith(b"event: ") and line.startswith(b"data: "):
                return SseEvent(raw, line[6:], name[7:] or None)
        event = SseEvent(raw)
        data, stray = [], []
        for line in lines:
            if line.startswith(b"data: "):
                data.append(line[6:])
            elif line:
                field, _, value = line.partition(b":")
                value = value.removeprefix(b" ")
                if field == b"event":
                    event.name = value or None
                elif field == b"data":
                    data.append(value)
                elif field == b"id":
                    event.id = value
                elif field and field != b"retry":
                    stray.append(line)
        if data:
            event.data = b"\n".join(data)
        if stray:
            event.stray = b"\n".join(stray)
        return event

    def _too_large(self) -> EventTooLarge:
        return EventTooLarge(f"one event of the stream is over the limit of {self._limit:,} bytes")
