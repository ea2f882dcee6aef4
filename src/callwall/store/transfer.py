"""Copies a whole store, table by table and byte for byte, so that its chains stay intact."""

import os
import shutil
from collections.abc import Callable

from callwall.errors import UserError
from callwall.store.audit.checkpoints import checkpoint_directory
from callwall.store.db.database import BULK_LOCK_TIMEOUT_SECONDS, Database, StoreError, Transaction
from callwall.store.db.schema import apply_migrations
from callwall.store.keyring import Keyring
from callwall.store.opening import connect_postgres, sqlite_in
from callwall.store.store import Store

Advance = Callable[[int], None]  # told how many rows are done

# Whatever still writes to the old file would fork the chain, and could use an approval a second time.
_RETIRE = (
    "CREATE TRIGGER moved BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT,"
    " 'it has moved to PostgreSQL: set CALLWALL_DATABASE_URL and CALLWALL_SECRET'); END"
)


def move_to_postgres(store: Store, url: str, advance: Advance) -> tuple[Store, int]:
    """No call goes ahead on the old store from the moment the copy starts. If it fails, nothing has changed."""
    if not store.database.embedded:
        raise UserError("this store is already in PostgreSQL: unset CALLWALL_DATABASE_URL to move the SQLite one")
    target = connect_postgres(url)
    with store.write() as source:
        if source.one("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name = 'moved'"):
            raise UserError(f"{store.database.location} has already been moved")
        source.run(_RETIRE)
        rows = _copy(source, target, advance)
    return Store(target, store.keyring, store.home), rows


def back_up(store: Store, directory: str, advance: Advance) -> int:
    """The directory becomes a home of its own, with a SQLite copy of the store as it is at one moment."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    if os.listdir(directory):
        raise UserError(f"{directory} is not empty")
    os.chmod(directory, 0o700)
    # Copied first, so that none is newer than the events.
    if os.path.isdir(checkpoint_directory(store)):
        drafts = shutil.ignore_patterns("*.jsonl.*")
        shutil.copytree(checkpoint_directory(store), os.path.join(directory, "checkpoints"), ignore=drafts)
    target = sqlite_in(os.path.abspath(directory))
    with store.read() as source:
        rows = _copy(source, target, advance)
    target.close()
    if not store.keyring.from_environment:
        Keyring(directory).save(store.keyring.texts(), replace=False)
    return rows


def _copy(source: Transaction, database: Database, advance: Advance) -> int:
    done = 0
    with database.write(BULK_LOCK_TIMEOUT_SECONDS) as target:
        if "migrations" not in (found := target.tables()) and (taken := set(found) & set(source.tables())):
            raise UserError(f"{database.location} already has a table `{min(taken)}`: use an empty database")
        apply_migrations(target)
        if target.one("SELECT 1 FROM events LIMIT 1"):
            raise UserError(f"{database.location} already holds a store with events")
        # The target may hold other programs' tables, and the source those that an operator has added.
        for table in sorted(set(source.tables()) & set(target.tables())):
            columns = source.columns(table)
            target.run(f"DELETE FROM {table}")
            copied = 0
            for rows in source.pages(f"SELECT * FROM {table}"):
                target.insert_rows(table, columns, rows)
                copied += len(rows)
                advance(done + copied)
            if target.value(f"SELECT count(*) FROM {table}") != copied:
                raise StoreError(f"another process is writing to {database.location}: stop it, and try again")
            done += copied
    return done
