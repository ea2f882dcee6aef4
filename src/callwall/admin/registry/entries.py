"""What the registries of servers and of skills share."""

from typing import Any

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid, NotFound
from callwall.store.db.database import Transaction


def find_named(actor: Actor, tx: Transaction, table: str, id_or_name: str, kind: str) -> dict[str, Any]:
    for column in ("id", "name"):
        sql = f"SELECT * FROM {table} WHERE workspace = ? AND {column} = ?"
        if rows := tx.records(sql, (actor.workspace, id_or_name)):
            return rows[0]
    raise NotFound(f"there is no such {kind}")


def check_field_names(fields: dict[str, Any], writable: tuple[str, ...], shown: type[Struct], kind: str) -> None:
    """What a read returned may be sent back."""
    for key in fields:
        if key not in writable and key not in shown.__struct_fields__:
            raise Invalid(f"`{key[:80]}` is not a field of {kind}: they are {', '.join(writable)}", key[:80])
