"""Suspending an agent: each of its calls is denied, from the next one on."""

from datetime import datetime

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.names import checked_name
from callwall.engine.call import MAX_NAME, moment_of
from callwall.store import now
from callwall.store.tables import SUSPENSIONS

MAX_REASON = 500


class Suspension(Struct, frozen=True):
    agent: str
    reason: str
    author: str
    created_at: datetime


def list_suspended(actor: Actor) -> list[Suspension]:
    """List the suspended agents."""
    with actor.reading("developer") as tx:
        return SUSPENSIONS.where(tx, workspace=actor.workspace).find(Suspension)


def suspend(actor: Actor, name: str, reason: str = "") -> Suspension:
    """The name is taken exactly as given, since an agent may call itself anything."""
    at = now()
    with actor.changing("developer", "agent.suspend", {"agent": name, "reason": reason}) as tx:
        if not 0 < len(name) <= MAX_NAME:
            raise Invalid(f"an agent's name has 1 to {MAX_NAME} characters", "name")
        reason = reason.strip() and checked_name(reason, "reason", MAX_REASON)
        key = {"workspace": actor.workspace, "agent": name}
        SUSPENSIONS.upsert(tx, key, reason=reason, author=actor.name, created_at=at)
    return Suspension(name, reason, actor.name, moment_of(at))


def resume(actor: Actor, name: str) -> None:
    with actor.changing("developer", "agent.resume", {"agent": name}) as tx:
        SUSPENSIONS.where(tx, workspace=actor.workspace, agent=name).delete()
