"""A workspace's HMAC-SHA256 chain of events, extended under the lock of its head row."""

import msgspec
from msgspec.structs import astuple

from callwall.store.db.database import Row, StoreError, Transaction
from callwall.store.keyring import Keyring, Secret
from callwall.store.log.events import QUERY_COLUMNS, Event

FORMAT = 1
STORED_COLUMNS = (*QUERY_COLUMNS, "body", "arguments", "context", "inputs", "secret_id", "seal")

_QUERIED = len(QUERY_COLUMNS)
_encode = msgspec.json.Encoder(decimal_format="number").encode


def seal_of(secret: Secret, workspace: str, seq: int, previous: str, body: str) -> str:
    return secret.seal(f"{FORMAT}\n{secret.id}\n{workspace}\n{seq}\n{previous}\n{body}".encode())


def digest_of(secret: Secret, arguments: str, context: str, inputs: str) -> str:
    lengths = f"{len(arguments)} {len(context)}" if inputs else len(arguments)
    return secret.digest(f"{lengths}\n{arguments}{context}{inputs}".encode())


def event_id_of(workspace: str, seq: int, previous: str) -> str:
    """Follows from the seal before it, so that an event that is gone can still be named."""
    return f"evt_{previous[:12] or workspace[-12:]}_{seq}"


def seq_of(event_id: str) -> int | None:
    """An id spells its event's place, so the log needs no index of ids."""
    number = event_id.rpartition("_")[2]
    return int(number) if number.isascii() and number.isdigit() and len(number) < 19 else None


class Chain:
    def __init__(self, tx: Transaction, workspace: str, keyring: Keyring) -> None:
        head = tx.one(
            f"SELECT epoch, seq, seal, secret_id, checkpoint_at FROM workspaces WHERE id = ?{tx.for_update}",
            (workspace,),
        )
        if head is None:
            raise StoreError(f"there is no workspace `{workspace}`")
        self.tx = tx
        self.workspace = workspace
        self.epoch: int = head[0]
        self.seq: int = head[1]
        self.seal: str = head[2]
        self.secret = keyring.get(head[3])
        self.checkpoint_at: int = head[4]
        self._rows: list[Row] = []
        self.events: list[Event] = []

    def append(self, event: Event) -> None:
        """Gives the event its place, id and seal. It is written by `save`."""
        secret, arguments, context, inputs = self.secret, event.arguments, event.context, event.inputs
        event.workspace = self.workspace
        event.seq = self.seq = self.seq + 1
        event.event_id = event_id_of(self.workspace, self.seq, self.seal)
        event.digest = digest_of(secret, arguments, context, inputs) if arguments else ""
        event.arguments = event.context = event.inputs = event.seal = ""
        body = _encode(event).decode()
        event.arguments, event.context, event.inputs = arguments, context, inputs
        event.seal = self.seal = seal_of(secret, self.workspace, self.seq, self.seal, body)
        self.events.append(event)
        self._rows.append((*astuple(event)[:_QUERIED], body, arguments, context, inputs, secret.id, self.seal))

    def save(self) -> None:
        if self._rows:
            self.tx.insert_rows("events", STORED_COLUMNS, self._rows)
            self.tx.run(
                "UPDATE workspaces SET epoch = ?, seq = ?, seal = ?, secret_id = ? WHERE id = ?",
                (self.epoch, self.seq, self.seal, self.secret.id, self.workspace),
            )
            self._rows = []
