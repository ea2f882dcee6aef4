"""`callwall credential`: secrets that agents use through the server's egress proxy, and never hold."""

import os
import sys

import click
from msgspec import structs

from callwall.admin.identity.keys import list_keys
from callwall.admin.registry.proxy_credentials import list_credentials, proxy_ca, remove_credential, save_credential
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say, tell


@click.group("credential")
def command() -> None:
    """Keep credentials that agents use through the server's egress proxy."""


@command.command()
@click.argument("name")
@click.argument("hosts", nargs=-1, required=True, metavar="[FIELD@]HOST[:PORT]...")
@click.option("--key", "keys", multiple=True, required=True, help="An agent key that may use it; repeatable.")
@workspace_option
@json_option
def add(name: str, hosts: tuple[str, ...], keys: tuple[str, ...], workspace: str | None, as_json: bool) -> None:
    """Store or replace a credential, and print its placeholder. The value is read from standard input."""
    if sys.stdin.isatty():
        value = click.prompt(name, hide_input=True, err=True)
    else:
        value = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    saved = save_credential(admin_of(workspace), name, value.strip(), hosts, keys)
    tell(as_json, structs.asdict(saved), saved.placeholder)


@command.command("list")
@workspace_option
@json_option
def list_(workspace: str | None, as_json: bool) -> None:
    """List the credentials with their placeholders, and without their values."""
    actor = admin_of(workspace)
    credentials, names = list_credentials(actor), {key.id: key.name for key in list_keys(actor)}
    if as_json:
        print_json(credentials)
        return
    rows = ((c.name, c.placeholder, " ".join(c.hosts), " ".join(names[i] for i in c.key_ids)) for c in credentials)
    print_table(("NAME", "PLACEHOLDER", "HOSTS", "KEYS"), rows)


@command.command()
@click.argument("name")
@workspace_option
def remove(name: str, workspace: str | None) -> None:
    """Remove a credential. No later request gets it."""
    remove_credential(admin_of(workspace), name)
    say(f"Removed `{name}`.")


@command.command()
@click.option("--alone", is_flag=True, help="Without this machine's root certificates.")
@click.option("--renew", is_flag=True, help="Make a new CA. Every agent then needs the new file.")
@workspace_option
def ca(alone: bool, renew: bool, workspace: str | None) -> None:
    """Print the certificates that agents must trust: the proxy's CA, and the usual roots."""
    from callwall.egress.authority import Authority
    from callwall.egress.bundles import system_roots

    certificate = Authority(seed=proxy_ca(admin_of(workspace), renew=renew)).certificate
    click.echo(certificate if alone else certificate + system_roots(os.environ), nl=False)
