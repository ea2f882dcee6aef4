"""The authorization code grant with PKCE and a resource indicator: getting tokens, refreshing and revoking them."""

import secrets
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from callwall.ids import SECOND, now
from callwall.web.credentials import is_header_safe
from callwall.web.oauth import OAuthFailed, asking, error_code
from callwall.web.oauth.discovery import Discovered, Issuer

if TYPE_CHECKING:
    from authlib.integrations.httpx_client import OAuth2Client

_WHOM = "the authorization server"
_METHODS = ("client_secret_post", "client_secret_basic", "none")
_OFFLINE = "offline_access"
_MARGIN_SECONDS = 60
_LONGEST_SECONDS = 10**9


class Client(Struct, frozen=True):
    """As a registration's answer gives it."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None

    def __repr__(self) -> str:
        return f"<Client {self.client_id}>"


class Party(Struct, frozen=True):
    """Whom tokens come from, and for what. It is kept with them, so that they never go anywhere else."""

    issuer: Issuer
    client: Client
    resource: str
    scopes: list[str] = []


class Flow(Struct, frozen=True):
    """A sign-in that has begun."""

    party: Party
    redirect_uri: str
    verifier: str


class Tokens(Struct, frozen=True):
    party: Party
    access: str
    refresh: str | None
    renew_at: int
    expires_at: int

    def __repr__(self) -> str:
        return f"<Tokens for {self.party.resource}>"


def begin(found: Discovered, client: Client | None, redirect_uri: str, public_only: bool) -> tuple[str, str, Flow]:
    """Where to send the user, the state that they will come back with, and what `finish` needs.

    With no `client` one is registered, for this user alone: so nobody's consent can stand in for another's.
    """
    issuer = found.issuer
    offline = [_OFFLINE] if found.scopes and _OFFLINE in (issuer.scopes_supported or ()) else []
    scope = " ".join(dict.fromkeys([*found.scopes, *offline])) or None
    party = Party(issuer, client or _register(issuer, redirect_uri, scope, public_only), found.resource, found.scopes)
    flow = Flow(party, redirect_uri, secrets.token_urlsafe(48))
    with _asking(party, public_only) as oauth:
        url, state = oauth.create_authorization_url(
            issuer.authorization_endpoint,
            code_verifier=flow.verifier,
            redirect_uri=redirect_uri,
            scope=scope,
            resource=party.resource,
        )
    return url, state, flow


def finish(flow: Flow, answer: Mapping[str, str], public_only: bool) -> Tokens:
    """`answer` is the query that the user came back with."""
    party, issuer = flow.party, flow.party.issuer
    if (
        answer.get("iss", "" if issuer.authorization_response_iss_parameter_supported else issuer.issuer)
        != issuer.issuer
    ):
        raise OAuthFailed("the answer is not from the authorization server that was asked")
    if not answer.get("code"):
        raise OAuthFailed(f"{_WHOM} refused: {error_code(answer.get('error'))}")
    with _asking(party, public_only) as oauth:
        given = oauth.fetch_token(
            issuer.token_endpoint,
            grant_type="authorization_code",
            code=answer["code"],
            code_verifier=flow.verifier,
            redirect_uri=flow.redirect_uri,
            resource=party.resource,
        )
        return _tokens(party, given, None)


def refresh(tokens: Tokens, public_only: bool) -> Tokens:
    party = tokens.party
    with _asking(party, public_only) as oauth:
        given = oauth.refresh_token(party.issuer.token_endpoint, tokens.refresh, resource=party.resource)
        return _tokens(party, given, tokens.refresh)


def revoke(tokens: Tokens, public_only: bool) -> None:
    if not (url := tokens.party.issuer.revocation_endpoint):
        raise OAuthFailed(f"{_WHOM} offers no way to revoke a token")
    with _asking(tokens.party, public_only) as oauth:
        for kind, token in (("refresh_token", tokens.refresh), ("access_token", tokens.access)):
            # Some revoke only refresh tokens, and their access tokens with them.
            if token and (answer := oauth.revoke_token(url, token, kind)) and token == (tokens.refresh or token):
                answer.raise_for_status()


def _register(issuer: Issuer, redirect_uri: str, scope: str | None, public_only: bool) -> Client:
    if not issuer.registration_endpoint:
        raise OAuthFailed(f"{_WHOM} registers no clients by itself: give this server a `client_id`")
    method = _method(issuer, _METHODS)
    described = {
        "client_name": "callwall",
        "application_type": "web" if redirect_uri.startswith("https:") else "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    } | ({"scope": scope} if scope else {})
    with asking(f"{_WHOM}'s registration", public_only) as oauth:
        answer = oauth.request("POST", issuer.registration_endpoint, json=described, withhold_token=True)
        return msgspec.convert({"token_endpoint_auth_method": method} | answer.raise_for_status().json(), Client)


def _method(issuer: Issuer, among: tuple[str, ...]) -> str:
    offered = issuer.token_endpoint_auth_methods_supported or ()
    return next((method for method in among if method in offered), "client_secret_basic")


def _asking(party: Party, public_only: bool) -> AbstractContextManager["OAuth2Client"]:
    client = party.client
    method = client.token_endpoint_auth_method
    method = (
        "none" if not client.client_secret else method if method in _METHODS else _method(party.issuer, _METHODS[:2])
    )
    methods = {"token_endpoint_auth_method": method, "revocation_endpoint_auth_method": method}
    secret = client.client_secret
    return asking(
        _WHOM, public_only, client_id=client.client_id, client_secret=secret, code_challenge_method="S256", **methods
    )


def _tokens(party: Party, given: Mapping[str, Any], old_refresh: str | None) -> Tokens:
    access, refresh = given.get("access_token"), given.get("refresh_token") or old_refresh
    if not is_header_safe(access) or str(given.get("token_type", "bearer")).lower() != "bearer":
        raise OAuthFailed(f"{_WHOM} gave no bearer token")
    life = min(float(given.get("expires_in") or _LONGEST_SECONDS), _LONGEST_SECONDS)
    expires_at = now() + int(life * SECOND)
    margin = int(min(_MARGIN_SECONDS, life / 10) * SECOND) if refresh else 0
    return Tokens(party, str(access), str(refresh) if refresh else None, expires_at - margin, expires_at)
