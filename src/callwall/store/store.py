"""An open store: its transactions, its keys, and the one way to change configuration."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from callwall.errors import UserError
from callwall.ids import DEFAULT_WORKSPACE, new_id, now
from callwall.store.db.database import Database, StoreError, Transaction
from callwall.store.home import checkpoints_of
from callwall.store.keyring import Keyring
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event
from callwall.store.log.redaction import loggable, loggable_name

_FOUNDED = "SELECT min(created_at) FROM secrets WHERE generation = 1"


class Store:
    def __init__(self, database: Database, keyring: Keyring, home: str) -> None:
        self.database = database
        self.keyring = keyring
        self.home = home
        self.checkpoints = checkpoints_of(home)  # a directory
        self.read = database.read
        self.write = database.write
        self.close = database.close
        with self.read() as tx:
            ids = [secret_id for (secret_id,) in tx.all("SELECT id FROM secrets ORDER BY generation")]
            self._founded = tx.value(_FOUNDED)
        if not ids:
            raise StoreError(f"the store {database.location} is damaged: its table `secrets` is empty")
        # Lookups are keyed by the first secret, so that a rotation loses no hold, spend or history.
        self._first = keyring.get(ids[0])
        self.current = keyring.get(ids[-1])

    def ping(self) -> None:
        """Raises StoreError unless a call could be logged now."""
        with self.write() as tx:
            tx.run("SAVEPOINT trial")
            self.record(self.chain(tx, DEFAULT_WORKSPACE), "", "ping", {})
            tx.run("ROLLBACK TO SAVEPOINT trial")
            # Only a commit that writes something finds a full disk.
            tx.run("INSERT INTO leases VALUES ('ping', 0) ON CONFLICT (name) DO UPDATE SET until = 1 - leases.until")

    def check_same(self, tx: Transaction) -> None:
        """For when something that was there is missing."""
        if tx.value(_FOUNDED) != self._founded:
            raise StoreError(
                f"the store {self.database.location} has been emptied or replaced since this process opened it"
            )

    def chain(self, tx: Transaction, workspace: str) -> Chain:
        """Locks the workspace until the transaction ends."""
        chain = Chain(tx, workspace, self.keyring)
        self.current = chain.secret
        return chain

    @contextmanager
    def change(self, workspace: str, author: str, action: str, details: dict[str, Any]) -> Iterator[Transaction]:
        """A write that is logged with its author, and that governs the next call on every worker and node."""
        with self.write() as tx:
            chain = self.chain(tx, workspace)
            yield tx
            chain.epoch += 1
            self.record(chain, author, action, details)

    def epoch(self, workspace: str) -> int:
        """Grows with each change of the workspace's configuration."""
        row = self.database.one("SELECT epoch FROM workspaces WHERE id = ?", (workspace,))
        return int(row[0]) if row else -1

    def workspaces(self) -> list[str]:
        with self.read() as tx:
            return [workspace for (workspace,) in tx.all("SELECT id FROM workspaces ORDER BY created_at, id")]

    def find_workspace(self, name: str) -> str:
        """The id of the workspace that has this id or name."""
        with self.read() as tx:
            found: str | None = tx.value("SELECT id FROM workspaces WHERE id = ? OR name = ?", (name, name))
        if found is None:
            raise UserError(f"there is no workspace `{name}`")
        return found

    def add_workspace(self, name: str, author: str) -> str:
        workspace = new_id("ws")
        with self.write() as tx:
            tx.lock_schema()  # so that no rotation passes this workspace by
            secret_id = tx.value("SELECT id FROM secrets ORDER BY generation DESC LIMIT 1")
            tx.insert("workspaces", id=workspace, name=name, created_at=now(), secret_id=secret_id)
            self.record(self.chain(tx, workspace), author, "workspace.create", {"name": name})
        return workspace

    def encrypt(self, data: str | bytes, purpose: str) -> str:
        return self.current.encrypt(data.encode() if isinstance(data, str) else data, purpose)

    def decrypt(self, token: str, purpose: str) -> bytes:
        return self.keyring.decrypt(token, purpose)

    def derive(self, purpose: str) -> bytes:
        """A key that is the same on every node, and after a rotation."""
        return self._first.derive(f"for {purpose}")

    def digest(self, purpose: str, data: bytes) -> str:
        """A keyed digest to look things up by."""
        return self._first.digest(b"%b\0%b" % (purpose.encode(), data))

    def digest_value(self, data: bytes) -> str:
        """Stands in the log for a value that was cut."""
        return self.digest("value", data)

    def record(self, chain: Chain, author: str, action: str, details: dict[str, Any]) -> None:
        """Logs what someone did. Whatever must govern the next call goes through `change`."""
        fit = loggable(details, self.digest_value)
        chain.append(Event(now(), "change", author=loggable_name(author), action=action, details=fit))
        chain.save()
