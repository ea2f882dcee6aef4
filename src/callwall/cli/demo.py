"""`callwall demo`."""

from contextlib import closing
from random import Random
from threading import Event, Thread

import click

from callwall.admin.identity.sign_in import link_url
from callwall.cli.reporting import printable
from callwall.demo.running import LOOPBACK, serve_beside, throwaway_home
from callwall.demo.shop import approve, furnish
from callwall.demo.tour import Tour
from callwall.machine import refuse_on_windows
from callwall.server.process import listen
from callwall.store import open_store

_COLOURS = {"allow": "green", "audit": "blue", "sanitize": "magenta", "pending_approval": "yellow", "deny": "red"}


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1; by default any free one.")
@click.option("--exit", "unattended", is_flag=True, help="Approve the refund without waiting for a person, then end.")
def command(port: int, unattended: bool) -> None:
    """Take a tour: a hijacked agent, a held refund and the console.

    It all runs on loopback, in a temporary directory that is removed at the end.
    """
    refuse_on_windows("the demo")
    chance = Random(7)

    def script(stopping: Event) -> None:
        tour = Tour(url, shop, stopping, _tell)
        click.echo("A ticket holds a planted instruction, and the support agent obeys it:\n")
        tour.show_hijacking()
        click.echo("\nOther calls, under the same policy:\n")
        tour.show_verdicts()
        hold_id = tour.ask_for_refund()
        click.echo(f"\nThe refund waits for a person. Sign in to decide it:\n\n  {link_url(url, shop.sign_in_token)}\n")
        if hold_id and unattended:
            approve(store, hold_id)
            tour.ask_for_refund()
            click.echo("\nThe approval is spent. The same call again:\n")
            tour.ask_for_refund()
        elif hold_id:
            click.echo("Ctrl-C ends the demo and removes its data.\n")
            Thread(target=tour.keep_busy, args=[chance], daemon=True).start()
            if tour.wait_for_reviewer(hold_id):
                tour.ask_for_refund()

    with throwaway_home(), listen(LOOPBACK, port, "--port") as listener, closing(open_store()) as store:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        click.echo("A shop has three agents behind one policy. Playing their last day of work...\n")
        shop = furnish(store, chance)
        serve_beside(listener, script, until_done=unattended)


def _tell(verdict: str, call: str, result: str) -> None:
    label = click.style(f"{verdict:<18}", fg=_COLOURS[verdict], bold=True)
    click.echo(f"  {label}{printable(call)}\n  {'':<18}{click.style(printable(result), dim=True)}")
