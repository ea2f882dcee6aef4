"""`callwall mcp`: the stdio proxy, and the commands around it."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from callwall.cli.mcp_clients import install, uninstall
from callwall.cli.mcp_registry import accept, add, list_servers, remove, scan, withheld
from callwall.cli.reporting import say
from callwall.errors import UserError

if TYPE_CHECKING:
    from callwall.engine.call import Call
    from callwall.mcp.interceptor import Interceptor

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
    wait: float | None,
    server_command: tuple[str, ...],
) -> None:
    """Run a stdio server behind the policy (the default)."""
    if bool(policy) == bool(server):
        raise click.UsageError("give either --policy or --server")
    if os.name != "posix":
        raise UserError("the stdio proxy needs Linux or macOS; use the gateway of `callwall serve`")

    import uvloop

    from callwall.mcp.stdio_proxy import run_proxy

    caller = _caller(name, agent, context)
    environment = {variable: value for variable, value in os.environ.items() if variable not in _PRIVATE_VARIABLES}
    if home:
        os.environ["CALLWALL_HOME"] = home
    with _local(policy, caller) if policy else _remote(server or "", key or "", caller) as interceptor:
        if wait is not None:
            interceptor.hold_seconds = wait
        status = uvloop.run(run_proxy(server_command, environment, interceptor, _warn))
    sys.exit(status)


def _caller(name: str, agent: str | None, context: str | None) -> "Call":
    """`context.cwd` is left out: a server may resolve a relative path against any directory, so that stays in doubt."""
    from callwall.engine.call import read_call
    from callwall.readers.json_text import read_json
    from callwall.shared_state.server_names import checked_server_name
    from callwall.store import new_id

    try:
        given = read_json(context or "{}")
    except ValueError as error:
        raise UserError(f"--context is not JSON: {error}") from None
    caller = read_call({"skill": checked_server_name(name), "agent": agent, "context": given, "run_id": new_id("mcp")})
    caller.context = {"root": os.getcwd(), "home": os.path.expanduser("~")} | (caller.context or {})
    caller.resolve_links = os.path.realpath
    return caller


@contextmanager
def _local(path: str, caller: "Call") -> Iterator["Interceptor"]:
    from callwall.enforcement.client import Unavailable
    from callwall.enforcement.embedded import local_gate
    from callwall.engine.policy import Policy
    from callwall.mcp.catalog import Catalog
    from callwall.mcp.interceptor import DEFAULT_HOLD_SECONDS, Interceptor
    from callwall.mcp.records import StoredRecords
    from callwall.shared_state.pins import PROXY
    from callwall.shared_state.queue import MessageQueue

    policy = Policy.load(path)
    firewall = local_gate(policy, caller.agent)
    try:
        firewall.refresh()
    except Unavailable as error:
        raise UserError(str(error)) from None
    records = StoredRecords(firewall, MessageQueue(firewall.store), caller.skill or "", PROXY, caller.run_id)
    with closing(firewall):
        yield Interceptor(
            firewall, caller, records, Catalog(), policy.document.hold_wait_seconds or DEFAULT_HOLD_SECONDS
        )


@contextmanager
def _remote(url: str, key: str, caller: "Call") -> Iterator["Interceptor"]:
    from callwall.enforcement.remote import RemoteClient
    from callwall.mcp.catalog import Catalog
    from callwall.mcp.interceptor import DEFAULT_HOLD_SECONDS, Interceptor
    from callwall.mcp.records import RemoteRecords

    with closing(RemoteClient(url, key)) as firewall:
        yield Interceptor(
            firewall, caller, RemoteRecords(firewall, caller.skill or ""), Catalog(), DEFAULT_HOLD_SECONDS
        )


def _warn(text: str) -> None:
    say(f"callwall: {text}", err=True)


for subcommand in (install, uninstall, add, list_servers, remove, withheld, accept, scan):
    command.add_command(subcommand)
