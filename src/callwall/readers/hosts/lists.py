"""Lists of hosts and ranges. A look-up costs the same however long the list is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from callwall.readers.hosts.addresses import is_ipv4, read_address
from callwall.readers.hosts.destinations import Destination, read_destination, read_host

Side = Literal["deny", "allow"] | None
# The kind of entry, its length, and whether it names the port: the greater, the more specific.
Rank = tuple[int, int, bool]
_Ports = set[int | None]

_EVERYTHING, _RANGE, _WILDCARD, _EXACT = range(4)
_NO_MATCH: Rank = (-1, 0, False)
_LONGEST_NAME = 253


def split_port(entry: str) -> tuple[str, int | None]:
    place, colon, port = entry.rpartition(":")
    if not colon or (":" in place and "]" not in place and "/" not in place) or "]" in port:
        return entry, None
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) <= 65535):
        raise ValueError(f"`{entry}` has no valid port: write a number from 1 to 65535, or leave it out")
    return place, int(port)


class HostList:
    """Entries are ranges, IPs, names, `*.example.com` or `*`, each with an optional port."""

    __slots__ = ("_everything", "_names", "_ranges", "_ranges_only", "_wildcards")

    def __init__(self, entries: Iterable[str], *, ranges_only: bool = False) -> None:
        self._ranges_only = ranges_only
        self._everything: _Ports = set()
        self._names: dict[str, _Ports] = {}
        self._wildcards: dict[str, _Ports] = {}
        self._ranges: dict[int, dict[int, _Ports]] = {}  # prefix length -> network -> ports
        for entry in entries:
            self._add(entry.strip())

    def _add(self, entry: str) -> None:
        if "://" in entry:
            raise ValueError(f"`{entry}` is a URL: write only its host, with `:port` if that matters")
        place, port = split_port(entry)
        start, slash, prefix = place.replace("[", "").replace("]", "").partition("/")
        address = read_address(start)
        if address is not None:
            bits = 128 if ":" in start else 32
            if slash and not (prefix.isascii() and prefix.isdigit() and len(prefix) <= 3 and int(prefix) <= bits):
                raise ValueError(f"`{entry}` is not a range: the prefix length goes from 0 to {bits}")
            spare = bits - int(prefix) if slash else 0
            self._ranges.setdefault(128 - spare, {}).setdefault(address >> spare, set()).add(port)
        elif slash or self._ranges_only:
            raise ValueError(f"`{entry}` is not an IP address or a range such as `10.0.0.0/8`")
        elif place == "*":
            self._everything.add(port)
        else:
            names = self._wildcards if place.startswith("*.") else self._names
            names.setdefault(_entry_name(place.removeprefix("*."), entry), set()).add(port)

    def _entries_for_address(self, address: int) -> list[tuple[int, int, _Ports]]:
        entries = []
        for prefix, networks in self._ranges.items():
            # `::/0` does not cover IPv4.
            if (ports := networks.get(address >> 128 - prefix)) and (prefix >= 96 or not is_ipv4(address)):
                entries.append((_RANGE, prefix, ports))
        return entries

    def _entries_for(self, destination: Destination, address: int | None) -> Iterator[tuple[int, int, _Ports]]:
        if destination.address is not None:
            yield from self._entries_for_address(destination.address)
        else:
            if ports := self._names.get(destination.host):
                yield _EXACT, 0, ports
            parent = destination.host[-_LONGEST_NAME - 2 :] if self._wildcards else ""
            while parent := parent.partition(".")[2]:
                if ports := self._wildcards.get(parent):
                    yield _WILDCARD, len(parent), ports
        if address is not None:
            yield from self._entries_for_address(address)
        if self._everything:
            yield _EVERYTHING, 0, self._everything

    def rank(self, destination: Destination, address: int | None = None, *, any_port: bool = False) -> Rank:
        """Of the most specific entry that matches the host or the address. `any_port` settles a missing port."""
        best, port = _NO_MATCH, destination.port
        for kind, length, ports in self._entries_for(destination, address):
            names_port = (any_port and ports != {None}) if port is None else port in ports
            if names_port or None in ports:
                best = max(best, (kind, length, names_port))
        return best

    @property
    def has_ranges(self) -> bool:
        return bool(self._ranges)

    def covers(self, destination: Destination, address: int | None = None) -> bool:
        return self.rank(destination, address) != _NO_MATCH

    def fact(self, text: str) -> bool | None:
        destination = read_destination(text)
        if destination is None or (self._ranges_only and destination.address is None):
            return None
        if destination.address is not None and self._splits_range(text, destination.address):
            return None
        if self.covers(destination):
            return True
        return None if destination.port is None and self.rank(destination, any_port=True) != _NO_MATCH else False

    def _splits_range(self, text: str, address: int) -> bool:
        """Whether the text is itself a range, such as `10.0.0.0/7`, of which the list covers only a part."""
        start, _, length = text.strip().rpartition("/")
        if "/" in start or not (len(length) <= 3 and length.isascii() and length.isdigit()):
            return False
        prefix = int(length) + (0 if ":" in start else 96)
        if prefix >= 128 or any(covering <= prefix for _, covering, _ in self._entries_for_address(address)):
            return False
        network = address >> 128 - prefix
        narrower = ((bits, networks) for bits, networks in self._ranges.items() if bits > prefix)
        return not self._everything and any(
            listed >> bits - prefix == network for bits, networks in narrower for listed in networks
        )

    def has_literal(self, text: str) -> bool | None:
        """Whether an IP literal is within one of the ranges; None unless it is one, in its standard spelling."""
        address = read_address(text)
        if address is None:
            return None
        for _, _, ports in self._entries_for_address(address):  # noqa: SIM110 (`any` takes longer)
            if None in ports:
                return True
        return False


def _entry_name(name: str, entry: str) -> str:
    if "*" in name:
        raise ValueError(f"`{entry}` is not a host: `*` stands alone or in front, as in `*.example.com`")
    found = read_host(name)
    if found and found.address is not None:
        raise ValueError(f"`{entry}` is not a host name: write an address in full, such as `{found.host}`")
    if not found or not all(label.replace("-", "a").replace("_", "a").isalnum() for label in found.host.split(".")):
        raise ValueError(f"`{entry}` is not a host name, an IP address or a range")
    return found.host


class EgressLists:
    """The most specific entry of either list decides, and a tie goes to `deny`."""

    __slots__ = ("_allow", "_deny")

    def __init__(self, deny: Iterable[str], allow: Iterable[str]) -> None:
        self._deny, self._allow = HostList(deny), HostList(allow)

    def sides(self, destination: Destination, addresses: Sequence[str] = ()) -> set[Side]:
        """The deciding list for each address, or for the host alone. An unreadable address is denied."""
        if not addresses:
            return {self._side(destination, None)}
        readings = (read_address(address.strip("[]")) for address in addresses)
        return {"deny" if address is None else self._side(destination, address) for address in readings}

    def _side(self, destination: Destination, address: int | None) -> Side:
        denied = self._deny.rank(destination, address, any_port=True)
        if self._allow.rank(destination, address) > denied:
            return "allow"
        return None if denied == _NO_MATCH else "deny"
