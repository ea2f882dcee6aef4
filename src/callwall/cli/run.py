"""`callwall run`. Each way of running imports what it needs, since a sandbox starts without most of callwall."""

import sys
from typing import TYPE_CHECKING

import click

from callwall.cli.reporting import warn
from callwall.errors import UserError

if TYPE_CHECKING:
    from callwall.egress.messages import Refusal
    from callwall.egress.program import ProxyOptions

_PORT = click.IntRange(1, 65535)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--policy", metavar="FILE", help="Judge by this policy, and log to this machine's store.")
@click.option("--server", metavar="URL", help="Have a callwall server judge instead.")
@click.option("--key", envvar="CALLWALL_KEY", help="The agent key for --server; better given as CALLWALL_KEY.")
@click.option("--agent", help="The agent's name, for rules and the log.")
@click.option("--run-id", help="The run that the connections belong to.")
@click.option(
    "--credential",
    "credentials",
    multiple=True,
    metavar="NAME=HOST",
    help="Give the program a placeholder in this variable, and HOST alone the real value; repeatable.",
)
@click.option(
    "--sandbox", is_flag=True, help="Have the kernel enforce the policy's path rules, and allow no other network."
)
@click.option(
    "--publish", type=_PORT, multiple=True, metavar="PORT", help="Let the host reach this port of the sandbox."
)
@click.option(
    "--host-port", type=_PORT, multiple=True, metavar="PORT", help="Let the sandbox reach this port of the host."
)
@click.option("--socket", multiple=True, metavar="PATH", help="Let the sandbox reach this Unix socket of the host.")
@click.option("--unix-sockets", is_flag=True, help="Allow them in the sandbox where the kernel cannot tell the host's.")
@click.option("--dry-run", is_flag=True, help="Print the sandbox's mounts, and run nothing.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    policy: str | None,
    server: str | None,
    key: str | None,
    agent: str | None,
    run_id: str | None,
    sandbox: bool,
    publish: tuple[int, ...],
    host_port: tuple[int, ...],
    socket: tuple[str, ...],
    unix_sockets: bool,
    dry_run: bool,
    credentials: tuple[str, ...],
    program: tuple[str, ...],
) -> None:
    """Run a program behind a private egress proxy, or in a sandbox.

    Exits with the program's status. Without --sandbox, a program that ignores proxy variables is not stopped.
    """
    taken = []
    if credentials:  # before any other process is started
        from callwall.egress.variables import take_credentials

        taken = take_credentials(credentials, program, publish)

    def options() -> "ProxyOptions":
        from callwall.egress.program import ProxyOptions

        return ProxyOptions(run_id=run_id, agent=agent, on_refusal=_report, warn=warn, credentials=taken)

    if sandbox:
        if sys.platform != "linux":
            raise UserError("--sandbox needs Linux, so nothing was run. Use a Linux virtual machine, or WSL 2")
        from callwall.cli.run_sandboxed import run_sandboxed
        from callwall.sandbox.launch import Openings

        openings = Openings(publish, host_port, socket, unix_sockets)
        remote = (server, key or "") if server else None
        raise SystemExit(run_sandboxed(program, policy, remote, agent, openings, options, dry_run))
    if publish or host_port or socket or unix_sockets or dry_run:
        raise UserError("--publish, --host-port, --socket, --unix-sockets and --dry-run go with --sandbox")
    import asyncio

    from callwall.cli.firewalls import opened_firewall
    from callwall.egress.program import run_behind_proxy

    with opened_firewall(policy, server, key, agent) as (firewall, following):
        raise SystemExit(asyncio.run(following(run_behind_proxy(program, firewall, options()))))


def _report(refusal: "Refusal") -> None:
    """Few programs show why a proxy refused them. A 407 is only how some ask whether a password is needed."""
    if refusal.status != 407:
        warn(str(refusal))
