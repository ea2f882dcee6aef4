"""Connecting a user to an MCP server through OAuth, and disconnecting them.

Whoever makes an agent key names its owner. So a key uses its owner's grant only once they have allowed that very key.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct, json, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import AdminError, Conflict, Forbidden, Invalid, NotFound
from callwall.admin.identity.keys import AgentKey
from callwall.admin.names import folded
from callwall.admin.registry.servers import registration_of
from callwall.ids import SECOND
from callwall.shared_state.mcp_grants import GrantRow, forget_grants, keep_tokens
from callwall.shared_state.mcp_servers import Grant, Registration, ServerRow
from callwall.store import new_id, now
from callwall.store.db.database import Transaction
from callwall.store.settings import console_url
from callwall.store.tables import AGENT_KEYS, MCP_GRANT_KEYS, MCP_GRANTS, MCP_SERVERS, USERS
from callwall.store.tables.mcp import put_message, take_messages
from callwall.web.oauth import OAuthFailed, tokens
from callwall.web.oauth.discovery import discover, read_scopes

_FLOW = "mcp sign-in"
_FLOW_SECONDS = 600


class UserConnection(Struct, frozen=True):
    user_id: str
    user: str
    connected_at: datetime
    lapsed: bool  # it has expired or its issuer has ended it, and the user must connect again
    key_ids: list[str]


class Disconnected(Struct, frozen=True):
    """The tokens are deleted in any case."""

    revoked: bool
    detail: str = ""


class _Row(GrantRow):
    person: str
    connected_at: datetime


class _Begun(Struct):
    flow: tokens.Flow
    revision: str
    key_ids: list[str]


def list_connections(actor: Actor, server_id: str) -> list[UserConnection]:
    """List who is connected to an MCP server through OAuth. Only an admin sees other people."""
    server = registration_of(actor, server_id, "member")
    own = {} if actor.can("admin") else {"user_id": actor.user_id}
    with actor.reading("member") as tx:
        return [
            UserConnection(row.user_id, row.person, row.connected_at, row.lapsed(actor.store), _allowed(tx, row.id))
            for row in MCP_GRANTS.where(tx, server_id=server.id, **own).find(_Row)
        ]


def own_keys(actor: Actor) -> list[AgentKey]:
    with actor.reading("member") as tx:
        return _own_keys(tx, actor)


def may_suggest(actor: Actor, key: AgentKey) -> bool:
    """Whoever made a key has seen its secret, and can send its link. An admin could sign in as its owner anyway."""
    with actor.reading("member") as tx:
        by_admin = USERS.where(tx, workspace=actor.workspace, name=key.created_by, role="admin").exists()
    return by_admin or key.created_by == actor.name or key.created_by.startswith("cli:")


def callback_url(actor: Actor, server_id: str) -> str:
    """One for each server, so that an answer meant for one cannot be taken for another's."""
    with actor.reading("member") as tx:
        return f"{console_url(tx, actor.workspace)}/servers/{server_id}/callback"


def begin_connecting(actor: Actor, server_id: str, key_ids: Collection[str], more_scopes: str = "") -> str:
    """The address at which the user signs in. They come back to `callback_url`."""
    server = _personal_server(actor, server_id)
    auth, public_only = server.connection.auth, server.connection.public_only
    client = tokens.Client(auth["client_id"], auth.get("client_secret")) if "client_id" in auth else None
    try:
        found = discover(server.connection.endpoint or "", public_only)
        if client:
            _bind_client(actor, server, found.issuer.issuer)
        # Without the earlier ones, two tools that need different scopes would take turns to fail.
        earlier = _held_scopes(actor, server) if more_scopes else []
        scopes = read_scopes(" ".join([auth.get("scope") or " ".join(found.scopes), *earlier, more_scopes]))
        found = structs.replace(found, scopes=scopes)
        url, state, flow = tokens.begin(found, client, callback_url(actor, server.id), public_only)
    except OAuthFailed as error:
        raise AdminError(str(error)) from None
    begun = actor.store.encrypt(json.encode(_Begun(flow, server.revision, list(key_ids))), _FLOW)
    with actor.store.write() as tx:
        put_message(tx, _flow_address(actor, server, state), "", begun, now() + _FLOW_SECONDS * SECOND, 0)
    return url


def finish_connecting(actor: Actor, server_id: str, answer: Mapping[str, str]) -> None:
    """`answer` is the query that the user came back with. It counts once, and only for the user who began."""
    server = _personal_server(actor, server_id)
    with actor.store.write() as tx:
        rows = take_messages(tx, _flow_address(actor, server, answer.get("state", "")), now(), 1)
    if not rows:
        raise Invalid("you began no such sign-in in the last ten minutes, so nothing was connected")
    begun = json.decode(actor.store.decrypt(rows[0][1], _FLOW), type=_Begun)
    try:
        given = tokens.finish(begun.flow, answer, server.connection.public_only)
    except OAuthFailed as error:
        raise AdminError(str(error)) from None
    grant_id = new_id("grant")
    details: dict[str, Any] = {"name": server.name, "user": actor.name}
    with actor.changing("member", "mcp_server.connect", details) as tx:
        row = MCP_SERVERS.where(tx, id=server.id).get(ServerRow)
        unchanged = row is not None and row.registration(actor.store).revision == begun.revision
        if not (unchanged and USERS.where(tx, id=actor.user_id).exists()):
            raise Conflict("the server was changed while you signed in: connect again")
        forget_grants(tx, actor.workspace, server_id=server.id, user_id=actor.user_id)
        MCP_GRANTS.insert(
            tx, id=grant_id, workspace=actor.workspace, server_id=server.id, user_id=actor.user_id, connected_at=now()
        )
        keep_tokens(actor.store, tx, actor.workspace, grant_id, given)
        details["keys"] = _allow(tx, actor, grant_id, begun.key_ids)


def allow_keys(actor: Actor, server_id: str, key_ids: Collection[str]) -> None:
    """These of the actor's own keys, and no others, may use the actor's grant."""
    server = _personal_server(actor, server_id)
    details: dict[str, Any] = {"name": server.name, "user": actor.name}
    with actor.changing("member", "mcp_server.allow_keys", details) as tx:
        grant_id = MCP_GRANTS.where(tx, server_id=server.id, user_id=actor.user_id).scalar("id")
        if grant_id is None:
            raise Conflict(f"you are not connected to `{server.name}`")
        details["keys"] = _allow(tx, actor, grant_id, key_ids)


def disconnect(actor: Actor, server_id: str, user_id: str) -> Disconnected:
    """Delete a user's tokens for an MCP server, and have them revoked. Another's need an admin."""
    server = registration_of(actor, server_id, "member")
    details = {"name": server.name}
    with actor.changing("member" if user_id == actor.user_id else "admin", "mcp_server.disconnect", details) as tx:
        rows = MCP_GRANTS.where(tx, server_id=server.id, user_id=user_id)
        if (row := rows.get(GrantRow)) is None:
            raise NotFound(f"this user is not connected to `{server.name}`")
        details["user"] = rows.scalar("person")
        forget_grants(tx, actor.workspace, id=row.id)
    try:
        if held := row.tokens(actor.store):
            tokens.revoke(held, server.connection.public_only)
    except OAuthFailed as error:
        return Disconnected(False, str(error))
    return Disconnected(True)


def as_actor(actor: Actor, server: Registration) -> Registration:
    """The server with the actor's own grant, if it needs one."""
    if not server.connection.per_user:
        return server
    with actor.reading("member") as tx:
        grant_id = MCP_GRANTS.where(tx, server_id=server.id, user_id=actor.user_id).scalar("id")
        link = f"{console_url(tx, actor.workspace)}/servers/{server.id}/connect"
    return server.with_grant(Grant(grant_id, link), actor.name)


def _personal_server(actor: Actor, server_id: str) -> Registration:
    server = registration_of(actor, server_id, "member")
    if not server.connection.per_user:
        raise Conflict(f"users do not sign in to `{server.name}`: the gateway has credentials of its own, or none")
    if actor.user_id is None:
        raise Forbidden("only a user can connect")
    return server


def _bind_client(actor: Actor, server: Registration, issuer: str) -> None:
    """Or the server could name another authorization server later, and be sent the client's secret."""
    with actor.store.write() as tx:
        MCP_SERVERS.where(tx, id=server.id, issuer=None).update(issuer=issuer)
        bound = MCP_SERVERS.where(tx, id=server.id).scalar("issuer")
    if bound != issuer:
        raise Conflict("the server names another authorization server than before: give its client's credentials again")


def _held_scopes(actor: Actor, server: Registration) -> list[str]:
    with actor.reading("member") as tx:
        row = MCP_GRANTS.where(tx, server_id=server.id, user_id=actor.user_id).get(GrantRow)
    return held.party.scopes if row and (held := row.tokens(actor.store)) else []


def _flow_address(actor: Actor, server: Registration, state: str) -> str:
    return actor.store.digest(_FLOW, ascii([actor.user_id, server.id, state]).encode())


def _own_keys(tx: Transaction, actor: Actor) -> list[AgentKey]:
    keys = AGENT_KEYS.where(tx, workspace=actor.workspace, revoked_at=None).find(AgentKey)
    return [key for key in keys if key.live and key.owner and folded(key.owner) == folded(actor.name)]


def _allowed(tx: Transaction, grant_id: str) -> list[str]:
    return sorted(key_id for (key_id,) in MCP_GRANT_KEYS.where(tx, grant_id=grant_id).tuples("key_id"))


def _allow(tx: Transaction, actor: Actor, grant_id: str, key_ids: Collection[str]) -> list[str]:
    MCP_GRANT_KEYS.where(tx, grant_id=grant_id).delete()
    for key in _own_keys(tx, actor):
        if key.id in key_ids:
            MCP_GRANT_KEYS.insert(tx, key_id=key.id, grant_id=grant_id, owner=key.owner)
    return _allowed(tx, grant_id)
