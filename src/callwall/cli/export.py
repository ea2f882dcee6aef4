"""`callwall export`: the saved policies as files that `callwall apply` reads."""

from pathlib import Path

import click

from callwall.admin.policies.files import export_directory
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say


@click.command("export")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite files that have been edited.")
@workspace_option
@json_option
def command(directory: Path, force: bool, workspace: str | None, as_json: bool) -> None:
    """Write each saved policy to a file in a directory."""
    paths = export_directory(admin_of(workspace), directory, force=force)
    if as_json:
        print_json([{"name": name, "file": str(path)} for name, path in paths.items()])
    elif paths:
        print_table(("POLICY", "FILE"), ((name, directory / path.name) for name, path in paths.items()))
    else:
        say("There is no saved policy to export.")
