"""callwall store: migrate, back up and move the database."""

import click

from callwall.cli.reporting import json_option, print_json, progress, say, tell
from callwall.plurals import counted
from callwall.store import open_store
from callwall.store.audit.verify import logged_workspaces, verify_log


@click.group("store")
def command() -> None:
    """Migrate the store, back it up, or move it to PostgreSQL."""


@command.command()
@click.option("--afresh", is_flag=True, help="If the store has been deleted or emptied, start a new one.")
@json_option
def migrate(afresh: bool, as_json: bool) -> None:
    """Create the store, or bring it up to this version."""
    location = open_store(afresh=afresh).database.location
    tell(as_json, {"store": location}, f"{location} is up to date.")


@command.command()
@click.argument("directory", type=click.Path(file_okay=False))
@json_option
def backup(directory: str, as_json: bool) -> None:
    """Copy the store into a new directory, while it is in use."""
    from callwall.store.transfer import back_up

    store = open_store(create=False)
    with progress("Copying", None) as show:
        rows = back_up(store, directory, show)
    if as_json:
        print_json({"folder": directory, "rows": rows})
        return
    say(f"Copied {counted(rows, 'row')} to {directory}. `callwall audit verify --backup` checks that directory.")
    say(f"To restore, set CALLWALL_HOME to it{'' if store.database.embedded else ', and unset CALLWALL_DATABASE_URL'}.")
    if store.keyring.from_environment:
        say("It cannot be used without CALLWALL_SECRET, which it does not hold.")
    else:
        say("It holds the store's secret: keep it as private as the store.")


@command.command()
@click.argument("url", envvar="CALLWALL_MOVE_TO")
@json_option
def move(url: str, as_json: bool) -> None:
    """Move the SQLite store into an empty PostgreSQL database.

    URL is postgresql://USER:PASSWORD@HOST/NAME, or comes from CALLWALL_MOVE_TO. Afterwards the SQLite store
    can be read, but refuses calls.
    """
    from callwall.store.transfer import move_to_postgres

    store = open_store(create=False)
    with progress("Moving", None) as show:
        moved, rows = move_to_postgres(store, url, show)
        results = [verify_log(moved, workspace) for workspace in logged_workspaces(moved)]
    problems = [f"{result.workspace}: {result.problem}" for result in results if not result.ok]
    if as_json:
        print_json({"store": moved.database.location, "rows": rows, "problems": problems})
    else:
        say(f"Moved {counted(rows, 'row')} to {moved.database.location}.")
        for problem in problems:
            say(f"The log is broken: {problem}", fg="red")
        if not problems:
            say(f"The log verifies there: {counted(sum(result.events for result in results), 'event')}.")
        say("On every node, set CALLWALL_DATABASE_URL to that database.")
        if not store.keyring.from_environment:
            say(f"Set CALLWALL_SECRET to the lines of {store.keyring.path}, joined by commas.")
    raise SystemExit(1 if problems else 0)
