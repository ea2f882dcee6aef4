"""Refreshing a user's tokens from many workers, on each kind of store."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwall.ids import HOUR, now
from callwall.shared_state import mcp_grants
from callwall.shared_state.mcp_grants import forget_grants, fresh_tokens, keep_tokens
from callwall.store.tables import MCP_GRANTS, VAULT
from callwall.web.oauth import OAuthFailed
from callwall.web.oauth.discovery import Issuer
from callwall.web.oauth.tokens import Client, Party, Tokens
from tests.support.loopback import QuietHandler, serving


class Issuing(QuietHandler):
    def do_POST(self):
        self.server.asked.append((self.path, self.rfile.read(int(self.headers["content-length"])).decode()))
        self.server.meanwhile()
        number = len(self.server.asked)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": f"a{number}", "refresh_token": f"r{number}"}).encode())


@pytest.fixture
def issuer(store):
    """It gave the grant `g`, which is due for a refresh but has not expired."""
    with serving(Issuing) as server:
        server.asked, server.status, server.meanwhile = [], 200, lambda: time.sleep(0.1)
        found = Issuer(server.url, server.url, f"{server.url}/token", revocation_endpoint=f"{server.url}/revoke")
        with store.write() as tx:
            MCP_GRANTS.insert(tx, id="g", workspace="default", server_id="s", user_id="u", connected_at=0)
            keep_tokens(store, tx, "default", "g", Tokens(Party(found, Client("c"), "r"), "a0", "r0", 0, now() + HOUR))
        yield server


def test_a_refresh_token_is_used_once(store, issuer):
    with ThreadPoolExecutor(6) as pool:
        for number in (0, 1):
            found = pool.map(fresh_tokens, [store] * 6, "g" * 6, [f"a{number}"] * 6, [False] * 6)
            assert {tokens.access for tokens in found} == {f"a{number + 1}"}
    assert [f"refresh_token=r{number}" in body for number, (_, body) in enumerate(issuer.asked)] == [True, True]


def test_an_issuer_that_is_down_ends_no_grant(store, issuer):
    issuer.status = 503
    assert fresh_tokens(store, "g", None, False).access == "a0"
    with pytest.raises(OAuthFailed, match="HTTP 503"):
        fresh_tokens(store, "g", "a0", False)
    issuer.status = 200
    assert fresh_tokens(store, "g", "a0", False).access == "a3"


def test_the_lease_of_a_worker_that_died_runs_out(store, issuer, monkeypatch):
    monkeypatch.setattr(mcp_grants, "_WAIT_SECONDS", 0.1)
    with store.write() as tx:
        MCP_GRANTS.where(tx).update(leased_until=now() + HOUR)
    with pytest.raises(OAuthFailed, match="another worker"):
        fresh_tokens(store, "g", "a0", False)
    with store.write() as tx:
        MCP_GRANTS.where(tx).update(leased_until=now())
    assert fresh_tokens(store, "g", "a0", False).access == "a1"


def test_tokens_that_arrive_after_a_disconnection_are_revoked(store, issuer):
    def disconnect():
        with store.write() as tx:
            forget_grants(tx, "default")

    issuer.meanwhile = disconnect
    assert fresh_tokens(store, "g", None, False) is None
    assert issuer.asked[1][0] == "/revoke" and "token=r1" in issuer.asked[1][1]
    with store.read() as tx:
        assert not VAULT.where(tx).exists()
