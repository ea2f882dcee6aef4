"""`callwall run`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager

import click

from callwall.cli.reporting import say
from callwall.egress.messages import Refusal
from callwall.egress.program import ProxyOptions, run_behind_proxy
from callwall.enforcement.client.choice import local_client
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.client.policy_files import PolicyFile
from callwall.enforcement.client.remote import RemoteClient
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.web.background import Background


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--policy", metavar="FILE", help="Judge by this policy, and log to this machine's store.")
@click.option("--server", metavar="URL", help="Have a callwall server judge instead.")
@click.option("--key", envvar="CALLWALL_KEY", help="The agent key for --server; better given as CALLWALL_KEY.")
@click.option("--agent", help="The agent's name, for rules and the log.")
@click.option("--run-id", help="The run that the connections belong to.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    policy: str | None,
    server: str | None,
    key: str | None,
    agent: str | None,
    run_id: str | None,
    program: tuple[str, ...],
) -> None:
    """Run a program behind a private egress proxy.

    Exits with the program's status. A program that ignores proxy variables is not stopped: that takes a network rule.
    """
    options = ProxyOptions(run_id=run_id, agent=agent, on_refusal=_report)
    with opened_firewall(policy, server, key, agent) as (firewall, following):
        raise SystemExit(asyncio.run(following(run_behind_proxy(program, firewall, options))))


@contextmanager
def opened_firewall(
    policy: str | None, server: str | None, key: str | None, agent: str | None
) -> Iterator[tuple[EmbeddedClient | RemoteClient, Callable[[Awaitable[int]], Coroutine[None, None, int]]]]:
    """The client, and what keeps it equal to its policy file while some work runs."""
    if policy and server:
        raise UserError("give either --policy FILE or --server URL")
    file = PolicyFile(policy or "")
    firewall = (
        RemoteClient(server, key or "") if server else local_client(Policy(file.load()) if policy else None, agent)
    )

    async def following(work: Awaitable[int]) -> int:
        background = Background()
        if policy and isinstance(firewall, EmbeddedClient):
            background.spawn(file.follow(firewall.use, warn))
        try:
            return await work
        finally:
            await background.cancel()

    with closing(firewall):
        yield firewall, following


def warn(text: str) -> None:
    for line in text.splitlines():
        say(f"callwall: {line}", err=True)


def _report(refusal: Refusal) -> None:
    """Few programs show why a proxy refused them. A 407 is only how some ask whether a password is needed."""
    if refusal.status != 407:
        say(f"callwall: {refusal}", err=True)
