"""How two entries of one operator relate: whether one covers the other, and whether nothing fits both."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from ipaddress import ip_network
from itertools import islice, product
from typing import Any

from callwall.readers.activity import program_name
from callwall.readers.wildcards import wildcard_match

Relation = Callable[[Any, Any], bool]
_MOST_SPELLINGS = 32
_DIRECTORY_TESTS = ("path_in", "touches", "writes")


def covers(op: str, outer: Sequence[Any], inner: Sequence[Any]) -> bool:
    """True only if each entry of `inner` lies within one of `outer`."""
    relation = _COVERS.get(op)
    if op in _DIRECTORY_TESTS and any(entry[0] == "!" and entry not in inner for entry in outer):
        return False
    return relation is not None and all(any(relation(wide, narrow) for wide in outer) for narrow in inner)


def apart(op: str, first: Sequence[Any], second: Sequence[Any]) -> bool:
    """True only if no one command, path, host, table or kind fits both lists."""
    relation = _APART.get(op)
    return relation is not None and all(relation(one, other) for one in first for other in second)


def roots(op: str, entries: Sequence[Any]) -> frozenset[str] | None:
    """A quick test of `covers`: the outer list's roots share a member with the inner one's `lineage`, or are None."""
    if op not in ("runs", *_DIRECTORY_TESTS):
        return None
    found = lineage(op, entries) if op == "runs" else frozenset(entry.rstrip("/") for entry in entries)
    return None if any("*" in root for root in found) else found


def lineage(op: str, entries: Sequence[Any]) -> frozenset[str]:
    if op == "runs":
        return frozenset(program for entry in entries for program in _programs(entry))
    steps = [entry.split("/") for entry in entries]
    return frozenset("/".join(each[:depth]) for each in steps for depth in range(1, len(each) + 1))


def spelled_commands(patterns: Sequence[str]) -> list[list[str]]:
    """The shortest command for each choice of alternatives, or none if there are too many. A star stays a star."""
    spellings = (words for pattern in patterns for words in product(*(word.split("|") for word in pattern.split())))
    commands = list(map(list, islice(spellings, _MOST_SPELLINGS + 1)))
    return commands if len(commands) <= _MOST_SPELLINGS else []


def _directory_covers(outer: str, inner: str) -> bool:
    return outer == inner or ("*" not in outer and ".." not in inner and inner.startswith(outer.rstrip("/") + "/"))


def _directories_apart(one: str, other: str) -> bool:
    plain = all(path.startswith("/") and not any(odd in path for odd in ("*", "/.", "//")) for path in (one, other))
    one, other = (path.rstrip("/").lower() + "/" for path in (one, other))
    return plain and not one.startswith(other) and not other.startswith(one)


@lru_cache(maxsize=4096)
def _address_range(entry: str) -> tuple[int, int, int] | None:
    try:
        network = ip_network(entry, strict=False)
    except ValueError:
        return None
    return network.version, int(network.network_address), int(network.broadcast_address)


def _host_covers(outer: str, inner: str) -> bool:
    wide, narrow = _address_range(outer), _address_range(inner)
    if wide and narrow:
        return wide[0] == narrow[0] and wide[1] <= narrow[1] and narrow[2] <= wide[2]
    under_it = outer.startswith("*.") and ":" not in outer + inner and inner.endswith(outer[1:])
    return outer in (inner, "*") or under_it


def _hosts_apart(one: str, other: str) -> bool:
    """A name may resolve to any address, so it is apart only from other names."""
    first, second = _address_range(one), _address_range(other)
    if first or second:
        return bool(first and second and first[0] == second[0] and (first[2] < second[1] or second[2] < first[1]))
    one, other = (entry.partition(":")[0].rstrip(".").lower() for entry in (one, other))
    names = all(name.isascii() and name[-1:].isalpha() for name in (one, other))
    return names and not _host_covers(one, other) and not _host_covers(other, one)


def _programs(pattern: str) -> set[str]:
    return {program_name(name) or name for name in pattern.split()[0].split("|")}


def _programs_apart(one: str, other: str) -> bool:
    first, second = _programs(one), _programs(other)
    return not first & second and not any("*" in name for name in first | second)


def _table_covers(outer: str, inner: str) -> bool:
    return outer.count(".") == inner.count(".") and wildcard_match(outer.lower().split("*"), inner.lower())


def _tables_apart(one: str, other: str) -> bool:
    return "*" not in one + other and one.rpartition(".")[2].lower() != other.rpartition(".")[2].lower()


_COVERS: dict[str, Relation] = {
    "contains": lambda outer, inner: outer in inner,
    "runs": lambda outer, inner: f"{inner} ".startswith(f"{outer} "),
    "sql_table": _table_covers,
    **dict.fromkeys(_DIRECTORY_TESTS, _directory_covers),
    **dict.fromkeys(("cidr_match", "host_in"), _host_covers),
}
_APART: dict[str, Relation] = {
    "runs": _programs_apart,
    "sql_kind": lambda one, other: one != other,
    "sql_table": _tables_apart,
    **dict.fromkeys(_DIRECTORY_TESTS, _directories_apart),
    **dict.fromkeys(("cidr_match", "host_in"), _hosts_apart),
}
