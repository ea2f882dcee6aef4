"""Which proxy a connection takes, from HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. No .netrc is ever read."""

import os
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

PORTS = {"http": 80, "https": 443}
_THIS_MACHINE = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")
_EGRESS = ("callwall", "127.0.0.1")


class NoRoute(OSError):
    """A connection that is not to be had. The text names the cause, and never a URL or a credential."""


class Proxy(NamedTuple):
    variable: str
    url: str  # may hold a password
    scheme: str = ""  # empty if the variable cannot be used
    host: str = ""
    port: int = 0
    user: str = ""
    authorization: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": self.authorization} if self.authorization else {}

    def check(self) -> None:
        if not self.scheme:
            raise NoRoute(f"{self.variable} must look like http://USER:PASSWORD@HOST:PORT, with signs %-encoded")

    def refusal(self, status: int) -> NoRoute:
        hint = f"; {'check' if self.authorization else 'it wants'} a user and password there" if status == 407 else ""
        return NoRoute(f"the proxy in {self.variable} refused the connection (HTTP {status}){hint}")

    def silence(self) -> NoRoute:
        return NoRoute(f"the proxy in {self.variable} gave no connection in time")

    def absence(self, error: BaseException) -> NoRoute:
        return NoRoute(f"the proxy in {self.variable} cannot be reached ({type(error).__name__})")


class Proxies:
    """The variables as they are when this is made. False if they name no proxy.

    The way `to_firewall` takes no proxy for plain http, since that could forge a verdict. Nor does it take the proxy of
    `callwall run`, which is not to judge it.
    """

    def __init__(self, environment: Mapping[str, str] = os.environ, *, to_firewall: bool = False) -> None:
        _, bypassed = _variable(environment, "no_proxy")
        self._bypassed = bypassed.lower().replace(",", " ").replace(";", " ").split()
        for_all = _read_proxy(*_variable(environment, "all_proxy"))
        self._by_scheme: dict[str, Proxy] = {}
        for scheme in PORTS:
            name, url = _variable(environment, f"{scheme}_proxy")
            # ALL_PROXY is often a SOCKS proxy, which is meant for other programs.
            proxy = _read_proxy(name, url) if url else for_all if for_all.scheme else None
            if proxy and not (to_firewall and (scheme == "http" or (proxy.user, proxy.host) == _EGRESS)):
                self._by_scheme[scheme] = proxy
        self.hosts = frozenset(proxy.host for proxy in self._by_scheme.values())

    def __bool__(self) -> bool:
        return bool(self._by_scheme)

    def to(self, scheme: str, host: str, port: int) -> Proxy | None:
        """None for a direct connection, as to this machine always."""
        proxy, host = self._by_scheme.get(scheme), host.lower().rstrip(".")
        if proxy is None or any(_covers(entry, host, port) for entry in (*_THIS_MACHINE, *self._bypassed)):
            return None
        return proxy


def _variable(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """Lower case wins, as in curl and Python."""
    name = name if name in environment else name.upper()
    return name, environment.get(name, "").strip()


def _read_proxy(variable: str, text: str) -> Proxy:
    url = text if "://" in text else f"http://{text}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in PORTS and parts.hostname and not (parts.path.strip("/") or parts.query or parts.fragment):
            user, port = parts.username or "", parts.port or PORTS[parts.scheme]
            pair = unquote_to_bytes(f"{user}:{parts.password or ''}")
            authorization = None if pair == b":" else f"Basic {b64encode(pair).decode()}"
            return Proxy(variable, url, parts.scheme, parts.hostname, port, user, authorization)
    return Proxy(variable, url)


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a domain with all below it, an address or a network. All but a network may have a port."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    if entry == "*":
        return True
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host}".endswith("." + entry.lstrip("*").strip("."))
    try:
        return address in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
