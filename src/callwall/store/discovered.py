"""The tools that agents have offered or called, with their schemas where known."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from callwall.ids import DAY, HOUR
from callwall.readers.json_text import read_json
from callwall.store.db.database import Transaction
from callwall.store.log.redaction import loggable_name, loggable_schema
from callwall.store.store import Store
from callwall.store.tables import DISCOVERED_TOOLS

MAX_TOOLS = 5000
FORGET_AFTER = 90 * DAY
_UPSERT = (
    "ON CONFLICT (workspace, name) DO UPDATE SET last_seen_at = excluded.last_seen_at,"
    " skill = CASE WHEN excluded.skill = '' THEN discovered_tools.skill ELSE excluded.skill END,"
    " schema = coalesce(excluded.schema, discovered_tools.schema)"
)


class DiscoveredTool(Struct):
    name: str
    skill: str
    schema: dict[str, Any] | None
    first_seen_at: int
    last_seen_at: int  # to within an hour


def list_tools(store: Store, workspace: str) -> list[DiscoveredTool]:
    with store.read() as tx:
        rows = DISCOVERED_TOOLS.where(tx, workspace=workspace).tuples(*DiscoveredTool.__struct_fields__)
    return [
        DiscoveredTool(name, skill, schema and read_json(schema), *times)
        for name, skill, schema, *times in sorted(rows)
    ]


class Discoveries:
    """What this process has recorded for one workspace in this hour, so that a known tool costs no write."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._hour = 0
        self._has_schema: dict[str, bool] = {}
        self._new: dict[str, tuple[str, str | None]] = {}

    def note(self, tool: str, skill: str | None, schema: dict[str, Any] | None) -> None:
        known = self._has_schema.get(tool)
        if known or not tool or (known is not None and not schema):
            return
        if known is None and len(self._has_schema) >= 2 * MAX_TOOLS:
            return
        self._has_schema[tool] = bool(schema)
        text = None
        with suppress(TypeError, ValueError, AttributeError, RecursionError):  # the library's caller gave no JSON
            text = loggable_schema(schema) if schema else None
        self._new[loggable_name(tool)] = loggable_name(skill or ""), text

    def save(self, tx: Transaction, at: int) -> None:
        if self._new:
            new, self._new = self._new, {}
            room = MAX_TOOLS - DISCOVERED_TOOLS.where(tx, workspace=self._workspace).total()
            rows = [(self._workspace, name, *facts, at, at) for name, facts in new.items()]
            columns = ("workspace", "name", "skill", "schema", "first_seen_at", "last_seen_at")
            tx.insert_rows("discovered_tools", columns, rows[: max(room, 0)], _UPSERT)
            for _, name, _, schema, _, _ in rows[max(room, 0) :]:
                tx.run(
                    "UPDATE discovered_tools SET last_seen_at = ?, schema = coalesce(?, schema)"
                    " WHERE workspace = ? AND name = ?",
                    (at, schema, self._workspace, name),
                )
        if self._hour != at // HOUR:
            if self._hour:
                self._has_schema = {}
            self._hour = at // HOUR
