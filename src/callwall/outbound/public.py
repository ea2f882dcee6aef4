"""Keeps a connection on the public internet, where whoever chose its address may not go further.

The connection goes to an address that was checked, so that a name cannot change its answer in between. A proxy would
look the name up again, so it is given the address.
"""

import socket
from collections.abc import Sequence

from callwall.outbound.proxies import NoRoute
from callwall.readers.hosts.addresses import all_public

_ASK = "which only an admin may register"


def check_public(addresses: Sequence[str]) -> None:
    if not all_public(addresses):
        raise NoRoute(f"its name resolves to an address that is not public, {_ASK}")


def public_address(scheme: str, host: str, port: int, *, proxied: bool) -> str:
    """Raises OSError."""
    if proxied and scheme != "https":
        raise NoRoute(f"it is a plain http address behind a proxy, {_ASK}")
    try:
        addresses = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except socket.gaierror:
        if proxied:
            raise NoRoute(f"it has a name that the proxy alone can resolve, if any, {_ASK}") from None
        raise
    check_public(addresses)
    return min(addresses, key=lambda address: (":" in address, address))
