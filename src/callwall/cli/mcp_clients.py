"""`callwall mcp install` and `uninstall`: put the servers of a client's configuration behind the proxy, and back."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from callwall.cli.mcp_registry import echo_diff
from callwall.cli.reporting import say, stacked
from callwall.errors import UserError
from callwall.machine import refuse_on_windows
from callwall.mcp.install import (
    CLIENTS,
    ConfigEdit,
    check_not_for_windows,
    configuration_files,
    server_names,
    unwrap_servers,
    wrap_servers,
)
from callwall.settings_files import BACKUP_SUFFIX, SettingsEdit

_client_options = stacked(
    click.argument("client", type=click.Choice(CLIENTS, case_sensitive=False), required=False),
    click.option("--file", type=click.Path(dir_okay=False, path_type=Path), help="This file, not the client's own."),
    click.option("--only", metavar="NAME", multiple=True, help="Just this server."),
    click.option("--dry-run", is_flag=True, help="Show the change and write nothing."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask first."),
)


@click.command()
@_client_options
@click.option("--policy", metavar="FILE", help="Judge calls on this machine, with this policy. [default: policy.yaml]")
@click.option("--server", metavar="URL", help="Have a callwall server judge them; the client must set CALLWALL_KEY.")
def install(
    client: str | None,
    file: Path | None,
    only: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    policy: str | None,
    server: str | None,
) -> None:
    """Wrap the stdio servers in a client's configuration."""
    from callwall.enforcement.client.choice import has_joined
    from callwall.policy.load.documents import load_document

    refuse_on_windows("the stdio proxy, which `mcp install` puts in front of each server,")
    if file:
        check_not_for_windows(file)
    if policy and server:
        raise click.UsageError("give either --policy or --server")
    if server:
        options = ["--server", server]
    elif has_joined() and not policy:
        options = []
    else:
        load_document(policy or "policy.yaml")
        options = ["--policy", os.path.abspath(policy or "policy.yaml")]
    # A client starts its servers with an environment of its own.
    if not server and (home := os.environ.get("CALLWALL_HOME")):
        options += ["--home", os.path.abspath(os.path.expanduser(home))]
    options += ["--agent", client] if client else []
    if _edit(client, file, only, dry_run, yes, lambda edit: wrap_servers(edit.settings, options, only)):
        click.echo("Restart the client. `callwall mcp uninstall` undoes this.")
        if server:
            click.echo("Each server's `env` needs CALLWALL_KEY, with an agent key; the server itself never sees it.")


@click.command()
@_client_options
def uninstall(client: str | None, file: Path | None, only: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Undo `install`, keeping whatever else has changed since."""
    if _edit(client, file, only, dry_run, yes, lambda edit: unwrap_servers(edit.settings, _backed_up(edit.path), only)):
        click.echo("Restart the client.")


def _backed_up(path: Path) -> dict[str, Any]:
    return SettingsEdit.open(path.with_name(path.name + BACKUP_SUFFIX)).settings


def _edit(
    client: str | None,
    file: Path | None,
    only: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    rewrite: Callable[[SettingsEdit], ConfigEdit],
) -> bool:
    """Every file is read before any is written. Returns whether one was."""
    from callwall.readers.secrets import mask_for_log

    if client is None and file is None:
        raise click.UsageError(f"name a client ({', '.join(CLIENTS)}), or give --file")
    candidates = [file] if file else configuration_files(client or "", Path.cwd())
    edits = [SettingsEdit.open(path) for path in dict.fromkeys(candidates) if path.exists()]
    if not edits:
        raise UserError(f"there is no configuration at {' or '.join(map(str, candidates))}")
    if unknown := set(only).difference(*(server_names(edit.settings) for edit in edits)):
        raise UserError(f"the configuration has no server named `{min(unknown)}`")
    for edit in edits:
        for name, reason in rewrite(edit).skipped.items():
            say(f"Not wrapped: `{name}`: {reason}")
        if edit.changed:
            echo_diff(mask_for_log(edit.diff()))
    edits = [edit for edit in edits if edit.changed]
    if not edits:
        click.echo("Nothing to change.")
    if not edits or dry_run or (not yes and sys.stdin.isatty() and not click.confirm("Write this?", default=True)):
        return False
    for edit in edits:
        backup = edit.save()
        say(f"Wrote {edit.path}" + (f"; the backup is {backup}" if backup else ""))
    return True
