"""`credentials.sql` holds the rows that version 0.1.0 wrote for three upstreams and two MCP servers."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from callwall.shared_state.mcp_servers import ServerRow
from callwall.shared_state.providers import registered_providers
from callwall.store.audit.rotation import rotate_secret
from callwall.store.db import schema
from callwall.store.opening import connect_postgres, open_store
from callwall.store.tables import MCP_SERVERS, VAULT
from tests.whole.old_home import STORED


def old_postgres(url, old, monkeypatch):
    """Version 0.1.0's tables, with the rows of the SQLite store `old` that hold credentials."""
    monkeypatch.setenv("CALLWALL_SECRET", (STORED / "home/secret").read_text())
    applied = [name for (name,) in old.execute("SELECT name FROM migrations ORDER BY name")]
    with monkeypatch.context() as patch, closing(connect_postgres(url)) as database, database.write() as tx:
        patch.setattr(schema, "_known", lambda: applied)
        schema.apply_migrations(tx)
        old.row_factory = sqlite3.Row
        for table in ("secrets", "workspaces", "upstreams", "mcp_servers"):
            for row in old.execute(f"SELECT * FROM {table}"):
                tx.insert(table, **row)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_credentials_stored_by_0_1_0_open_whole_and_are_rotated(kind, request, monkeypatch):
    home = shutil.copytree(STORED / "home", os.environ["CALLWALL_HOME"], dirs_exist_ok=True)
    with closing(sqlite3.connect(f"{home}/callwall.db")) as database:
        for script in ("callwall.sql", "credentials.sql"):
            database.executescript((STORED / script).read_text(encoding="utf-8"))
        if kind == "postgres":
            old_postgres(request.getfixturevalue("postgres_url"), database, monkeypatch)
    store = open_store()
    request.addfinalizer(store.close)

    def opened():
        with store.read() as tx:
            crm, files = (row.registration(store).connection for row in MCP_SERVERS.where(tx).find(ServerRow))
        assert "made-up" not in repr((crm, files))
        keys = {row.name: key for row, key in registered_providers(store, "default")}
        return keys, crm.credentials[0].header_for(crm.endpoint)[1], files.env

    keys = {"local": "made-up-local-key", "open": None, "openai": "made-up-openai-key"}
    assert opened() == (keys, "Bearer made-up-crm-token", {"TOKEN": "made-up-files-token"})
    if kind == "postgres":  # nodes are given the new secret first
        monkeypatch.setenv("CALLWALL_SECRET", f"{os.environ['CALLWALL_SECRET']},a-newer-secret-for-this-test")
        request.addfinalizer((store := open_store()).close)
    before, secret_id = opened(), rotate_secret(store, "ada")
    with store.read() as tx:
        assert [sealed.partition(":")[0] for (sealed,) in VAULT.where(tx).tuples("secret_encrypted")] == [secret_id] * 4
    assert opened() == before
