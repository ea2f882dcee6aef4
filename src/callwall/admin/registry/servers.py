"""The registry of MCP servers. Credentials go in and never come out."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.registry.connections import (
    AUTH_FIELDS,
    Connection,
    Registration,
    checked_auth,
    checked_command,
    checked_env,
    checked_url,
    unseal,
)
from callwall.admin.registry.entries import check_field_names, find_named
from callwall.admin.registry.pins import GATEWAY, count_pins, forget_pins, rename_pins
from callwall.admin.registry.server_names import checked_server_name
from callwall.engine.call import moment_of
from callwall.store import Store, new_id, now
from callwall.store.db.database import Transaction, storable
from callwall.web.reach import why_not_public

MAX_SERVERS = 500
Status = Literal["unknown", "up", "down"]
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
    with actor.reading("member") as tx:
        rows = tx.records("SELECT * FROM mcp_servers WHERE workspace = ? ORDER BY name", (actor.workspace,))
        return [_shown(actor, tx, row) for row in rows]


def get_server(actor: Actor, server_id: str) -> Server:
    with actor.reading("member") as tx:
        return _shown(actor, tx, _find(actor, tx, server_id))


def add_server(actor: Actor, fields: dict[str, Any]) -> Server:
    actor.require("developer")
    check_field_names(fields, _WRITABLE, Server, "a server")
    name = checked_server_name(fields.get("name"))
    connection = _authorised(actor, _edited(Connection(), fields))
    server_id, at = new_id("mcp"), now()
    with actor.changing("developer", "mcp_server.create", _logged(name, connection)) as tx:
        _check_free(actor, tx, name)
        if tx.value("SELECT COUNT(*) FROM mcp_servers WHERE workspace = ?", (actor.workspace,)) >= MAX_SERVERS:
            raise Conflict(f"this workspace is at its limit of {MAX_SERVERS} servers")
        tx.insert(
            "mcp_servers",
            id=server_id,
            workspace=actor.workspace,
            name=name,
            connection_encrypted=connection.sealed(actor.store),
            enabled=_enabled(fields, True),
            created_at=at,
            updated_at=at,
        )
    return get_server(actor, server_id)


def update_server(actor: Actor, server_id: str, fields: dict[str, Any]) -> Server:
    details: dict[str, Any] = {}
    with actor.changing("developer", "mcp_server.update", details) as tx:
        check_field_names(fields, _WRITABLE, Server, "a server")
        row = _find(actor, tx, server_id)
        if fields.get("version") not in (None, row["version"]):
            raise Conflict("someone else has changed this server since you read it", code="stale_version")
        connection = unseal(actor.store, row["connection_encrypted"])
        name, edited = checked_server_name(fields.get("name") or row["name"]), _edited(connection, fields)
        # A name decides which rules apply, so to rename a server is as much as to register it.
        if edited != connection or name != row["name"]:
            connection = _authorised(actor, edited)
        if name != row["name"]:
            _check_free(actor, tx, name)
            rename_pins(tx, actor.workspace, row["name"], name)
        enabled = _enabled(fields, row["enabled"])
        tx.run(
            "UPDATE mcp_servers SET name = ?, connection_encrypted = ?, enabled = ?, version = version + 1,"
            " status = 'unknown', status_detail = '', updated_at = ? WHERE id = ?",
            (name, connection.sealed(actor.store), enabled, now(), row["id"]),
        )
        details.update(_logged(name, connection), enabled=bool(enabled))
    return get_server(actor, row["id"])


def delete_server(actor: Actor, server_id: str) -> None:
    details: dict[str, Any] = {}
    with actor.changing("developer", "mcp_server.delete", details) as tx:
        row = _find(actor, tx, server_id)
        tx.run("DELETE FROM mcp_servers WHERE id = ?", (row["id"],))
        forget_pins(tx, actor.workspace, row["name"])
        details["name"] = row["name"]


def name_with_pins(actor: Actor, id_or_name: str) -> str:
    """A server behind `callwall mcp` has pins without being registered."""
    with actor.reading("member") as tx:
        if tx.one("SELECT 1 FROM mcp_pins WHERE workspace = ? AND server = ? LIMIT 1", (actor.workspace, id_or_name)):
            return id_or_name
        return str(_find(actor, tx, id_or_name)["name"])


def registration_of(actor: Actor, server_id: str) -> Registration:
    with actor.reading("developer") as tx:
        return _registration(actor.store, _find(actor, tx, server_id))


def enabled_servers(store: Store, workspace: str) -> dict[str, Registration]:
    with store.read() as tx:
        rows = tx.records("SELECT * FROM mcp_servers WHERE workspace = ? AND enabled = 1 ORDER BY name", (workspace,))
    return {row["name"]: _registration(store, row) for row in rows}


def record_health(store: Store, server: Registration, cause: str | None) -> None:
    """`cause` is why it is down. Health is no configuration: it is not logged."""
    detail = storable(server.connection.without_credentials(cause or ""))[:300]
    with store.write() as tx:
        tx.run(
            "UPDATE mcp_servers SET status = ?, status_detail = ?, checked_at = ? WHERE id = ?",
            ("down" if cause else "up", detail, now(), server.id),
        )


def _registration(store: Store, row: dict[str, Any]) -> Registration:
    revision = f"{row['workspace']}/{row['id']}/{row['version']}"
    return Registration(row["id"], row["name"], revision, unseal(store, row["connection_encrypted"]))


def _find(actor: Actor, tx: Transaction, server_id: str) -> dict[str, Any]:
    return find_named(actor, tx, "mcp_servers", server_id, "MCP server")


def _check_free(actor: Actor, tx: Transaction, name: str) -> None:
    if tx.one("SELECT 1 FROM mcp_servers WHERE workspace = ? AND name = ?", (actor.workspace, name)):
        raise Conflict(f"there is already a server named `{name}`")


def _enabled(fields: dict[str, Any], otherwise: int) -> int:
    enabled = fields.get("enabled")
    if not isinstance(enabled, bool | None):
        raise Invalid("`enabled` must be true or false", "enabled")
    return int(otherwise if enabled is None else enabled)


def _edited(old: Connection, fields: dict[str, Any]) -> Connection:
    """Credentials never follow a server to another endpoint: whoever moves it must know them."""
    endpoint, command = fields.get("endpoint"), fields.get("command")
    if (endpoint and command) or not (endpoint or command or old.endpoint or old.command):
        raise Invalid("a server needs either `endpoint` or `command`", "endpoint")
    new = old
    if endpoint and endpoint not in (old.endpoint, old.shown_endpoint):
        new = Connection(endpoint=checked_url(endpoint, "endpoint"), auth_mode=old.auth_mode)
    elif command and (words := checked_command(command)) != old.command and list(words) != old.shown_command:
        new = Connection(command=words, env=old.env)
    mode = fields.get("auth_mode") or new.auth_mode
    if not isinstance(mode, str) or (mode := mode.lower()) not in AUTH_FIELDS:
        raise Invalid(f"`auth_mode` must be one of {', '.join(AUTH_FIELDS)}", "auth_mode")
    auth = checked_auth(mode, fields.get("auth_json") or (new.auth if mode == new.auth_mode else None))
    env = new.env if fields.get("env") is None else checked_env(fields["env"])
    if new.command and auth:
        raise Invalid("a server that is a command takes its credentials in `env`", "auth_mode")
    if new.endpoint and env:
        raise Invalid("`env` is for a server that is a command", "env")
    return structs.replace(new, auth_mode=mode, auth=auth, env=env)


def _authorised(actor: Actor, connection: Connection) -> Connection:
    if connection.command:
        actor.require_operator("registering a command that the gateway will run")
    for url in connection.urls:
        if reason := why_not_public(url):
            actor.require_operator(f"registering an endpoint that is not public ({reason})")
    return structs.replace(connection, public_only=not actor.is_operator)


def _logged(name: str, connection: Connection) -> dict[str, Any]:
    where = {"endpoint": connection.shown_endpoint} if connection.endpoint else {"command": connection.shown_command}
    return {"name": name, **where, "auth_mode": connection.auth_mode}


def _shown(actor: Actor, tx: Transaction, row: dict[str, Any]) -> Server:
    connection = unseal(actor.store, row["connection_encrypted"])
    return Server(
        row["id"],
        row["name"],
        connection.shown_endpoint,
        connection.shown_command,
        sorted(connection.env),
        connection.auth_mode,
        bool(row["enabled"]),
        row["status"],
        row["status_detail"],
        moment_of(row["checked_at"]) if row["checked_at"] else None,
        *count_pins(tx, actor.workspace, row["name"], GATEWAY),
        row["version"],
        moment_of(row["created_at"]),
        moment_of(row["updated_at"]),
    )
