"""Held calls, for reviewers."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Forbidden, NotFound
from callwall.admin.identity.keys import AgentKey
from callwall.admin.policies.versions import deciding_rule
from callwall.enforcement.approvals import review as approvals
from callwall.enforcement.approvals.review import AlreadyDecided, Hold, MayNotApprove
from callwall.enforcement.caller import CallerContext, PolicyCache, read_configuration
from callwall.enforcement.outcome import HoldState, UnknownHold
from callwall.policy.write.sentences import describe_rule
from callwall.store import now
from callwall.store.log.events import Event
from callwall.store.query.search import read_event
from callwall.store.tables import AGENT_KEYS, HOLDS, above, at_most

_policies = PolicyCache()


class Circumstances(Struct, frozen=True):
    """What a reviewer should know of a hold, as things are now."""

    objection: str  # why this reviewer may not approve it
    sentence: str  # of the rule that held the call
    obstacle: str  # why the call cannot run, even if it is approved
    machine: str  # the laptop that asks
    rejected: Hold | None  # the last earlier hold of the very same call that was rejected
    event: Event | None  # the one that opened it


def list_holds(
    actor: Actor, *, state: HoldState | None = "pending", limit: int = 100, before: str | None = None
) -> list[Hold]:
    with _reviewing(actor):
        return approvals.list_holds(actor.store, actor.workspace, state=state, limit=limit, before=before)


def read_hold(actor: Actor, hold_id: str, *, with_call: bool = True) -> Hold:
    with _reviewing(actor):
        return approvals.read_hold(actor.store, actor.workspace, hold_id, with_call=with_call)


def has_hold(actor: Actor, hold_id: str) -> bool:
    """An event can name a hold that was pruned, or that stayed on a laptop."""
    with actor.reading("reviewer") as tx:
        return HOLDS.where(tx, workspace=actor.workspace, id=hold_id).exists()


def circumstances(actor: Actor, hold: Hold) -> Circumstances:
    with actor.reading("reviewer") as tx:
        digest = HOLDS.where(tx, id=hold.id).scalar("call_digest") or ""
        earlier = HOLDS.where(tx, call_digest=digest, state="rejected", created_at=at_most(hold.created_at - 1))
        rejected = earlier.get(Hold)
    event = read_event(actor.store, actor.workspace, hold.event_id, damaged=True)
    rule = event and deciding_rule(actor, event)
    sentence, machine = describe_rule(rule.rule) if rule else "", event.machine if event else ""
    objection = approvals.objection(hold, actor.person)
    return Circumstances(objection, sentence, obstacle_to(actor, hold), machine, rejected, event)


def obstacle_to(actor: Actor, hold: Hold) -> str:
    """Why the call cannot run even once it is approved, or nothing."""
    with actor.reading("reviewer") as tx:
        key = AGENT_KEYS.where(tx, workspace=actor.workspace, id=hold.key_id).get(AgentKey)
        configuration = read_configuration(tx, actor.workspace, 0)
        live = _policies.governing(tx, actor.workspace, key.firewall_policy_id) if key else None
    if key and not key.live:
        return f"its key `{key.name}` {'is revoked' if key.revoked_at else 'has expired'}"
    event = read_event(actor.store, actor.workspace, hold.event_id, damaged=True)
    if not (key and live and event and hold.arguments is not None):
        return ""
    call = structs.replace(event.as_call(), arguments=hold.arguments, context=hold.context, agent=hold.agent or None)
    call = CallerContext(configuration, live, key.id, key.name, key.agent).admit(call, now())
    denial = next((each.reason for each in call.findings if each.verdict == "deny"), "")
    # Only a laptop knows its own files, and its exception lifts the policy's denial.
    if not (denial or key.is_device or event.request):
        decision = live.policy.decide(call)
        # Without the run's history, a rule that reads it may be wrong.
        by_history = decision.deciding_rule and decision.deciding_rule.reads_history and decision.cause == "rule"
        denial = decision.reason if decision.verdict == "deny" and not by_history else ""
    return denial and f"it is now denied: {denial}"


def who_asked(hold: Hold) -> str:
    """Its person and agent; where no key vouches for the agent's name, its key and what the caller claims."""
    caller = hold.agent
    if hold.key_name and (hold.claimed or not hold.agent):
        caller = f"key {hold.key_name}" + f", claiming to be {hold.agent}" * bool(hold.agent)
    caller = caller or "an unnamed agent"
    return f"{hold.person} ({caller})" if hold.person else caller


def count_repeats(actor: Actor, since: int) -> int:
    """How many of the decisions to hold a call were only of a call that was already waiting."""
    with actor.reading("auditor") as tx:
        repeated = HOLDS.where(tx, workspace=actor.workspace, created_at=above(since - 1), repeats=above(0))
        return sum(repeats for (repeats,) in repeated.tuples("repeats"))


def count_pending(actor: Actor) -> int:
    with _reviewing(actor):
        return approvals.count_pending(actor.store, actor.workspace)


def decide_hold(actor: Actor, hold_id: str, approve: bool, note: str = "") -> Hold:
    with _reviewing(actor):
        reviewer = f"{actor.name} (in Slack)" if actor.proof == "slack" else actor.name
        return approvals.decide_hold(
            actor.store, actor.workspace, hold_id, approve, reviewer, note, person=actor.person
        )


@contextmanager
def _reviewing(actor: Actor) -> Iterator[None]:
    actor.require("reviewer")
    try:
        yield
    except UnknownHold as error:
        raise NotFound(str(error)) from None
    except MayNotApprove as error:
        raise Forbidden(str(error), code="may_not_approve") from None
    except AlreadyDecided as error:
        raise Conflict(str(error), code="already_decided") from None
