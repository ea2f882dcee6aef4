"""The registry of MCP servers. Credentials go in and never come out."""

from datetime import datetime
from typing import Any

from msgspec import Struct, json, structs

from callwall.admin.actor import Actor, Role
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.registry.connections import AUTH_FIELDS, checked_auth, checked_command, checked_env, checked_url
from callwall.admin.registry.entries import check_field_names, find_named
from callwall.shared_state import vault
from callwall.shared_state.mcp_grants import forget_grants
from callwall.shared_state.mcp_servers import HIDDEN, Registration, ServerConnection, ServerRow, Status
from callwall.shared_state.pins import GATEWAY
from callwall.shared_state.server_names import InvalidServerName, checked_server_name
from callwall.store import new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import MCP_PINS, MCP_SERVERS, Rows
from callwall.web.reach import why_not_public

MAX_SERVERS = 500
_WRITABLE = ("name", "endpoint", "command", "env", "auth_mode", "auth_json", "enabled")


class Server(Struct, frozen=True):
    id: str
    name: str
    endpoint: str | None
    command: list[str] | None
    env_names: list[str]
    auth_mode: str
    enabled: bool
    status: Status
    status_detail: str
    checked_at: datetime | None
    tool_count: int
    withheld_count: int
    version: int
    created_at: datetime
    updated_at: datetime


def list_servers(actor: Actor) -> list[Server]:
    """List the MCP servers, without their credentials."""
    with actor.reading("member") as tx:
        rows = MCP_SERVERS.where(tx, workspace=actor.workspace).find(ServerRow)
        return [_shown(actor, tx, row) for row in rows]


def get_server(actor: Actor, server_id: str) -> Server:
    """Read an MCP server, by id or name."""
    with actor.reading("member") as tx:
        return _shown(actor, tx, _find(actor, tx, server_id))


def add_server(actor: Actor, fields: dict[str, Any]) -> Server:
    """Register an MCP server. A command, or an endpoint that is not public, needs an admin."""
    actor.require("developer")
    check_field_names(fields, _WRITABLE, Server, "a server")
    name = _checked_name(fields.get("name"))
    connection = _authorised(actor, _edited(ServerConnection(), fields))
    server_id, at = new_id("mcp"), now()
    with actor.changing("developer", "mcp_server.create", _logged(name, connection)) as tx:
        _check_free(actor, tx, name)
        if MCP_SERVERS.where(tx, workspace=actor.workspace).total() >= MAX_SERVERS:
            raise Conflict(f"this workspace is at its limit of {MAX_SERVERS} servers")
        MCP_SERVERS.insert(
            tx,
            id=server_id,
            workspace=actor.workspace,
            name=name,
            enabled=_enabled(fields, True),
            created_at=at,
            updated_at=at,
        )
        vault.keep(actor.store, tx, actor.workspace, vault.MCP_SERVER, server_id, json.encode(connection))
    return get_server(actor, server_id)


def update_server(actor: Actor, server_id: str, fields: dict[str, Any]) -> Server:
    """Change an MCP server. Its credentials stay, unless its endpoint changes."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "mcp_server.update", details) as tx:
        check_field_names(fields, _WRITABLE, Server, "a server")
        row = _find(actor, tx, server_id)
        if fields.get("version") not in (None, row.version):
            raise Conflict("someone else has changed this server since you read it", code="stale_version")
        connection = row.registration(actor.store).connection
        name, edited = _checked_name(fields.get("name") or row.name), _edited(connection, fields)
        if edited != connection:  # users agreed to that server and that client
            forget_grants(tx, actor.workspace, server_id=row.id)
        if edited != connection or fields.get("auth_json"):
            MCP_SERVERS.where(tx, id=row.id).update(issuer=None)
        # A name decides which rules apply, so to rename a server is as much as to register it.
        if edited != connection or name != row.name:
            connection = _authorised(actor, edited)
        if name != row.name:
            _check_free(actor, tx, name)
            _pins(tx, actor, name).delete()
            _pins(tx, actor, row.name).update(server=name)
        enabled = _enabled(fields, row.enabled)
        stored = MCP_SERVERS.where(tx, id=row.id)
        vault.keep(actor.store, tx, actor.workspace, vault.MCP_SERVER, row.id, json.encode(connection))
        stored.update(name=name, enabled=enabled)
        stored.update(version=row.version + 1, status="unknown", status_detail="", updated_at=now())
        details.update(_logged(name, connection), enabled=enabled)
    return get_server(actor, row.id)


def delete_server(actor: Actor, server_id: str) -> None:
    """Remove an MCP server, with its credentials and pins."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "mcp_server.delete", details) as tx:
        row = _find(actor, tx, server_id)
        MCP_SERVERS.where(tx, id=row.id).delete()
        forget_grants(tx, actor.workspace, server_id=row.id)
        vault.forget(tx, actor.workspace, vault.MCP_SERVER, row.id)
        _pins(tx, actor, row.name).delete()
        details["name"] = row.name


def name_with_pins(actor: Actor, id_or_name: str) -> str:
    """A server behind `callwall mcp` has pins without being registered."""
    with actor.reading("member") as tx:
        if MCP_PINS.where(tx, workspace=actor.workspace, server=id_or_name).exists():
            return id_or_name
        return _find(actor, tx, id_or_name).name


def registration_of(actor: Actor, server_id: str, role: Role = "developer") -> Registration:
    with actor.reading(role) as tx:
        return _find(actor, tx, server_id).registration(actor.store)


def _checked_name(name: Any) -> str:
    try:
        return checked_server_name(name)
    except InvalidServerName as error:
        raise Invalid(str(error), "name") from None


def _pins(tx: Transaction, actor: Actor, server: str) -> Rows:
    return MCP_PINS.where(tx, workspace=actor.workspace, server=server, source=GATEWAY)


def _find(actor: Actor, tx: Transaction, server_id: str) -> ServerRow:
    return find_named(actor, tx, MCP_SERVERS, ServerRow, server_id, "MCP server")


def _check_free(actor: Actor, tx: Transaction, name: str) -> None:
    if MCP_SERVERS.where(tx, workspace=actor.workspace, name=name).exists():
        raise Conflict(f"there is already a server named `{name}`")


def _enabled(fields: dict[str, Any], otherwise: bool) -> bool:
    enabled = fields.get("enabled")
    if not isinstance(enabled, bool | None):
        raise Invalid("`enabled` must be true or false", "enabled")
    return otherwise if enabled is None else enabled


def _edited(old: ServerConnection, fields: dict[str, Any]) -> ServerConnection:
    """Credentials never follow a server to another endpoint: whoever moves it must know them."""
    endpoint, command = fields.get("endpoint"), fields.get("command")
    if (endpoint and command) or not (endpoint or command or old.endpoint or old.command):
        raise Invalid("a server needs either `endpoint` or `command`", "endpoint")
    new = old
    if endpoint and endpoint not in (old.endpoint, old.shown_endpoint):
        new = ServerConnection(endpoint=checked_url(endpoint, "endpoint"), auth_mode=old.auth_mode)
    elif command and (words := checked_command(command)) != old.command and list(words) != old.shown_command:
        new = ServerConnection(command=words, env=old.env)
    mode = fields.get("auth_mode") or new.auth_mode
    if not isinstance(mode, str) or (mode := mode.lower()) not in AUTH_FIELDS:
        raise Invalid(f"`auth_mode` must be one of {', '.join(AUTH_FIELDS)}", "auth_mode")
    auth = checked_auth(mode, fields.get("auth_json") or (new.auth if mode == new.auth_mode else None))
    env = new.env if fields.get("env") is None else checked_env(fields["env"])
    env = {name: old.env.get(name, value) if value == HIDDEN else value for name, value in env.items()}
    for field, texts in (("endpoint", [new.endpoint or ""]), ("command", new.command), ("env", env.values())):
        if any(HIDDEN in text for text in texts):
            raise Invalid(f"`{field}` has changed, so write out what stands as {HIDDEN} in it", field)
    if new.command and auth:
        raise Invalid("a server that is a command takes its credentials in `env`", "auth_mode")
    if new.endpoint and env:
        raise Invalid("`env` is for a server that is a command", "env")
    return structs.replace(new, auth_mode=mode, auth=auth, env=env)


def _authorised(actor: Actor, connection: ServerConnection) -> ServerConnection:
    if connection.command:
        actor.require_operator("registering a command that the gateway will run")
    for url in connection.urls:
        if reason := why_not_public(url):
            actor.require_operator(f"registering an endpoint that is not public ({reason})")
    return structs.replace(connection, public_only=not actor.is_operator)


def _logged(name: str, connection: ServerConnection) -> dict[str, Any]:
    where = {"endpoint": connection.shown_endpoint} if connection.endpoint else {"command": connection.shown_command}
    return {"name": name, **where, "auth_mode": connection.auth_mode}


def _shown(actor: Actor, tx: Transaction, row: ServerRow) -> Server:
    offered = MCP_PINS.where(tx, workspace=actor.workspace, server=row.name, source=GATEWAY, offered=True)
    pins = offered.tuples("tool", "reason")
    connection = row.registration(actor.store).connection
    return Server(
        **{name: getattr(row, name) for name in Server.__struct_fields__ if name in row.__struct_fields__},
        endpoint=connection.shown_endpoint,
        command=connection.shown_command,
        env_names=sorted(connection.env),
        auth_mode=connection.auth_mode,
        tool_count=len(dict(pins)),
        withheld_count=len({tool for tool, reason in pins if reason}),
    )
