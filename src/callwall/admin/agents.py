"""Suspending an agent: each of its calls is denied, from the next one on."""

import re
from datetime import datetime

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.identity.keys import AgentKey, list_keys
from callwall.admin.names import checked_name, folded
from callwall.engine.call import MAX_NAME, moment_of
from callwall.ids import TOKEN_PATTERN, token_digest
from callwall.policy.faults import did_you_mean, quoted
from callwall.readers.secrets import mask_for_log
from callwall.store import now
from callwall.store.query import statistics
from callwall.store.tables import AGENT_KEYS, SUSPENSIONS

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


class Named(Struct, frozen=True):
    """Whom a name stands for."""

    name: str
    keys: list[AgentKey]  # the live ones that have this name, or that fix it as their agent's
    claimed: bool  # whether the log has calls under it


def find_agent(actor: Actor, text: str) -> Named:
    """By an agent's or a key's name, in another letter case if only one fits; or by a key's id or secret."""
    live = [key for key in list_keys(actor) if not key.revoked_at]
    logged = {total.value for total in statistics.totals(actor.store, actor.workspace, "agent")}
    known = {*logged, *(name for key in live for name in (key.name, key.agent) if name)}
    name, key_id = text, text.strip()
    if secret := re.search(TOKEN_PATTERN, text):
        with actor.reading("developer") as tx:
            key_id = AGENT_KEYS.where(tx, workspace=actor.workspace, digest=token_digest(secret[0])).scalar("id")
    if by_id := [key.name for key in live if key.id == key_id]:
        name = by_id[0]
    elif secret:
        raise Invalid("that is a secret, and of no live agent key here", "name")
    elif text not in known and len(alike := [each for each in known if folded(each) == folded(text)]) == 1:
        name = alike[0]
    return Named(name, [key for key in live if name in (key.name, key.agent)], name in logged)


def suspend(actor: Actor, name: str, reason: str = "", *, must_exist: bool = False) -> Suspension:
    """Unless it `must_exist`, a name that nobody has used yet is taken as given: an agent may call itself anything."""
    at, named = now(), find_agent(actor, name)
    if not 0 < len(name := named.name) <= MAX_NAME:
        raise Invalid(f"an agent's name has 1 to {MAX_NAME} characters", "name")
    if must_exist and not (named.keys or named.claimed):
        names = (each for key in list_keys(actor) if not key.revoked_at for each in (key.name, key.agent) if each)
        hint = did_you_mean(name, names)
        raise Invalid(f"there is no agent or key {quoted(name)}" + (f"; {hint}" if hint else ""), "name")
    reason = reason.strip() and mask_for_log(checked_name(reason, "reason", MAX_REASON))
    with actor.changing("developer", "agent.suspend", {"agent": name, "reason": reason}) as tx:
        key = {"workspace": actor.workspace, "agent": name}
        SUSPENSIONS.upsert(tx, key, reason=reason, author=actor.name, created_at=at)
    return Suspension(name, reason, actor.name, moment_of(at))


def resume(actor: Actor, name: str) -> None:
    with actor.changing("developer", "agent.resume", {"agent": name}) as tx:
        SUSPENSIONS.where(tx, workspace=actor.workspace, agent=name).delete()
