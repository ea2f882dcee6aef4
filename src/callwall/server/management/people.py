"""Routes for users, their credentials and workspaces."""

from typing import Any

from litestar import Response
from msgspec import UNSET, Struct, UnsetType, structs

from callwall.admin import workspaces
from callwall.admin.actor import Actor, Role
from callwall.admin.identity import sign_in, users
from callwall.admin.identity.users import AccessToken, User
from callwall.server.management.browser import set_session
from callwall.server.management.routing import Body, JsonResponse, api, expose
from callwall.server.management.site import Site


class Me(Struct):
    id: str | None
    name: str
    role: Role
    workspace_id: str
    workspace: str


class UserBody(Body):
    name: str
    role: Role
    password: str | None = None


class UserChange(Body):
    role: Role | UnsetType = UNSET
    slack_id: str | UnsetType | None = UNSET


class PasswordBody(Body):
    password: str
    current: str | None = None


class TokenBody(Body):
    name: str = ""


class NewToken(AccessToken, frozen=True):
    token: str


class WorkspaceBody(Body):
    name: str
    admin: str = "admin"


class NameBody(Body):
    name: str


class NewWorkspace(Struct):
    id: str
    name: str
    admin: str
    token: str
    sign_in_url: str


list_users = expose("GET", "/users", "admin", users.list_users)
remove_user = expose("DELETE", "/users/{user_id:str}", "admin", users.remove_user)
list_tokens = expose("GET", "/users/{user_id:str}/tokens", "member", users.list_tokens)
revoke_token = expose("DELETE", "/users/{user_id:str}/tokens/{token_id:str}", "member", users.revoke_token)
remove_workspace = expose("DELETE", "/workspaces/{workspace_id:str}", "admin", workspaces.remove_workspace)
list_workspaces = expose("GET", "/workspaces", "admin", workspaces.list_workspaces)


@api("GET", "/me", "member")
def who_am_i(actor: Actor) -> Me:
    """Say whose credential this is."""
    return Me(actor.user_id, actor.name, actor.role, actor.workspace, actor.workspace_name)


@api("PUT", "/me/password", "member", status=204)
def set_password(actor: Actor, site: Site, data: PasswordBody) -> Response[None]:
    """Set your own password, and end your other sessions."""
    session = users.set_password(actor, data.password, data.current)
    response: Response[Any] = JsonResponse(None)
    if actor.proof != "token":
        set_session(response, site, session)
    return response


@api("POST", "/users", "admin", status=201)
def add_user(actor: Actor, data: UserBody) -> User:
    """Add a user. Without a password they sign in by link or through OIDC."""
    return users.add_user(actor, data.name, data.role, data.password)


@api("PUT", "/users/{user_id:str}", "admin")
def set_role(actor: Actor, user_id: str, data: UserChange) -> User:
    """Change a user's role, or their member ID in Slack."""
    if data.slack_id is not UNSET:
        users.set_slack_id(actor, user_id, data.slack_id)
    return users.get_user(actor, user_id) if data.role is UNSET else users.set_role(actor, user_id, data.role)


@api("POST", "/users/{user_id:str}/link", "admin", status=201)
def new_link(actor: Actor, site: Site, user_id: str) -> dict[str, str]:
    """Make a link that signs the user in once."""
    return {"url": sign_in.link_url(site.url, users.new_link(actor, user_id))}


@api("POST", "/users/{user_id:str}/tokens", "member", status=201)
def new_token(actor: Actor, user_id: str, data: TokenBody | None = None) -> NewToken:
    """Make an access token for yourself, or as an admin for anyone. Only this answer holds the secret."""
    token, secret = users.new_token(actor, user_id, data.name if data else "")
    return NewToken(**structs.asdict(token), token=secret)


@api("POST", "/workspaces", "admin", status=201)
def create_workspace(actor: Actor, site: Site, data: WorkspaceBody) -> NewWorkspace:
    """Create a workspace and its first admin. Only an admin of `default` may."""
    admin = workspaces.create_workspace(actor, data.name, data.admin)
    _, token = users.new_token(admin, admin.name)
    link = sign_in.link_url(site.url, users.new_link(admin, admin.name))
    return NewWorkspace(admin.workspace, admin.workspace_name, admin.name, token, link)


@api("PUT", "/workspaces/{workspace_id:str}", "admin", status=204)
def rename_workspace(actor: Actor, workspace_id: str, data: NameBody) -> None:
    """Rename a workspace. Only an admin of `default` may."""
    workspaces.rename_workspace(actor, workspace_id, data.name)
