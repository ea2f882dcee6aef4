"""Checks what a person gives as a server's endpoint, credentials or command."""

import re
import shlex
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from callwall.admin.errors import Invalid
from callwall.readers.json_text import read_json
from callwall.shared_state.mcp_servers import OAUTH_OPTIONS
from callwall.web.credentials import is_header_safe
from callwall.web.oauth import MISSING
from callwall.web.reach import is_http_url

AUTH_FIELDS = {
    "none": (),
    "bearer": ("token",),
    "basic": ("username", "password"),
    "oauth": ("token_url", "client_id", "client_secret"),
    "headers": (),
    "oauth_user": (),
}
OPTIONAL_AUTH_FIELDS = {"oauth": OAUTH_OPTIONS, "oauth_user": ("client_id", "client_secret", "scope")}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,100}", re.ASCII)
# These frame or route a request, or say what its body is.
_RESERVED_HEADER = re.compile(
    r"(?i)(mcp|content|accept|proxy)-.*|host|accept|connection|keep-alive|transfer-encoding|te|trailer|upgrade|expect"
    r"|last-event-id"
)
_MAX_HEADERS = 16
_MAX_TEXT = 16 * 1024


def checked_url(value: Any, field: str) -> str:
    text = _checked_text(value, field).strip()
    if not is_http_url(text):
        raise Invalid(f"`{field}` must be an http or https URL, such as https://example.com/mcp", field)
    if "@" in urlsplit(text).netloc:
        raise Invalid(f"`{field}` must not hold a user or password: use `auth_mode` basic", field)
    return text


def checked_command(value: Any) -> tuple[str, ...]:
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise Invalid(f"`command` cannot be split into words: {error}", "command") from None
    if not isinstance(words, list | tuple) or not words or not words[0]:
        raise Invalid("`command` must be a list of words, the program first", "command")
    return tuple(_checked_text(word, "command") for word in words)


def checked_env(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or not all(name and "=" not in name for name in value):
        raise Invalid("`env` must be an object of names and values", "env")
    return {_checked_text(name, "env"): _checked_text(text, "env") for name, text in value.items()}


def checked_auth(mode: str, value: Any) -> dict[str, str]:
    """No message repeats a value: each may be a credential."""
    try:
        given = read_json(value) if isinstance(value, str) and value.strip() else value or {}
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise Invalid("`auth_json` must be a JSON object", "auth_json")
    given = {name: text for name, text in given.items() if text not in (None, "")}
    if mode == "headers":
        return _checked_headers(given)
    required = AUTH_FIELDS[mode]
    if missing := [name for name in required if name not in given]:
        raise Invalid(f"`auth_json` needs {', '.join(missing)} with `auth_mode` {mode}", "auth_json")
    known = required + OPTIONAL_AUTH_FIELDS.get(mode, ())
    if not given.keys() <= set(known):
        raise Invalid(f"with `auth_mode` {mode}, `auth_json` takes {', '.join(known) or 'nothing'}", "auth_json")
    auth = {name: _checked_text(text, "auth_json") for name, text in given.items()}
    if mode == "bearer":
        auth["token"] = auth["token"].strip()
        if not is_header_safe(auth["token"]):
            raise Invalid("`token` must be one line of ASCII", "auth_json")
    if mode == "basic" and ":" in auth["username"]:
        raise Invalid("`username` must not hold a colon", "auth_json")
    if mode == "oauth":
        auth["token_url"] = checked_url(auth["token_url"], "token_url")
    if mode == "oauth_user" and "client_secret" in auth and "client_id" not in auth:
        raise Invalid("a `client_secret` needs its `client_id`", "auth_json")
    if mode == "oauth_user" and find_spec("authlib") is None:
        raise Invalid(MISSING, "auth_mode")
    return auth


def _checked_headers(given: dict[str, Any]) -> dict[str, str]:
    headers = {name.strip().lower(): _checked_text(text, "auth_json").strip() for name, text in given.items()}
    if not 0 < len(given) <= _MAX_HEADERS or len(headers) < len(given):
        raise Invalid(f"give 1 to {_MAX_HEADERS} headers, each once and with its value", "auth_json")
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise Invalid("a header's name is one word, such as X-API-Key", "auth_json")
        if _RESERVED_HEADER.fullmatch(name.replace("_", "-")):
            raise Invalid(f"the gateway sets the header `{name}` itself", "auth_json")
        if not is_header_safe(value):
            raise Invalid("a header's value must be one line of ASCII", "auth_json")
    return headers


def _checked_text(value: Any, field: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT:
        raise Invalid(f"`{field}` takes text of up to {_MAX_TEXT:,} characters", field)
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise Invalid(f"`{field}` must not hold a NUL or half of a surrogate pair", field)
    return value
