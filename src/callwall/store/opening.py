"""Finds the store that the environment names, and creates or migrates it."""

import os
from contextlib import suppress

from callwall.ids import DEFAULT_WORKSPACE, SECOND, now
from callwall.store.db.database import Database, StoreError, Transaction
from callwall.store.db.schema import apply_migrations, missing_migrations
from callwall.store.db.sqlite import Sqlite
from callwall.store.home import checkpoints_of, home_directory, make_home, write_durably
from callwall.store.keyring import Keyring
from callwall.store.store import Store

FILE_NAME = "callwall.db"
_MARK = "founded"
_MIGRATION_LOCK_TIMEOUT_SECONDS = 120.0


class NoStore(StoreError):
    def __init__(self, place: str) -> None:
        super().__init__(f"there is no store in {place}")


class LostStore(StoreError):
    def __init__(self, place: str, how: str) -> None:
        remedy = "restore a backup, or start a new one with `callwall store migrate --afresh`"
        super().__init__(f"the store {place} has been {how}: {remedy}")


def open_store(*, migrate: bool = True, create: bool = True, afresh: bool = False) -> Store:
    """Without `migrate`, a missing store is still created, but a shared one of an older version is refused.

    Without `create`, a missing one is an error: an audit of an empty store would pass, and mean nothing.
    One that was there and is lost is created only `afresh`: a new one has no log, no spend and no suspension.
    """
    url, path = database_url(), os.path.join(home_directory(), FILE_NAME)
    try:
        keyring = Keyring(home_directory())
        if afresh and not url and not (os.path.exists(path) and os.path.getsize(path)):
            for remnant in filter(os.path.exists, (path, f"{path}-wal", f"{path}-shm")):
                os.unlink(remnant)  # a process that still has them open would lock or corrupt the new store
        if not url and not os.path.exists(path):
            # Looked for again, since a process that starts with this one may have made it meanwhile.
            if not afresh and _traces(keyring, url) and not os.path.exists(path):
                raise LostStore(path, "deleted")
            if not create:
                raise NoStore(home_directory())
        home = make_home()
        database = connect_postgres(url) if url else sqlite_in(home)
        if not database.embedded and not keyring.from_environment:
            raise StoreError("CALLWALL_DATABASE_URL needs CALLWALL_SECRET, with the same value on every node")
        if (missing := _missing(database)) is None and (traces := _traces(keyring, url)):
            if (missing := _missing(database)) is None and not afresh:
                raise LostStore(database.location, "emptied")
            for trace in traces if missing is None else ():
                os.replace(trace, f"{trace}.lost-{now() // SECOND}")
        if missing is None and not create:
            raise NoStore(database.location)
        if missing and not migrate and not database.embedded:
            raise StoreError("the store is from an older callwall: run `callwall store migrate`")
        if missing != []:
            with database.write(_MIGRATION_LOCK_TIMEOUT_SECONDS) as tx:
                apply_migrations(tx)
                _found(tx, keyring)
        if database.embedded and not os.path.exists(mark := os.path.join(home, _MARK)):
            with suppress(OSError):  # a store that cannot be written can still be read
                write_durably(mark, f"This directory has a store: {FILE_NAME}.\n", replace=False)
        return Store(database, keyring, home)
    except OSError as error:
        raise StoreError(f"the store in {home_directory()} cannot be opened: {error}") from error


def open_copy(directory: str) -> Store:
    """The SQLite store in that directory, with its own checkpoints, whatever the environment names."""
    home = os.path.abspath(directory)
    if not os.path.exists(path := os.path.join(home, FILE_NAME)):
        raise NoStore(home)
    database = Sqlite(path)
    if (missing := _missing(database)) is None:
        raise NoStore(home)
    if missing:
        with database.write(_MIGRATION_LOCK_TIMEOUT_SECONDS) as tx:
            apply_migrations(tx)
    store = Store(database, Keyring(home, own_file_first=True), home)
    store.checkpoints = os.path.join(home, "checkpoints")
    return store


def database_url() -> str:
    return os.environ.get("CALLWALL_DATABASE_URL", "").strip()


def _missing(database: Database) -> list[str] | None:
    with database.read() as tx:
        return missing_migrations(tx)


def _traces(keyring: Keyring, url: str) -> list[str]:
    """The files that show that this store has existed. Checkpoints under another secret are another store's."""
    from callwall.store.audit.checkpoints import checkpoint_files, read_checkpoints

    files = checkpoint_files(checkpoints_of(home_directory())).values()
    traces = [file for file in files if any(keyring.find(kept.secret_id) for kept in read_checkpoints(file))]
    mark = os.path.join(home_directory(), _MARK)
    return [*traces, mark] if not url and os.path.exists(mark) else traces


def sqlite_in(home: str) -> Database:
    database = Sqlite(os.path.join(home, FILE_NAME))
    database.create()
    return database


def connect_postgres(url: str) -> Database:
    try:
        from callwall.store.db.postgres import Postgres
    except ImportError:
        raise StoreError("PostgreSQL needs its driver: pip install 'callwall[postgres]'") from None
    return Postgres(url)


def _found(tx: Transaction, keyring: Keyring) -> None:
    """Gives a new store its secret and its first workspace."""
    if tx.one("SELECT 1 FROM secrets"):
        return
    keyring.generate(first=True)
    secret_id = keyring.newest().id
    tx.insert("secrets", generation=1, id=secret_id, created_at=now())
    tx.insert("workspaces", id=DEFAULT_WORKSPACE, name=DEFAULT_WORKSPACE, created_at=now(), secret_id=secret_id)
