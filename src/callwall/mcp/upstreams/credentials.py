"""What the gateway presents to an HTTP server: fixed headers, its own OAuth token, or a user's."""

import asyncio
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import aiohttp

from callwall.ids import SECOND, now
from callwall.mcp.upstreams.exchange import NotConnected, Unreachable
from callwall.readers.json_text import read_json
from callwall.shared_state import Store, StoreError
from callwall.shared_state.mcp_grants import fresh_tokens
from callwall.shared_state.mcp_servers import OAUTH_OPTIONS, Grant, Registration, ServerConnection
from callwall.web.credentials import Credential, is_header_safe
from callwall.web.oauth import OAuthFailed
from callwall.web.oauth.discovery import read_challenge, read_scopes

_TOKEN_SECONDS = 20
_TOKEN_MARGIN = 0.9
_DEFAULT_TOKEN_LIFE = 3600
_MAX_TOKEN_BYTES = 1024 * 1024
_SHORTEST_SECONDS = 1  # between two attempts at an early refresh
_NO_CREDENTIALS = (
    "the server wants credentials (HTTP 401), and the gateway has none for it: "
    "register it with a key, or with the auth mode `oauth_user` if its users sign in"
)
_FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
# A slow authorization server must not take the threads in which the store is read.
_REFRESHERS = ThreadPoolExecutor(16, "callwall-refresh")


class Presented:
    """Fixed headers."""

    def __init__(self, connection: ServerConnection) -> None:
        self._connection, self._url = connection, connection.endpoint or ""
        self.headers = dict(each.header_for(self._url) for each in connection.credentials)

    def refusal(self, response: aiohttp.ClientResponse) -> Exception:
        """Passed on, its status would tell the client that its own key is wrong."""
        if response.status == 401 and self._connection.auth_mode == "none":
            return Unreachable(_NO_CREDENTIALS)
        return Unreachable(f"the server refused the gateway's credentials (HTTP {response.status})")


class Renewable(Presented, ABC):
    """`headers` are good until `expires_at`, on the monotonic clock."""

    def __init__(self, connection: ServerConnection) -> None:
        super().__init__(connection)
        self.expires_at = 0.0
        self._token: str | None = None
        self._refused: str | None = None
        self._renewing = asyncio.Lock()

    async def renew(self) -> None:
        async with self._renewing:
            if time.monotonic() >= self.expires_at:
                self._token, life = await self._fetch()
                self.headers = dict([Credential.bearer(self._url, self._token).header_for(self._url)])
                self.expires_at = time.monotonic() + life

    def note_refused(self, headers: dict[str, str]) -> None:
        if headers is self.headers:
            self._refused, self.expires_at = self._token, 0

    @abstractmethod
    async def _fetch(self) -> tuple[str, float]:
        """A token, and the seconds for which to use it."""


class _OwnToken(Renewable):
    def __init__(self, connection: ServerConnection, client: aiohttp.ClientSession) -> None:
        super().__init__(connection)
        self._client = client

    async def _fetch(self) -> tuple[str, float]:
        """The client credentials grant. Some issuers take the client's secret only in the form."""
        auth, url = self._connection.auth, self._connection.auth["token_url"]
        form = {"grant_type": "client_credentials"} | {name: auth[name] for name in OAUTH_OPTIONS if name in auth}
        client = Credential.basic(url, quote_plus(auth["client_id"]), quote_plus(auth["client_secret"]))
        in_form = {name: auth[name] for name in ("client_id", "client_secret")}
        async with asyncio.timeout(_TOKEN_SECONDS):
            for headers, data in ((dict([client.header_for(url)]), form), ({}, form | in_form)):
                async with self._client.post(
                    url, data=data, headers=headers | _FORM_HEADERS, allow_redirects=False
                ) as response:
                    if response.status == 200:
                        return await _read_token(response)
                if response.status not in (400, 401):
                    break
        raise Unreachable(f"the token endpoint gave no token (HTTP {response.status})")


class _UsersToken(Renewable):
    def __init__(self, server: Registration, store: Store) -> None:
        super().__init__(server.connection)
        self._name, self._grant, self._store = server.name, server.grant or Grant(None, None), store

    def refusal(self, response: aiohttp.ClientResponse) -> Exception:
        challenge = read_challenge(response.headers.get("www-authenticate", ""))
        if challenge.get("error") == "insufficient_scope" and (scopes := read_scopes(challenge.get("scope", ""))):
            return self._not_connected("wants more rights than its user gave", f"&scope={quote(' '.join(scopes))}")
        return self._not_connected(f"refused its user's token (HTTP {response.status})")

    async def _fetch(self) -> tuple[str, float]:
        if self._grant.id is None:
            raise self._not_connected("is not connected for this agent key")
        # A refusal counts once: a token that cannot be refreshed may be taken again after the server's own fault.
        refused, self._refused = self._refused, None
        work = self._store, self._grant.id, refused, self._connection.public_only
        try:
            # A thread runs to its end, so a client that leaves cannot lose a refresh token that was just replaced.
            tokens = await asyncio.get_running_loop().run_in_executor(_REFRESHERS, fresh_tokens, *work)
        except (OAuthFailed, StoreError) as error:
            if isinstance(error, OAuthFailed) and error.code:  # providers have many codes for a grant that has ended
                raise self._not_connected(f"has no token for its user, since {error}") from None
            raise Unreachable(f"the user's token cannot be refreshed: {error}") from None
        if tokens is None:
            raise self._not_connected("is no longer connected")
        return tokens.access, max((tokens.renew_at - now()) / SECOND, _SHORTEST_SECONDS)

    def _not_connected(self, state: str, query: str = "") -> NotConnected:
        if self._grant.link is None:
            return NotConnected(f"`{self._name}` works in a user's name, and this agent key has no owner", None)
        link = self._grant.link + query
        return NotConnected(f"`{self._name}` {state}. The key's owner can connect it at {link}", link)


def presented_to(server: Registration, client: aiohttp.ClientSession, store: Store) -> Presented:
    connection = server.connection
    if connection.per_user:
        return _UsersToken(server, store)
    return _OwnToken(connection, client) if connection.auth_mode == "oauth" else Presented(connection)


async def _read_token(response: aiohttp.ClientResponse) -> tuple[str, float]:
    body = b""
    while len(body) <= _MAX_TOKEN_BYTES and (chunk := await response.content.readany()):
        body += chunk
    try:
        grant = read_json(body)
        token, life = grant["access_token"], float(grant.get("expires_in") or _DEFAULT_TOKEN_LIFE)
    except (ValueError, KeyError, TypeError):
        token = None
    if not is_header_safe(token):
        raise Unreachable("the token endpoint's answer holds no `access_token` that can be used")
    return token, life * _TOKEN_MARGIN
