"""Finds the store that the environment names, and creates or migrates it."""

import os

from callwall.ids import DEFAULT_WORKSPACE, now
from callwall.store.db.database import Database, StoreError, Transaction
from callwall.store.db.schema import apply_migrations, missing_migrations
from callwall.store.db.sqlite import Sqlite
from callwall.store.home import home_directory, make_home
from callwall.store.keyring import Keyring
from callwall.store.store import Store

FILE_NAME = "callwall.db"
_MIGRATION_LOCK_TIMEOUT_SECONDS = 120.0


class NoStore(StoreError):
    def __init__(self, place: str) -> None:
        super().__init__(f"there is no store in {place}")


def open_store(*, migrate: bool = True, create: bool = True) -> Store:
    """Without `migrate`, a missing store is still created, but a shared one of an older version is refused.

    Without `create`, a missing one is an error: an audit of an empty store would pass, and mean nothing.
    """
    url = os.environ.get("CALLWALL_DATABASE_URL", "").strip()
    if not (create or url or os.path.exists(os.path.join(home_directory(), FILE_NAME))):
        raise NoStore(home_directory())
    try:
        home = make_home()
        keyring = Keyring(home)
        database = connect_postgres(url) if url else sqlite_in(home)
        if not database.embedded and not keyring.from_environment:
            raise StoreError("CALLWALL_DATABASE_URL needs CALLWALL_SECRET, with the same value on every node")
        with database.read() as tx:
            missing = missing_migrations(tx)
        if missing is None and not create:
            raise NoStore(database.location)
        if missing and not migrate and not database.embedded:
            raise StoreError("the store is from an older callwall: run `callwall store migrate`")
        if missing != []:
            with database.write(_MIGRATION_LOCK_TIMEOUT_SECONDS) as tx:
                apply_migrations(tx)
                _found(tx, keyring)
        return Store(database, keyring, home)
    except OSError as error:
        raise StoreError(f"the store in {home_directory()} cannot be opened: {error}") from error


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
