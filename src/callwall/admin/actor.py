"""Who is acting, in which workspace, and with what rights."""

import getpass
from contextlib import AbstractContextManager
from typing import Any, Literal, get_args

from msgspec import Struct

from callwall.admin.errors import Forbidden
from callwall.store import DEFAULT_WORKSPACE, Store
from callwall.store.db.database import Transaction
from callwall.store.tables import WORKSPACES

Role = Literal["member", "auditor", "reviewer", "developer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
Proof = Literal["token", "password", "link", "oidc", "slack", "local"]
# The roles whose rights each one has. An auditor decides no hold, and a reviewer reads no log.
RIGHTS: dict[Role, tuple[Role, ...]] = {
    "member": ("member",),
    "auditor": ("member", "auditor"),
    "reviewer": ("member", "reviewer"),
    "developer": ("member", "auditor", "reviewer", "developer"),
    "admin": ROLES,
}


class Actor(Struct, frozen=True):
    store: Store
    workspace: str  # its id
    workspace_name: str
    name: str
    role: Role
    user_id: str | None = None  # None on the command line
    proof: Proof = "local"

    @property
    def person(self) -> str:
        """A user's name, or on the command line that of the account."""
        return self.name.removeprefix("cli:")

    def can(self, role: Role) -> bool:
        return role in RIGHTS[self.role]

    def require(self, role: Role) -> None:
        if not self.can(role):
            raise Forbidden(f"this needs the role `{role}`, and yours is `{self.role}`")

    @property
    def is_operator(self) -> bool:
        """Whether this actor may reach the server's own machine and network, and so every workspace."""
        return self.can("admin") and (self.workspace == DEFAULT_WORKSPACE or self.proof == "local")

    def require_operator(self, what: str) -> None:
        if not self.is_operator:
            raise Forbidden(f"{what} needs an admin of the workspace `{DEFAULT_WORKSPACE}`")

    def reading(self, role: Role) -> AbstractContextManager[Transaction]:
        self.require(role)
        return self.store.read()

    def changing(self, role: Role, action: str, details: dict[str, Any]) -> AbstractContextManager[Transaction]:
        """A write that is logged in this actor's name. `details` may be filled in inside the block."""
        self.require(role)
        return self.store.change(self.workspace, self.name, action, details)


def local_admin(store: Store, workspace: str | None = None) -> Actor:
    """Whoever can open the store is its admin."""
    found = store.find_workspace(workspace or DEFAULT_WORKSPACE)
    with store.read() as tx:
        name = WORKSPACES.where(tx, id=found).scalar("name")
    return Actor(store, found, name, f"cli:{_account()}", "admin")


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"
