"""The registered MCP servers as the gateway needs them: how to reach each, and a record of its health."""

from datetime import datetime
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct, json

from callwall.readers.names import name_words
from callwall.readers.secrets import mask_for_log
from callwall.shared_state import vault
from callwall.store import Store, now
from callwall.store.db.database import storable
from callwall.store.tables import MCP_SERVERS
from callwall.web.credentials import Credential

Status = Literal["unknown", "up", "down"]
OAUTH_OPTIONS = ("scope", "audience", "resource")
HIDDEN = "[REDACTED]"
_SECRET_WORDS = frozenset({"key", "apikey", "token", "secret", "password", "pass", "auth", "header", "credentials"})


class ServerConnection(Struct, frozen=True, kw_only=True):
    endpoint: str | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    auth_mode: str = "none"
    auth: dict[str, str] = {}
    # Set unless an operator made the connection. It then holds for every address that its names ever resolve to.
    public_only: bool = True

    def __repr__(self) -> str:
        return f"<ServerConnection to {self.shown_endpoint or self.shown_command}>"

    @property
    def per_user(self) -> bool:
        return self.auth_mode == "oauth_user"

    @property
    def credentials(self) -> list[Credential]:
        """Those that are fixed: OAuth's are fetched."""
        url, auth = self.endpoint or "", self.auth
        if self.auth_mode == "basic":
            return [Credential.basic(url, auth["username"], auth["password"])]
        if self.auth_mode == "headers":
            return [Credential(url, value, name) for name, value in auth.items()]
        return [Credential.bearer(url, auth["token"])] if self.auth_mode == "bearer" else []

    @property
    def urls(self) -> list[str]:
        token_url = self.auth.get("token_url") if self.auth_mode == "oauth" else None
        return [url for url in (self.endpoint, token_url) if url]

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


class Grant(NamedTuple):
    """How one caller stands with a server that each user signs in to."""

    id: str | None  # None unless its user has connected, and lets it use that
    link: str | None  # the page on which they do; None if it has no user


class Registration(NamedTuple):
    """An enabled server, as the gateway needs it."""

    id: str
    name: str
    revision: str  # the workspace, the id and the version: it changes whenever the server is edited
    connection: ServerConnection
    grant: Grant | None = None

    def with_grant(self, grant: Grant, caller: str) -> "Registration":
        """A revision of its own, so that it shares no token, session or list of tools with another grant or caller."""
        return self._replace(grant=grant, revision=f"{self.revision}/{caller}/{grant.id}")

    @property
    def session_scope(self) -> str:
        """A session with the server is good only where this is the same."""
        return f"{self.id}/{self.grant.id}" if self.grant else self.id


class ServerRow(Struct):
    id: str
    workspace: str
    name: str
    sealed: str  # its connection, from the vault
    enabled: bool
    version: int
    status: Status
    status_detail: str
    checked_at: datetime | None
    created_at: datetime
    updated_at: datetime

    def registration(self, store: Store) -> Registration:
        connection = json.decode(store.decrypt(self.sealed, vault.MCP_SERVER), type=ServerConnection)
        return Registration(self.id, self.name, f"{self.workspace}/{self.id}/{self.version}", connection)


def enabled_servers(store: Store, workspace: str) -> dict[str, Registration]:
    with store.read() as tx:
        rows = MCP_SERVERS.where(tx, workspace=workspace, enabled=True).find(ServerRow)
    return {row.name: row.registration(store) for row in rows}


def record_health(store: Store, server: Registration, cause: str | None) -> None:
    """`cause` is why it is down. Health is no configuration: it is not logged."""
    if cause and server.connection.per_user:
        cause = "it failed for one of its users"  # what the server said to them is theirs alone
    status, detail = "down" if cause else "up", storable(server.connection.without_credentials(cause or ""))[:300]
    with store.write() as tx:
        MCP_SERVERS.where(tx, id=server.id).update(status=status, status_detail=detail, checked_at=now())


def _is_opaque(segment: str) -> bool:
    return len(segment) >= 24 and any(character.isdigit() for character in segment)


def _names_a_secret(option: str) -> bool:
    return not _SECRET_WORDS.isdisjoint(name_words(option)[-1:])
