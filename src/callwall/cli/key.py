"""`callwall key`: the keys with which agents reach the server."""

import os

import click
from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.identity.keys import add_key, list_keys, revoke_key
from callwall.admin.policies.policies import list_policies
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say, tell
from callwall.errors import UserError


@click.group("key")
def command() -> None:
    """Add, list and revoke agent keys."""


@command.command()
@click.argument("name")
@click.option("--agent", help="Fix the agent's name, so that a caller cannot claim another.")
@click.option("--policy", help="A saved policy's name, id or file. Without it, the default policy applies.")
@workspace_option
@json_option
def add(name: str, agent: str | None, policy: str | None, workspace: str | None, as_json: bool) -> None:
    """Print a new key. It cannot be read again."""
    actor = admin_of(workspace)
    key, secret = add_key(actor, name, agent, policy and _saved_policy(actor, policy))
    tell(as_json, structs.asdict(key) | {"key": secret}, secret)


def _saved_policy(actor: Actor, given: str) -> str:
    """The policy may also be named by the file that it was served or applied from."""
    saved = list_policies(actor)
    matches = [each for each in saved if given in (each.id, each.name)]
    matches += [each for each in saved if each.source == os.path.abspath(given)]
    if not matches:
        known = f"there are {', '.join(each.name for each in saved)}" if saved else "there is none yet"
        raise UserError(f"there is no policy `{given}`; {known}. `callwall apply` saves the files of a directory")
    return matches[0].id


@command.command("list")
@workspace_option
@json_option
def list_(workspace: str | None, as_json: bool) -> None:
    """List the keys, without their secrets."""
    actor = admin_of(workspace)
    keys = list_keys(actor)
    if as_json:
        print_json(keys)
        return
    names = {None: "(default)"} | {policy.id: policy.name for policy in list_policies(actor)}
    print_table(
        ("ID", "NAME", "ENDS IN", "AGENT", "POLICY", "CREATED", "REVOKED"),
        (
            (
                key.id,
                key.name,
                key.hint,
                key.agent,
                names.get(key.firewall_policy_id),
                key.created_at.date(),
                key.revoked_at and key.revoked_at.date(),
            )
            for key in keys
        ),
    )


@command.command()
@click.argument("key", metavar="NAME|ID")
@workspace_option
def revoke(key: str, workspace: str | None) -> None:
    """Revoke a key. Its next call is refused."""
    revoked = revoke_key(admin_of(workspace), key)
    say(f"Revoked `{revoked.name}` ({revoked.id}).")
