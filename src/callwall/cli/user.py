"""`callwall user`: the people who use the console and the management API."""

import click
from msgspec import structs

from callwall.admin import workspaces
from callwall.admin.actor import ROLES, Actor
from callwall.admin.identity import users
from callwall.admin.identity.sign_in import link_url
from callwall.cli.administration import admin_of, print_table, workspace_option
from callwall.cli.reporting import json_option, print_json, say
from callwall.store.settings import console_url

_ROLE = click.Choice(ROLES, case_sensitive=False)


@click.group("user")
def command() -> None:
    """Add users, and make their tokens and sign-in links."""


@command.command()
@click.argument("name")
@click.option("--role", type=_ROLE, required=True)
@workspace_option
@click.option("--new-workspace", is_flag=True, help="Create the workspace, with this user as its admin.")
@json_option
def add(name: str, role: str, workspace: str | None, new_workspace: bool, as_json: bool) -> None:
    """Add a user. Prints their access token, and on stderr a link that signs them in once."""
    if not new_workspace:
        actor = admin_of(workspace)
        user = users.add_user(actor, name, role)
    elif workspace and role == "admin":
        operator = admin_of(None)
        founded = workspaces.create_workspace(operator, workspace, name)
        actor = structs.replace(founded, name=operator.name)
        user = users.get_user(actor, name)
    else:
        raise click.UsageError("--new-workspace needs --workspace NAME and --role admin")
    _, secret = users.new_token(actor, user.id, "first token")
    url = _sign_in_url(actor, user.id)
    if as_json:
        print_json(structs.asdict(user) | {"token": secret, "sign_in_url": url})
    else:
        click.echo(secret)
        say(f"Sign in to the console (the link works once, within a day): {url}", err=True)


@command.command("list")
@workspace_option
@json_option
def list_(workspace: str | None, as_json: bool) -> None:
    """List the users."""
    found = users.list_users(admin_of(workspace))
    if as_json:
        print_json(found)
    else:
        rows = ((user.id, user.name, user.role, user.slack_id, user.created_at.date()) for user in found)
        print_table(("ID", "NAME", "ROLE", "SLACK", "CREATED"), rows)


@command.command()
@click.argument("name")
@workspace_option
def link(name: str, workspace: str | None) -> None:
    """Print a new sign-in link. With it, a forgotten password can be replaced."""
    say(_sign_in_url(admin_of(workspace), name))


@command.command()
@click.argument("name")
@workspace_option
def token(name: str, workspace: str | None) -> None:
    """Print another access token for a user."""

    click.echo(users.new_token(admin_of(workspace), name)[1])


@command.command()
@click.argument("name")
@click.argument("role", type=_ROLE)
@workspace_option
def role(name: str, role: str, workspace: str | None) -> None:
    """Change a user's role."""

    user = users.set_role(admin_of(workspace), name, role)
    say(f"`{user.name}` now has the role {user.role}.")


@command.command()
@click.argument("name")
@click.argument("member_id")
@workspace_option
def slack(name: str, member_id: str, workspace: str | None) -> None:
    """Count this Slack member's clicks as the user's. An empty MEMBER_ID ends that."""
    user = users.set_slack_id(admin_of(workspace), name, member_id)
    say(f"`{user.name}` is {user.slack_id or 'nobody'} in Slack.")


@command.command()
@click.argument("name")
@workspace_option
def remove(name: str, workspace: str | None) -> None:
    """Remove a user, with their tokens and sessions, and revoke the keys that they own."""

    users.remove_user(admin_of(workspace), name)
    say(f"Removed `{name}`.")


def _sign_in_url(actor: Actor, user: str) -> str:
    with actor.reading("admin") as tx:
        console = console_url(tx, actor.workspace)
    return link_url(console, users.new_link(actor, user))
