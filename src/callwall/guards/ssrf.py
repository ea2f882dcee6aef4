"""The ssrf guard: whether one of a call's destinations is not public, or cannot be told."""

import re
from collections.abc import Sequence

from callwall.guards.destinations import Role, destinations_in
from callwall.guards.finding import Finding
from callwall.policy.model import Guard
from callwall.readers.activity import Connect
from callwall.readers.arguments import Arguments
from callwall.readers.hosts import Destination, HostList, read_destination
from callwall.readers.hosts.addresses import MAPPED, address_text, non_public_kind, read_address
from callwall.readers.hosts.destinations import (
    MAX_AUTHORITY,
    WEB_PORTS,
    Authority,
    at_address,
    is_disputed,
    read_authority,
    split_authority,
)
from callwall.readers.hosts.reach import non_public_reason
from callwall.readers.secrets import mask_for_log

_PUBLIC_REASON = "the ssrf guard found a destination that is not public; `guards.ssrf.allow` permits one"
_UNCLEAR = "the call holds a URL whose host cannot be read, or that parsers disagree on"
# Every stretch that some lenient parser might take for the host.
_POSSIBLE_HOSTS = r"\[[0-9A-Fa-f:.]++|(?<![:\w.-])[\w.-]++(?::\d{1,5}\b)?"
# A search pattern: a wildcard, a class of characters, or a name in which every dot is escaped.
_REGEX = r"\.[*+]|\[\^|\\[wSd][*+]|^[^.\\]*+(?:\\\.[^.\\]*+)++$"
_TEMPLATE = r"[<{$]|%[sd(]|\[[A-Za-z]{4}|:(?:port|PORT)$"


class SsrfGuard:
    def __init__(self, settings: Guard) -> None:
        self._verdict = settings.verdict
        self._allowed = HostList(settings.allow)

    def inspect_egress(self, text: str | None, addresses: Sequence[str]) -> Finding | None:
        destination = read_destination(text or "")
        if destination is None:
            return self._finding(_UNCLEAR)
        if finding := self._judge(destination):
            return finding
        for written in addresses:
            address = read_address(written.strip("[]"))
            if address is None:
                return self._finding("the destination resolves to something that is not an IP address")
            if (kind := non_public_kind(address)) and not self._allowed.covers(destination, address):
                return self._finding(f"resolves to {address_text(address)}, {kind}", destination)
        return None

    def inspect_arguments(self, arguments: Arguments, shell_tool: bool) -> Finding | None:
        for text, role in destinations_in(arguments, shell_tool):
            if finding := self._inspect(text, role):
                return finding
        return None

    def inspect_connects(self, connects: Sequence[Connect]) -> Finding | None:
        return next(filter(None, (self._inspect(connect.destination, "host") for connect in connects)), None)

    def _inspect(self, text: str, role: Role) -> Finding | None:
        if text[:1] in "fF" and text[:7].lower() == "file://" and text[7:16].lower() != "localhost":
            text = f"smb:{text[5:]}"  # a file on another machine
        authority = split_authority(text)
        if authority is None:
            return None
        destination = read_authority(authority)
        if destination is None:
            return self._inspect_unreadable(authority, role)
        if _is_no_host(destination, authority, role) and "computeMetadata" not in text:
            return None
        if finding := self._judge(destination):
            return finding
        if is_disputed(authority, destination):
            return self._inspect_disputed(authority, destination, role)
        return None if destination.address is None else self._judge_as_decimal(authority, destination)

    def _inspect_disputed(self, authority: Authority, destination: Destination, role: Role) -> Finding | None:
        if finding := self._judge_possible_hosts(authority.written):
            return finding
        is_path = not authority.scheme and "." not in destination.host
        return None if is_path or _is_harmless(authority, role) else self._finding(_UNCLEAR)

    def _inspect_unreadable(self, authority: Authority, role: Role) -> Finding | None:
        """Browsers refuse it, but a more lenient client may not."""
        if len(authority.text) > MAX_AUTHORITY:
            return self._finding(_UNCLEAR) if authority.scheme or "@" in authority.text else None
        place = authority.text.rpartition("@")[2]
        if numbers := re.fullmatch(r"([1-9]\d{0,9}|0)\.(\d{1,10})\.(\d{1,10})\.(\d{1,10})(?::\d*)?", place):
            # Some old resolvers keep the last byte of a number that is too large.
            return self._judge(at_address(MAPPED | int.from_bytes(int(n) % 256 for n in numbers.groups()), None))
        if finding := self._judge_possible_hosts(place):
            return finding
        is_web_url = authority.scheme in WEB_PORTS and authority.text
        return self._finding(_UNCLEAR) if is_web_url and not _is_harmless(authority, role) else None

    def _judge_possible_hosts(self, text: str) -> Finding | None:
        for piece in re.findall(_POSSIBLE_HOSTS, re.sub("%[0-9a-fA-F]{2}", " ", text[: 2 * MAX_AUTHORITY])):
            destination = read_destination(piece + "]" if piece[0] == "[" else piece)
            is_word = not destination or piece == "metadata" or (piece.isdigit() and len(piece) < 8)
            if destination and not is_word and (finding := self._judge(destination)):
                return finding
        return None

    def _judge(self, destination: Destination) -> Finding | None:
        kind = non_public_reason(destination)
        return self._finding(f"is {kind}", destination) if kind and not self._allowed.covers(destination) else None

    def _judge_as_decimal(self, authority: Authority, destination: Destination) -> Finding | None:
        """`010.0.0.1` is 8.0.0.1 to a browser, and 10.0.0.1 to Java."""
        host = authority.text.rpartition("@")[2].partition(":")[0]
        address = host != destination.host and read_address(re.sub(r"(?<!\d)0+(?=\d)", "", host))
        differs = address and address != destination.address and non_public_kind(address)
        return self._finding(_UNCLEAR) if differs else None

    def _finding(self, problem: str, destination: Destination | None = None) -> Finding:
        if destination is None:
            reason = f"{problem}; write it plainly, or add this tool to `guards.ssrf.except_tools`"
        elif len(place := str(destination)) > 100 or mask_for_log(place) is not place or _may_hold_key(place):
            reason = f"a destination {problem}; to permit it, add its host to `guards.ssrf.allow`"
        else:
            reason = f"`{place}` {problem}; to permit it, add `{place}` to `guards.ssrf.allow`"
        return Finding(self._verdict, reason, guard="ssrf", severity="high", public_reason=_PUBLIC_REASON)


def _may_hold_key(place: str) -> bool:
    """A host is in lower case, in which the presets would not know a key."""
    return re.search(r"[a-z0-9]{20}", place) is not None


def _is_no_host(destination: Destination, authority: Authority, role: Role) -> bool:
    """`"endpoint": "2"`, `2024/report`, `users://42` and `"endpoint": "metadata"` name no machine."""
    if destination.address is None:
        return destination.host == "metadata" and destination.port is None and role != "host"
    is_zero = destination.address == MAPPED and role != "host" and not authority.scheme
    is_small = is_zero or MAPPED < destination.address < MAPPED + (1 << 24)
    # A scheme that is known to connect has a port.
    return is_small and destination.port is None and authority.text.count(".") < 3


def _is_harmless(authority: Authority, role: Role) -> bool:
    """A template or pattern for a URL, a list of hosts, or text that starts with a URL; no host in it is private."""
    written = authority.written
    if role not in ("host", "url") and len(written.split()) > 1:
        return True
    if role == "text" and "@" not in written and re.search(_REGEX, written):
        return True
    if "\\" in written or written.count("@") > 1:
        return False
    place = written.rpartition("@")[2]
    is_list = authority.scheme not in WEB_PORTS and ("," in place or ";" in place)
    return is_list or (" " not in written.removesuffix(place) and re.search(_TEMPLATE, place) is not None)
