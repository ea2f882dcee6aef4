"""IP addresses as integers in the IPv6 space, with IPv4 mapped into it, and which of them are not public."""

from collections.abc import Iterable

MAPPED = 0xFFFF << 32
_LOW_32 = 0xFFFFFFFF

_NOT_PUBLIC = {
    "a cloud metadata address": "169.254.169.254/32 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32",
    "a loopback address": "127.0.0.0/8",
    "an address of this machine": "0.0.0.0/8",
    "a private address": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16",
    "a link-local address": "169.254.0.0/16",
    "a carrier-grade NAT address": "100.64.0.0/10",
    "a reserved address": "192.0.0.0/24 198.18.0.0/15 224.0.0.0/3",
}


def is_ipv4(address: int) -> bool:
    return address >> 32 == 0xFFFF


_BYTES = {str(number): number for number in range(256)}


def read_address(text: str) -> int | None:
    """An IP literal in its standard spelling: no octal, no short forms, no brackets. A zone is ignored."""
    if ":" in text:
        from ipaddress import IPv6Address

        try:
            return int(IPv6Address(text)) if len(text) < 100 else None
        except ValueError:
            return None
    try:
        a, b, c, d = text.split(".", 4)
        return MAPPED | _BYTES[a] << 24 | _BYTES[b] << 16 | _BYTES[c] << 8 | _BYTES[d]
    except (KeyError, ValueError):
        return None


def address_text(address: int) -> str:
    if is_ipv4(address):
        return ".".join(map(str, (address & _LOW_32).to_bytes(4)))
    from ipaddress import IPv6Address

    return str(IPv6Address(address))


_IPV4_RANGES = [
    (int.from_bytes(map(int, start.split("."))), 32 - int(prefix), kind)
    for kind, networks in _NOT_PUBLIC.items()
    for start, prefix in (network.split("/") for network in networks.split())
]


def _ipv4_kind(bits: int) -> str | None:
    bits &= _LOW_32
    for start, spare, kind in _IPV4_RANGES:
        if bits >> spare << spare == start:
            return kind
    return None


def non_public_kind(address: int) -> str | None:
    """What the address is, in words, or None if it is public. An IPv6 form counts as the IPv4 address in it."""
    if address == 1:
        return "a loopback address"
    if address >> 32 in (0xFFFF, 0, 0xFFFF0000, 0x64FF9B << 64):  # mapped, compatible, translated, NAT64
        return _ipv4_kind(address)
    if address >> 112 == 0x2002:  # 6to4
        return _ipv4_kind(address >> 80)
    if address >> 96 == 0x20010000:  # Teredo: the server, then the client with its bits inverted
        return _ipv4_kind(address >> 64) or _ipv4_kind(~address)
    if address >> 125 == 1:  # global unicast, where only ISATAP embeds an address
        return _ipv4_kind(address) if address >> 32 & 0xFCFFFFFF == 0x5EFE else None
    if address >> 121 == 0x7E:
        return "a private address"
    return "a link-local address" if address >> 118 == 0x3FA else "a reserved address"


def all_public(addresses: Iterable[str]) -> bool:
    """An address that cannot be read is not public."""
    return all(address is not None and not non_public_kind(address) for address in map(read_address, addresses))
