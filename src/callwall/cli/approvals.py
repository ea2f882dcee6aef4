"""callwall approvals: see the calls that wait for a person, and decide them."""

from typing import Any

import click

from callwall.cli.administration import admin_of, workspace_option
from callwall.cli.reporting import json_option, json_text, print_json, say, stacked, tell
from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.approvals.review import AlreadyDecided, MayNotApprove, decide_hold, list_holds, read_hold
from callwall.engine.call import moment_of

_STATES = ("pending", "approved", "rejected", "expired", "used", "all")
_LISTED_CHARACTERS = 400


@click.group("approvals")
def command() -> None:
    """List held calls, and approve or reject them."""


@command.command("list")
@click.option("--state", type=click.Choice(_STATES), default="pending", show_default=True)
@click.option("--limit", type=click.IntRange(1, 10**9), default=1000, show_default=True)
@workspace_option
@json_option
def list_command(state: str, limit: int, workspace: str | None, as_json: bool) -> None:
    """List held calls, newest first."""
    admin = admin_of(workspace)
    holds: list[Hold] = []
    while len(holds) < limit and (
        page := list_holds(
            admin.store,
            admin.workspace,
            state=None if state == "all" else state,
            limit=limit - len(holds),
            before=holds[-1].id if holds else None,
        )
    ):
        holds += page
    if as_json:
        print_json([hold.as_json() for hold in holds])
        return
    for hold in holds:
        _describe(hold, _LISTED_CHARACTERS)
        say()
    if not holds:
        say("No call is waiting." if state == "pending" else "There is no such hold.")
    elif len(holds) == limit:
        say(f"These are the newest {limit}; --limit shows more.", err=True)


@command.command()
@click.argument("hold_id", metavar="ID")
@workspace_option
@json_option
def show(hold_id: str, workspace: str | None, as_json: bool) -> None:
    """Show one held call, with its whole arguments."""
    admin = admin_of(workspace)
    hold = read_hold(admin.store, admin.workspace, hold_id)
    if as_json:
        print_json(hold.as_json())
    else:
        _describe(hold, None)


_deciding = stacked(
    command.command(),
    click.argument("hold_id", metavar="ID"),
    click.option("--note", default="", help="Logged, and with a rejection told to the agent."),
    click.option("--as", "user", metavar="USER", help="Decide as this user. The log also names your account."),
    workspace_option,
    json_option,
)


@_deciding
def approve(**options: Any) -> None:
    """Let a held call go ahead. If its reason says so, what that names is trusted for the rest of the run."""
    _decide(True, **options)


@_deciding
def reject(**options: Any) -> None:
    """Deny a held call until its hold expires."""
    _decide(False, **options)


def _decide(approves: bool, hold_id: str, note: str, user: str | None, workspace: str | None, as_json: bool) -> None:
    from callwall.admin.approvals import obstacle_to
    from callwall.admin.identity.users import acting_as
    from callwall.jobs.in_process import send_waiting_notifications

    admin = admin_of(workspace)
    actor = acting_as(admin, user) if user else admin
    actor.require("reviewer")
    reviewer = f"{actor.name} (by {admin.name})" if user else admin.name
    try:
        hold = decide_hold(admin.store, admin.workspace, hold_id, approves, reviewer, note, person=actor.person)
    except (AlreadyDecided, MayNotApprove) as error:
        say(str(error), err=True)
        raise SystemExit(1) from None
    send_waiting_notifications(admin.store)
    what, until = f"this call to {hold.tool or 'a model'}", _expiry(hold)
    if not approves:
        said = f"Rejected: {what} " + ("stays denied." if hold.exception else f"is denied until {until}.")
    elif obstacle := obstacle_to(actor, hold):
        said = f"Approved, but {what} cannot run: {obstacle}."
    else:
        said = f"Approved: {what} can go ahead{' once' * (not hold.lasting)}, until {until}. {hold.lasting}"
    tell(as_json, hold.as_json(), said.strip())


def _expiry(hold: Hold) -> str:
    return moment_of(hold.expires_at).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _describe(hold: Hold, longest: int | None) -> None:
    say(f"{hold.id}  {hold.state}  {hold.tool or '(a request to a model)'}", bold=True)
    arguments = "(erased)" if hold.arguments is None else json_text(hold.arguments, longest)
    facts = {
        "arguments": "" if hold.stage == "egress" and hold.arguments == {} else arguments,
        "context": json_text(hold.context, longest) if hold.context else "",
        "exception": "the policy denies this call, and an approval lets it run once" * hold.exception,
        "reason": hold.reason,
        "person": hold.person,
        "key": hold.key_name,
        "agent": hold.agent + " (claimed by the caller)" * hold.claimed,
        "approvers": ", ".join(hold.approvers or ()),
        "run": hold.run_id,
        "reviewer": hold.reviewer,
        "note": hold.note,
        "expires": _expiry(hold),
    }
    for name, text in facts.items():
        if text:
            say(f"  {name:<10} {text}")
    if longest and max(len(json_text(each)) for each in (hold.arguments, hold.context)) > longest:
        say(f"  Read all of it before you decide: callwall approvals show {hold.id}", fg="yellow")
