"""callwall audit: verify, export and look after the sealed log."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

import click
from msgspec import structs

from callwall.admin.actor import Actor
from callwall.cli.administration import Time, admin_of, command_store, workspace_option
from callwall.cli.reporting import json_option, print_json, progress, say, stacked, tell, with_progress
from callwall.errors import UserError
from callwall.ids import DAY, now
from callwall.plurals import counted
from callwall.policy.model import Severity, Stage
from callwall.store import Store
from callwall.store.audit.checkpoints import read_checkpoints
from callwall.store.audit.export import FORMATS
from callwall.store.audit.retention import erase_arguments, prune_log
from callwall.store.audit.rotation import rotate_secret
from callwall.store.audit.verify import Verification, logged_workspaces, verify_log
from callwall.store.db.database import storable
from callwall.store.home import home_directory
from callwall.store.log.events import Event
from callwall.store.opening import FILE_NAME, NoStore, database_url, open_copy
from callwall.store.query.search import EventFilter, events_after, iter_events, read_event
from callwall.store.tables import AGENT_KEYS, POLICIES, WORKSPACES
from callwall.store.transfer import is_retired

_VERDICTS = ("allow", "audit", "sanitize", "pending_approval", "deny")
_FOLLOW_SECONDS = 0.5
all_workspaces_option = click.option("--workspace", help="Only this workspace.  [default: all]")


filter_options = stacked(
    click.option("--tool"),
    click.option("--agent"),
    click.option("--run", "run_id"),
    click.option("--approval", "approval_id", metavar="ID", help="The events of one hold."),
    click.option("--verdict", type=click.Choice(_VERDICTS)),
    click.option("--kind", type=click.Choice(["decision", "hold", "change", "spend"])),
    click.option("--rule", help="The events that this rule decided or matched."),
    click.option("--guard"),
    click.option("--stage", type=click.Choice(get_args(Stage))),
    click.option("--severity", type=click.Choice(get_args(Severity))),
    click.option("--key", "key_id", metavar="NAME|ID"),
    click.option("--policy", "policy_id", metavar="NAME|ID"),
    click.option("--alert", flag_value=True, default=None, help="Only alerts."),
    click.option("--shadowed", flag_value=True, default=None, help="Only shadow findings."),
    click.option("--since", type=Time(), help="Events at or after this time."),
    click.option("--until", type=Time(), help="Events before this time (UTC unless it has an offset)."),
)


@click.group("audit")
def command() -> None:
    """Verify, export, checkpoint and prune the log."""


@command.command()
@click.option(
    "--checkpoint",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Also check against the checkpoints in this file.",
)
@click.option("--backup", type=click.Path(file_okay=False), help="Check the backup in this directory instead.")
@all_workspaces_option
@json_option
def verify(files: tuple[str, ...], backup: str | None, workspace: str | None, as_json: bool) -> None:
    """Check that no event was changed, removed, added or moved. Exits 1 if one was."""
    stores = _stores_to_verify(backup)
    given = [checkpoint for file in files for checkpoint in read_checkpoints(file)]
    if files and not given:
        raise UserError(f"{files[0]} holds no checkpoint")
    results = []
    for store in stores:
        every = dict.fromkeys([*logged_workspaces(store), *(checkpoint.workspace for checkpoint in given)])
        with store.read() as tx:
            known = {row[0]: row[1:] for row in WORKSPACES.where(tx).tuples("id", "name", "kept_events")}
        for each in [store.find_workspace(workspace)] if workspace else every:
            name, total = known.get(each, (each, None))
            with progress("Verifying", total) as show:
                result = verify_log(store, each, given, show)
            results.append(structs.asdict(result) | {"store": store.database.location})
            if not as_json:
                _report(name, result)
                say(f"  store: {store.database.location}")
    sound = all(result["ok"] for result in results)
    if as_json:
        print_json({"ok": sound, "workspaces": results})
    raise SystemExit(0 if sound else 1)


def _stores_to_verify(backup: str | None) -> list[Store]:
    """A home that is set beside a database's URL may be meant as a backup, which must not pass unread."""
    keep, home = click.get_current_context().with_resource, home_directory()
    if backup is not None:
        return [keep(closing(open_copy(backup)))]
    if not (database_url() and os.environ.get("CALLWALL_HOME")):
        return [command_store(create=False)]
    if not os.path.isdir(home):
        raise UserError(f"CALLWALL_HOME is {home}, which does not exist")
    copies = [keep(closing(open_copy(home)))] if os.path.exists(os.path.join(home, FILE_NAME)) else []
    return [*(copy for copy in copies if not is_retired(copy.database)), command_store(create=False)]


def _report(name: str, result: Verification) -> None:
    if not result.ok:
        say(f"{name}: BROKEN: {result.problem}", fg="red")
        if result.event_id:
            say(f"  event id: {result.event_id}")
        return
    say(f"{name}: intact, {counted(result.events, 'event')}", fg="green")
    if result.pruned:
        say(f"  pruned before those, under a sealed anchor: {result.pruned:,}")
    if result.erased:
        say(f"  with their arguments erased: {result.erased:,}")
    if result.checkpoint is not None:
        say(f"  newer than the last checkpoint: {result.unchecked:,}")
    elif result.events:
        say(f"  under no checkpoint yet: {result.unchecked:,}; `callwall audit checkpoint` makes one", fg="yellow")


def _wanted(admin: Actor, filters: dict[str, Any]) -> EventFilter:
    """A key or a policy may be given by its name, even one that is gone."""
    with admin.store.read() as tx:
        for field, table in (("key_id", AGENT_KEYS), ("policy_id", POLICIES)):
            named = table.where(tx, workspace=admin.workspace, name=storable(filters[field] or "")).tuples("id")
            ids = sorted(each for (each,) in named)
            if len(ids) > 1:
                raise UserError(f"several are named `{filters[field]}`; give one of their ids: {', '.join(ids)}")
            filters = filters | {field: ids[0] if ids else filters[field]}
    return EventFilter(**filters)


def _position(text: str, where: str) -> int:
    found = re.fullmatch(r"(?:evt_\w+_)?([0-9]{1,18})", text.strip())
    if found is None:
        raise UserError(f"{where} must hold an event's `seq` or its id")
    return int(found[1])


def _feed(admin: Actor, wanted: EventFilter, cursor: Path | None, follow: bool) -> Iterator[Event]:
    """The cursor moves only past what has been written out, so a crash may repeat events but skips none."""
    while True:
        with admin.store.read() as tx:
            pruned = WORKSPACES.where(tx, id=admin.workspace).scalar("anchor_seq")
        if wanted.after and wanted.after < pruned:
            say(f"Events {wanted.after + 1} to {pruned} were pruned before they were exported.", err=True)
        page = events_after(admin.store, admin.workspace, wanted)
        yield from page.items
        sys.stdout.buffer.flush()
        if page.next != wanted.after:
            wanted = structs.replace(wanted, after=page.next)
            if cursor:
                draft = cursor.with_name(f"{cursor.name}.new")
                draft.write_text(f"{page.next}\n")
                draft.replace(cursor)
        elif follow:
            time.sleep(_FOLLOW_SECONDS)
        else:
            return


@command.command()
@click.option("--format", "form", type=click.Choice(list(FORMATS)), default="jsonl", show_default=True)
@click.option("--json", "form", flag_value="jsonl", hidden=True)
@click.option("--csv", "form", flag_value="csv", hidden=True)
@click.option("--after", metavar="SEQ|ID", help="Only the events after this one.")
@click.option(
    "--cursor", type=click.Path(dir_okay=False, path_type=Path), help="Go on from this file's position, and update it."
)
@click.option("--follow", is_flag=True, help="Keep writing events as they are logged.")
@filter_options
@workspace_option
def export(
    form: str, after: str | None, cursor: Path | None, follow: bool, workspace: str | None, **filters: Any
) -> None:
    """Write events to standard output, oldest first."""
    filters["after"] = None if after is None else _position(after, "--after")
    if cursor and cursor.exists():
        filters["after"] = _position(cursor.read_text("utf-8-sig", "replace"), str(cursor))
    elif cursor and not cursor.parent.is_dir():
        raise UserError(f"there is no directory {cursor.parent} to keep the cursor in")
    events: Iterator[Event] = iter(())
    try:
        admin = admin_of(workspace, create=False)
    except NoStore as error:
        if follow:
            raise
        say(f"Nothing has been logged: {error}.", err=True)
    else:
        wanted, resumed = _wanted(admin, filters), follow or cursor or after
        events = _feed(admin, wanted, cursor, follow) if resumed else iter_events(admin.store, admin.workspace, wanted)
    if not (follow or sys.stdout.isatty()):
        numbered = with_progress(enumerate(events), "Exporting", None, lambda pair: pair[0])
        events = (event for _, event in numbered)
    for line in FORMATS[form].lines(events):
        sys.stdout.buffer.write(line)


@command.command()
@all_workspaces_option
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def checkpoint(workspace: str | None) -> None:
    """Record where the log ends, and print that to keep elsewhere."""
    from callwall.jobs.in_process import send_waiting_notifications
    from callwall.jobs.periodic import make_checkpoint

    store = command_store(create=False)
    for name in [store.find_workspace(workspace)] if workspace else store.workspaces():
        print_json(make_checkpoint(store, name))
    send_waiting_notifications(store)


@command.command()
@click.option("--before", type=Time(), help="Remove the events before this time.")
@click.option("--keep-days", type=click.IntRange(0, 36_500), help="Remove the events older than this many days.")
@workspace_option
@json_option
def prune(before: int | None, keep_days: int | None, workspace: str | None, as_json: bool) -> None:
    """Remove the oldest events for good. The rest of the log still verifies."""
    if (before is None) == (keep_days is None):
        raise click.UsageError("give either --before or --keep-days")
    admin = admin_of(workspace, create=False)
    with progress("Pruning", None):
        cutoff = now() - (keep_days or 0) * DAY if before is None else before
        pruned = prune_log(admin.store, admin.workspace, cutoff, admin.name)
        admin.store.database.shrink()
    tell(as_json, {"pruned": pruned}, f"Pruned {counted(pruned, 'event')}.")


@command.command()
@click.argument("event_ids", metavar="[EVENT_ID]...", nargs=-1)
@filter_options
@workspace_option
@json_option
def erase(event_ids: tuple[str, ...], workspace: str | None, as_json: bool, **filters: Any) -> None:
    """Erase the arguments and context of some events for good. The chain stays whole."""
    if "" in filters.values():
        raise click.UsageError("a filter is empty, and would match every event")
    if bool(event_ids) == any(value is not None for value in filters.values()):
        raise click.UsageError("give either event ids, or filters such as --run")
    admin = admin_of(workspace, create=False)
    named = []
    for event_id in dict.fromkeys(event_ids):
        if not (event := read_event(admin.store, admin.workspace, event_id)):
            raise UserError(f"there is no event `{event_id}`")
        named.append(event)
    with progress("Erasing", None):
        events = named or iter_events(admin.store, admin.workspace, _wanted(admin, filters))
        erased = erase_arguments(admin.store, admin.workspace, events, admin.name)
    tell(as_json, {"erased": erased}, f"Erased the arguments and context of {counted(erased, 'event')}.")


@command.command()
@json_option
def rotate(as_json: bool) -> None:
    """Seal and encrypt with a new secret from now on."""
    admin = admin_of(None, create=False)
    secret_id = rotate_secret(admin.store, admin.name)
    told = f"The secret {secret_id} is now in use. Keep the older ones: the store needs them too."
    tell(as_json, {"secret_id": secret_id}, told)
