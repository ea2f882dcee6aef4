"""A click on a hold's button in Slack, as a decision of the user whom that Slack member stands for."""

import logging
from collections.abc import Callable, Mapping
from typing import Annotated
from urllib.parse import parse_qs

import msgspec
from msgspec import Meta, Struct

from callwall.admin import approvals
from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Forbidden, Invalid, NotSignedIn
from callwall.errors import UserError
from callwall.ids import HOUR, now
from callwall.notifications.slack_app import APPROVE, REJECT, SlackApp
from callwall.store import Store
from callwall.store.db.database import storable
from callwall.store.tables import SLACK_CLICKS, USERS, WORKSPACES, at_most

_log = logging.getLogger("callwall.slack")


class _Named(Struct):
    id: Annotated[str, Meta(pattern=r"^\w{1,64}\Z")]


class _Action(Struct):
    action_id: str = ""
    value: str = ""


class _Interaction(Struct):
    """What matters of Slack's `block_actions` payload. Other kinds of interaction have no actions."""

    user: _Named
    channel: _Named | None = None
    actions: list[_Action] = []


def receive_click(store: Store, target_id: str, headers: Mapping[str, str], body: bytes) -> Callable[[], None]:
    """Raises unless Slack sent this, and for the first time.

    Returns what acts on it: Slack wants its answer within three seconds, so that comes first.
    """
    app = SlackApp.find(store, storable(target_id))
    if app is None or not app.has_signed(headers, body):
        raise NotSignedIn("the signature is wrong or over five minutes old, or there is no such Slack app")
    try:
        click = msgspec.json.decode(parse_qs(body.decode())["payload"][0], type=_Interaction)
    except (KeyError, ValueError, msgspec.DecodeError):
        raise Invalid("the body must be a form whose `payload` is an interaction") from None
    # A click that was refused would otherwise count when it is replayed after its user has been given the right.
    with store.write() as tx:
        store.chain(tx, app.workspace)
        SLACK_CLICKS.where(tx, erase_at=at_most(now())).delete()
        if SLACK_CLICKS.where(tx, signature=headers["x-slack-signature"]).exists():
            raise Conflict("this click has been received before", code="replayed")
        SLACK_CLICKS.insert(tx, signature=headers["x-slack-signature"], erase_at=now() + HOUR)
    return lambda: _act(store, app, click)


def _act(store: Store, app: SlackApp, click: _Interaction) -> None:
    for action in (each for each in click.actions if each.action_id in (APPROVE, REJECT)):
        try:
            approvals.decide_hold(
                _actor(store, app.workspace, click.user.id), action.value, action.action_id == APPROVE
            )
        except UserError as error:
            failure = click.channel and app.whisper(click.channel.id, click.user.id, f"Nothing was decided: {error}.")
            if failure:
                _log.warning("a click was refused (%s), and its user could not be told: %s", error, failure.error)


def _actor(store: Store, workspace: str, member: str) -> Actor:
    with store.read() as tx:
        users = USERS.where(tx, workspace=workspace, slack_id=member).tuples("name", "role", "id")
        name = WORKSPACES.where(tx, id=workspace).scalar("name")
    if not users:
        raise Forbidden(f"callwall does not know you; an admin can run `callwall user slack YOUR_NAME {member}`")
    ((user, role, user_id),) = users
    return Actor(store, workspace, name, user, role, user_id, "slack")
