"""How the gateway reaches a registered server: an endpoint with its credentials, or a command."""

import shlex
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct, json

from callwall.admin.errors import Invalid
from callwall.readers.json_text import read_json
from callwall.readers.names import name_words
from callwall.readers.secrets import mask_for_log
from callwall.store import Store
from callwall.web.reach import is_http_url

AUTH_FIELDS = {
    "none": (),
    "bearer": ("token",),
    "basic": ("username", "password"),
    "oauth": ("token_url", "client_id", "client_secret"),
}
OAUTH_OPTIONS = ("scope", "audience", "resource")
HIDDEN = "[REDACTED]"
_MAX_TEXT = 16 * 1024
_PURPOSE = "mcp-connection"
_SECRET_WORDS = frozenset({"key", "apikey", "token", "secret", "password", "pass", "auth", "header", "credentials"})


class Connection(Struct, frozen=True, kw_only=True):
    endpoint: str | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    auth_mode: str = "none"
    auth: dict[str, str] = {}
    # Set unless an operator made the connection. It then holds for every address that its names ever resolve to.
    public_only: bool = True

    def sealed(self, store: Store) -> str:
        return store.encrypt(json.encode(self), _PURPOSE)

    @property
    def urls(self) -> list[str]:
        return [url for url in (self.endpoint, self.auth.get("token_url")) if url]

    def without_credentials(self, text: str) -> str:
        """A server's complaint may quote what it was given."""
        for secret in (*self.auth.values(), *self.env.values()):
            text = text.replace(secret, HIDDEN) if len(secret) > 3 else text
        return str(mask_for_log(text))

    @property
    def shown_endpoint(self) -> str | None:
        """Hosted servers often take their key in the query, or as a long segment of the path."""
        if self.endpoint is None:
            return None
        url = urlsplit(self.endpoint)
        path = "/".join(HIDDEN if _is_opaque(segment) else segment for segment in url.path.split("/"))
        query = "&".join(f"{name}={HIDDEN}" for name, _ in parse_qsl(url.query))
        return str(mask_for_log(url._replace(path=path, query=query).geturl()))

    @property
    def shown_command(self) -> list[str] | None:
        shown = []
        for previous, word in zip(("", *self.command), self.command, strict=False):
            name, equals, _ = word.partition("=")
            if equals and _names_a_secret(name):
                word = f"{name}={HIDDEN}"
            elif previous.startswith("-") and "=" not in previous and _names_a_secret(previous):
                word = HIDDEN
            shown.append(mask_for_log(word))
        return shown or None


class Registration(NamedTuple):
    """An enabled server, as the gateway needs it."""

    id: str
    name: str
    revision: str  # the workspace, the id and the version: it changes whenever the server is edited
    connection: Connection


def unseal(store: Store, sealed: str) -> Connection:
    return json.decode(store.decrypt(sealed, _PURPOSE), type=Connection)


def _is_opaque(segment: str) -> bool:
    return len(segment) >= 24 and any(character.isdigit() for character in segment)


def _names_a_secret(option: str) -> bool:
    return not _SECRET_WORDS.isdisjoint(name_words(option)[-1:])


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


def is_header_safe(text: Any) -> bool:
    return isinstance(text, str) and bool(text) and text.isascii() and text.isprintable()


def _checked_text(value: Any, field: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT:
        raise Invalid(f"`{field}` takes text of up to {_MAX_TEXT:,} characters", field)
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise Invalid(f"`{field}` must not hold a NUL or half of a surrogate pair", field)
    return value
