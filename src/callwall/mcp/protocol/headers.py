"""The HTTP headers that mirror a request's body in the stateless revision: checking them, and writing them anew."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from string import ascii_letters, digits
from typing import Any

from callwall.mcp.protocol.messages import (
    CAPABILITIES_KEY,
    HANDSHAKE_VERSIONS,
    HEADER_MISMATCH,
    INVALID_PARAMS,
    VERSION_KEY,
    Message,
    ProtocolError,
    object_at,
)

SESSION = "mcp-session-id"
VERSION = "mcp-protocol-version"
METHOD = "mcp-method"
NAME = "mcp-name"
PARAM_PREFIX = "mcp-param-"
LAST_EVENT = "last-event-id"
TRACE_HEADERS = frozenset({"traceparent", "tracestate", "baggage"})

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_PASSED = TRACE_HEADERS | {"accept", LAST_EVENT}
_TOKEN_CHARACTERS = frozenset(ascii_letters + digits + "!#$%&'*+-.^_`|~")
_OPENING, _CLOSING = "=?base64?", "?="


def passed_on(headers: Mapping[str, str], message: Message | None = None) -> dict[str, str]:
    """The client's headers that a server gets. Its key, cookies and session are not among them.

    Only a stateless request's headers are checked against its body. With anything else, those that may belie the
    body stay behind, since a server's front end may route by them.
    """
    checked = message is not None and message.is_request and message.stateless
    return {
        name: value
        for name, value in headers.items()
        if name in _PASSED
        or (name.startswith("mcp-") and name != SESSION and (checked or not _may_belie_body(name, value, message)))
    }


def _may_belie_body(name: str, value: str, message: Message | None) -> bool:
    if name == METHOD:
        return message is None or value != message.method
    return name == NAME or name.startswith(PARAM_PREFIX)


def is_stateless(message: Message, headers: Mapping[str, str]) -> bool:
    if message.method == "initialize" and not message.stateless:
        return False
    return message.stateless or headers.get(VERSION, HANDSHAKE_VERSIONS[0]) not in HANDSHAKE_VERSIONS


def encode_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return _OPENING + b64encode(text.encode(errors="replace")).decode() + _CLOSING


def decode_value(header: str | None) -> str | None:
    if header is None or not _is_wrapped(header):
        return header
    try:
        return b64decode(header[len(_OPENING) : -len(_CLOSING)], validate=True).decode()
    except ValueError:
        return None


def _is_wrapped(text: str) -> bool:
    return text.startswith(_OPENING) and text[len(_OPENING) :].endswith(_CLOSING)


def routing_headers(message: Message) -> dict[str, str]:
    """For a request of the stateless revision."""
    method = message.method or ""
    headers = {VERSION: encode_value(str(message.meta.get(VERSION_KEY))), METHOD: encode_value(method)}
    name = message.params.get(_NAMED_BY.get(method, "taskId"))
    if isinstance(name, str):
        headers[NAME] = encode_value(name)
    return headers


def check_routing(message: Message, headers: Mapping[str, str]) -> None:
    """Raises ProtocolError unless a stateless request has its envelope, and headers that agree with its body."""
    meta = message.meta
    if VERSION_KEY not in meta or CAPABILITIES_KEY not in meta:
        raise ProtocolError(INVALID_PARAMS, f"`params._meta` must hold `{VERSION_KEY}` and `{CAPABILITIES_KEY}`")
    mirrored = {VERSION: meta[VERSION_KEY], METHOD: message.method}
    if message.method in _NAMED_BY and (name := message.params.get(_NAMED_BY[message.method])) is not None:
        mirrored[NAME] = name
    for header, value in mirrored.items():
        if header not in headers or decode_value(headers[header]) != value:
            raise _mismatch(header)


def param_headers(schema: dict[str, Any], arguments: Any) -> dict[str, str]:
    spelled = ((header, _spell(value)) for header, value in _mirrored(schema, arguments))
    return {header: encode_value(text) for header, text in spelled if text is not None}


def check_params(schema: dict[str, Any], arguments: Any, headers: Mapping[str, str]) -> None:
    """Raises ProtocolError if a header would tell the server's side something other than what is judged."""
    for header, value in _mirrored(schema, arguments):
        text = _spell(value)
        given = decode_value(headers.get(header))
        if (header in headers) != (text is not None) or (given != text and not _same_number(given, value)):
            raise _mismatch(header)


def _mirrored(schema: dict[str, Any], arguments: Any) -> Iterator[tuple[str, Any]]:
    """Each header that the schema asks for, with its argument's value."""
    pending = [(schema, arguments)]
    while pending:
        schema, holder = pending.pop()
        for name, part in object_at(schema, "properties").items():
            if isinstance(part, dict) and ("x-mcp-header" in part or "properties" in part):
                value = holder.get(name) if isinstance(holder, dict) else None
                token = part.get("x-mcp-header")
                if isinstance(token, str) and token and _TOKEN_CHARACTERS.issuperset(token):
                    yield PARAM_PREFIX + token.lower(), value
                pending.append((part, value))


def _spell(value: Any) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int | float | Decimal) else None


def _same_number(text: str | None, value: Any) -> bool:
    try:
        return text is not None and type(value) in (int, float, Decimal) and Decimal(text) == Decimal(str(value))
    except InvalidOperation:
        return False


def _mismatch(header: str) -> ProtocolError:
    return ProtocolError(HEADER_MISMATCH, f"the `{header}` header is missing or differs from the request's body")
