"""Pinned tool definitions as people see them, and the acceptance of those that are withheld."""

import json
from datetime import datetime
from difflib import unified_diff
from typing import Any, Literal

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.shared_state.mcp_servers import ServerRow
from callwall.shared_state.pins import GATEWAY, RETIRED
from callwall.store import now
from callwall.store.db.database import Transaction
from callwall.store.tables import MCP_PINS, MCP_SERVERS, other_than


class WithheldTool(Struct, frozen=True):
    server: str
    tool: str
    digest: str
    state: Literal["changed", "suspicious", "rejected"]
    reason: str
    diff: str
    seen_at: datetime


class PinnedTool(Struct, frozen=True):
    tool: str
    description: str
    accepted_at: datetime
    accepted_by: str  # empty if it was pinned when first seen


class _Pin(Struct):
    server: str
    source: str
    tool: str
    digest: str
    definition: str
    state: Any
    reason: str
    seen_at: datetime
    accepted_at: datetime | None
    accepted_by: str
    offered: bool


def list_withheld(actor: Actor, server: str | None = None, *, escaped: bool = True) -> list[WithheldTool]:
    """Those that the servers offer now. An `escaped` diff is ASCII, so that invisible and look-alike letters show."""
    with actor.reading("member") as tx:
        pins = _readable(actor, tx, _waiting(actor, tx, server))
        return [_with_diff(actor, tx, pin, escaped) for pin in pins if pin.offered]


def list_pinned(actor: Actor, server: str) -> list[PinnedTool]:
    with actor.reading("member") as tx:
        pins = MCP_PINS.where(tx, workspace=actor.workspace, server=server, state="accepted").find(_Pin)
        pins = _readable(actor, tx, pins)
        offered = set(MCP_PINS.where(tx, workspace=actor.workspace, server=server, offered=True).tuples("tool"))
    latest = {
        pin.tool: PinnedTool(pin.tool, str(json.loads(pin.definition).get("description", "")), at, pin.accepted_by)
        for pin in sorted(pins, key=lambda pin: pin.offered)
        if (at := pin.accepted_at) and (pin.tool,) in offered
    }
    return list(latest.values())


def accept(actor: Actor, server: str, tool: str | None = None, digest: str | None = None) -> list[str]:
    """With a digest, only the very definition that the person read is accepted."""
    return _decide(actor, "accept", server, tool, digest, state="accepted", reason="", accepted_at=now())


def reject(actor: Actor, server: str, tool: str | None = None, digest: str | None = None) -> list[str]:
    """The definition stays withheld, and no longer waits for anyone. It can still be accepted."""
    return _decide(actor, "reject", server, tool, digest, state="rejected", reason="its definition was rejected")


def _decide(actor: Actor, verb: str, server: str, tool: str | None, digest: str | None, **columns: Any) -> list[str]:
    details: dict[str, Any] = {"server": server}
    with actor.changing("developer", f"mcp_tool.{verb}", details) as tx:
        pins = [
            pin
            for pin in _waiting(actor, tx, server)
            if tool in (None, pin.tool)
            and (pin.digest == digest if digest else pin.offered and (tool or pin.state != "rejected"))
        ]
        if not pins:
            raise NotFound(f"no such definition of the server `{server}` is withheld")
        personal = _personal(actor, tx, pins)
        for pin in pins:
            if verb == "accept" and pin.offered and pin.reason != RETIRED and (pin.server, pin.source) not in personal:
                MCP_PINS.where(tx, **_of_tool(actor, pin), state="accepted").update(state="retired")
        for pin in pins:
            MCP_PINS.where(tx, **_of_tool(actor, pin), digest=pin.digest).update(**columns, accepted_by=actor.name)
        details["tools"] = {pin.tool: pin.digest for pin in pins}
    return list(details["tools"])


def _waiting(actor: Actor, tx: Transaction, server: str | None) -> list[_Pin]:
    pins = MCP_PINS.where(tx, workspace=actor.workspace, reason=other_than("")).find(_Pin)
    return [pin for pin in pins if server in (None, pin.server)]


def _personal(actor: Actor, tx: Transaction, pins: list[_Pin]) -> set[tuple[str, str]]:
    """Of these pins' servers, those that each user signs in to, with the source of their pins."""
    names, rows = {pin.server for pin in pins}, MCP_SERVERS.where(tx, workspace=actor.workspace).find(ServerRow)
    return {
        (row.name, GATEWAY) for row in rows if row.name in names and row.registration(actor.store).connection.per_user
    }


def _readable(actor: Actor, tx: Transaction, pins: list[_Pin]) -> list[_Pin]:
    """What a server told one user is only for those who must review it."""
    hidden = () if actor.can("developer") else _personal(actor, tx, pins)
    return [pin for pin in pins if (pin.server, pin.source) not in hidden]


def _of_tool(actor: Actor, pin: _Pin) -> dict[str, str]:
    return {"workspace": actor.workspace, "server": pin.server, "source": pin.source, "tool": pin.tool}


def _with_diff(actor: Actor, tx: Transaction, pin: _Pin, escaped: bool) -> WithheldTool:
    accepted = MCP_PINS.where(tx, **_of_tool(actor, pin), state="accepted").find(_Pin)
    pinned = accepted[-1].definition if accepted else None
    old, new = _lines(pinned, escaped), _lines(pin.definition, escaped)
    diff = "\n".join(unified_diff(old, new, "pinned", "offered now", lineterm=""))
    return WithheldTool(pin.server, pin.tool, pin.digest, pin.state, pin.reason, diff, pin.seen_at)


def _lines(definition: str | None, escaped: bool) -> list[str]:
    return json.dumps(json.loads(definition), indent=2, ensure_ascii=escaped).split("\n") if definition else []
