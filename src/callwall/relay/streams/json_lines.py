"""Frames a stream with a JSON object on each line, as Ollama's is. Linear, like `sse`."""

from callwall.readers.json_text import write_json
from callwall.relay.fields import Json, Uninspectable
from callwall.web.sse import MAX_EVENT_BYTES, SseEvent

_LINE_ENDS = [(sign.encode(), b"\\u%04x" % ord(sign)) for sign in "\x85\u2028\u2029"]  # to Python's clients


class LineFramer:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        *ends, rest = chunk.split(b"\n")
        events = []
        for end in ends:
            self._pending += end + b"\n"
            events += self.close()
        self._pending += rest
        if len(self._pending) > MAX_EVENT_BYTES:
            raise Uninspectable(f"one line of the stream is over the limit of {MAX_EVENT_BYTES:,} bytes")
        return events

    def close(self) -> list[SseEvent]:
        raw = bytes(self._pending)
        self._pending.clear()
        # Only some clients end a line at a carriage return, so one that has any is made unreadable.
        return [SseEvent(raw, raw.strip().replace(b"\r", b"\0") or None)] if raw else []


def write_line(payload: Json) -> bytes:
    line = write_json(payload)
    for sign, escaped in () if line.isascii() else _LINE_ENDS:
        line = line.replace(sign, escaped)
    return line + b"\n"
