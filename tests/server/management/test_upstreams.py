import pytest

from callwall.admin import workspaces
from callwall.store.query.search import iter_events
from tests.support.management import actor_with, deployed
from tests.support.postgres import postgres_server, store  # noqa: F401

VENDOR = {"name": "vendor", "url": "https://api.vendor.example/openai/", "credential": "plain-words-key"}


@pytest.fixture
def site(store):  # noqa: F811
    with deployed(store) as deployment:
        yield deployment


def test_an_upstream_is_registered_listed_and_removed(site):
    added = site.ok("POST", "/upstreams", VENDOR)
    assert (added["url"], added["has_credential"]) == ("https://api.vendor.example/openai", True)
    assert [item["name"] for item in site.ok("GET", "/upstreams")["items"]] == [
        "openai",
        "anthropic",
        "gemini",
        "vendor",
    ]
    site.ok("DELETE", "/upstreams/vendor")
    assert site.error("GET", "/upstreams/vendor")["status"] == 404


def test_a_credential_is_never_shown_stored_or_logged_in_the_clear(site):
    site.ok("POST", "/upstreams", VENDOR)
    with site.store.read() as tx:
        rows = tx.all("SELECT * FROM upstreams") + tx.all("SELECT * FROM vault")
    events = list(iter_events(site.store, "default"))
    assert events[-1].action == "upstream.save"
    assert "plain-words" not in str([rows, events, site.ok("GET", "/upstreams")])


def test_a_credential_stays_only_while_the_address_does(site):
    site.ok("POST", "/upstreams", VENDOR)
    assert site.ok("PUT", "/upstreams/vendor", {"url": VENDOR["url"]})["has_credential"]
    assert not site.ok("PUT", "/upstreams/vendor", {"url": "https://other.example"})["has_credential"]
    assert site.ok("PUT", "/upstreams/openai", {"credential": " key\n"})["has_credential"]
    assert not site.ok("PUT", "/upstreams/openai", {"credential": ""})["has_credential"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": "a/b"}, "name"),
        ({"url": "api.vendor.example"}, "url"),
        ({"url": "https://me:pw@api.vendor.example"}, "url"),
        ({"url": "https://api.vendor.example/?key=1"}, "url"),
        ({"url": None, "credential": None}, "url"),
        ({"credential": "a\r\nx-other: b"}, "credential"),
    ],
)
def test_a_bad_field_is_named(site, change, field):
    error = site.error("POST", "/upstreams", VENDOR | change)
    assert (error["status"], error["details"][0]["field"]) == (400, field)


def test_only_the_first_workspaces_admin_may_name_a_private_address(site):
    workspaces.create_workspace(site.admin, "tenant", "boss")
    token = actor_with(site.store, "admin", "tenant")[1]
    local = {"name": "local", "url": "http://127.0.0.1:9"}
    assert site.error("POST", "/upstreams", local, token=token)["status"] == 403
    site.ok("POST", "/upstreams", local)
    site.ok("POST", "/upstreams", VENDOR, token=token)
    assert site.error("GET", "/upstreams/local", token=token)["status"] == 404
    with site.store.read() as tx:
        assert dict(tx.all("SELECT name, public_only FROM upstreams")) == {"local": 0, "vendor": 1}
