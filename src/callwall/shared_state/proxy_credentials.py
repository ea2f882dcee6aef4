"""What the server's egress proxy has for a workspace: its stored credentials, and the seed of its CA."""

from msgspec import Struct, json

from callwall.shared_state import vault
from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.web.credentials import Credential, behind_placeholder

CA = "seed"


class StoredCredential(Struct, frozen=True):
    value: str
    placeholder: str
    places: list[str]  # each `[FIELD@]HOST[:PORT]`
    key_ids: list[str]  # the agent keys that may use it

    def __repr__(self) -> str:
        return f"<StoredCredential for {self.places}>"


def stored_credentials(store: Store, tx: Transaction, workspace: str) -> dict[str, StoredCredential]:
    secrets = vault.secrets_of(store, tx, workspace, vault.PROXY)
    return {name: json.decode(secret, type=StoredCredential) for name, secret in secrets.items()}


def ca_seed(store: Store, tx: Transaction, workspace: str) -> bytes | None:
    return vault.secrets_of(store, tx, workspace, vault.PROXY_CA).get(CA)


def for_key(store: Store, workspace: str, key_id: str) -> tuple[bytes | None, list[tuple[str, Credential]]]:
    """The seed, and the credentials that this key may use, with their names."""
    with store.read() as tx:
        seed, stored = ca_seed(store, tx, workspace), stored_credentials(store, tx, workspace)
    return seed, [
        (name, behind_placeholder(name, place, each.value, each.placeholder))
        for name, each in stored.items()
        if key_id in each.key_ids
        for place in each.places
    ]
