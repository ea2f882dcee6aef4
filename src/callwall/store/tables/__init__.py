"""Tables behind one gateway: `USERS.where(tx, id=user_id).get(User)`.

Column names are keywords in the code and never a user's text; values are always parameters.
Joins, and whatever else the gateway cannot say, are named functions in this package's modules.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, json, structs

from callwall.engine.call import moment_of
from callwall.store.db.database import Row, Transaction

_Record = TypeVar("_Record", bound=Struct)
_READERS: dict[Any, Callable[[Any], Any]] = {
    bool: bool,
    datetime: moment_of,
    datetime | None: moment_of,
    list[str] | None: json.decode,
}


class _Comparison(tuple[Any, ...]):
    """An operator, then its parameters."""


NOT_NULL = _Comparison(["IS NOT NULL"])


def above(value: int) -> _Comparison:
    return _Comparison(["> ?", value])


def at_most(value: int) -> _Comparison:
    return _Comparison(["<= ?", value])


def other_than(value: str) -> _Comparison:
    return _Comparison(["<> ?", value])


class Table:
    def __init__(self, name: str, order: str = "1", **derived: str) -> None:
        """`derived` gives names to expressions, which are then read like columns."""
        self.name, self.order, self._derived = name, order, derived

    def column(self, name: str) -> str:
        if not name.isidentifier():
            raise ValueError(f"{name!r} is not the name of a column")
        return self._derived.get(name, name)

    def where(self, tx: Transaction, /, **columns: Any) -> "Rows":
        """Each column equals its value, is null for None, or passes a comparison such as `above(0)`."""
        tests, parameters = [], []
        for name, value in columns.items():
            test, *values = value if type(value) is _Comparison else ("IS NULL",) if value is None else ("= ?", value)
            tests.append(f"{self.column(name)} {test}")
            parameters += values
        return Rows(tx, self, " AND ".join(tests) or "TRUE", parameters)

    def insert(self, tx: Transaction, /, **columns: Any) -> None:
        tx.insert(self.name, **columns)

    def upsert(self, tx: Transaction, key: dict[str, Any], /, **columns: Any) -> None:
        changes = ", ".join(f"{name} = excluded.{name}" for name in map(self.column, columns))
        ending = f"ON CONFLICT ({', '.join(map(self.column, key))}) DO UPDATE SET {changes}"
        tx.insert_rows(self.name, [*key, *columns], [[*key.values(), *columns.values()]], ending)


class Rows(NamedTuple):
    """Some rows of a table. Nothing is read until a method asks."""

    tx: Transaction
    table: Table
    condition: str
    parameters: list[Any]

    def find(self, record: type[_Record], limit: int | None = None) -> list[_Record]:
        """In the table's order. A record's required fields name its columns, and their types say how to read them."""
        readers = _readers(record)
        ending = f"ORDER BY {self.table.order}" + ("" if limit is None else f" LIMIT {limit:d}")
        found = []
        for row in self._select(", ".join(map(self.table.column, readers)), ending):
            cells = zip(readers.items(), row, strict=True)
            found.append(record(**{name: read(x) if read and x is not None else x for (name, read), x in cells}))
        return found

    def get(self, record: type[_Record]) -> _Record | None:
        return next(iter(self.find(record, 1)), None)

    def tuples(self, *columns: str, limit: int | None = None) -> list[Row]:
        """In no order."""
        return self._select(", ".join(map(self.table.column, columns)), "" if limit is None else f"LIMIT {limit:d}")

    def scalar(self, column: str) -> Any:
        return next((value for (value,) in self.tuples(column, limit=1)), None)

    def exists(self) -> bool:
        return bool(self._select("1", "LIMIT 1"))

    def total(self) -> int:
        return int(self._select("count(*)")[0][0])

    def update(self, **columns: Any) -> int:
        changes = ", ".join(f"{name} = ?" for name in map(self.table.column, columns))
        sql = f"UPDATE {self.table.name} SET {changes} WHERE {self.condition}"
        return self.tx.run(sql, [*columns.values(), *self.parameters])

    def delete(self) -> int:
        return self.tx.run(f"DELETE FROM {self.table.name} WHERE {self.condition}", self.parameters)

    def narrowed(self, condition: str, *parameters: Any) -> "Rows":
        """For the store's own modules, since it takes SQL."""
        return Rows(self.tx, self.table, f"{self.condition} AND {condition}", [*self.parameters, *parameters])

    def _select(self, columns: str, ending: str = "") -> list[Row]:
        return self.tx.all(f"SELECT {columns} FROM {self.table.name} WHERE {self.condition} {ending}", self.parameters)


@cache
def _readers(record: type[Struct]) -> dict[str, Callable[[Any], Any] | None]:
    return {field.name: _READERS.get(field.type) for field in structs.fields(record) if field.required}


WORKSPACES = Table("workspaces", "created_at, id", kept_events="seq - anchor_seq")
EVENTS = Table("events", "seq")
SETTINGS = Table("settings")
USERS = Table("users", "folded_name", has_password="password_hash IS NOT NULL")
CREDENTIALS = Table("credentials", "created_at")
SENT_FORMS = Table("sent_forms")
SIGN_IN_ATTEMPTS = Table("sign_in_attempts")
AGENT_KEYS = Table("agent_keys", "created_at, id", firewall_policy_id="policy_id")
DEVICE_INVITES = Table("device_invites")
DEVICES = Table("devices")
# Only for reading.
ENROLLED = Table("devices JOIN agent_keys USING (id)", "name, machine, id", person="coalesce(owner, name)")
BUNDLES = Table("bundles")
DENIALS = Table("denials")
SUSPENSIONS = Table("suspensions", "agent")
POLICIES = Table("policies")
POLICY_VERSIONS = Table("policy_versions", "version DESC")
RULE_ID_RANGES = Table("rule_id_ranges")
SKILLS = Table("skills", "name")
DISCOVERED_TOOLS = Table("discovered_tools")
HOLDS = Table("holds", "created_at DESC, id DESC")
HELD_REPLIES = Table("held_replies")
OWED_RESULTS = Table("owed_results")
OPEN_BILLS = Table("open_bills")
STORED_CONTEXTS = Table("stored_contexts")
STORED_OWNERS = Table("stored_owners")
VAULT = Table("vault")
_SECRET = "(SELECT secret_encrypted FROM vault WHERE workspace = {0}.workspace AND kind = '{1}' AND name = {0}.{2})"
UPSTREAMS = Table("upstreams", "name", sealed=_SECRET.format("upstreams", "provider credential", "name"))
MCP_SERVERS = Table("mcp_servers", "name", sealed=_SECRET.format("mcp_servers", "mcp-connection", "id"))
MCP_GRANTS = Table(
    "mcp_grants",
    "connected_at, id",
    sealed=_SECRET.format("mcp_grants", "mcp grant", "id"),
    person="(SELECT name FROM users WHERE id = mcp_grants.user_id)",
)
MCP_GRANT_KEYS = Table("mcp_grant_keys", server_id="(SELECT server_id FROM mcp_grants WHERE id = grant_id)")
MCP_PINS = Table("mcp_pins", "server, tool, accepted_at, seen_at")
MESSAGES = Table("mcp_mail")
SLACK_MESSAGES = Table("slack_messages")
SLACK_CLICKS = Table("slack_clicks")
NOTIFIED_ANOMALIES = Table("noticed_anomalies")
OUTBOX = Table("outbox", "rank, created_at, id", notification="notice")
TARGETS = Table(
    "notice_targets",
    "created_at, id",
    waiting="(SELECT count(due_at) FROM outbox WHERE target_id = notice_targets.id)",
    last_error="(SELECT last_error FROM outbox WHERE target_id = notice_targets.id AND last_error <> ''"
    " ORDER BY created_at DESC LIMIT 1)",
)
