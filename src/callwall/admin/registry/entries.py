"""What the registries of servers and of skills share."""

from typing import Any, TypeVar

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid, NotFound
from callwall.store.db.database import Transaction
from callwall.store.tables import Table

_Record = TypeVar("_Record", bound=Struct)


def find_named(
    actor: Actor, tx: Transaction, table: Table, record: type[_Record], id_or_name: str, kind: str
) -> _Record:
    for column in ("id", "name"):
        if found := table.where(tx, workspace=actor.workspace, **{column: id_or_name}).get(record):
            return found
    raise NotFound(f"there is no such {kind}")


def check_field_names(fields: dict[str, Any], writable: tuple[str, ...], shown: type[Struct], kind: str) -> None:
    """What a read returned may be sent back."""
    for key in fields:
        if key not in writable and key not in shown.__struct_fields__:
            raise Invalid(f"`{key[:80]}` is not a field of {kind}: they are {', '.join(writable)}", key[:80])
