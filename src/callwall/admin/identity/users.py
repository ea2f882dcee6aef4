"""A workspace's users, their roles, passwords, access tokens and sign-in links."""

from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from callwall.admin.actor import ROLES, Actor, Role
from callwall.admin.errors import Conflict, Forbidden, Invalid, NotFound
from callwall.admin.identity import credentials
from callwall.admin.identity.passwords import hash_password, try_password
from callwall.admin.names import checked_name, folded
from callwall.engine.call import moment_of
from callwall.store import Store, new_id, now
from callwall.store.db.database import Row, Transaction

MAX_USER_NAME = 254  # an e-mail address
_USERS = "SELECT id, name, role, password_hash IS NOT NULL, created_at FROM users WHERE workspace = ?"


class User(Struct, frozen=True):
    id: str
    name: str
    role: Role
    has_password: bool
    created_at: datetime


class AccessToken(Struct, frozen=True):
    id: str
    name: str
    hint: str  # the last characters of the secret
    created_at: datetime


def has_users(store: Store) -> bool:
    with store.read() as tx:
        return tx.one("SELECT 1 FROM users LIMIT 1") is not None


def list_users(actor: Actor) -> list[User]:
    with actor.reading("admin") as tx:
        return [_user_of(row) for row in tx.all(f"{_USERS} ORDER BY folded_name", (actor.workspace,))]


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
        if tx.one(f"{_USERS} AND folded_name = ?", (actor.workspace, folded(name))):
            raise Conflict(f"there is already a user `{name}`", code="name_taken")
        tx.insert(
            "users",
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
        tx.run("UPDATE users SET role = ? WHERE id = ?", (role, user.id))
    return changed


def remove_user(actor: Actor, user_id: str) -> None:
    details: dict[str, Any] = {}
    with actor.changing("admin", "user.remove", details) as tx:
        user = _find(tx, actor, user_id)
        _keep_an_admin(tx, actor, user)
        details["user"] = user.name
        tx.run("DELETE FROM credentials WHERE user_id = ?", (user.id,))
        tx.run("DELETE FROM users WHERE id = ?", (user.id,))


def set_password(actor: Actor, password: str, current: str | None = None) -> str:
    """Sets the actor's own, ends their sessions and returns a new one. A sign-in link replaces a forgotten one."""
    if actor.user_id is None:
        raise Forbidden("only a user has a password")
    password_hash = hash_password(password)
    with actor.reading("member") as tx:
        stored = tx.value("SELECT password_hash FROM users WHERE id = ?", (actor.user_id,))
    must_know_it = stored and actor.proof != "link"
    if must_know_it and not try_password(actor.store, actor.user_id, actor.user_id, current or "", stored):
        raise Invalid("the current password is wrong", "current")
    with actor.changing("member", "user.password", {"user": actor.name}) as tx:
        tx.run("UPDATE users SET password_hash = ? WHERE id = ?", (password_hash, actor.user_id))
        tx.run("DELETE FROM credentials WHERE user_id = ? AND kind <> 'token'", (actor.user_id,))
        return credentials.issue(tx, actor.user_id, "session", "password")[1]


def new_link(actor: Actor, user_id: str) -> str:
    """The token of a link that signs the user in once. Their earlier links stop working."""
    details: dict[str, Any] = {}
    with actor.changing("admin", "user.link", details) as tx:
        user = _find(tx, actor, user_id)
        details["user"] = user.name
        tx.run("DELETE FROM credentials WHERE user_id = ? AND kind = 'link'", (user.id,))
        return credentials.issue(tx, user.id, "link")[1]


def list_tokens(actor: Actor, user_id: str) -> list[AccessToken]:
    with actor.reading(_role_to_manage(actor, user_id)) as tx:
        return _tokens(tx, _find(tx, actor, user_id))


def new_token(actor: Actor, user_id: str, name: str = "") -> tuple[AccessToken, str]:
    """The token's record and its secret, which cannot be read again."""
    details: dict[str, Any] = {}
    with actor.changing(_role_to_manage(actor, user_id), "token.add", details) as tx:
        user = _find(tx, actor, user_id)
        token_id, secret = credentials.issue(tx, user.id, "token", name and checked_name(name))
        details |= {"user": user.name, "id": token_id}
        return next(token for token in _tokens(tx, user) if token.id == token_id), secret


def revoke_token(actor: Actor, user_id: str, token_id: str) -> None:
    details: dict[str, Any] = {"id": token_id}
    with actor.changing(_role_to_manage(actor, user_id), "token.revoke", details) as tx:
        user = _find(tx, actor, user_id)
        details["user"] = user.name
        if not tx.run("DELETE FROM credentials WHERE id = ? AND user_id = ? AND kind = 'token'", (token_id, user.id)):
            raise NotFound(f"`{user.name}` has no access token `{token_id}`")


def _role_to_manage(actor: Actor, user_id: str) -> Role:
    return "member" if user_id == actor.user_id else "admin"


def _checked_role(role: str) -> Role:
    if role not in ROLES:
        raise Invalid(f"`role` must be one of {', '.join(ROLES)}", "role")
    return role


def _keep_an_admin(tx: Transaction, actor: Actor, leaving: User) -> None:
    """The command line is exempt: it can always make another."""
    admins = tx.all("SELECT id FROM users WHERE workspace = ? AND role = 'admin'", (actor.workspace,))
    if admins == [(leaving.id,)] and actor.proof != "local":
        raise Conflict(f"`{leaving.name}` is the only admin; make another one first", code="last_admin")


def _find(tx: Transaction, actor: Actor, user: str) -> User:
    row = tx.one(f"{_USERS} AND id = ?", (actor.workspace, user))
    row = row or tx.one(f"{_USERS} AND folded_name = ?", (actor.workspace, folded(user)))
    if row is None:
        raise NotFound(f"there is no user `{user}`")
    return _user_of(row)


def _user_of(row: Row) -> User:
    user_id, name, role, has_password, created_at = row
    return User(user_id, name, role, bool(has_password), moment_of(created_at))


def _tokens(tx: Transaction, user: User) -> list[AccessToken]:
    rows = tx.all(
        "SELECT id, name, hint, created_at FROM credentials WHERE user_id = ? AND kind = 'token' ORDER BY created_at",
        (user.id,),
    )
    return [AccessToken(token_id, name, hint, moment_of(at)) for token_id, name, hint, at in rows]
