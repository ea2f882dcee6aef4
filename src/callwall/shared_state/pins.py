"""Pinned tool definitions. The first one seen is accepted, unless it reads like an injection; any other needs a person.

Accepting a definition retires the older ones. One that is accepted again stays beside it, since two projects may run
two releases of one server. A `personal` server may tell each of its users something else, so there no definition
replaces another.
"""

import json
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from callwall.analysis.scan.poisoning import find_poisoning
from callwall.guards.injection import find_injection
from callwall.ids import HOUR
from callwall.notifications.outbox import Notification, queue_notification
from callwall.readers.json_text import canonical_json
from callwall.store import Store, now
from callwall.store.db.database import Transaction
from callwall.store.tables import MCP_PINS, above, other_than
from callwall.store.tables.mcp import trim_waiting_pins

Source = Literal["gateway", "proxy"]
GATEWAY: Source = "gateway"
PROXY: Source = "proxy"
MAX_PINS = 50_000  # in a workspace, from each source
MAX_TOOL_NAME = 512
MAX_DEFINITION_BYTES = 1024 * 1024
_WAITING_PER_TOOL = 3
# No model reads these, and they differ between revisions of the protocol.
_UNPINNED = frozenset({"_meta", "icons", "execution"})
_CHANGED = "its definition has changed since it was pinned"
RETIRED = "it has gone back to a definition that a newer one replaced"


class _Sighting(NamedTuple):
    tool: str
    digest: str
    definition: str


_Known = dict[str, dict[str, str]]  # tool -> digest -> why it is withheld, or ""


def withhold(
    store: Store,
    workspace: str,
    server: str,
    source: Source,
    tools: list[dict[str, Any]],
    *,
    whole: bool = False,
    personal: bool = False,
) -> dict[str, str]:
    """Pins what is new, and returns the tools to withhold, each with the reason. A `whole` list has all there are."""
    sightings, withheld = [], {}
    for tool in tools:
        if sighting := _sight(tool):
            sightings.append(sighting)
        else:
            withheld[tool["name"]] = "this tool is withheld: its name is not plain text, or its definition is too large"
    where = (workspace, server, source)
    with store.read() as tx:
        known = known_pins(tx, *where)
    if fresh := [sighting for sighting in sightings if sighting.digest not in known.get(sighting.tool, ())]:
        known = _record(store, where, fresh, known)
    _mark_offered(store, where, sightings, whole, personal)
    for tool_name, digest, _ in sightings:
        if reason := known.get(tool_name, {}).get(digest, f"the workspace is at its limit of {MAX_PINS:,} pins"):
            withheld[tool_name] = f"this tool is withheld until a person accepts it: {reason}"
    return withheld


def _mark_offered(
    store: Store, where: tuple[str, str, str], sightings: list[_Sighting], whole: bool, personal: bool
) -> None:
    """So that people are shown what the server offers now, and not what it has since replaced or removed."""
    of_server = dict(zip(("workspace", "server", "source"), where, strict=True))
    listed, names = {sighting[:2] for sighting in sightings}, {sighting.tool for sighting in sightings}
    with store.read() as tx:
        pins = MCP_PINS.where(tx, **of_server).tuples("tool", "digest", "offered")
    told_of = [pin for pin in pins if (pin[:2] in listed if personal else whole or pin[0] in names)]
    if stale := [pin for pin in told_of if bool(pin[2]) != (pin[:2] in listed)]:
        with store.write() as tx:
            for tool, digest, offered in stale:
                MCP_PINS.where(tx, **of_server, tool=tool, digest=digest).update(offered=not offered)


def _sight(tool: dict[str, Any]) -> _Sighting | None:
    try:
        text = canonical_json({key: value for key, value in tool.items() if key not in _UNPINNED and value is not None})
    except RecursionError:
        return None
    if len(text) > MAX_DEFINITION_BYTES or len(tool["name"]) > MAX_TOOL_NAME or not tool["name"].isprintable():
        return None
    return _Sighting(tool["name"], sha256(text).hexdigest()[:32], text.decode())


def known_pins(tx: Transaction, workspace: str, server: str, source: str) -> _Known:
    known: _Known = {}
    pins = MCP_PINS.where(tx, workspace=workspace, server=server, source=source, state=other_than("retired"))
    for tool, digest, reason in pins.tuples("tool", "digest", "reason"):
        known.setdefault(tool, {})[digest] = reason
    return known


def _record(store: Store, where: tuple[str, str, str], fresh: list[_Sighting], known: _Known) -> _Known:
    workspace, server, source = where
    suspicions = {sighting.digest: _suspicion(sighting) for sighting in fresh}
    with store.read() as tx:
        lately = MCP_PINS.where(tx, workspace=workspace, server=server, source=source, seen_at=above(now() - HOUR))
        told = set(lately.tuples("tool", "reason"))
    # A description that holds the time must not flood anyone: while it keeps changing in the same way, it is no news.
    reasons = {tool: suspicions[digest] or _CHANGED for tool, digest, _ in fresh if suspicions[digest] or tool in known}
    news = dict(pair for pair in reasons.items() if pair not in told)
    logged = {"server": server, "tools": news}
    with store.change(workspace, "callwall", "mcp_tool.withhold", logged) if news else store.write() as tx:
        store.chain(tx, workspace)  # the lock makes one of two simultaneous sightings the first
        known = known_pins(tx, *where)
        pinned = MCP_PINS.where(tx, workspace=workspace, source=source).total()
        for sighting in fresh[: max(0, MAX_PINS - pinned)]:
            digests = known.setdefault(sighting.tool, {})
            if sighting.digest not in digests:
                pin = {"workspace": workspace, "server": server, "source": source, "tool": sighting.tool}
                retired = MCP_PINS.where(tx, **pin, digest=sighting.digest).delete()
                changed = RETIRED if retired else _CHANGED if digests else ""
                reason = digests[sighting.digest] = changed if retired else suspicions[sighting.digest] or changed
                state = "accepted" if not reason else "changed" if reason == changed else "suspicious"
                seen = {"state": state, "reason": reason, "seen_at": now(), "accepted_at": None if reason else now()}
                MCP_PINS.insert(tx, **pin, digest=sighting.digest, definition=sighting.definition, **seen)
                if reason:
                    trim_waiting_pins(tx, *where, sighting.tool, _WAITING_PER_TOOL)
        if news:
            queue_notification(tx, workspace, _notification(server, news))
    return known


def _suspicion(sighting: _Sighting) -> str | None:
    text = "\n".join(_texts(json.loads(sighting.definition)))
    kind = find_injection(text) or find_poisoning(text)
    return kind and f"its description reads like a prompt injection ({kind})"


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value


def _notification(server: str, news: dict[str, str]) -> Notification:
    return Notification(
        topic="mcp",
        title=f"Tools of the MCP server {server} are withheld",
        text="They stay off the list, and calls to them are denied, until a person accepts them.",
        facts=dict(list(news.items())[:10]),
        path="/servers",
        severity="high",
    )
