"""OAuth for each user: two nodes, the console, and the official SDK's server with its own authorization server."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from callwall.admin import settings
from callwall.admin.identity import keys, sign_in, users
from callwall.admin.registry import grants, pins, servers
from callwall.store.query.search import iter_events
from callwall.store.tables import MCP_GRANT_KEYS, MCP_GRANTS, MCP_SERVERS, VAULT
from tests.mcp import wires
from tests.mcp.wires import HELLO, sdk_server_at
from tests.support.browser import chromium, new_page
from tests.support.console import Person, text_of
from tests.support.server import free_port


@pytest.fixture(scope="module")
def endpoint():
    with sdk_server_at(free_port(), "oauth_server.py") as url:
        yield url


@pytest.fixture
def notes(cluster, endpoint):
    def control(**order):
        return requests.post(endpoint.replace("/mcp", "/control"), json=order, timeout=30).json()

    control(life=3600, clear=["access", "refresh"], quirks=[])
    server = cluster.register("notes", endpoint=endpoint, auth_mode="oauth_user")
    # Else links lead to the node that started last, which may be one that another test has since stopped.
    settings.update_settings(cluster.admin, {"public_url": cluster.nodes[0].url})
    yield SimpleNamespace(id=server.id, page=f"/servers/{server.id}", control=control)
    settings.update_settings(cluster.admin, {"public_url": ""})


class User:
    def __init__(self, cluster, notes, role="member"):
        self.cluster, self.notes, self.name = cluster, notes, f"user-{os.urandom(3).hex()}"
        self.id = users.add_user(cluster.admin, self.name, role).id
        self.key, self.secret = keys.add_key(cluster.admin, self.name, owner=self.name)
        self.url = grants.callback_url(cluster.admin, "").partition("/servers")[0]
        self.console = Person(self.url, self.link())

    def link(self):
        return sign_in.link_url(self.url, users.new_link(self.cluster.admin, self.id))

    def begin(self, **more):
        return self.console.post(f"{self.notes.page}/connect", key=self.key.id, step="sign-in", **more)

    def sign_in(self, **more):
        """The path that the authorization server sends the browser back to."""
        login = requests.get(self.begin(**more).headers["refresh"].partition("url=")[2], timeout=30)
        back = requests.post(login.url, {"user": self.name}, allow_redirects=False, timeout=30)
        return back.headers["location"].removeprefix(self.url)

    def connect(self, **more):
        assert "Connected." in text_of(self.console.get(self.sign_in(**more)))
        return self

    def wire(self, combined=True, secret=None):
        return self.cluster.wire(*(("", "notes.") if combined else ("notes", "")), secret or self.secret)

    def whoami(self, wire=None):
        answer = (wire or self.wire()).call("whoami")
        return answer["error"]["message"] if "error" in answer else wires.text_of(answer)


def rows_left(cluster):
    with cluster.store.read() as tx:
        return [
            each.total() for each in (MCP_GRANTS.where(tx), MCP_GRANT_KEYS.where(tx), VAULT.where(tx, kind="mcp grant"))
        ]


def test_the_link_in_the_error_connects_in_a_browser(cluster, notes):
    ada = User(cluster, notes)
    link = ada.wire(False).request("initialize", HELLO)["error"]["data"]["url"]
    session = ada.wire().shake_hands()
    assert session.tools() == ["connect"] and link in ada.whoami(session)
    assert servers.get_server(cluster.admin, "notes").status == "unknown"
    with chromium() as browser:
        page = new_page(browser)
        page.context.add_cookies(
            [{"name": c.name, "value": c.value, "url": ada.url} for c in ada.console.session.cookies]
        )
        page.goto(link)
        page.get_by_role("button", name="Connect").click()
        page.get_by_label("User").fill(ada.name)
        page.get_by_role("button", name="Allow").click()
        page.get_by_text("Connected.").wait_for()
        assert (session.tools(), ada.whoami(session)) == (["whoami"], ada.name)
        page.get_by_role("button", name="Disconnect").click()
        page.get_by_role("dialog").get_by_role("button", name="Disconnect").click()
        page.get_by_text("The tokens are deleted.").wait_for()
    assert link in ada.whoami(session)
    assert (notes.control()["tokens"], rows_left(cluster)) == ({}, [0, 0, 0])


@pytest.mark.parametrize("combined", [False, True])
def test_each_user_is_themselves_and_no_token_is_seen(cluster, notes, combined):
    people = [User(cluster, notes).connect() for _ in range(2)]
    sessions = [user.wire(combined).shake_hands() for user in people]
    for _ in range(2):
        assert [user.whoami(wire) for user, wire in zip(people, sessions, strict=True)] == [u.name for u in people]
    assert "no owner" in people[0].whoami(people[0].wire(secret=cluster.key))
    seen = [path.read_bytes() for path in cluster.nodes[0].home.glob("output-*")]
    with cluster.store.read() as tx:
        seen += [repr(tx.all(f"SELECT * FROM {table}")).encode() for table in tx.tables()]
    seen.append(people[0].console.get(notes.page).content)
    assert people[1].name.encode() not in seen[-1]
    tokens = notes.control()["tokens"]
    assert len(tokens) == 4 and not any(token.encode() in text for token in tokens for text in seen)
    assert any("mcp_server.connect" in str(event) for event in iter_events(cluster.store, "default"))


def test_a_key_made_in_someones_name_gets_nothing_until_they_allow_it(cluster, notes):
    ada, eve = User(cluster, notes).connect(), User(cluster, notes).connect()
    planted, secret = keys.add_key(cluster.admin, "planted", owner=ada.name)
    assert f"connect?key={planted.id}" in ada.whoami(ada.wire(secret=secret))
    eve.console.post(f"{notes.page}/connect", key=planted.id, step="keys")
    assert "not connected" in ada.whoami(ada.wire(secret=secret))
    ada.console.post(f"{notes.page}/connect", key=planted.id, step="keys")
    assert (ada.whoami(ada.wire(secret=secret)), "not connected" in ada.whoami()) == (ada.name, True)

    alone, combined = (ada.wire(kind, secret).shake_hands() for kind in (False, True))
    stream = alone.listen()
    keys.update_key(cluster.admin, planted.id, owner=eve.name)
    stream.join(30)
    assert not stream.is_alive()
    assert "not connected" in ada.whoami(alone) and "not connected" in ada.whoami(combined)
    eve.console.post(f"{notes.page}/connect", key=planted.id, step="keys")
    assert (ada.whoami(alone), ada.whoami(combined)) == ("the session has ended", eve.name)
    assert eve.console.post(f"{notes.page}/disconnect", user=ada.id).status_code == 403


def test_an_answer_counts_once_and_for_the_user_who_began(cluster, notes, endpoint):
    ada, eve = User(cluster, notes), User(cluster, notes)
    other = cluster.register("other", endpoint=endpoint, auth_mode="oauth_user")
    back = eve.sign_in()
    assert "began no such sign-in" in text_of(ada.console.get(back))
    assert "began no such sign-in" in text_of(eve.console.get(back.replace(notes.id, other.id)))
    assert "not from the authorization server" in text_of(eve.console.get(f"{back}&iss=https://other.example"))
    assert "began no such sign-in" in text_of(eve.console.get(back))
    assert "refused: access_denied" in text_of(
        eve.console.get(eve.sign_in().replace("code=", "error=access_denied&x="))
    )
    back = eve.sign_in()
    servers.update_server(cluster.admin, "notes", {"auth_json": {"scope": "notes more"}})
    assert "was changed while" in text_of(eve.console.get(back))
    assert rows_left(cluster) == [0, 0, 0]


def test_a_server_registered_without_credentials_says_what_it_needs(cluster, endpoint):
    cluster.register("plain", endpoint=endpoint)
    assert "`oauth_user` if its users sign in" in cluster.wire("plain").request("initialize", HELLO)["error"]["message"]


def test_workers_refresh_once_between_them(cluster, notes):
    notes.control(life=1)
    ada = User(cluster, notes).connect()
    before = notes.control(life=3600)["refreshes"]
    time.sleep(1)
    for refreshes in (1, 2):  # it has expired; then the server refuses it
        sessions = [ada.wire() for _ in range(6)]
        for wire in sessions[::2]:
            next(wire.urls)
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(ada.whoami, sessions)) == [ada.name] * 6
        assert notes.control(clear=["access"])["refreshes"] == before + refreshes

    notes.control(clear=["refresh"])
    assert "no longer connected" in ada.whoami()
    assert grants.list_connections(cluster.admin, "notes")[0].lapsed
    assert servers.get_server(cluster.admin, "notes").status != "down"
    assert ada.connect().whoami() == ada.name


def test_a_server_that_wants_more_rights_gets_them_asked_for(cluster, notes):
    ada = User(cluster, notes).connect()
    notes.control(narrow=True)
    assert ada.whoami().endswith("&scope=notes")
    asked = dict(parse_qsl(urlsplit(ada.begin(scope="write").headers["refresh"].partition("url=")[2]).query))
    assert (asked["scope"], asked["code_challenge_method"]) == ("notes write", "S256")
    assert "scope=notes+write+delete" in ada.connect(scope="write").begin(scope="delete").headers["refresh"]


def test_a_link_chooses_no_key_that_a_developer_made_for_someone_else(cluster, notes):
    ada, eve, boss = (User(cluster, notes, role) for role in ("developer", "developer", "admin"))
    for maker, chosen in ((ada, True), (boss, True), (eve, False)):
        key = keys.add_key(users.acting_as(cluster.admin, maker.id), "assistant", owner=ada.name)[0]
        page = ada.console.get(f"{notes.page}/connect?key={key.id}").text
        assert (f'value="{key.id}" checked' in page, "could use it to act as you" in page) == (chosen, not chosen)


def test_a_token_that_cannot_be_refreshed_outlives_one_refusal_and_lapses_when_it_expires(cluster, notes):
    notes.control(quirks=["no refresh"])
    ada = User(cluster, notes).connect()
    session = ada.wire(False).shake_hands()
    notes.control(quirks=["refusing"])
    assert all("no longer connected" in ada.whoami(session) for _ in cluster.nodes)
    notes.control(quirks=["no refresh"], life=-1)
    assert ada.whoami(session) == ada.name and not grants.list_connections(cluster.admin, "notes")[0].lapsed
    ada.connect()
    assert grants.list_connections(cluster.admin, "notes")[0].lapsed


def test_any_refusal_to_refresh_gives_the_link_and_ends_no_grant(cluster, notes):
    ada = User(cluster, notes).connect()
    notes.control(quirks=["odd code"], clear=["access"])
    assert f"invalid_request. The key's owner can connect it at {ada.url}" in ada.whoami()
    notes.control(quirks=[])
    assert ada.whoami() == ada.name


def test_definitions_that_differ_by_user_stand_side_by_side_and_no_member_reads_them(cluster, notes):
    notes.control(quirks=["personal"])
    people = [User(cluster, notes).connect() for _ in range(3)]

    def offered():
        return [user.wire().shake_hands().tools() for user in people]

    assert offered() == [["whoami"], [], []]
    member = users.acting_as(cluster.admin, people[0].id)
    assert (len(pins.list_withheld(cluster.admin, "notes")), pins.list_withheld(member)) == (2, [])
    pins.accept(cluster.admin, "notes")
    assert offered() == [["whoami"]] * 3
    assert pins.list_pinned(cluster.admin, "notes") and not pins.list_pinned(member, "notes")
    assert "only developers see them" in text_of(people[0].console.get(notes.page))


def test_a_configured_client_stays_with_its_authorization_server(cluster, notes):
    client = {"client_id": "wall", "client_secret": "s3cret+/="}
    servers.update_server(cluster.admin, "notes", {"auth_json": client})
    registered = {"redirect_uris": [grants.callback_url(cluster.admin, notes.id)], "scope": "notes"}
    clients = notes.control(client=client | registered | {"token_endpoint_auth_method": "client_secret_post"})[
        "clients"
    ]
    ada = User(cluster, notes, "developer")
    assert "connect your own account first" in text_of(ada.console.post(f"{notes.page}/probe")).lower()
    assert (ada.connect().whoami(), notes.control()["clients"]) == (ada.name, clients)
    assert "with 1 tool" in text_of(ada.console.post(f"{notes.page}/probe"))
    with cluster.store.write() as tx:
        MCP_SERVERS.where(tx, id=notes.id).update(issuer="https://earlier.example")
    assert "another authorization server" in text_of(ada.begin())
    servers.update_server(cluster.admin, "notes", {"auth_json": client})
    assert (ada.whoami(), ada.begin().ok) == (ada.name, True)


@pytest.mark.parametrize("gone", ["endpoint", "user", "server", "api"])
def test_tokens_go_with_what_they_were_given_for(cluster, notes, endpoint, gone):
    ada = User(cluster, notes).connect()
    servers.update_server(cluster.admin, "notes", {"name": "renamed"})
    assert rows_left(cluster) == [1, 1, 1]
    if gone == "endpoint":
        servers.update_server(cluster.admin, notes.id, {"endpoint": f"{endpoint}/other"})
    elif gone == "user":
        users.remove_user(cluster.admin, ada.id)
    elif gone == "server":
        servers.delete_server(cluster.admin, notes.id)
    else:
        path, token = (
            "/api/workspace/firewall/mcp_servers/renamed/connections",
            users.new_token(cluster.admin, ada.id, "t")[1],
        )
        assert ada.key.id in cluster.nodes[0].request("GET", path, key=token).text
        assert cluster.nodes[0].request("DELETE", f"{path}/{ada.id}", key=token).json()["revoked"]
    assert rows_left(cluster) == [0, 0, 0]
