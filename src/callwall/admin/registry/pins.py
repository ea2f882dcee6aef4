"""Pinned tool definitions as people see them, and the acceptance of those that are withheld."""

import json
from datetime import datetime
from difflib import unified_diff
from typing import Any, Literal

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.shared_state.pins import RETIRED
from callwall.store import now
from callwall.store.db.database import Transaction
from callwall.store.tables import MCP_PINS, other_than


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


def list_withheld(actor: Actor, server: str | None = None) -> list[WithheldTool]:
    with actor.reading("member") as tx:
        return [_with_diff(actor, tx, pin) for pin in _waiting(actor, tx, server)]


def list_pinned(actor: Actor, server: str) -> list[PinnedTool]:
    with actor.reading("member") as tx:
        pins = MCP_PINS.where(tx, workspace=actor.workspace, server=server, state="accepted").find(_Pin)
    latest = {
        pin.tool: PinnedTool(pin.tool, str(json.loads(pin.definition).get("description", "")), at, pin.accepted_by)
        for pin in pins
        if (at := pin.accepted_at)
    }
    return list(latest.values())


def accept(actor: Actor, server: str, tool: str | None = None, digest: str | None = None) -> list[str]:
    """With a digest, only the very definition that the person read is accepted."""
    details: dict[str, Any] = {"server": server}
    with actor.changing("developer", "mcp_tool.accept", details) as tx:
        pins = [pin for pin in _waiting(actor, tx, server) if tool in (None, pin.tool) and digest in (None, pin.digest)]
        if not pins:
            raise NotFound(f"no such definition of the server `{server}` is withheld")
        for pin in pins:
            if pin.reason != RETIRED:
                MCP_PINS.where(tx, **_of_tool(actor, pin), state="accepted").update(state="retired")
        for pin in pins:
            stored = MCP_PINS.where(tx, **_of_tool(actor, pin), digest=pin.digest)
            stored.update(state="accepted", reason="", accepted_at=now(), accepted_by=actor.name)
        details["tools"] = {pin.tool: pin.digest for pin in pins}
    return list(details["tools"])


def _waiting(actor: Actor, tx: Transaction, server: str | None) -> list[_Pin]:
    pins = MCP_PINS.where(tx, workspace=actor.workspace, reason=other_than("")).find(_Pin)
    return [pin for pin in pins if server in (None, pin.server)]


def _of_tool(actor: Actor, pin: _Pin) -> dict[str, str]:
    return {"workspace": actor.workspace, "server": pin.server, "source": pin.source, "tool": pin.tool}


def _with_diff(actor: Actor, tx: Transaction, pin: _Pin) -> WithheldTool:
    accepted = MCP_PINS.where(tx, **_of_tool(actor, pin), state="accepted").find(_Pin)
    pinned = accepted[-1].definition if accepted else None
    diff = "\n".join(unified_diff(_lines(pinned), _lines(pin.definition), "pinned", "offered now", lineterm=""))
    return WithheldTool(pin.server, pin.tool, pin.digest, pin.state, pin.reason, diff, pin.seen_at)


def _lines(definition: str | None) -> list[str]:
    """ASCII, so that invisible and look-alike characters show."""
    return json.dumps(json.loads(definition), indent=2).splitlines() if definition else []
