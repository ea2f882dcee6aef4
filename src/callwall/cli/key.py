"""`callwall key`: the keys with which agents reach the server."""

import os
import re
from datetime import datetime
from typing import Any

import click
from msgspec import UNSET, structs

from callwall.admin.actor import Actor
from callwall.admin.identity.keys import add_key, list_keys, revoke_key, update_key, with_last_use
from callwall.admin.policies.policies import list_policies
from callwall.cli.administration import Time, admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say, tell
from callwall.engine.call import moment_of
from callwall.errors import UserError
from callwall.ids import DAY, now


def _expiry(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None or text == "never":
        return UNSET if text is None else None
    days = re.fullmatch(r"(\d{1,5})d", text)
    try:
        return moment_of(now() + int(days[1]) * DAY if days else Time().convert(text, parameter, context))
    except OverflowError:
        raise click.BadParameter("that time is out of range") from None


_owner_option = click.option("--owner", metavar="USER", help="Whose calls the key makes. They cannot approve them.")
_expires_option = click.option("--expires", metavar="WHEN", callback=_expiry, help="As 90d, a date or time, or never.")


@click.group("key")
def command() -> None:
    """Add, list, change and revoke agent keys."""


@command.command()
@click.argument("name")
@click.option("--agent", help="Fix the agent's name, so that a caller cannot claim another.")
@click.option("--policy", help="A saved policy's name, id or file. Without it, the default policy applies.")
@_owner_option
@_expires_option
@workspace_option
@json_option
def add(
    name: str,
    agent: str | None,
    policy: str | None,
    owner: str | None,
    expires: datetime | None,
    workspace: str | None,
    as_json: bool,
) -> None:
    """Print a new key. It cannot be read again."""
    actor = admin_of(workspace)
    key, secret = add_key(
        actor, name, agent, policy and saved_policy(actor, policy), owner=owner, expires_at=expires or None
    )
    tell(as_json, structs.asdict(key) | {"key": secret}, secret)


def saved_policy(actor: Actor, given: str) -> str:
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
    keys = with_last_use(actor, list_keys(actor))
    if as_json:
        print_json(keys)
        return
    names = {None: "(default)"} | {policy.id: policy.name for policy in list_policies(actor)}
    print_table(
        ("ID", "NAME", "ENDS IN", "AGENT", "POLICY", "OWNER", "CREATED", "LAST USED", "EXPIRES", "REVOKED"),
        (
            (
                key.id,
                key.name,
                key.hint,
                key.agent,
                names.get(key.firewall_policy_id),
                key.owner,
                key.created_at.date(),
                key.last_used_at and key.last_used_at.date(),
                key.expires_at and key.expires_at.date(),
                key.revoked_at and key.revoked_at.date(),
            )
            for key in keys
        ),
    )


@command.command()
@click.argument("key", metavar="NAME|ID")
@_owner_option
@_expires_option
@workspace_option
def update(key: str, owner: str | None, expires: Any, workspace: str | None) -> None:
    """Change a key's owner or its expiry. An empty owner is nobody."""
    if owner is None and expires is UNSET:
        raise click.UsageError("give --owner or --expires")
    changed = update_key(admin_of(workspace), key, UNSET if owner is None else owner, expires)
    end = f"expires at {changed.expires_at:%Y-%m-%d %H:%M} UTC" if changed.expires_at else "never expires"
    say(f"`{changed.name}` belongs to {changed.owner or 'nobody'}, and {end}.")


@command.command()
@click.argument("key", metavar="NAME|ID")
@workspace_option
def revoke(key: str, workspace: str | None) -> None:
    """Revoke a key. Its next call is refused."""
    revoked = revoke_key(admin_of(workspace), key)
    say(f"Revoked `{revoked.name}` ({revoked.id}).")
