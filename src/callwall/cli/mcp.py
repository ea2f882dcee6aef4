"""`callwall mcp`: the stdio proxy, and the commands around it."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from callwall.cli.mcp_clients import install, uninstall
from callwall.cli.mcp_registry import accept, add, list_servers, remove, scan, withheld
from callwall.errors import UserError
from callwall.machine import refuse_on_windows

if TYPE_CHECKING:
    from callwall.engine.call import Call

_PRIVATE_VARIABLES = ("CALLWALL_KEY", "CALLWALL_SECRET", "CALLWALL_DATABASE_URL")


class ProxyByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_proxy = args and args[0].startswith("-") and args[0] not in ctx.help_option_names
        return super().parse_args(ctx, ["proxy", *args] if wants_proxy else args)


@click.group(cls=ProxyByDefault)
def command() -> None:
    """Put MCP servers behind the policy.

    \b
    Around one stdio server (`callwall mcp proxy --help` lists the options):
      callwall mcp --policy policy.yaml --name files -- npx some-server
    """


@command.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", required=True, help="The server's name in the policy: its tools are NAME.tool.")
@click.option("--policy", metavar="FILE", help="Judge calls here, with this policy.")
@click.option("--server", metavar="URL", help="Have a callwall server judge them.")
@click.option("--key", envvar="CALLWALL_KEY", help="The agent key for --server. Better set as CALLWALL_KEY.")
@click.option(
    "--home", metavar="DIRECTORY", help="The store's directory, where the client does not pass CALLWALL_HOME on."
)
@click.option("--agent", help="The agent's name, for rules and the log.")
@click.option("--context", metavar="JSON", help="An object that rules read as `context`.")
@click.option(
    "--run",
    "run_id",
    metavar="ID",
    envvar="CALLWALL_RUN",
    help="Join this run, and share its prompts, results and totals. Or set CALLWALL_RUN.",
)
@click.option("--wait", type=click.FloatRange(0, 86400), help="Seconds that a held call waits for a person.")
@click.argument("server_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def proxy(
    name: str,
    policy: str | None,
    server: str | None,
    key: str | None,
    home: str | None,
    agent: str | None,
    context: str | None,
    run_id: str | None,
    wait: float | None,
    server_command: tuple[str, ...],
) -> None:
    """Run a stdio server behind the policy (the default)."""
    refuse_on_windows("the stdio proxy")

    import uvloop

    from callwall.cli.firewalls import opened_firewall
    from callwall.cli.reporting import warn
    from callwall.mcp.catalog import Catalog
    from callwall.mcp.interceptor import Interceptor
    from callwall.mcp.records import proxy_records
    from callwall.mcp.stdio_proxy import run_proxy

    caller = _caller(name, agent, context, run_id)
    environment = {variable: value for variable, value in os.environ.items() if variable not in _PRIVATE_VARIABLES}
    if home:
        os.environ["CALLWALL_HOME"] = home
    with opened_firewall(policy, server, key, agent) as (firewall, following):
        interceptor = Interceptor(firewall, caller, proxy_records(firewall, name), Catalog(), wait)
        status = uvloop.run(following(run_proxy(server_command, environment, interceptor, warn)))
    sys.exit(status)


def _caller(name: str, agent: str | None, context: str | None, run_id: str | None) -> "Call":
    """`context.cwd` is left out: a server may resolve a relative path against any directory, so that stays in doubt."""
    from callwall.engine.call import read_call
    from callwall.machine import current_directory, local_place
    from callwall.readers.json_text import read_json
    from callwall.shared_state.server_names import checked_server_name
    from callwall.store import new_id

    try:
        given = read_json(context or "{}")
    except ValueError as error:
        raise UserError(f"--context is not JSON: {error}") from None
    fields = {"server": checked_server_name(name), "agent": agent, "context": given, "run_id": run_id or new_id("mcp")}
    caller = read_call(fields)
    context_given = caller.context or {}
    caller.place = local_place(None, None if context_given.get("cwd") else _project(current_directory()))
    known = {"root": caller.place.root, "home": caller.place.home}
    caller.context, caller.run_made_up = {name: at for name, at in known.items() if at} | context_given, not run_id
    return caller


def _project(directory: str | None) -> str | None:
    """A desktop client starts its servers in `/` or the home directory. As the root, that would hold every project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return None if directory is None or home.is_relative_to(directory) else directory


for subcommand in (install, uninstall, add, list_servers, remove, withheld, accept, scan):
    command.add_command(subcommand)
