"""JSON-RPC messages as MCP uses them, in the revisions with a handshake and in the stateless one."""

import json
import secrets
from codecs import BOM_UTF8
from typing import Any

from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json, write_json

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"

META_PREFIX = "io.modelcontextprotocol/"
VERSION_KEY = META_PREFIX + "protocolVersion"
CAPABILITIES_KEY = META_PREFIX + "clientCapabilities"
CLIENT_KEY = META_PREFIX + "clientInfo"
SERVER_KEY = META_PREFIX + "serverInfo"
SUBSCRIPTION_KEY = META_PREFIX + "subscriptionId"
LOG_LEVEL_KEY = META_PREFIX + "logLevel"
ENVELOPE_KEYS = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY)
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

CANCELLED = "notifications/cancelled"
INITIALIZED = "notifications/initialized"
LISTEN = "subscriptions/listen"
LOG = "notifications/message"
PROGRESS = "notifications/progress"
TOOLS_CHANGED = "notifications/tools/list_changed"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNAVAILABLE = -32010
BLOCKED = -32011
NOT_CONNECTED = -32012
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

RequestId = str | int | float


class ProtocolError(Exception):
    """Becomes the error that answers a request."""

    def __init__(self, code: int, text: str, data: Any = None) -> None:
        super().__init__(text)
        self.code = code
        self.data = data


class Message:
    """`raw` is the text as it came. `doubt` says why parsers would disagree on it, if they would.

    `params`, `meta`, `result` and `error` are empty where the message has no such object.
    """

    __slots__ = ("doubt", "error", "fields", "id", "is_response", "meta", "method", "params", "raw", "result")

    def __init__(self, fields: dict[str, Any], raw: bytes | None = None, doubt: str | None = None) -> None:
        self.fields = fields
        self.raw = raw
        self.doubt = doubt
        method = fields.get("method")
        self.method: str | None = method if isinstance(method, str) else None
        self.id = as_id(fields.get("id"))
        self.is_response = "method" not in fields
        self.params = object_at(fields, "params")
        self.meta = object_at(self.params, "_meta")
        self.result = object_at(fields, "result")
        self.error = object_at(fields, "error")

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def stateless(self) -> bool:
        return VERSION_KEY in self.meta

    def changed(self, **fields: Any) -> "Message":
        return Message(self.fields | fields)

    def with_params(self, /, **params: Any) -> "Message":
        return self.changed(params=self.params | params)

    def with_result(self, **result: Any) -> "Message":
        return self.changed(result=self.result | result)

    def as_judged(self) -> bytes:
        """Written anew from what was read, so that no server can cut or read the text another way."""
        try:
            return write_json(self.fields)
        except RecursionError:
            raise ProtocolError(INVALID_REQUEST, "the message is nested too deeply") from None

    def as_received(self) -> bytes:
        """The sender's own bytes where nothing changed, on one line."""
        return self.as_judged() if self.raw is None else self.raw.replace(b"\n", b" ").replace(b"\r", b" ")

    def answer(self, result: dict[str, Any]) -> "Message":
        if self.stateless:
            result = {"resultType": "complete"} | result
        return Message({"jsonrpc": "2.0", "id": self.id, "result": result})

    def raise_if_error(self) -> None:
        if "error" in self.fields:
            code = self.error.get("code")
            text = str(self.error.get("message", "the server answered with an error"))
            raise ProtocolError(code if isinstance(code, int) else INTERNAL_ERROR, text, self.error.get("data"))


def as_id(value: Any) -> RequestId | None:
    """The value, if it can be a request's id or a progress token."""
    return value if type(value) in (str, int, float) else None


def object_at(container: dict[str, Any], key: str) -> dict[str, Any]:
    value = container.get(key)
    return value if isinstance(value, dict) else {}


def own_request(method: str, params: dict[str, Any], like: Message | None = None) -> Message:
    """A request of callwall's own, in the revision of `like`, under an id that no client can guess."""
    if like is not None and like.stateless:
        params = params | {"_meta": {key: value for key, value in like.meta.items() if key in ENVELOPE_KEYS}}
    return Message({"jsonrpc": "2.0", "id": f"callwall-{secrets.token_hex(8)}", "method": method, "params": params})


def notification(method: str, **params: Any) -> Message:
    return Message({"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {}))


def failure(request_id: RequestId | None, error: ProtocolError) -> Message:
    body = {"code": error.code, "message": str(error)} | ({} if error.data is None else {"data": error.data})
    return Message({"jsonrpc": "2.0", "id": request_id, "error": body})


def read_messages(text: bytes) -> Message | list[Message]:
    """One message, or a batch. Raises ProtocolError."""
    text = text.removeprefix(BOM_UTF8)
    value, doubt = _read_value(text)
    if isinstance(value, dict):
        return Message(value, text, doubt)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return [Message(item, None, doubt) for item in value]
    raise ProtocolError(INVALID_REQUEST, "a message must be a JSON object, or a list of them")


def read_server_messages(text: bytes) -> list[Message]:
    read = read_messages(text)
    return read if isinstance(read, list) else [read]


def _read_value(text: bytes) -> tuple[Any, str | None]:
    try:
        try:
            return read_json(text), None
        except AmbiguousJson as doubt:
            # Never forwarded to a server: this reading only finds the id to answer to.
            return json.loads(text), str(doubt)
    except (MalformedJson, ValueError, RecursionError) as error:
        raise ProtocolError(PARSE_ERROR, f"the message is not JSON that can be read: {error}") from None
