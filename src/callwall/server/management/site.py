"""The address under which people reach this server, and which requests are really meant for it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from callwall.errors import UserError

_PORTS = {"http": 80, "https": 443}
_OIDC = "CALLWALL_OIDC_"

Origin = tuple[str, str, int]  # scheme, host, port


class OidcSettings(Struct, frozen=True):
    issuer: str
    client_id: str
    client_secret: str | None
    name_claim: str

    def __repr__(self) -> str:
        return f"OidcSettings({self.issuer})"


class Site:
    def __init__(self, url: str, allowed_hosts: Sequence[str] = ()) -> None:
        self.url = url.rstrip("/")
        origin = _origin(self.url)
        if origin is None:
            raise UserError(f"the public URL must be like https://callwall.example.com, with no path; not `{url}`")
        self._origin = origin
        self._names = {origin[1], "localhost", *map(_host_name, allowed_hosts)}
        self.secure = origin[0] == "https"
        self.oidc = _oidc_settings()

    def refusal(self, host: str | None, origin: str | None) -> str | None:
        """Why a request with these headers is not served, or None.

        A page elsewhere can point a name of its own at this server, but not `localhost` or an IP address.
        """
        asked = _origin(f"{self._origin[0]}://{host or ''}")
        if asked is None or not (asked[1] in self._names or _is_address(asked[1])):
            return "this server does not answer to that Host; name it with --public-url or --allowed-host"
        if origin is None or _origin(origin) == self._origin:
            return None
        same_host = origin.lower() in (f"{scheme}://{host}".lower() for scheme in _PORTS)
        if same_host and not (self.secure and asked[1] == self._origin[1] and origin.startswith("http:")):
            return None
        return "requests from a page of another origin are refused"


@lru_cache(maxsize=64)
def _origin(url: str) -> Origin | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        bare = url.lower() == f"{parts.scheme}://{parts.netloc}".lower() and "@" not in url and " " not in url
        if bare and parts.scheme in _PORTS and parts.hostname:
            return parts.scheme, parts.hostname.removesuffix("."), parts.port or _PORTS[parts.scheme]
    return None


def _host_name(name: str) -> str:
    origin = _origin(f"http://{name}")
    if origin is None or ":" in name or "*" in name:
        raise UserError(f"--allowed-host takes one name, such as callwall.internal, with no port; not `{name}`")
    return origin[1]


@lru_cache(maxsize=64)
def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _oidc_settings() -> OidcSettings | None:
    issuer, client_id, secret, claim = (
        os.environ.get(_OIDC + name) for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "NAME_CLAIM")
    )
    if not (issuer or client_id or secret or claim):
        return None
    if not (issuer and client_id):
        raise UserError(f"sign-in through OIDC needs both {_OIDC}ISSUER and {_OIDC}CLIENT_ID")
    scheme, host, _ = _origin("/".join(issuer.split("/")[:3])) or ("", "", 0)
    if scheme != "https" and host not in ("localhost", "127.0.0.1", "::1"):
        raise UserError(f"{_OIDC}ISSUER must be an https URL")
    if host.startswith("login.microsoftonline.") and {"common", "organizations", "consumers"} & {*issuer.split("/")}:
        raise UserError(f"{_OIDC}ISSUER must name your own tenant: https://{host}/TENANT_ID/v2.0")
    if find_spec("authlib") is None:
        raise UserError("sign-in through OIDC needs an extra: pip install 'callwall[oidc]'")
    return OidcSettings(issuer, client_id, secret, claim or "email")
