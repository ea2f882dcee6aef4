"""Held calls, for reviewers."""

from collections.abc import Iterator
from contextlib import contextmanager

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, NotFound
from callwall.enforcement.approvals import review as approvals
from callwall.enforcement.approvals.review import AlreadyDecided, Hold
from callwall.enforcement.outcome import HoldState, UnknownHold


def list_holds(
    actor: Actor, *, state: HoldState | None = "pending", limit: int = 100, before: str | None = None
) -> list[Hold]:
    with _reviewing(actor):
        return approvals.list_holds(actor.store, actor.workspace, state=state, limit=limit, before=before)


def read_hold(actor: Actor, hold_id: str) -> Hold:
    with _reviewing(actor):
        return approvals.read_hold(actor.store, actor.workspace, hold_id)


def count_pending(actor: Actor) -> int:
    with _reviewing(actor):
        return approvals.count_pending(actor.store, actor.workspace)


def decide_hold(actor: Actor, hold_id: str, approve: bool, note: str = "") -> Hold:
    with _reviewing(actor):
        return approvals.decide_hold(actor.store, actor.workspace, hold_id, approve, actor.name, note)


@contextmanager
def _reviewing(actor: Actor) -> Iterator[None]:
    actor.require("reviewer")
    try:
        yield
    except UnknownHold as error:
        raise NotFound(str(error)) from None
    except AlreadyDecided as error:
        raise Conflict(str(error), code="already_decided") from None
