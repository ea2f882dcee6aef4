import os
from contextlib import closing

import pytest

from callwall.admin import workspaces
from callwall.admin.actor import local_admin
from callwall.store import open_store
from tests.support.console import Workspace
from tests.support.server import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("console")) as running:
        yield running


@pytest.fixture
def new_workspace(server, monkeypatch):
    monkeypatch.setenv("CALLWALL_HOME", str(server.home))
    with closing(open_store()) as store:

        def create():
            admin = workspaces.create_workspace(local_admin(store), f"team-{os.urandom(4).hex()}", "first")
            return Workspace(server, store, local_admin(store, admin.workspace))

        yield create


@pytest.fixture
def workspace(new_workspace):
    return new_workspace()
