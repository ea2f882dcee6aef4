"""Users' grants at MCP servers, as every worker sees them: which key may use which, and tokens that stay fresh.

A refresh token may be good only once, and a second use may revoke the whole grant. So a worker leases a grant before it
refreshes, and the others wait for what it stores.
"""

import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct, json

from callwall.ids import SECOND, now
from callwall.shared_state import vault
from callwall.shared_state.mcp_servers import Grant, Registration
from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.settings import console_url
from callwall.store.tables import AGENT_KEYS, MCP_GRANT_KEYS, MCP_GRANTS, at_most
from callwall.web.oauth import OAuthFailed
from callwall.web.oauth.tokens import Tokens, refresh, revoke

_LEASE = 90 * SECOND  # longer than a refresh can take
_WAIT_SECONDS = 20
_POLL_SECONDS = 0.05
_ENDED = ("invalid_grant", "invalid_client", "unauthorized_client", "bad_refresh_token")


class GrantRow(Struct):
    id: str
    workspace: str
    user_id: str
    version: int
    sealed: str | None  # None once its issuer has ended it

    def tokens(self, store: Store) -> Tokens | None:
        return json.decode(store.decrypt(self.sealed, vault.MCP_GRANT), type=Tokens) if self.sealed else None

    def lapsed(self, store: Store) -> bool:
        tokens = self.tokens(store)
        return tokens is None or (not tokens.refresh and tokens.expires_at <= now())


def for_key(store: Store, workspace: str, key_id: str, servers: dict[str, Registration]) -> dict[str, Registration]:
    """The servers, each that needs a user's grant with this key's, or with none."""
    with store.read() as tx:
        owner = AGENT_KEYS.where(tx, id=key_id).scalar("owner")
        allowed = MCP_GRANT_KEYS.where(tx, key_id=key_id, owner=owner)
        grants: dict[str, str] = dict(allowed.tuples("server_id", "grant_id"))
        url = console_url(tx, workspace)

    def personal(server: Registration) -> Registration:
        link = f"{url}/servers/{server.id}/connect?{urlencode({'key': key_id})}"
        return server.with_grant(Grant(grants.get(server.id), link if owner else None), key_id)

    return {name: personal(server) if server.connection.per_user else server for name, server in servers.items()}


def keep_tokens(store: Store, tx: Transaction, workspace: str, grant_id: str, tokens: Tokens) -> None:
    vault.keep(store, tx, workspace, vault.MCP_GRANT, grant_id, json.encode(tokens))


def forget_grants(tx: Transaction, workspace: str, **columns: Any) -> None:
    for (grant_id,) in MCP_GRANTS.where(tx, workspace=workspace, **columns).tuples("id"):
        MCP_GRANTS.where(tx, id=grant_id).delete()  # first, so that a refresh under way stores nothing after it
        MCP_GRANT_KEYS.where(tx, grant_id=grant_id).delete()
        vault.forget(tx, workspace, vault.MCP_GRANT, grant_id)


def fresh_tokens(store: Store, grant_id: str, refused: str | None, public_only: bool) -> Tokens | None:
    """Blocks. `refused` is an access token that the server would not take. None if the user must connect again.

    Raises OAuthFailed or StoreError.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with store.read() as tx:
            row = MCP_GRANTS.where(tx, id=grant_id).get(GrantRow)
        if row is None or (tokens := row.tokens(store)) is None:
            return None
        usable = tokens.access != refused and now() < tokens.expires_at
        if not tokens.refresh or (usable and now() < tokens.renew_at):
            return tokens if usable else None
        with store.write() as tx:
            free = MCP_GRANTS.where(tx, id=grant_id, version=row.version, leased_until=at_most(now()))
            leased = free.update(leased_until=now() + _LEASE)
        try:
            if leased:
                return _refresh(store, row, tokens, public_only)
        except OAuthFailed:
            if not usable:
                raise
        if usable:
            return tokens
        time.sleep(_POLL_SECONDS)
    raise OAuthFailed("another worker is still refreshing this user's token")


def _refresh(store: Store, row: GrantRow, old: Tokens, public_only: bool) -> Tokens | None:
    tokens, failure = None, None
    try:
        tokens = refresh(old, public_only)
    except OAuthFailed as error:
        failure = None if error.code in _ENDED else error
    with store.write() as tx:
        stands = MCP_GRANTS.where(tx, id=row.id, version=row.version).update(version=row.version + 1, leased_until=0)
        if stands and tokens:
            keep_tokens(store, tx, row.workspace, row.id, tokens)
        elif stands and not failure:
            vault.forget(tx, row.workspace, vault.MCP_GRANT, row.id)
    if failure:
        raise failure
    if tokens and not stands:  # disconnected meanwhile
        with suppress(OAuthFailed):
            revoke(tokens, public_only)
        return None
    return tokens
