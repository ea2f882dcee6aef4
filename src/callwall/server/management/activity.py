"""Routes for what agents have done: events and their figures, runs, discovered tools and held calls."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from litestar.params import QueryParameter
from msgspec import Struct, structs

from callwall.admin import approvals, attention, events
from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.policies import tools
from callwall.admin.policies.saved import MAX_NUMBER
from callwall.engine.call import microseconds
from callwall.ids import DAY, SECOND
from callwall.server.management.routing import Body, Cursor, Limit, Page, api, expose
from callwall.store import now
from callwall.store.audit.ocsf import as_ocsf
from callwall.store.log.events import Kind, cents, rfc3339
from callwall.store.query.search import EventFilter

MAX_BUCKETS = 10_000

Grouping = Literal[
    "run", "time", "tool", "agent", "key_id", "stage", "guard", "rule", "verdict", "would_verdict", "all"
]
HoldFilter = Literal["pending", "approved", "rejected", "expired", "used", "all"]
Moment = Annotated[datetime | None, QueryParameter(description="An RFC 3339 time; UTC if it has no offset.")]


class NoteBody(Body):
    note: str = ""


def _at(moment: datetime | None) -> int | None:
    return None if moment is None else microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _figures(row: Struct) -> dict[str, Any]:
    """With times as text, and money in cents."""
    fields = structs.asdict(row)
    fields["cost_cents"] = cents(fields.pop("cost"))
    return fields | {name: rfc3339(fields[name]) for name in ("at", "first_at", "last_at") if name in fields}


list_concerns = expose("GET", "/attention", "member", attention.list_concerns)
list_tools = expose("GET", "/discovered-tools", "member", tools.list_tools)


@api("GET", "/events", "auditor")
def list_events(
    actor: Actor,
    kind: Kind | None = None,
    verdict: str | None = None,
    stage: str | None = None,
    tool: str | None = None,
    agent: str | None = None,
    key_id: str | None = None,
    run_id: str | None = None,
    rule: str | None = None,
    guard: str | None = None,
    severity: str | None = None,
    approval_id: str | None = None,
    policy_id: str | None = None,
    alert: bool = False,
    shadowed: bool = False,
    since: Moment = None,
    until: Moment = None,
    after: Annotated[int | None, QueryParameter(ge=0, le=MAX_NUMBER, description="A `seq`, or 0.")] = None,
    form: Annotated[Literal["json", "ocsf"], QueryParameter(name="format")] = "json",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[dict[str, Any]]:
    """List events, newest first.

    The work for one page is bounded, so a page may be short and still have a `next`.
    With `after` they come oldest first, and `next` is always the following `after`: the same one if nothing is new.
    """
    given = {name: value for name, value in locals().items() if value and name in EventFilter.__struct_fields__}
    wanted = structs.replace(EventFilter(**given), since=_at(since), until=_at(until))
    if after is None:
        found = events.find_events(actor, wanted, limit=limit, before=cursor)
    else:
        found = events.events_after(actor, structs.replace(wanted, after=max(after, cursor or 0)), limit=limit)
    return Page([as_ocsf(event) if form == "ocsf" else event.as_json() for event in found.items], found.next)


@api("GET", "/events/{event_id:str}", "auditor")
def get_event(actor: Actor, event_id: str) -> dict[str, Any]:
    """Read an event."""
    return events.read_event(actor, event_id).as_json()


@api("GET", "/events/aggregate", "auditor")
def aggregate_events(
    actor: Actor,
    group_by: Grouping = "run",
    run_id: Annotated[str | None, QueryParameter(description="For `run`.")] = None,
    agent: Annotated[str | None, QueryParameter(description="For `run`.")] = None,
    since: Moment = None,
    until: Moment = None,
    seconds: Annotated[int, QueryParameter(ge=60, le=366 * 86_400, multiple_of=60, description="For `time`.")] = 3600,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[dict[str, Any]]:
    """Count calls, verdicts and spend for each run, period, tool, agent, key, stage, guard, rule or verdict.

    Runs come whole and newest first. Periods cover the last day, unless `since` says otherwise.
    """
    if group_by == "run":
        if since or until:
            raise Invalid("runs are counted whole; `since` and `until` go with the other values of `group_by`")
        if run_id:
            return Page([_figures(run) for run in events.read_runs(actor, run_id) if not agent or run.agent == agent])
        runs = events.list_runs(actor, limit=limit, before=cursor, agent=agent)
        return Page([_figures(run) for run in runs.items], runs.next)
    if run_id or agent:
        raise Invalid("`run_id` and `agent` go with `group_by=run`")
    if group_by != "time":
        return Page([_figures(total) for total in events.totals(actor, group_by, _at(since), _at(until), limit=limit)])
    end = _at(until) or now()
    start = _at(since) or end - DAY
    if not 0 <= start <= end <= min(start + MAX_BUCKETS * seconds * SECOND, now() + 366 * DAY):
        raise Invalid(f"from `since` to `until` must be at most {MAX_BUCKETS:,} periods, between 1970 and next year")
    return Page([_figures(bucket) for bucket in events.timeline(actor, start, end, seconds)])


@api("GET", "/trace/by-run", "auditor")
def trace_run(
    actor: Actor,
    run_id: Annotated[str, QueryParameter(min_length=1)],
    key_id: str | None = None,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[dict[str, Any]]:
    """List a run's events in the order in which they happened. `next` leads to earlier ones."""
    found = events.run_trace(actor, run_id, key_id, limit=limit, before=cursor)
    return Page([event.as_json() for event in found.items], found.next)


@api("GET", "/approvals", "reviewer")
def list_holds(
    actor: Actor,
    wanted: Annotated[HoldFilter, QueryParameter(name="state")] = "pending",
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[dict[str, Any]]:
    """List held calls, newest first, with their whole arguments."""
    state = None if wanted == "all" else wanted
    holds = approvals.list_holds(actor, state=state, limit=limit, before=cursor)
    more = holds and approvals.list_holds(actor, state=state, limit=1, before=holds[-1].id)
    return Page([hold.as_json() for hold in holds], holds[-1].id if more else None)


@api("GET", "/approvals/{hold_id:str}", "reviewer")
def get_hold(actor: Actor, hold_id: str) -> dict[str, Any]:
    """Read a held call."""
    return approvals.read_hold(actor, hold_id).as_json()


@api("POST", "/approvals/{hold_id:str}/approve", "reviewer")
def approve_hold(actor: Actor, hold_id: str, data: NoteBody | None = None) -> dict[str, Any]:
    """Approve the held call; its reason says if that lasts. The first decision stands; a later one is 409."""
    return approvals.decide_hold(actor, hold_id, True, data.note if data else "").as_json()


@api("POST", "/approvals/{hold_id:str}/reject", "reviewer")
def reject_hold(actor: Actor, hold_id: str, data: NoteBody | None = None) -> dict[str, Any]:
    """Deny the held call. The agent is told the `note`."""
    return approvals.decide_hold(actor, hold_id, False, data.note if data else "").as_json()
