"""AWS's binary event streams. botocore reads the headers, as it will for the client; it cannot write a frame."""

import struct
from base64 import b64decode, b64encode
from functools import lru_cache
from zlib import crc32

from callwall.readers.json_text import write_json
from callwall.relay.fields import Uninspectable, parse_object, text_at
from callwall.web.sse import SseEvent

FAILED = b"error"  # the name of an event that is the provider's own error
_PRELUDE = struct.Struct(">III")  # the sizes of the frame and of its headers, and the checksum of those
_MAX_FRAME_BYTES, _MAX_HEAD_BYTES = 25 * 1024 * 1024, 128 * 1024
_DAMAGED = "a frame of the event stream is damaged"
_TEXT_HEADER, _MAX_HEADER_CHARACTERS = 7, 8000


class NamedFramer:
    """An event's data is `{type: payload}`, as AWS's SDKs give it."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[SseEvent]:
        pending, start, events = self._pending, 0, []
        pending += chunk
        while len(pending) - start >= _PRELUDE.size:
            size, head_size, checksum = _PRELUDE.unpack_from(pending, start)
            head_end = _PRELUDE.size + head_size
            if checksum != crc32(pending[start : start + 8]) or not head_end + 4 <= size <= _MAX_FRAME_BYTES:
                raise Uninspectable("it is neither JSON nor an AWS event stream")
            if len(pending) - start < size:
                break
            raw = bytes(pending[start : start + size])
            if crc32(raw[:-4]) != int.from_bytes(raw[-4:]) or head_size > _MAX_HEAD_BYTES:
                raise Uninspectable(_DAMAGED)
            if (name := _event_type(raw[_PRELUDE.size : head_end])) is None:
                events.append(SseEvent(raw, b'{"type":"error","error":true}', FAILED))
            else:
                events.append(SseEvent(raw, self._data(name, raw[head_end:-4] or b"{}")))
            start += size
        del pending[:start]
        return events

    def close(self) -> list[SseEvent]:
        if self._pending:
            raise Uninspectable("the event stream ends inside a frame")
        return []

    def _data(self, name: str, payload: bytes) -> bytes | None:
        return write_json({name: parse_object(payload)})


class ChunkFramer(NamedFramer):
    """An event's data is what the model sent, which InvokeModelWithResponseStream wraps in base64."""

    def _data(self, name: str, payload: bytes) -> bytes | None:
        if name != "chunk":
            return None if payload == b"{}" else payload  # some clients take any other frame's payload for an event
        encoded = text_at(parse_object(payload), "bytes")
        try:
            return b64decode(encoded, validate=True)
        except ValueError:
            raise Uninspectable("a chunk of the event stream is not base64") from None


@lru_cache(32)  # each frame of one type has the same headers
def _event_type(head: bytes) -> str | None:
    """None for the provider's own error."""
    from botocore.eventstream import EventStreamHeaderParser, ParserError

    try:
        headers = EventStreamHeaderParser().parse(head)
    except (ParserError, struct.error, KeyError, ValueError):
        raise Uninspectable(_DAMAGED) from None
    if headers.get(":message-type") in ("error", "exception"):
        return None
    if type(name := headers.get(":event-type")) is not str:
        raise Uninspectable("a frame of the event stream has no type")
    return name


def _frame(headers: dict[str, str], payload: bytes = b"") -> bytes:
    head = b""
    for name, text in headers.items():
        value = text[:_MAX_HEADER_CHARACTERS].encode(errors="replace")
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", _TEXT_HEADER, len(value)) + value
    sizes = struct.pack(">II", _PRELUDE.size + len(head) + len(payload) + 4, len(head))
    frame = sizes + crc32(sizes).to_bytes(4) + head + payload
    return frame + crc32(frame).to_bytes(4)


def event_frame(name: str, payload: bytes) -> bytes:
    return _frame({":event-type": name, ":content-type": "application/json", ":message-type": "event"}, payload)


def chunk_frame(data: bytes) -> bytes:
    return event_frame("chunk", b'{"bytes":"%b"}' % b64encode(data))


def error_frame(code: str, message: str) -> bytes:
    return _frame({":message-type": "error", ":error-code": code, ":error-message": message})
