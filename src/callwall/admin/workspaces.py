"""Workspaces. They share nothing, users included; only the operator knows of more than one."""

from datetime import datetime

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, NotFound
from callwall.admin.identity.users import add_user, checked_user_name
from callwall.admin.names import checked_name, folded
from callwall.shared_state.mcp_grants import forget_grants
from callwall.store import DEFAULT_WORKSPACE, now
from callwall.store.tables import AGENT_KEYS, CREDENTIALS, MCP_SERVERS, TARGETS, UPSTREAMS, USERS, VAULT, WORKSPACES


class Workspace(Struct, frozen=True):
    id: str
    name: str
    created_at: datetime


def list_workspaces(actor: Actor) -> list[Workspace]:
    """List your workspace; for an admin of `default`, all of them."""
    with actor.reading("admin") as tx:
        every = WORKSPACES.where(tx, removed_at=None).find(Workspace)
    return [workspace for workspace in every if actor.is_operator or workspace.id == actor.workspace]


def create_workspace(actor: Actor, name: str, admin_name: str) -> Actor:
    """Returns the workspace's first admin, in whose name a link or a token can then be made."""
    actor.require_operator("making a workspace")
    name, admin_name = _free_name(actor, name), checked_user_name(admin_name, "admin")
    founder = structs.replace(actor, workspace=actor.store.add_workspace(name, actor.name), workspace_name=name)
    admin = add_user(founder, admin_name, "admin")
    return structs.replace(founder, name=admin.name, user_id=admin.id, proof="token")


def rename_workspace(actor: Actor, workspace_id: str, name: str) -> None:
    """Rename a workspace. Its people sign in with the new name."""
    inside = _entered(actor, workspace_id)
    name = _free_name(actor, name, inside.workspace)
    with inside.changing("admin", "workspace.rename", {"name": name, "was": inside.workspace_name}) as tx:
        WORKSPACES.where(tx, id=inside.workspace).update(name=name)


def remove_workspace(actor: Actor, workspace_id: str) -> None:
    """Remove a workspace: its people, keys and credentials. Its log stays, under its id."""
    inside = _entered(actor, workspace_id)
    workspace = inside.workspace
    with inside.changing("admin", "workspace.remove", {"name": inside.workspace_name}) as tx:
        for (user_id,) in USERS.where(tx, workspace=workspace).tuples("id"):
            CREDENTIALS.where(tx, user_id=user_id).delete()
        forget_grants(tx, workspace)
        for table in (USERS, TARGETS, UPSTREAMS, MCP_SERVERS, VAULT):
            table.where(tx, workspace=workspace).delete()
        AGENT_KEYS.where(tx, workspace=workspace, revoked_at=None).update(revoked_at=now())
        WORKSPACES.where(tx, id=workspace).update(name=workspace, removed_at=now(), callback_secret_encrypted=None)


def _entered(actor: Actor, workspace_id: str) -> Actor:
    actor.require_operator("managing workspaces")
    found = next((each for each in list_workspaces(actor) if workspace_id in (each.id, each.name)), None)
    if found is None:
        raise NotFound(f"there is no workspace `{workspace_id}`")
    if found.id == DEFAULT_WORKSPACE:
        raise Conflict(f"the workspace `{DEFAULT_WORKSPACE}` operates the server, so it stays as it is")
    return structs.replace(actor, workspace=found.id, workspace_name=found.name)


def _free_name(actor: Actor, name: str, own_id: str = "") -> str:
    name = checked_name(name)
    if any(folded(name) in (known.id, folded(known.name)) for known in list_workspaces(actor) if known.id != own_id):
        raise Conflict(f"there is already a workspace `{name}`", code="name_taken")
    return name
