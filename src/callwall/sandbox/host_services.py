"""The proxy runs on the host, so it could reach the host's own services. It does so only at ports that are named."""

import ipaddress
import socket
from collections.abc import Iterable, Sequence

from callwall.egress.origins import connect_to_any
from callwall.egress.wires import Wire
from callwall.policy.model import Document

_WEB_PORTS = (80, 443)  # a site that this machine serves under its public name


class HostServices:
    def __init__(self, document: Document, destinations: Iterable[str], bridged: Iterable[int]) -> None:
        """`destinations` are those of credentials."""
        allowed = (each for rule in document.rules if rule.egress for each in rule.egress.allow)
        parts = (entry.lower().rpartition(":") for entry in (*document.guards.ssrf.allow, *allowed, *destinations))
        hosts = ((host.strip("[]"), port) for host, _, port in parts if ":" not in host or host[0] == "[")
        named = {(host, int(port)) for host, port in hosts if port.isdecimal()}
        self.proxied = {host for host, _ in named if host == "localhost" or _is_loopback(host)}
        self._on_loopback = {*bridged, *(port for host, port in named if host in self.proxied)}
        self._elsewhere = {*bridged, *_WEB_PORTS, *(port for _, port in named)}

    async def connect(self, addresses: Sequence[str], port: int) -> Wire:
        """A policy that allows `localhost`, or every public host, does not mean all that listens on this machine."""
        for address in addresses:
            if port not in self._on_loopback and (
                _is_loopback(address) or (port not in self._elsewhere and _is_this_machine(address))
            ):
                raise OSError(f"the host is outside the sandbox, unless that is run with `--host-port {port}`")
        return await connect_to_any(addresses, port)


def _is_loopback(address: str) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return parsed.is_loopback or parsed.is_unspecified


def _is_this_machine(address: str) -> bool:
    """Only its own addresses can be a route's source. Connecting a datagram socket sends nothing."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as trial:
            trial.bind((address, 0))
            trial.connect(trial.getsockname())
    except OSError:
        return False
    return True
