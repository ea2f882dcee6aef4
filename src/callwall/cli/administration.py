"""What the commands that administer a workspace share: its option, the actor, and tables."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from callwall.cli.reporting import printable

if TYPE_CHECKING:
    from callwall.admin.actor import Actor
    from callwall.store import Store

workspace_option = click.option("--workspace", metavar="NAME", help="The workspace, if not `default`.")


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
