"""What the commands that administer a workspace share: its option, the actor, and tables."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from callwall.cli.reporting import printable

if TYPE_CHECKING:
    from callwall.admin.actor import Actor
    from callwall.store import Store

workspace_option = click.option("--workspace", metavar="NAME", help="The workspace, if not `default`.")


class Time(click.ParamType[int]):
    """UTC microseconds."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from callwall.engine.call import microseconds

        try:
            moment = datetime.fromisoformat(value.upper())
        except ValueError:
            self.fail(f"{value!r} is not a date or time such as 2027-01-04 or 2027-01-04T10:00:00+01:00", param, ctx)
        return microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def admin_of(workspace: str | None, *, create: bool = True) -> "Actor":
    """Opens the store until the command ends."""
    from callwall.admin.actor import local_admin

    return local_admin(command_store(create=create), workspace)


def command_store(*, create: bool) -> "Store":
    from callwall.store import open_store

    store = open_store(create=create)
    click.get_current_context().call_on_close(store.close)
    return store


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings, *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.secho("  ".join(map(str.ljust, line, widths)).rstrip(), bold=line is headings)
