"""`callwall join`."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import click

from callwall.cli.administration import command_store
from callwall.cli.reporting import say
from callwall.cli.sync import reaching_server, sync_and_tell
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.device.sync import join, sync
from callwall.errors import UserError
from callwall.ids import INVITATION


@click.command("join")
@click.argument("url")
@click.argument("token")
@click.option("--machine", metavar="NAME", help="This machine's name on the server. By default, its host name.")
@click.option("--allow-http", is_flag=True, help="Use a server without TLS, on a network that you trust.")
def command(url: str, token: str, machine: str | None, allow_http: bool) -> None:
    """Enrol this machine with a server, whose policy its hooks and MCP proxies then follow.

    TOKEN comes from `callwall device invite`. What this machine logs from now on is sent to that server.
    """
    if not token.strip().startswith(f"{INVITATION}_"):
        raise UserError("this is no invitation: `callwall device invite NAME` makes one on the server")
    if _is_exposed(url) and not allow_http:
        raise UserError(
            "without TLS, this machine's key and events could be read on the way: use https, or --allow-http"
        )
    store = command_store(create=True)
    with suppress(Unavailable, UserError):
        sync(store)  # to the server that it is leaving, if any
    with reaching_server():
        enrolment = join(store, url, token, (machine or socket.gethostname())[:100])
    say(f"Joined {url} as {enrolment.machine}, the device of {enrolment.person}.")
    sync_and_tell(store)
    say("For each agent that has no hook yet, run: callwall hook install AGENT --user")


def _is_exposed(url: str) -> bool:
    with suppress(ValueError):
        if urlsplit(url).hostname == "localhost" or ipaddress.ip_address(urlsplit(url).hostname or "").is_loopback:
            return False
    return url.strip().lower().startswith("http:")
