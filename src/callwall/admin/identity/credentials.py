"""Access tokens, sessions and sign-in links: random secrets that stand for a user. Only digests are kept."""

from typing import Literal

from callwall.admin.actor import Actor
from callwall.admin.errors import NotSignedIn
from callwall.ids import SECOND, USER_TOKEN, new_token, token_digest
from callwall.store import Store, new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import CREDENTIALS, at_most
from callwall.store.tables.identity import credential_holder

Kind = Literal["token", "session", "link"]

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 24 * 3600
_PREFIXES = {"token": USER_TOKEN, "session": "cws", "link": "cwl"}
_LIFETIMES = {"session": SESSION_SECONDS * SECOND, "link": LINK_SECONDS * SECOND}
_UNKNOWN = {
    "token": "the access token is not valid; `callwall user add` makes one (an agent key opens no management route)",
    "session": "the session has ended; sign in again",
    "link": "this sign-in link has been used or has expired; ask for a new one",
}


def issue(tx: Transaction, user_id: str, kind: Kind, name: str = "") -> tuple[str, str]:
    """The new credential's id and its secret."""
    credential_id, secret, at = new_id("tok"), new_token(_PREFIXES[kind]), now()
    CREDENTIALS.where(tx, user_id=user_id, expires_at=at_most(at)).delete()
    CREDENTIALS.insert(
        tx,
        id=credential_id,
        user_id=user_id,
        kind=kind,
        name=name,
        digest=token_digest(secret),
        hint=secret[-4:],
        created_at=at,
        expires_at=at + _LIFETIMES[kind] if kind in _LIFETIMES else None,
    )
    return credential_id, secret


def holder(store: Store, kind: Kind, secret: str) -> Actor:
    """Read afresh each time, so that a new role or a removal holds at once on every worker."""
    with store.read() as tx:
        row = credential_holder(tx, token_digest(secret), kind, now())
    if row is None:
        raise unknown(kind)
    return Actor(store, *row)


def withdraw(tx: Transaction, secret: str) -> bool:
    """True for exactly one of those who withdraw the same secret."""
    return CREDENTIALS.where(tx, digest=token_digest(secret)).delete() == 1


def unknown(kind: Kind) -> NotSignedIn:
    return NotSignedIn(_UNKNOWN[kind])
