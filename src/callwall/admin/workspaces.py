"""Workspaces. They share nothing, users included; only the operator knows of more than one."""

from datetime import datetime

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict
from callwall.admin.identity.users import add_user, checked_user_name
from callwall.admin.names import checked_name
from callwall.store.tables import WORKSPACES


class Workspace(Struct, frozen=True):
    id: str
    name: str
    created_at: datetime


def list_workspaces(actor: Actor) -> list[Workspace]:
    """List your workspace; for an admin of `default`, all of them."""
    with actor.reading("admin") as tx:
        every = WORKSPACES.where(tx).find(Workspace)
    return [workspace for workspace in every if actor.is_operator or workspace.id == actor.workspace]


def create_workspace(actor: Actor, name: str, admin_name: str) -> Actor:
    """Returns the workspace's first admin, in whose name a link or a token can then be made."""
    actor.require_operator("making a workspace")
    name, admin_name = checked_name(name), checked_user_name(admin_name, "admin")
    if any(name in (known.id, known.name) for known in list_workspaces(actor)):
        raise Conflict(f"there is already a workspace `{name}`", code="name_taken")
    founder = structs.replace(actor, workspace=actor.store.add_workspace(name, actor.name), workspace_name=name)
    admin = add_user(founder, admin_name, "admin")
    return structs.replace(founder, name=admin.name, user_id=admin.id, proof="token")
