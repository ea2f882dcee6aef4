"""A bridged port is reached without the proxy, so no rule or credential holds there."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from callwall.errors import UserError
from callwall.policy.model import Document
from callwall.readers.hosts import HostList, read_destination
from callwall.readers.hosts.lists import split_port

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")


class Claim(NamedTuple):
    """Something that only the proxy can keep to, for the hosts that `entries` list."""

    what: str
    entries: Sequence[str]


def claims_of(document: Document) -> Iterator[Claim]:
    """A list that denies whole hosts is left out: `--host-port` is the way to make an exception to it."""
    for rule in () if document.shadow_mode else document.rules:
        if rule.enabled and not rule.shadow:
            denied = rule.egress.deny if rule.egress and rule.restricts else ()
            hosts = rule.request.host if rule.request else ()
            yield Claim(f"the rule `{rule.name}`", [*hosts, *filter(_has_port, denied)])


def bypassed(claims: Iterable[Claim], ports: Sequence[int]) -> list[str]:
    """What to say of those that cover a port among others. Raises UserError for one that names it."""
    notices: dict[str, None] = {}
    for what, entries in claims:
        for entry, port in ((entry, port) for entry in entries for port in ports):
            places = (read_destination(f"{host}:{port}") for host in _LOOPBACK)
            if not (place := next(filter(HostList([entry]).covers, filter(None, places)), None)):
                continue
            if _has_port(entry):
                raise UserError(
                    f"--host-port {port} would lead past {what}, which is for `{entry}`. Leave the option out: "
                    f"the proxy reaches that port if `guards.ssrf.allow` lists `{place}`"
                )
            notices[f"{what} does not hold on the host's port {port}, which is reached without the proxy"] = None
    return list(notices)


def _has_port(entry: str) -> bool:
    return split_port(entry.strip())[1] is not None
