"""Puts a new secret into use. The old ones stay, since they alone can verify the events that they sealed."""

from callwall.errors import UserError
from callwall.ids import now
from callwall.store.audit.verify import ROTATE
from callwall.store.db.database import Transaction
from callwall.store.keyring import Secret, token_purpose
from callwall.store.store import Store


def rotate_secret(store: Store, author: str) -> str:
    """Returns the new secret's id."""
    with store.write() as tx:
        tx.lock_schema()
        used = [secret_id for (secret_id,) in tx.all("SELECT id FROM secrets")]
        store.keyring.generate(first=False)
        secret = store.keyring.newest()
        if secret.id in used:
            raise UserError("add the new secret to the end of CALLWALL_SECRET first, after a comma, on every node")
        tx.insert("secrets", generation=len(used) + 1, id=secret.id, created_at=now())
        for (workspace,) in tx.all("SELECT id FROM workspaces ORDER BY id"):
            chain = store.chain(tx, workspace)
            chain.secret = secret
            chain.epoch += 1
            store.record(chain, author, ROTATE, {"id": secret.id})
        for table in tx.tables():
            for column in tx.columns(table):
                if column.endswith("_encrypted"):
                    _encrypt_again(store, tx, table, column, secret)
    store.current = secret
    return secret.id


def _encrypt_again(store: Store, tx: Transaction, table: str, column: str, secret: Secret) -> None:
    for (token,) in tx.all(f"SELECT {column} FROM {table} WHERE {column} <> ''"):
        purpose = token_purpose(token)
        fresh = secret.encrypt(store.decrypt(token, purpose), purpose)
        tx.run(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", (fresh, token))
