"""`callwall device`: the machines that have joined this server."""

import click

from callwall.admin import devices
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.key import saved_policy
from callwall.cli.reporting import json_option, print_json, say, tell
from callwall.store.settings import console_url


@click.group("device")
def command() -> None:
    """Invite, list and revoke developers' machines. Run it on the server."""


@command.command()
@click.argument("person", metavar="NAME")
@click.option("--policy", help="A saved policy's name, id or file. Without it, the default policy applies.")
@workspace_option
@json_option
def invite(person: str, policy: str | None, workspace: str | None, as_json: bool) -> None:
    """Print a token with which that person enrols one machine, within a week."""
    actor = admin_of(workspace)
    invitation = devices.invite(actor, person, policy and saved_policy(actor, policy))
    tell(as_json, invitation, invitation.token)
    if not as_json:
        with actor.store.read() as tx:
            say(f"On that machine, run: callwall join {console_url(tx, actor.workspace)} TOKEN", err=True)
        if not invitation.is_user:
            risk = "If they are a reviewer under another name, they can approve their own calls."
            say(f"No user is named {invitation.person}. {risk}", err=True)


@command.command("list")
@workspace_option
@json_option
def list_(workspace: str | None, as_json: bool) -> None:
    """List the machines, and how each stands."""
    listed = devices.list_devices(admin_of(workspace))
    if as_json:
        print_json(listed)
        return
    print_table(
        ("ID", "PERSON", "MACHINE", "HOOKS", "AGENTS", "VERSION", "POLICY", "LAST SEEN", "GAPS", "STATE"),
        (
            (
                each.id,
                each.person,
                each.machine,
                ",".join(each.hooked or ()) or None,
                ",".join(each.agents) or None,
                each.version,
                each.policy and f"{each.policy} v{each.policy_version}",
                each.last_seen_at.astimezone().strftime("%Y-%m-%d %H:%M"),
                each.gaps,
                each.state,
            )
            for each in listed
        ),
    )


@command.command()
@click.argument("device", metavar="MACHINE|ID")
@workspace_option
def revoke(device: str, workspace: str | None) -> None:
    """Revoke a machine. It denies every call from when it next reaches the server."""
    revoked = devices.revoke_device(admin_of(workspace), device)
    say(f"Revoked {revoked.machine}, the device of {revoked.person} ({revoked.id}).")
