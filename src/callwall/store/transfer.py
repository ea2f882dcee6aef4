"""Copies a whole store, table by table and byte for byte, so that its chains stay intact."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing

from callwall.errors import UserError
from callwall.ids import now
from callwall.store.db.database import BULK_LOCK_TIMEOUT_SECONDS, Database, Row, StoreError
from callwall.store.db.schema import apply_migrations
from callwall.store.keyring import Keyring
from callwall.store.opening import connect_postgres, sqlite_in
from callwall.store.store import Store
from callwall.store.tables import HOLDS, above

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
        if is_retired(store.database):
            raise UserError(f"{store.database.location} has already been moved")
        source.run(_RETIRE)
        rows = _copy(store.database, target, advance)
    return Store(target, store.keyring, store.home), rows


def back_up(store: Store, directory: str, advance: Advance) -> int:
    """The directory becomes a home of its own, with a SQLite copy of the store as it is at one moment."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    if os.listdir(directory):
        raise UserError(f"{directory} is not empty")
    os.chmod(directory, 0o700)
    target = sqlite_in(os.path.abspath(directory))
    try:
        # Copied first, so that none is newer than the events.
        if os.path.isdir(store.checkpoints):
            drafts = shutil.ignore_patterns("*.jsonl.*")
            shutil.copytree(store.checkpoints, os.path.join(directory, "checkpoints"), ignore=drafts)
        rows = _copy(store.database, target, advance)
        with target.write() as tx:  # or an approval that has been used since could be used again after a restore
            HOLDS.where(tx, state="approved", expires_at=above(now())).update(expires_at=now())
        if not store.keyring.from_environment:
            Keyring(directory).save(store.keyring.texts(), replace=False)
    except BaseException:
        target.close()
        for made in os.scandir(directory):  # half a backup must not pass for one
            (shutil.rmtree if made.is_dir() else os.unlink)(made.path)
        raise
    target.close()
    return rows


def is_retired(database: Database) -> bool:
    with database.read() as tx:
        return bool(tx.one("SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name = 'moved'"))


def _copy(source: Database, database: Database, advance: Advance) -> int:
    copied: Counter[str] = Counter()
    with source.read() as tx:
        own = set(tx.tables())
    with database.write(BULK_LOCK_TIMEOUT_SECONDS) as target:
        if "migrations" not in (found := target.tables()) and (taken := own.intersection(found)):
            raise UserError(f"{database.location} already has a table `{min(taken)}`: use an empty database")
        apply_migrations(target)
        if target.one("SELECT 1 FROM events LIMIT 1"):
            raise UserError(f"{database.location} already holds a store with events")
        # The target may hold other programs' tables, and the source those that an operator has added.
        for table in (tables := sorted(own.intersection(target.tables()))):
            target.run(f"DELETE FROM {table}")
        with closing(_pages(source, tables)) as pages:
            for table, columns, rows in pages:
                target.insert_rows(table, columns, rows)
                copied[table] += len(rows)
                advance(copied.total())
        if any(target.value(f"SELECT count(*) FROM {table}") != copied[table] for table in tables):
            raise StoreError(f"another process is writing to {database.location}: stop it, and try again")
    return copied.total()


def _pages(source: Database, tables: list[str]) -> Generator[tuple[str, list[str], list[Row]], None, None]:
    """The transaction is in here, so that a fault in reading is told of the source, and not of the target."""
    with source.read() as tx:
        for table in tables:
            columns = tx.columns(table)
            yield from ((table, columns, rows) for rows in tx.pages(f"SELECT * FROM {table}"))
