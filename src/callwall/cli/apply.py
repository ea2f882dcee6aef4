"""`callwall apply`: a directory of policies goes live, all of it or none."""

from pathlib import Path

import click

from callwall.admin.policies.files import apply_directory
from callwall.admin.policies.policies import list_policies
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say


@click.command("apply")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--default", metavar="NAME", help="Make this policy the workspace's default.")
@workspace_option
@json_option
def command(directory: Path, dry_run: bool, default: str | None, workspace: str | None, as_json: bool) -> None:
    """Put a directory's policies in force, all at once or none.

    Each .yaml, .yml or .json file is one policy, known by its `name` or else by the file's. These policies are
    read-only in the console and the API. One whose file has left the directory is deleted.
    """
    actor = admin_of(workspace)
    applied = apply_directory(actor, directory, default=default, dry_run=dry_run)
    if as_json:
        print_json(applied)
        return
    print_table(("POLICY", "OUTCOME", "FILE"), ((each.name, each.outcome, Path(each.file).name) for each in applied))
    if dry_run:
        say("This was a dry run: nothing has changed.")
    elif not any(policy.is_default and policy.enabled for policy in list_policies(actor)):
        say("No policy is the default, so a key that names none meets only the guards; see --default.", err=True)
