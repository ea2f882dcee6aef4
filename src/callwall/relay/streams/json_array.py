"""Frames a JSON array of objects as it arrives, which is how Gemini streams without `alt=sse`. Linear, like `sse`."""

import re

from callwall.relay.fields import Uninspectable
from callwall.web.sse import MAX_EVENT_BYTES, SseEvent

_OUTSIDE_TEXT = re.compile(rb'["{}]')
_INSIDE_TEXT = re.compile(rb'["\\]')


class ArrayFramer:
    """Each event is one element, and its `raw` starts with the bracket or the comma before it."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._scanned = 0
        self._start = 0
        self._depth = 0
        self._in_text = False
        self._separator = b"["

    def feed(self, chunk: bytes) -> list[SseEvent]:
        pending = self._pending
        pending += chunk
        events = []
        while mark := (_INSIDE_TEXT if self._in_text else _OUTSIDE_TEXT).search(pending, self._scanned):
            self._scanned = mark.end()
            sign = mark[0]
            if sign == b"\\":
                self._scanned += 1
            elif sign == b'"':
                self._in_text = not self._in_text
            elif sign == b"{":
                self._start = self._start if self._depth else mark.start()
                self._depth += 1
            else:
                self._depth -= 1
                if self._depth <= 0:
                    events.append(self._take())
        self._scanned = max(self._scanned, len(pending))
        if len(pending) > MAX_EVENT_BYTES:
            raise Uninspectable(f"one piece of the stream is over the limit of {MAX_EVENT_BYTES:,} bytes")
        return events

    def _take(self) -> SseEvent:
        raw = bytes(self._pending[: self._scanned])
        if self._depth or raw[: self._start].strip() != self._separator:
            raise Uninspectable("it is not a JSON array of objects")
        del self._pending[: self._scanned]
        self._scanned = 0
        self._separator = b","
        return SseEvent(raw, raw[self._start :])

    def close(self) -> list[SseEvent]:
        raw = bytes(self._pending)
        if b"".join(raw.split()) != (b"]" if self._separator == b"," else b"[]"):
            raise Uninspectable("the JSON array is cut off")
        return [SseEvent(raw)]
