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
    def credential(self) -> Credential | None:
        """Where it is fixed: OAuth's is fetched."""
        url = self.endpoint or ""
        if self.auth_mode == "basic":
            return Credential.basic(url, self.auth["username"], self.auth["password"])
        return Credential.bearer(url, self.auth["token"]) if self.auth_mode == "bearer" else None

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
    connection: ServerConnection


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
    status, detail = "down" if cause else "up", storable(server.connection.without_credentials(cause or ""))[:300]
    with store.write() as tx:
        MCP_SERVERS.where(tx, id=server.id).update(status=status, status_detail=detail, checked_at=now())


def _is_opaque(segment: str) -> bool:
    return len(segment) >= 24 and any(character.isdigit() for character in segment)


def _names_a_secret(option: str) -> bool:
    return not _SECRET_WORDS.isdisjoint(name_words(option)[-1:])
