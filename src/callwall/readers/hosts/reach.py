"""Whether a destination is on the public internet, judged from its spelling alone."""

import re

from callwall.readers.hosts.addresses import MAPPED, non_public_kind, read_address
from callwall.readers.hosts.destinations import Destination

_METADATA_NAMES = frozenset({
    "metadata", "metadata.goog", "metadata.google.internal", "instance-data", "metadata.tencentyun.com",
    "metadata.platformequinix.com", "metadata.packet.net", "metadata.azure.com",
})  # fmt: skip
# Names for this machine, and public domains whose every name is known to resolve to it.
_LOOPBACK_DOMAINS = frozenset({
    "localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback",
    "localtest.me", "lvh.me", "vcap.me", "lacolhost.com", "localho.st", "localhost.direct",
})  # fmt: skip
_INTERNAL_DOMAINS = frozenset({"internal", "local", "localdomain", "localdomain4", "localdomain6", "svc"})
# These answer with the address that the name spells, in more notations than the usual two.
_SPELLING_DOMAINS = frozenset(
    {"nip.io", "sslip.io", "xip.io", "traefik.me", "backname.io", "localtest.dev", "rbndr.us", "1u.ms"}
)
_DOTTED_OR_DASHED = r"(?<![^.-])(?=(\d{1,3})([.-])(\d{1,3})\2(\d{1,3})\2(\d{1,3})(?![^.-]))"


def non_public_reason(destination: Destination) -> str | None:
    """What the destination is, in words, or None if it is public."""
    if destination.address is not None:
        return non_public_kind(destination.address)
    name = destination.host.rstrip(".")
    others, dot, last = name.rpartition(".")
    domain = name[others.rfind(".") + 1 :]
    if name in _METADATA_NAMES:
        return "a cloud metadata name"
    if last in _LOOPBACK_DOMAINS or domain in _LOOPBACK_DOMAINS:
        return "a name for this machine"
    if (last in _INTERNAL_DOMAINS and dot) or domain == "home.arpa":
        return "an internal name"
    spelling_service = domain in _SPELLING_DOMAINS
    if spelling_service or name.count(".") > 3 or name.count("-") > 2:
        for address in _spelled_addresses(name, spelling_service):
            if kind := non_public_kind(address):
                return f"a name that spells {kind}"
    return None


def _spelled_addresses(name: str, spelling_service: bool) -> list[int]:
    addresses = []
    for first, _, *others in re.findall(_DOTTED_OR_DASHED, name):
        octets = [int(first), *map(int, others)]
        # Elsewhere, numbers that would be a reserved address are a version or a provider's reversed notation.
        if max(octets) < 256 and (spelling_service or 0 < octets[0] < 224 or not any(octets)):
            addresses.append(MAPPED | int.from_bytes(bytes(octets)))
        if not spelling_service:
            break  # in `ec2-54-10-0-0-1`, only the first four numbers are the address
    if spelling_service:
        addresses += [MAPPED | int(digits, 16) for digits in re.findall(r"(?<![^.-])[0-9a-f]{8}(?![^.-])", name)]
        spelled = (read_address(label.replace("-", ":")) for label in name.split("."))
        addresses += [address for address in spelled if address is not None]
    return addresses
