"""`callwall sync`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from callwall.cli.administration import command_store
from callwall.cli.reporting import say
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.device.background import keep_in_step
from callwall.enforcement.client.device.enrolment import KeptBundle, read_enrolment
from callwall.enforcement.client.device.sync import sync
from callwall.engine.call import moment_of
from callwall.errors import UserError
from callwall.hooks.doctor import covered_agents
from callwall.plurals import counted
from callwall.store import Store, now
from callwall.store.home import home_directory


@click.command("sync")
@click.option("--background", metavar="TOKEN", hidden=True)
def command(background: str | None) -> None:
    """Fetch the server's policy and send this machine's events, now.

    Both also happen by themselves while agents are at work.
    """
    store = joined_store()
    if background:
        keep_in_step(store, background, covered_agents)
    else:
        sync_and_tell(store)


def joined_store() -> Store:
    read_enrolment(home_directory())
    return command_store(create=False)


@contextmanager
def reaching_server() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise UserError(str(error)) from None


def sync_and_tell(store: Store) -> None:
    with reaching_server():
        say(f"Sent {counted(sync(store, hooked=covered_agents()), 'event')}.")
    bundle, document = KeptBundle(store, read_enrolment(store.home)).load()
    if bundle.terms.fault or bundle.expires_at <= now():
        raise UserError(
            f"every call is denied: {bundle.terms.fault or 'the clock of this machine or the server is wrong'}"
        )
    until = moment_of(bundle.expires_at).astimezone().strftime("%Y-%m-%d %H:%M %Z")
    if bundle.terms.source:
        name = f"`{document.name}`" if document.name else "The server's policy"
        say(f"{name}, version {bundle.terms.policy_version}, is in force. Offline, it lasts until {until}.")
    else:
        say("The server has no policy for this machine, so only the guards apply.")
