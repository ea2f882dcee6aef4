"""A workspace's users, their roles, passwords, access tokens and sign-in links."""

import re
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from callwall.admin.actor import ROLES, Actor, Role
from callwall.admin.errors import Conflict, Forbidden, Invalid, NotFound
from callwall.admin.identity import credentials
from callwall.admin.identity.passwords import hash_password, try_password
from callwall.admin.names import checked_name, folded
from callwall.shared_state.mcp_grants import forget_grants
from callwall.store import Store, new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import AGENT_KEYS, CREDENTIALS, DEVICE_INVITES, USERS, other_than

MAX_USER_NAME = 254  # an e-mail address


class User(Struct, frozen=True):
    id: str
    name: str
    role: Role
    has_password: bool
    slack_id: str | None
    created_at: datetime


class AccessToken(Struct, frozen=True):
    id: str
    name: str
    hint: str  # the last characters of the secret
    created_at: datetime


def has_users(store: Store) -> bool:
    with store.read() as tx:
        return USERS.where(tx).exists()


def list_users(actor: Actor) -> list[User]:
    """List the workspace's users."""
    with actor.reading("admin") as tx:
        return USERS.where(tx, workspace=actor.workspace).find(User)


def get_user(actor: Actor, user: str) -> User:
    """By id or name."""
    with actor.reading(_role_to_manage(actor, user)) as tx:
        return _find(tx, actor, user)


def checked_user_name(name: str, field: str = "name") -> str:
    name = checked_name(name, field, MAX_USER_NAME)
    if ":" in name:
        raise Invalid(f"`{field}` must not hold a colon, which in the log marks an author who is no user", field)
    return name


def add_user(actor: Actor, name: str, role: str, password: str | None = None) -> User:
    actor.require("admin")
    name, user_id = checked_user_name(name), new_id("usr")
    password_hash = None if password is None else hash_password(password)
    with actor.changing("admin", "user.add", {"user": name, "role": _checked_role(role)}) as tx:
        if USERS.where(tx, workspace=actor.workspace, folded_name=folded(name)).exists():
            raise Conflict(f"there is already a user `{name}`", code="name_taken")
        USERS.insert(
            tx,
            id=user_id,
            workspace=actor.workspace,
            name=name,
            folded_name=folded(name),
            role=role,
            password_hash=password_hash,
            created_at=now(),
        )
        return _find(tx, actor, user_id)


def set_role(actor: Actor, user_id: str, role: str) -> User:
    details: dict[str, Any] = {"role": role}
    with actor.changing("admin", "user.role", details) as tx:
        user = _find(tx, actor, user_id)
        changed = structs.replace(user, role=_checked_role(role))
        if role != "admin":
            _keep_an_admin(tx, actor, user)
        details |= {"user": user.name, "was": user.role}
        USERS.where(tx, id=user.id).update(role=role)
    return changed


def set_slack_id(actor: Actor, user_id: str, slack_id: str | None) -> User:
    """Says whose clicks in Slack are this user's."""
    details: dict[str, Any] = {}
    with actor.changing("admin", "user.slack", details) as tx:
        user, slack_id = _find(tx, actor, user_id), (slack_id or "").strip().upper() or None
        if slack_id and not re.fullmatch(r"[UW][A-Z0-9]{2,30}", slack_id):
            raise Invalid("a Slack member ID looks like U012AB3CD: see `Copy member ID` in their profile", "slack_id")
        others = USERS.where(tx, workspace=actor.workspace, slack_id=slack_id or "", id=other_than(user.id))
        if other := others.scalar("name"):
            raise Conflict(f"that Slack member ID belongs to `{other}`", code="name_taken")
        details |= {"user": user.name, "slack_id": slack_id}
        USERS.where(tx, id=user.id).update(slack_id=slack_id)
        return _find(tx, actor, user.id)


def acting_as(actor: Actor, user: str) -> Actor:
    """For the command line, which could as well make that user a token."""
    actor.require_operator("acting as another user")
    found = get_user(actor, user)
    return structs.replace(actor, name=found.name, role=found.role, user_id=found.id)


def remove_user(actor: Actor, user_id: str) -> None:
    """Remove a user, with their tokens, sessions and invitations, and revoke the agent keys that they own."""
    details: dict[str, Any] = {}
    with actor.changing("admin", "user.remove", details) as tx:
        user = _find(tx, actor, user_id)
        _keep_an_admin(tx, actor, user)
        details["user"] = user.name
        for key_id, owner in AGENT_KEYS.where(tx, workspace=actor.workspace, revoked_at=None).tuples("id", "owner"):
            if owner and folded(owner) == folded(user.name):  # a laptop's person is a name as someone typed it
                details.setdefault("revoked_keys", []).append(key_id)
                AGENT_KEYS.where(tx, id=key_id).update(revoked_at=now())
        for digest, person in DEVICE_INVITES.where(tx, workspace=actor.workspace).tuples("digest", "person"):
            if folded(person) == folded(user.name):
                DEVICE_INVITES.where(tx, digest=digest).delete()
        CREDENTIALS.where(tx, user_id=user.id).delete()
        USERS.where(tx, id=user.id).delete()
        forget_grants(tx, actor.workspace, user_id=user.id)


def set_password(actor: Actor, password: str, current: str | None = None) -> str:
    """Sets the actor's own, ends their sessions and returns a new one. A sign-in link replaces a forgotten one."""
    if actor.user_id is None:
        raise Forbidden("only a user has a password")
    password_hash = hash_password(password)
    with actor.reading("member") as tx:
        stored = USERS.where(tx, id=actor.user_id).scalar("password_hash")
    must_know_it = stored and actor.proof != "link"
    if must_know_it and not try_password(actor.store, actor.user_id, actor.user_id, current or "", stored):
        raise Invalid("the current password is wrong", "current")
    with actor.changing("member", "user.password", {"user": actor.name}) as tx:
        USERS.where(tx, id=actor.user_id).update(password_hash=password_hash)
        CREDENTIALS.where(tx, user_id=actor.user_id, kind=other_than("token")).delete()
        return credentials.issue(tx, actor.user_id, "session", "password")[1]


def new_link(actor: Actor, user_id: str) -> str:
    """The token of a link that signs the user in once. Their earlier links stop working."""
    details: dict[str, Any] = {}
    with actor.changing("admin", "user.link", details) as tx:
        user = _find(tx, actor, user_id)
        details["user"] = user.name
        CREDENTIALS.where(tx, user_id=user.id, kind="link").delete()
        return credentials.issue(tx, user.id, "link")[1]


def list_tokens(actor: Actor, user_id: str) -> list[AccessToken]:
    """List your access tokens, or as an admin anyone's."""
    with actor.reading(_role_to_manage(actor, user_id)) as tx:
        return CREDENTIALS.where(tx, user_id=_find(tx, actor, user_id).id, kind="token").find(AccessToken)


def new_token(actor: Actor, user_id: str, name: str = "") -> tuple[AccessToken, str]:
    """The token's record and its secret, which cannot be read again."""
    details: dict[str, Any] = {}
    with actor.changing(_role_to_manage(actor, user_id), "token.add", details) as tx:
        user = _find(tx, actor, user_id)
        token_id, secret = credentials.issue(tx, user.id, "token", name and checked_name(name))
        details |= {"user": user.name, "id": token_id}
        return CREDENTIALS.where(tx, id=token_id).find(AccessToken)[0], secret


def revoke_token(actor: Actor, user_id: str, token_id: str) -> None:
    """Revoke an access token of yours, or as an admin anyone's."""
    details: dict[str, Any] = {"id": token_id}
    with actor.changing(_role_to_manage(actor, user_id), "token.revoke", details) as tx:
        user = _find(tx, actor, user_id)
        details["user"] = user.name
        if not CREDENTIALS.where(tx, id=token_id, user_id=user.id, kind="token").delete():
            raise NotFound(f"`{user.name}` has no access token `{token_id}`")


def _role_to_manage(actor: Actor, user_id: str) -> Role:
    return "member" if user_id == actor.user_id else "admin"


def _checked_role(role: str) -> Role:
    if role not in ROLES:
        raise Invalid(f"`role` must be one of {', '.join(ROLES)}", "role")
    return role


def _keep_an_admin(tx: Transaction, actor: Actor, leaving: User) -> None:
    """The command line is exempt: it can always make another."""
    admins = USERS.where(tx, workspace=actor.workspace, role="admin").tuples("id")
    if admins == [(leaving.id,)] and actor.proof != "local":
        raise Conflict(f"`{leaving.name}` is the only admin; make another one first", code="last_admin")


def _find(tx: Transaction, actor: Actor, user: str) -> User:
    found = USERS.where(tx, workspace=actor.workspace, id=user).get(User)
    found = found or USERS.where(tx, workspace=actor.workspace, folded_name=folded(user)).get(User)
    if found is None:
        raise NotFound(f"there is no user `{user}`")
    return found
