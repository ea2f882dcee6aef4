"""`callwall leave`."""

import click

from callwall.cli.administration import command_store
from callwall.cli.reporting import say
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.choice import has_joined
from callwall.enforcement.client.device import background
from callwall.enforcement.client.device.sync import forget_server, sign_off
from callwall.errors import UserError
from callwall.plurals import counted


@click.command("leave")
@click.option("--force", is_flag=True, help="Leave even if the server cannot be told, or sent the last events.")
def command(force: bool) -> None:
    """Stop following the server that this machine has joined.

    The server gets the last events, revokes the device and raises an alert. The machine keeps its own log.
    """
    if not has_joined():
        raise UserError("this machine has joined no server")
    store = command_store(create=False)
    try:
        say(f"Sent {counted(sign_off(store), 'event')}. The server has revoked this device.")
    except (Unavailable, UserError) as error:
        if not force:
            raise UserError(f"{error}. To leave without the server, add --force") from None
        say(f"The server may lack the last events, and may still list this device: {error}", err=True)
    forget_server(store)
    background.stop(store.home)
    say("This machine has left. Restart its agents.")
    say("A hook without --policy now denies every call. To remove it: callwall hook uninstall AGENT --user")
