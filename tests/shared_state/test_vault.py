"""`credentials.sql` holds the rows that version 0.1.0 wrote for three upstreams and two MCP servers."""

import os
import shutil
import sqlite3
from contextlib import closing

from callwall.shared_state.mcp_servers import ServerRow
from callwall.shared_state.providers import registered_providers
from callwall.store.audit.rotation import rotate_secret
from callwall.store.opening import open_store
from callwall.store.tables import MCP_SERVERS, VAULT
from tests.whole.old_home import STORED


def test_credentials_stored_by_0_1_0_open_whole_and_are_rotated():
    home = shutil.copytree(STORED / "home", os.environ["CALLWALL_HOME"], dirs_exist_ok=True)
    with closing(sqlite3.connect(f"{home}/callwall.db")) as database:
        for script in ("callwall.sql", "credentials.sql"):
            database.executescript((STORED / script).read_text(encoding="utf-8"))
    store = open_store()

    def opened():
        with store.read() as tx:
            crm, files = (row.registration(store).connection for row in MCP_SERVERS.where(tx).find(ServerRow))
        assert "made-up" not in repr((crm, files))
        keys = {row.name: key for row, key in registered_providers(store, "default")}
        return keys, crm.credentials[0].header_for(crm.endpoint)[1], files.env

    keys = {"local": "made-up-local-key", "open": None, "openai": "made-up-openai-key"}
    assert opened() == (keys, "Bearer made-up-crm-token", {"TOKEN": "made-up-files-token"})
    before, secret_id = opened(), rotate_secret(store, "ada")
    with store.read() as tx:
        assert [sealed.partition(":")[0] for (sealed,) in VAULT.where(tx).tuples("secret_encrypted")] == [secret_id] * 4
    assert opened() == before
