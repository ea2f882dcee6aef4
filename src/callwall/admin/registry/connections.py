"""Checks what a person gives as a server's endpoint, credentials or command."""

import shlex
from typing import Any
from urllib.parse import urlsplit

from callwall.admin.errors import Invalid
from callwall.readers.json_text import read_json
from callwall.shared_state.mcp_servers import OAUTH_OPTIONS
from callwall.web.credentials import is_header_safe
from callwall.web.reach import is_http_url

AUTH_FIELDS = {
    "none": (),
    "bearer": ("token",),
    "basic": ("username", "password"),
    "oauth": ("token_url", "client_id", "client_secret"),
}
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
    required = AUTH_FIELDS[mode]
    if missing := [name for name in required if name not in given]:
        raise Invalid(f"`auth_json` needs {', '.join(missing)} with `auth_mode` {mode}", "auth_json")
    known = required + (OAUTH_OPTIONS if mode == "oauth" else ())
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
    return auth


def _checked_text(value: Any, field: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT:
        raise Invalid(f"`{field}` takes text of up to {_MAX_TEXT:,} characters", field)
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise Invalid(f"`{field}` must not hold a NUL or half of a surrogate pair", field)
    return value
