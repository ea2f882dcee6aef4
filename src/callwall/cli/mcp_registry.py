"""The `callwall mcp` commands that work on the store: the gateway's servers, withheld tools, and skill scans."""

import os
import shlex
import sys
from pathlib import Path
from typing import IO, Any

import click

from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say
from callwall.errors import UserError
from callwall.machine import refuse_on_windows
from callwall.plurals import counted


@click.command()
@click.argument("name")
@click.argument("target", metavar="URL | -- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--auth-mode",
    type=click.Choice(["none", "bearer", "basic", "headers", "oauth", "oauth_user"]),
    help="How to sign in to the server.",
)
@click.option(
    "--header", "headers", metavar="NAME=VARIABLE", multiple=True, help="Send this variable's value as a header."
)
@click.option("--auth-file", type=click.File(encoding="utf-8-sig"), help="The credentials, as JSON; - is stdin.")
@click.option("--env", "variables", metavar="NAME", multiple=True, help="Store this variable's value for the command.")
@workspace_option
def add(
    name: str,
    target: tuple[str, ...],
    auth_mode: str | None,
    headers: tuple[str, ...],
    auth_file: IO[str] | None,
    variables: tuple[str, ...],
    workspace: str | None,
) -> None:
    """Register a server with the gateway, and probe it."""
    from callwall.admin.registry.servers import add_server
    from callwall.server.management.probing import probe_server

    if unset := [variable for variable in variables if variable not in os.environ]:
        raise UserError(f"--env takes the name of a variable that is set, and `{unset[0].partition('=')[0]}` is not")
    where = {"endpoint": target[0]} if len(target) == 1 and "://" in target[0] else {"command": list(target)}
    if "command" in where:
        refuse_on_windows("a stdio MCP server")
    environment = {variable: os.environ[variable] for variable in variables}
    auth: dict[str, Any] = {"auth_mode": auth_mode, "auth_json": auth_file and auth_file.read()}
    if headers:
        if auth_file or auth_mode not in (None, "headers"):
            raise UserError("--header goes with no --auth-file and no other --auth-mode")
        auth = {"auth_mode": "headers", "auth_json": dict(map(_header, headers))}
    actor = admin_of(workspace)
    server = add_server(actor, {"name": name, "env": environment, **where, **auth})
    click.echo(f"Registered `{server.name}`. Clients reach it at /api/v1/firewall/mcp/{server.name}")
    probe = probe_server(actor, server.id)
    if probe.status == "up":
        click.echo(f"It is up, with {counted(len(probe.tools), 'tool')} ({len(probe.withheld)} withheld).")
    elif probe.status == "down":
        say(f"It is down: {probe.detail}")
    else:
        say(f"It is not tried yet: {probe.detail}")


def _header(option: str) -> tuple[str, str]:
    """No message repeats the option, in case it holds the key itself."""
    name, _, variable = option.partition("=")
    if not os.environ.get(variable):
        raise UserError("--header takes a header's name and that of a variable that is set, as in X-API-Key=CRM_KEY")
    return name, os.environ[variable]


@click.command("list")
@json_option
@workspace_option
def list_servers(as_json: bool, workspace: str | None) -> None:
    """List the gateway's servers."""
    from callwall.admin.registry import servers

    found = servers.list_servers(admin_of(workspace))
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                server.name,
                server.status if server.enabled else "disabled",
                server.tool_count,
                server.withheld_count,
                server.endpoint or shlex.join(server.command or []),
                server.status_detail,
            )
            for server in found
        ]
        print_table(("name", "status", "tools", "withheld", "where", ""), rows)
    else:
        click.echo("No server is registered. `callwall mcp add` registers one.")


@click.command()
@click.argument("name")
@workspace_option
def remove(name: str, workspace: str | None) -> None:
    """Remove a server from the gateway."""
    from callwall.admin.registry.servers import delete_server

    delete_server(admin_of(workspace), name)
    say(f"Removed `{name}`.")


@click.command()
@click.argument("server", required=False)
@json_option
@workspace_option
def withheld(server: str | None, as_json: bool, workspace: str | None) -> None:
    """Show the tools that wait to be accepted, with their diffs."""
    from callwall.admin.registry.pins import list_withheld

    tools = list_withheld(admin_of(workspace), server)
    if as_json:
        print_json(tools)
        return
    for tool in tools:
        say(f"{tool.server}.{tool.tool}: {tool.reason}", bold=True)
        echo_diff(tool.diff)
        words = ["callwall", "mcp", "accept", "--digest", tool.digest, tool.server]
        click.echo(f"To accept it: {shlex.join([*words, *(['--workspace', workspace] if workspace else [])])}\n")
    if not tools:
        click.echo("No tool is withheld.")


def echo_diff(diff: str) -> None:
    for line in diff.splitlines():
        say(line.expandtabs(4), fg={"+": "green", "-": "red"}.get(line[:1]))


@click.command()
@click.argument("server")
@click.argument("tool", required=False)
@click.option("--digest", help="Accept only this very definition, as `withheld` showed it.")
@workspace_option
def accept(server: str, tool: str | None, digest: str | None, workspace: str | None) -> None:
    """Accept a server's withheld tools, or one of them."""
    from callwall.admin.registry import pins

    for name in pins.accept(admin_of(workspace), server, tool, digest):
        say(f"Accepted {server}.{name}")


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@json_option
def scan(path: Path, as_json: bool) -> None:
    """Scan a skill's SKILL.md or manifest. Exits 1 unless it proposes `allow`."""
    from callwall.analysis.scan.skills import scan_skill
    from callwall.policy.source_text import decode

    path = path / "SKILL.md" if path.is_dir() else path
    try:
        result = scan_skill(decode(path.read_bytes()))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None
    if as_json:
        print_json(result)
    else:
        for finding in result.findings:
            place = f" (line {finding.line})" if finding.line else ""
            say(f"{finding.severity:8} {finding.detail}{place}")
        click.echo(f"Proposed mode: {result.proposed_mode}")
    sys.exit(result.proposed_mode != "allow")
