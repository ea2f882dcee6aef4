"""The ways into a session. Each returns the session's secret, or raises NotSignedIn. Each is logged."""

from callwall.admin.actor import Actor, Proof
from callwall.admin.errors import NotSignedIn
from callwall.admin.identity import credentials
from callwall.admin.identity.passwords import try_password
from callwall.admin.names import folded
from callwall.store import DEFAULT_WORKSPACE, Store
from callwall.store.db.database import Row, Transaction, storable
from callwall.store.tables import USERS, WORKSPACES
from callwall.store.tables.identity import bind_subject


def with_password(store: Store, name: str, password: str, address: str, workspace: str | None = None) -> str:
    user_id, stored = _find_user(store, workspace, name) or (None, None)
    account = user_id or f"{workspace or DEFAULT_WORKSPACE}/{folded(name)}"
    right = try_password(store, account, address, password, stored)
    # The limit on attempts bounds these events. An unknown name gets none: it is often a mistyped password.
    with store.write() as tx:
        if user_id and right:
            return _open_session(store, tx, user_id, "password", address)
        if user_id:
            _record(store, tx, user_id, "user.wrong_password", address=address)
    raise NotSignedIn("the name or the password is wrong")


def has_several_workspaces(store: Store) -> bool:
    with store.read() as tx:
        return WORKSPACES.where(tx, removed_at=None).total() > 1


def link_url(base_url: str, token: str) -> str:
    return f"{base_url.rstrip('/')}/sign-in/link?token={token}"


def link_holder(store: Store, token: str) -> Actor:
    """Whom the link would sign in. It stays unspent."""
    return credentials.holder(store, "link", token)


def with_link(store: Store, token: str, address: str = "") -> str:
    user_id = link_holder(store, token).user_id
    with store.write() as tx:
        session = user_id and _open_session(store, tx, user_id, "link", address)
        if not session or not credentials.withdraw(tx, token):
            raise credentials.unknown("link")
        return session


def with_identity(store: Store, name: str, subject: str, workspace: str | None = None, address: str = "") -> str:
    """For a name that an identity provider vouches for. The first subject to use a name keeps it."""
    user = _find_user(store, workspace, name)
    if user is None:
        raise NotSignedIn(f"no user is named `{name}`; an admin must add one first")
    with store.write() as tx:
        session = _open_session(store, tx, user[0], "oidc", address)
        if not bind_subject(tx, user[0], subject):
            raise NotSignedIn(f"the user `{name}` belongs to another account of the identity provider")
        return session


def sign_out(store: Store, session: str) -> None:
    with store.write() as tx:
        credentials.withdraw(tx, session)


def _find_user(store: Store, workspace: str | None, name: str) -> Row | None:
    with store.read() as tx:
        ids: dict[str, str] = dict(WORKSPACES.where(tx).tuples("name", "id"))
        wanted = (workspace or "").strip() or DEFAULT_WORKSPACE
        found = ids.get(wanted) or next((ids[each] for each in ids if folded(each) == folded(wanted)), None)
        users = USERS.where(tx, workspace=found, folded_name=storable(folded(name))).tuples("id", "password_hash")
    return users[0] if users else None


def _open_session(store: Store, tx: Transaction, user_id: str, proof: Proof, address: str) -> str:
    """Comes first in its transaction, so that the workspace is locked before the user's rows, as in any change."""
    _record(store, tx, user_id, "user.sign_in", proof=proof, address=address)
    return credentials.issue(tx, user_id, "session", proof)[1]


def _record(store: Store, tx: Transaction, user_id: str, action: str, **details: str) -> None:
    users = USERS.where(tx, id=user_id).tuples("workspace", "name")
    if not users:
        raise NotSignedIn("this user has been removed")
    ((workspace, name),) = users
    store.record(store.chain(tx, workspace), name, action, details)
