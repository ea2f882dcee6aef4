"""Makes a caller's values fit for the log: credentials are masked first, and then what is long is cut."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from callwall.readers.json_text import write_json
from callwall.readers.secrets import mask_for_log
from callwall.readers.secrets.masking import REDACTED, may_hold_secret
from callwall.store.db.database import storable

MAX_TEXT = 8 * 1024
MAX_VALUE = 64 * 1024
MAX_NAME = 512  # bytes, well under what PostgreSQL can index
# What shows that a logged value is no longer the one that was sent.
MASK_MARKS = (REDACTED, "[redacted:")
CUT_MARK = "…[cut from "

_CACHED_LENGTH = 256

Digest = Callable[[bytes], str]


class Logged(msgspec.Struct, frozen=True, gc=False):
    json: str
    masked: bool
    cut: bool


def logged(value: Any, digest: Digest, *, secret_free: bool = False) -> Logged:
    """Arguments or context, as JSON text. Whatever is cut leaves the digest of the whole in its place."""
    data = write_json(value)
    safe = value if secret_free and not may_hold_secret(data) else mask_for_log(value)
    masked, cut = safe is not value, False
    text = (write_json(safe) if masked else data).decode()
    if len(text) > MAX_TEXT:
        cutter = _Cutter(digest)
        shorter = cutter.shorten(safe)
        if cut := cutter.cut:
            text = write_json(shorter).decode()
    return Logged(text, masked, cut)


def loggable(details: dict[str, Any], digest: Digest) -> dict[str, Any]:
    """The details of an event."""
    plain = msgspec.to_builtins(details, builtin_types=(Decimal,), str_keys=True, enc_hook=str)
    fit: dict[str, Any] = _Cutter(digest).shorten(mask_for_log(plain))
    return fit


def loggable_schema(schema: dict[str, Any]) -> str | None:
    """None if it is too long to keep."""
    text = storable(write_json(mask_for_log(schema)).decode())
    return text if len(text) <= MAX_VALUE else None


def loggable_text(text: str) -> str:
    """A reason or a note."""
    return _short_text(text) if len(text) <= _CACHED_LENGTH else _clipped(text, MAX_TEXT)


def loggable_name(name: str) -> str:
    """The name of a tool, an agent or a run."""
    return _short_text(name) if len(name) * 6 <= MAX_NAME else _clipped(name, MAX_NAME)


@lru_cache(maxsize=8192)
def _short_text(text: str) -> str:
    return storable(mask_for_log(text))


def _clipped(text: str, limit: int) -> str:
    data = storable(mask_for_log(text)).encode()
    return data.decode() if len(data) <= limit else data[:limit].decode(errors="ignore") + "…"


class _Cutter:
    """Keeps the shape of a value within MAX_VALUE, so that short fields beside a long one can still be read."""

    def __init__(self, digest: Digest) -> None:
        self.cut = False
        self._digest = digest
        self._room = MAX_VALUE

    def shorten(self, value: Any) -> Any:
        self._room -= 8
        if isinstance(value, str):
            text = storable(value)
            keep = MAX_TEXT if self._room > MAX_VALUE // 2 else _CACHED_LENGTH
            self._room -= min(len(text), keep)
            return text if len(text) <= keep else text[:keep] + self._mark(f"{len(text)} characters", value)
        if isinstance(value, dict):
            return self._shorten_object(value)
        if isinstance(value, list | tuple):
            items = []
            for item in value:
                if self._room < 0:
                    items.append(self._mark(f"{len(value)} items", value))
                    break
                items.append(self.shorten(item))
            return items
        self._room -= len(str(value))
        return value

    def _shorten_object(self, value: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for name in sorted(value, key=lambda name: isinstance(value[name], (dict, list, tuple))):
            if self._room < -MAX_VALUE:
                break
            kept[name] = self.shorten(name), self.shorten(value[name])
        fields = dict(kept[name] for name in value if name in kept)
        if len(kept) < len(value):
            fields["…"] = self._mark(f"{len(value)} fields", value)
        return fields

    def _mark(self, size: str, whole: Any) -> str:
        self.cut = True
        return f"{CUT_MARK}{size}, digest {self._digest(write_json(whole))}]"
