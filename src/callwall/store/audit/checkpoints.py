"""Sealed notes of where a chain ended, kept outside the database, so that a cut tail shows."""

import os
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from callwall.engine.call import microseconds
from callwall.ids import now
from callwall.store.db.database import StoreError, Transaction
from callwall.store.home import write_durably
from callwall.store.keyring import Secret
from callwall.store.log.events import rfc3339
from callwall.store.store import Store
from callwall.store.tables import EVENTS

_SUFFIX = ".jsonl"


class Checkpoint(Struct, frozen=True):
    workspace: str
    seq: int
    seal: str  # of the event at `seq`
    at: str
    secret_id: str
    signature: str = ""

    def expected_signature(self, secret: Secret) -> str:
        return secret.seal(f"checkpoint\n{self.workspace}\n{self.seq}\n{self.seal}\n{self.at}".encode())


def checkpoint_file(store: Store, workspace: str) -> str:
    return os.path.join(store.checkpoints, workspace + _SUFFIX)


def read_checkpoints(path: str) -> list[Checkpoint]:
    """One checkpoint a line, as `audit checkpoint` prints it or as a webhook received it."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = [(number, line) for number, line in enumerate(file, 1) if line.strip()]
    checkpoints = []
    for number, line in lines:
        try:
            fields = msgspec.json.decode(line, type=dict[str, Any])
            checkpoint = msgspec.convert(fields.get("data", fields), Checkpoint)
            # What carries or keeps it may spell the same time another way.
            moment = msgspec.convert(checkpoint.at, Annotated[datetime, Meta(tz=True)])
            checkpoints.append(structs.replace(checkpoint, at=rfc3339(microseconds(moment))))
        except msgspec.DecodeError as error:
            raise StoreError(f"{path}, line {number}, is no checkpoint in UTF-8 JSON: {error}") from None
    return checkpoints


def kept_checkpoints(store: Store, workspace: str) -> list[Checkpoint]:
    path = checkpoint_file(store, workspace)
    return read_checkpoints(path) if os.path.exists(path) else []


def checkpoint_files(directory: str) -> dict[str, str]:
    """By workspace."""
    names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
    return {name.removesuffix(_SUFFIX): os.path.join(directory, name) for name in names if name.endswith(_SUFFIX)}


def last_checkpoint(store: Store, workspace: str) -> Checkpoint | None:
    kept = kept_checkpoints(store, workspace)
    return kept[-1] if kept else None


def write_checkpoint(store: Store, tx: Transaction, workspace: str) -> Checkpoint:
    """Call it before adding any event in this transaction: only what is committed may be vouched for.

    The chain ties each event to all before it, so an earlier checkpoint that still holds is replaced.
    One that no longer holds is evidence, and stays.
    """
    chain, at = store.chain(tx, workspace), now()
    unsigned = Checkpoint(workspace, chain.seq, chain.seal, rfc3339(at), chain.secret.id)
    checkpoint = structs.replace(unsigned, signature=unsigned.expected_signature(chain.secret))
    evidence = [kept for kept in kept_checkpoints(store, workspace) if not still_holds(tx, kept)]
    store.database.sync()  # or a power cut could take the last event and leave its checkpoint
    os.makedirs(store.checkpoints, mode=0o700, exist_ok=True)
    text = msgspec.json.Encoder().encode_lines([*evidence, checkpoint]).decode()
    write_durably(checkpoint_file(store, workspace), text, replace=True)
    tx.run("UPDATE workspaces SET checkpoint_at = ? WHERE id = ?", (at, workspace))
    return checkpoint


def still_holds(tx: Transaction, checkpoint: Checkpoint) -> bool:
    """Whether its event is in the log, or lies before the log's start, for which an anchor must then answer."""
    row = tx.one(
        "SELECT seq, seal FROM events WHERE workspace = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
        (checkpoint.workspace, checkpoint.seq),
    )
    if row:
        return row == (checkpoint.seq, checkpoint.seal)
    return not checkpoint.seq or EVENTS.where(tx, workspace=checkpoint.workspace).exists()
