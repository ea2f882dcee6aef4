import os
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from callwall.admin import workspaces
from callwall.admin.actor import local_admin
from callwall.store import open_store
from tests.support.browser import chromium, new_page
from tests.support.console import Workspace
from tests.support.server import serve


@pytest.fixture(scope="module")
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


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, workspace):
    """Signed in as an admin, by keyboard. Any script error or breach of the content security policy fails the test."""
    complaints = []
    with browser.new_context(base_url=workspace.url, timezone_id="Asia/Tokyo") as context:
        page = new_page(context)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on(
            "console",
            lambda line: line.type in ("error", "warning") and complaints.append(f"{line.text} {line.location}"),
        )
        page.on("request", lambda sent: sent.url.startswith(workspace.url) or complaints.append(sent.url))
        page.goto(workspace.link())
        page.get_by_role("button", name="Sign in").press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        yield page
    provoked = "status of 40[0139]|status of 404.*/draft/|ERR_INTERNET_DISCONNECTED"
    assert [text for text in complaints if not re.search(provoked, text)] == []
