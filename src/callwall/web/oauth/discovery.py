"""Finds an MCP server's authorization server (RFC 9728 and RFC 8414), and checks all that they say."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from callwall.web.oauth import OAuthFailed, asking
from callwall.web.reach import is_http_url, why_not_public

_PARAMETER = re.compile(r'(?<![\w-])([\w-]+)\s*=\s*(?:"([^"]*)"|([^\s,"]*))')
_SCOPE = re.compile(r"[!#-\[\]-~]{1,200}")
_MAX_SCOPES = 200
_PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
_Document = TypeVar("_Document")


class _Resource(Struct):
    resource: str
    authorization_servers: list[str] = []
    scopes_supported: list[str] | None = None


class Issuer(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Discovered(Struct):
    resource: str  # what tokens are asked for
    scopes: list[str]
    issuer: Issuer


def read_challenge(header: str) -> dict[str, str]:
    """The parameters of a `WWW-Authenticate` header, each as it is first given."""
    return {name.lower(): quoted or bare for name, quoted, bare in reversed(_PARAMETER.findall(header[:8192]))}


def read_scopes(text: str) -> list[str]:
    return [scope for scope in dict.fromkeys(text.split()) if _SCOPE.fullmatch(scope)][:_MAX_SCOPES]


def discover(endpoint: str, public_only: bool) -> Discovered:
    """Raises OAuthFailed."""
    server = URL(endpoint)
    with asking("the server", public_only) as client:
        accept = {"accept": "application/json, text/event-stream"}
        refusal = client.request("POST", endpoint, json=_PING, headers=accept, withhold_token=True)
    challenge = read_challenge(refusal.headers.get("www-authenticate", ""))
    places = [_well_known(url, "oauth-protected-resource") for url in (server, server.origin())]
    if named := challenge.get("resource_metadata"):
        places = [checked_address(named, server, public_only), *places]
    # Revision 2025-03-26 had no such document: a server was its own authorization server.
    own = _Resource(str(server.with_query(None).with_fragment(None)), [str(server.origin())])
    resource = _first("the server", places, _Resource, public_only) or own
    check_resource(resource.resource, server)
    if not resource.authorization_servers:
        raise OAuthFailed("the server names no authorization server")
    issuer = _issuer(checked_address(resource.authorization_servers[0], server, public_only), public_only)
    for name in ("authorization", "token", "registration", "revocation"):
        if (address := getattr(issuer, f"{name}_endpoint")) is not None:
            checked_address(address, server, public_only)
    scopes = read_scopes(challenge.get("scope") or " ".join(resource.scopes_supported or ()))
    return Discovered(resource.resource, scopes, issuer)


def checked_address(address: str, server: URL, public_only: bool) -> str:
    """Names are checked again, by what they resolve to, when a connection is made."""
    if not (is_http_url(address) and address.isascii()) or "@" in address.split("/")[2]:
        raise OAuthFailed("the server's OAuth settings hold an address that is no plain http or https URL")
    if server.scheme == "https" and URL(address).scheme != "https":
        raise OAuthFailed("the server's OAuth settings hold an address that is not https")
    if public_only and (reason := why_not_public(address)):
        raise OAuthFailed(f"the server's OAuth settings hold an address that is not public ({reason})")
    return address


def check_resource(resource: str, server: URL) -> None:
    """Or a server could have a user fetch it a token for another."""
    url = URL(resource) if is_http_url(resource) else URL()
    same_origin = (url.scheme, url.host, url.port) == (server.scheme, server.host, server.port)
    if not (same_origin and f"{server.path}/".startswith(f"{url.path.rstrip('/')}/")):
        raise OAuthFailed("the server's metadata is about another resource than its endpoint")


def _issuer(name: str, public_only: bool) -> Issuer:
    url = URL(name)
    places = [_well_known(url, kind) for kind in ("oauth-authorization-server", "openid-configuration")]
    places.append(f"{name.rstrip('/')}/.well-known/openid-configuration")
    issuer = _first("the authorization server", places, Issuer, public_only)
    if issuer is None:
        raise OAuthFailed("no metadata of an authorization server was found: this server may not use OAuth")
    if issuer.issuer.rstrip("/") != name.rstrip("/"):
        raise OAuthFailed("the authorization server's metadata names another issuer")
    if "S256" not in (issuer.code_challenge_methods_supported or ()):
        raise OAuthFailed("the authorization server does not offer PKCE with S256")
    return issuer


def _well_known(url: URL, kind: str) -> str:
    return f"{url.origin()}/.well-known/{kind}{url.raw_path.rstrip('/')}"


def _first(whom: str, places: list[str], shape: type[_Document], public_only: bool) -> _Document | None:
    with asking(whom, public_only) as client:
        for place in dict.fromkeys(places):
            answer: Any = client.request("GET", place, headers={"accept": "application/json"}, withhold_token=True)
            if answer.status_code >= 500:
                answer.raise_for_status()
            if answer.status_code == 200 and answer.content.lstrip().startswith(b"{"):  # some answer any path in HTML
                return msgspec.convert(answer.json(), shape)
    return None
