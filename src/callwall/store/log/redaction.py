"""Makes a caller's values fit for the log: credentials are masked first, and then what is long is cut."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec

from callwall.ids import TOKEN_PATTERN
from callwall.readers.json_text import write_json
from callwall.readers.regex import utf8
from callwall.readers.scanning import Sieve, byte_pattern, compile_sieve
from callwall.readers.secrets import mask_for_log
from callwall.readers.secrets.masking import REDACTED
from callwall.store.db.database import storable

MAX_TEXT = 8 * 1024
MAX_VALUE = 64 * 1024
MAX_NAME = 512  # bytes, well under what PostgreSQL can index
# What shows that a logged value is no longer the one that was sent.
MASK_MARKS = (REDACTED, "[redacted:")
CUT_MARK = "…[cut from "

_CACHED_LENGTH = 256
_PASSWORD_NAMES = ("password", "passwd", "passphrase", "secret", "authorization", "cookie", "credential", "credentials")
_TOKEN_NAMES = ("token", "apikey", "accesskey", "secretkey", "privatekey")
_SHORTEST_TOKEN = 12  # under this, a "token" is more likely a currency or a word
_ANY_NAME = "|".join(name.replace("key", "[_-]?key") for name in _PASSWORD_NAMES + _TOKEN_NAMES)
# `NAME=`, `"NAME": `, `--NAME `, or `-u USER:`; then a quoted or a bare word.
_ASSIGNED = (
    rf"""(?i)(?:({_ANY_NAME})(?:=|["']\s*:\s*)|--(?:[a-z]+-)?({_ANY_NAME}) +| (?:-u|--user) +["']?[a-z][\w.@-]*:)"""
    r"""("(?:\\.|[^"\\])*"?|'[^']*'?|[^\s"'&;,(){}\[\]=<>-][^\s"'&;]*)"""
)

Digest = Callable[[bytes], str]


class Logged(NamedTuple):
    json: str
    masked: bool
    cut: bool


def logged(value: Any, digest: Digest, *, secret_free: bool = False) -> Logged:
    """Arguments or context, as JSON text. Whatever is cut leaves the digest of the whole in its place."""
    safe = value if secret_free else mask_for_log(value)
    data = write_json(safe)
    if _hints()(data) and (hidden := _hide_named(safe)) is not safe:
        safe, data = hidden, write_json(hidden)
    text = data.decode()
    masked, cut = safe is not value, False
    if "cw" in text and _token().search(text):
        masked = True
        text = _token().sub(REDACTED, text)
    if len(text) > MAX_TEXT:
        cutter = _Cutter(digest)
        shorter = cutter.shorten(safe)
        if cut := cutter.cut:
            text = write_json(shorter).decode()
    return Logged(text, masked, cut)


def loggable(details: dict[str, Any], digest: Digest) -> dict[str, Any]:
    """The details of an event."""
    plain = msgspec.to_builtins(details, builtin_types=(Decimal,), str_keys=True, enc_hook=str)
    fit: dict[str, Any] = _Cutter(digest).shorten(_hide_named(mask_for_log(plain)))
    return fit


def loggable_schema(schema: dict[str, Any]) -> str | None:
    """None if it is too long to keep. Nothing is hidden by name: here `password` names a parameter, not its value."""
    text = _plain(write_json(mask_for_log(schema)).decode())
    return text if len(text) <= MAX_VALUE else None


def loggable_text(text: str) -> str:
    """A reason or a note."""
    return _short_text(text) if len(text) <= _CACHED_LENGTH else _clipped(text, MAX_TEXT)


def loggable_address(destination: str) -> str:
    return loggable_text(_hide_assigned(destination))


def loggable_name(name: str) -> str:
    """The name of a tool, an agent or a run."""
    return _short_text(name) if len(name) * 6 <= MAX_NAME else _clipped(name, MAX_NAME)


@lru_cache(maxsize=8192)
def _short_text(text: str) -> str:
    return _plain(mask_for_log(text))


def _plain(text: str) -> str:
    return storable(_token().sub(REDACTED, text) if "cw" in text else text)


def _clipped(text: str, limit: int) -> str:
    data = _plain(mask_for_log(text)).encode()
    return data.decode() if len(data) <= limit else data[:limit].decode(errors="ignore") + "…"


@cache
def _token() -> re.Pattern[str]:
    return re.compile(TOKEN_PATTERN)


@lru_cache(maxsize=4096)
def _shortest_credential(name_ending: str) -> int:
    """How long a text under this name must be to count as a credential; 0 if none does."""
    word = name_ending.lower().replace("_", "").replace("-", "")
    return 1 if word.endswith(_PASSWORD_NAMES) else _SHORTEST_TOKEN if word.endswith(_TOKEN_NAMES) else 0


@cache
def _hints() -> Sieve:
    """JSON in which this finds nothing has no credential to hide by its name."""
    return compile_sieve([f"(?i){_ANY_NAME}| -u |--user"])


def _hide_assigned(text: str) -> str:
    """By the name before it: in a command, a URL's query, or JSON inside a text."""
    data, pieces, done = utf8(text), [], 0
    for match in byte_pattern(_ASSIGNED).finditer(data) if _hints()(data) else ():
        name, given = match[1] or match[2] or b"password", match[3]
        opening = given[:1] if given[:1] in b"\"'" else b""
        credential = given.removeprefix(opening).removesuffix(opening)
        if _is_credential(name.decode(), credential.decode("latin-1")) and credential[:1] != b"$":
            start = match.start(3) + len(opening)
            pieces += [data[done:start], REDACTED.encode()]
            done = start + len(credential)
    return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass") if pieces else text


def _is_credential(name: str, text: str) -> bool:
    return 0 < _shortest_credential(name[-24:]) <= len(text) and not text[:9].lower().startswith("[redacted")


def _hide_named(value: Any, name: str = "") -> Any:
    """A password has no shape that a pattern could find: only its name tells. The same object if none is there."""
    if isinstance(value, str):
        return REDACTED if _is_credential(name, value) else _hide_assigned(value)
    secret = _shortest_credential(name[-24:]) == 1  # then all that is under it goes
    if isinstance(value, dict):
        # Headers and variables often come as {"name": ..., "value": ...}.
        label = value.get("name", value.get("key"))
        names = {key: key for key in value} | ({"value": label} if isinstance(label, str) else {})
        fields = {key: _hide_named(item, name if secret else names[key]) for key, item in value.items()}
        return fields if any(fields[key] is not item for key, item in value.items()) else value
    if isinstance(value, (list, tuple)):
        items = [_hide_named(item, name) for item in value]
        return items if any(new is not old for new, old in zip(items, value, strict=True)) else value
    return REDACTED if secret and value is not None and not isinstance(value, bool) else value


class _Cutter:
    """Keeps the shape of a value within MAX_VALUE, so that short fields beside a long one can still be read."""

    def __init__(self, digest: Digest) -> None:
        self.cut = False
        self._digest = digest
        self._room = MAX_VALUE

    def shorten(self, value: Any) -> Any:
        self._room -= 8
        if isinstance(value, str):
            text = _plain(value)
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
