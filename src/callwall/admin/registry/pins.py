"""Pinned tool definitions. The first one seen is accepted, unless it reads like an injection; any other needs a person.

A tool may have several accepted definitions, since two projects may run two releases of one server.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from difflib import unified_diff
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.analysis.scan.poisoning import find_poisoning
from callwall.engine.call import moment_of
from callwall.guards.injection import find_injection
from callwall.mcp.protocol.filter import MAX_TOOL_NAME, Definition
from callwall.notifications.outbox import Notification, queue_notification
from callwall.readers.json_text import canonical_json
from callwall.store import Store, now
from callwall.store.db.database import Transaction

Source = Literal["gateway", "proxy"]
GATEWAY: Source = "gateway"
PROXY: Source = "proxy"
MAX_PINS = 50_000  # in a workspace, from each source
MAX_DEFINITION_BYTES = 1024 * 1024
_WAITING_PER_TOOL = 3
# No model reads these, and they differ between revisions of the protocol.
_UNPINNED = frozenset({"_meta", "icons", "execution"})
_OF_SERVER = "workspace = ? AND server = ? AND source = ?"
_CHANGED = "its definition has changed since it was pinned"


class WithheldTool(Struct, frozen=True):
    server: str
    tool: str
    digest: str
    state: Literal["changed", "suspicious"]
    reason: str
    diff: str
    seen_at: datetime


class PinnedTool(Struct, frozen=True):
    tool: str
    description: str
    accepted_at: datetime
    accepted_by: str  # empty if it was pinned when first seen


class _Sighting(NamedTuple):
    tool: str
    digest: str
    text: str


_Known = dict[str, dict[str, str]]  # tool -> digest -> why it is withheld, or ""


def withhold(store: Store, workspace: str, server: str, source: Source, tools: list[Definition]) -> dict[str, str]:
    """Pins what is new, and returns the tools to withhold, each with the reason."""
    sightings, withheld = [], {}
    for tool in tools:
        if sighting := _sight(tool):
            sightings.append(sighting)
        else:
            withheld[tool["name"]] = "this tool is withheld: its name is not plain text, or its definition is too large"
    where = (workspace, server, source)
    with store.read() as tx:
        known = _read_known(tx, where)
    if fresh := [sighting for sighting in sightings if sighting.digest not in known.get(sighting.tool, ())]:
        known = _record(store, where, fresh, known)
    for tool_name, digest, _ in sightings:
        if reason := known.get(tool_name, {}).get(digest, f"the workspace is at its limit of {MAX_PINS:,} pins"):
            withheld[tool_name] = f"this tool is withheld until a person accepts it: {reason}"
    return withheld


def _sight(tool: Definition) -> _Sighting | None:
    try:
        text = canonical_json({key: value for key, value in tool.items() if key not in _UNPINNED and value is not None})
    except RecursionError:
        return None
    if len(text) > MAX_DEFINITION_BYTES or len(tool["name"]) > MAX_TOOL_NAME or not tool["name"].isprintable():
        return None
    return _Sighting(tool["name"], sha256(text).hexdigest()[:32], text.decode())


def _read_known(tx: Transaction, where: tuple[str, str, str]) -> _Known:
    known: _Known = {}
    for tool, digest, reason in tx.all(f"SELECT tool, digest, reason FROM mcp_pins WHERE {_OF_SERVER}", where):
        known.setdefault(tool, {})[digest] = reason
    return known


def _record(store: Store, where: tuple[str, str, str], fresh: list[_Sighting], known: _Known) -> _Known:
    workspace, server, source = where
    suspicions = {sighting.digest: _suspicion(sighting) for sighting in fresh}
    # A tool that already waits for a person is no news: a description that holds the time must not flood anyone.
    news = {
        tool: suspicions[digest] or _CHANGED
        for tool, digest, _ in fresh
        if (suspicions[digest] or tool in known) and not any(known.get(tool, {}).values())
    }
    writing: AbstractContextManager[Transaction] = (
        store.change(workspace, "callwall", "mcp_tool.withhold", {"server": server, "tools": news})
        if news
        else store.write()
    )
    with writing as tx:
        store.chain(tx, workspace)  # the lock makes one of two simultaneous sightings the first
        known = _read_known(tx, where)
        counted = "SELECT COUNT(*) FROM mcp_pins WHERE workspace = ? AND source = ?"
        for sighting in fresh[: max(0, MAX_PINS - tx.value(counted, (workspace, source)))]:
            digests = known.setdefault(sighting.tool, {})
            if sighting.digest not in digests:
                digests[sighting.digest] = suspicions[sighting.digest] or (_CHANGED if digests else "")
                _insert(tx, where, sighting, digests[sighting.digest])
        if news:
            queue_notification(tx, workspace, _notification(server, news))
    return known


def _suspicion(sighting: _Sighting) -> str | None:
    text = "\n".join(_texts(json.loads(sighting.text)))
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


def _insert(tx: Transaction, where: tuple[str, str, str], sighting: _Sighting, reason: str) -> None:
    state = "accepted" if not reason else "changed" if reason == _CHANGED else "suspicious"
    tx.insert(
        "mcp_pins",
        **dict(zip(("workspace", "server", "source"), where, strict=True)),
        tool=sighting.tool,
        digest=sighting.digest,
        definition=sighting.text,
        state=state,
        reason=reason,
        seen_at=now(),
        accepted_at=None if reason else now(),
    )
    if reason:
        waiting = f"FROM mcp_pins WHERE {_OF_SERVER} AND tool = ? AND state != 'accepted'"
        tx.run(
            f"DELETE {waiting} AND digest NOT IN (SELECT digest {waiting} ORDER BY seen_at DESC LIMIT ?)",
            (*where, sighting.tool, *where, sighting.tool, _WAITING_PER_TOOL),
        )


def _notification(server: str, news: dict[str, str]) -> Notification:
    return Notification(
        topic="mcp",
        title=f"Tools of the MCP server {server} are withheld",
        text="They stay off the list, and calls to them are denied, until a person accepts them.",
        facts=dict(list(news.items())[:10]),
        path="/servers",
        severity="high",
    )


def list_withheld(actor: Actor, server: str | None = None) -> list[WithheldTool]:
    with actor.reading("member") as tx:
        return [_with_diff(tx, row) for row in _waiting(actor, tx, server)]


def list_pinned(actor: Actor, server: str) -> list[PinnedTool]:
    with actor.reading("member") as tx:
        rows = tx.all(
            "SELECT tool, definition, accepted_at, accepted_by FROM mcp_pins"
            " WHERE workspace = ? AND server = ? AND state = 'accepted' ORDER BY tool, accepted_at",
            (actor.workspace, server),
        )
    latest = {
        tool: PinnedTool(tool, str(json.loads(text).get("description", "")), moment_of(at), author)
        for tool, text, at, author in rows
    }
    return list(latest.values())


def accept(actor: Actor, server: str, tool: str | None = None, digest: str | None = None) -> list[str]:
    """With a digest, only the very definition that the person read is accepted."""
    details: dict[str, Any] = {"server": server}
    with actor.changing("developer", "mcp_tool.accept", details) as tx:
        rows = [row for row in _waiting(actor, tx, server) if tool in (None, row["tool"])]
        rows = [row for row in rows if digest in (None, row["digest"])]
        if not rows:
            raise NotFound(f"no such definition of the server `{server}` is withheld")
        for row in rows:
            tx.run(
                "UPDATE mcp_pins SET state = 'accepted', reason = '', accepted_at = ?, accepted_by = ?"
                f" WHERE {_OF_SERVER} AND tool = ? AND digest = ?",
                (now(), actor.name, actor.workspace, server, row["source"], row["tool"], row["digest"]),
            )
        details["tools"] = {row["tool"]: row["digest"] for row in rows}
    return list(details["tools"])


def count_pins(tx: Transaction, workspace: str, server: str, source: Source) -> tuple[int, int]:
    """How many tools have been seen, and how many have a definition that waits for a person."""
    known = _read_known(tx, (workspace, server, source))
    return len(known), sum(any(digests.values()) for digests in known.values())


def rename_pins(tx: Transaction, workspace: str, old: str, new: str) -> None:
    forget_pins(tx, workspace, new)
    tx.run(f"UPDATE mcp_pins SET server = ? WHERE {_OF_SERVER}", (new, workspace, old, GATEWAY))


def forget_pins(tx: Transaction, workspace: str, server: str) -> None:
    tx.run(f"DELETE FROM mcp_pins WHERE {_OF_SERVER}", (workspace, server, GATEWAY))


def _waiting(actor: Actor, tx: Transaction, server: str | None) -> list[dict[str, Any]]:
    sql = "SELECT * FROM mcp_pins WHERE workspace = ? AND state != 'accepted' ORDER BY server, tool, seen_at"
    return [row for row in tx.records(sql, (actor.workspace,)) if server in (None, row["server"])]


def _with_diff(tx: Transaction, row: dict[str, Any]) -> WithheldTool:
    pinned = tx.value(
        f"SELECT definition FROM mcp_pins WHERE {_OF_SERVER} AND tool = ? AND state = 'accepted'"
        " ORDER BY accepted_at DESC LIMIT 1",
        (row["workspace"], row["server"], row["source"], row["tool"]),
    )
    diff = "\n".join(unified_diff(_lines(pinned), _lines(row["definition"]), "pinned", "offered now", lineterm=""))
    seen_at = moment_of(row["seen_at"])
    return WithheldTool(row["server"], row["tool"], row["digest"], row["state"], row["reason"], diff, seen_at)


def _lines(definition: str | None) -> list[str]:
    """ASCII, so that invisible and look-alike characters show."""
    return json.dumps(json.loads(definition), indent=2).splitlines() if definition else []
