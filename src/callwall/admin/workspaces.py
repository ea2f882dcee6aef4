"""Workspaces. They share nothing, users included; only the operator knows of more than one."""

from datetime import datetime

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict
from callwall.admin.identity.users import add_user, checked_user_name
from callwall.admin.names import checked_name
from callwall.engine.call import moment_of


class Workspace(Struct, frozen=True):
    id: str
    name: str
    created_at: datetime


def list_workspaces(actor: Actor) -> list[Workspace]:
    with actor.reading("admin") as tx:
        rows = tx.all("SELECT id, name, created_at FROM workspaces ORDER BY created_at, id")
    return [
        Workspace(workspace, name, moment_of(at))
        for workspace, name, at in rows
        if actor.is_operator or workspace == actor.workspace
    ]


def create_workspace(actor: Actor, name: str, admin_name: str) -> Actor:
    """Returns the workspace's first admin, in whose name a link or a token can then be made."""
    actor.require_operator("making a workspace")
    name, admin_name = checked_name(name), checked_user_name(admin_name, "admin")
    if any(name in (known.id, known.name) for known in list_workspaces(actor)):
        raise Conflict(f"there is already a workspace `{name}`", code="name_taken")
    founder = structs.replace(actor, workspace=actor.store.add_workspace(name, actor.name), workspace_name=name)
    admin = add_user(founder, admin_name, "admin")
    return structs.replace(founder, name=admin.name, user_id=admin.id, proof="token")
