"""Numbered SQL files, applied in order and recorded by name."""

import os

from callwall.ids import now
from callwall.store.db.database import StoreError, Transaction

_DIRECTORY = os.path.join(os.path.dirname(__file__), "migrations")


def missing_migrations(tx: Transaction) -> list[str] | None:
    """None for a database that holds no store yet."""
    if "migrations" not in tx.tables():
        return None
    applied = {name for (name,) in tx.all("SELECT name FROM migrations")}
    known = _known()
    if unknown := applied.difference(known):
        raise StoreError(f"the store was written by a newer callwall (migration {min(unknown)}): upgrade this one")
    return [name for name in known if name not in applied]


def apply_migrations(tx: Transaction) -> list[str]:
    """Processes that start together take turns here, and all but the first find nothing to do."""
    tx.lock_schema()
    missing = missing_migrations(tx)
    if missing is None:
        tx.run("CREATE TABLE migrations (name TEXT PRIMARY KEY, applied_at BIGINT NOT NULL)")
        missing = _known()
    for name in missing:
        with open(os.path.join(_DIRECTORY, f"{name}.sql"), encoding="utf-8") as file:
            script = "".join(line for line in file if not line.lstrip().startswith("--"))
        for statement in script.split(";\n"):
            if statement.strip():
                tx.run(statement)
        tx.insert("migrations", name=name, applied_at=now())
    return missing


def _known() -> list[str]:
    return sorted(name.removesuffix(".sql") for name in os.listdir(_DIRECTORY) if name.endswith(".sql"))
