"""The one store of the credentials that callwall presents to others. Each is encrypted, and rotation covers them all.

A record that has a credential reads it in its own query, as a derived column, so the two are always of one moment.
"""

from typing import Literal

from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.tables import VAULT

# A kind is also what its values are encrypted for, so none opens as another, and stored ones forbid a renaming.
Kind = Literal["provider credential", "mcp-connection", "mcp grant", "proxy credential", "proxy ca"]
PROVIDER: Kind = "provider credential"  # by the upstream's name
MCP_GRANT: Kind = "mcp grant"  # by the grant's id: one user's tokens for one server
MCP_SERVER: Kind = "mcp-connection"  # by the server's id: its address and its command may hold a secret too
PROXY: Kind = "proxy credential"  # by its variable's name
PROXY_CA: Kind = "proxy ca"


def keep(store: Store, tx: Transaction, workspace: str, kind: Kind, name: str, secret: str | bytes) -> None:
    key = {"workspace": workspace, "kind": kind, "name": name}
    VAULT.upsert(tx, key, secret_encrypted=store.encrypt(secret, kind))


def forget(tx: Transaction, workspace: str, kind: Kind, name: str) -> None:
    VAULT.where(tx, workspace=workspace, kind=kind, name=name).delete()


def secrets_of(store: Store, tx: Transaction, workspace: str, kind: Kind) -> dict[str, bytes]:
    """By name, in the clear."""
    rows = VAULT.where(tx, workspace=workspace, kind=kind).tuples("name", "secret_encrypted")
    return {name: store.decrypt(sealed, kind) for name, sealed in sorted(rows)}
