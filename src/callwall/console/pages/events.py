"""The log: a live, filtered list, and one event with its seal."""

from itertools import islice
from typing import Any

from litestar import MediaType, Response
from litestar.response import Stream

from callwall.admin import approvals, events
from callwall.admin.errors import Invalid
from callwall.admin.identity import keys
from callwall.admin.in_force import policy_of_key
from callwall.admin.policies import policies, versions
from callwall.console.requests import split_request
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.ids import DAY, HOUR
from callwall.plurals import counted
from callwall.store import now
from callwall.store.audit.export import FORMATS
from callwall.store.query.search import EventFilter

_PAGE = 50
_LINES_PER_CHUNK = 256
PERIODS = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_EXACT = ("verdict", "stage", "tool", "agent", "rule", "guard", "run_id", "key_id", "policy_id", "approval_id")
_SHOWN: dict[str, dict[str, Any]] = {
    "alerts": {"alert": True},
    "shadowed": {"shadowed": True},
    "decisions": {"kind": "decision"},
    "calls": {"counted": True},
    "holds": {"kind": "hold"},
    "changes": {"kind": "change"},
}


@page("/events", "auditor")
def list_events(visit: PageRequest) -> Answer:
    query = {name: text for name in (*_EXACT, "show", "period", "since", "until") if (text := visit.asked(name))}
    wanted = _filter(visit)
    found = events.find_events(visit.actor, wanted, limit=_PAGE, before=visit.number("before"), damaged=True)
    live = not (visit.asked("before") or visit.asked("paused") or visit.asked("until"))
    template = "parts/events.html" if visit.wants_part else "events.html"
    return visit.show(template, found=found, query=query, live=live, key_names=key_names(visit))


@page("/events/count", "auditor")
def count_events(visit: PageRequest) -> Answer:
    count, whole = events.count_events(visit.actor, _filter(visit))
    return Response(f"{'' if whole else 'At least '}{counted(count, 'event')}".encode(), media_type=MediaType.TEXT)


@page("/events/export", "auditor")
def export_events(visit: PageRequest) -> Answer:
    name = visit.asked("format") or "jsonl"
    if name not in FORMATS:
        raise Invalid(f"`format` must be one of {', '.join(FORMATS)}", "format")
    form = FORMATS[name]
    lines = form.lines(events.iter_events(visit.actor, _filter(visit)))
    chunks = iter(lambda: b"".join(islice(lines, _LINES_PER_CHUNK)), b"")
    headers = {"content-disposition": f'attachment; filename="callwall-events{form.suffix}"'}
    return Stream(chunks, media_type=form.media_type, headers=headers)  # type: ignore[return-value]


def _filter(visit: PageRequest) -> EventFilter:
    period = PERIODS.get(visit.asked("period"))
    wanted: dict[str, Any] = {
        **{name: text for name in _EXACT if (text := visit.asked(name))},
        **_SHOWN.get(visit.asked("show"), {}),
        "since": max(now() - period if period else 0, visit.moment("since") or 0) or None,
        "until": visit.moment("until"),
    }
    return EventFilter(**wanted)


def key_names(visit: PageRequest) -> dict[str, str]:
    return {key.id: key.name for key in keys.list_keys(visit.actor)}


@page("/events/{event_id:str}", "auditor")
def show_event(visit: PageRequest, event_id: str) -> Answer:
    actor = visit.actor
    event = events.read_event(actor, event_id, damaged=True)
    judge = next((each for each in policies.list_policies(actor) if each.id == event.policy_id), None)
    rule = versions.deciding_rule(actor, event)
    kept = judge and rule and any(saved.id == rule.id for saved in policies.get_policy(actor, judge.id).rules)
    call, inputs = event.as_call(), event.as_json()["inputs"]
    asked, context = split_request(event, call.context)
    return visit.show(
        "event.html",
        event=event,
        call=call,
        asked=asked,
        context=context,
        inputs={name: value for name, value in inputs.items() if name not in asked} if asked and inputs else inputs,
        broken_seal=events.check_event(actor, event_id),
        checkpoint=events.last_checkpoint(actor),
        key_names=key_names(visit),
        has_hold=event.approval_id and actor.can("reviewer") and approvals.has_hold(actor, event.approval_id),
        judge=judge,
        rule=rule,
        rule_kept=kept,
        policy=policy_of_key(actor, event.key_id),  # where a rule for such calls belongs today
    )


@action("/log/verify", "auditor", once=False)
def verify_log(visit: PageRequest) -> Answer:
    verification = events.verify_log(visit.actor)
    last = events.find_events(visit.actor, limit=1, before=(verification.seq or 0) + 1, damaged=True).items
    there = any(event.event_id == verification.event_id for event in last)
    return visit.show("verified.html", verification=verification, there=there)
