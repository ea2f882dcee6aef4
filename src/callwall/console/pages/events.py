"""The log: a live, filtered list, and one event with its seal."""

from typing import Any

from callwall.admin import events
from callwall.admin.identity import keys
from callwall.admin.policies import policies
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.ids import DAY, HOUR
from callwall.store import now
from callwall.store.query.search import EventFilter

_PAGE = 50
PERIODS = {"1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
_EXACT = ("verdict", "stage", "tool", "agent", "rule", "guard", "run_id", "key_id", "policy_id", "approval_id")
_SHOWN: dict[str, dict[str, Any]] = {
    "alerts": {"alert": True},
    "shadowed": {"shadowed": True},
    "decisions": {"kind": "decision"},
    "holds": {"kind": "hold"},
    "changes": {"kind": "change"},
}


@page("/events", "developer")
def list_events(visit: PageRequest) -> Answer:
    query = {name: text for name in (*_EXACT, "show", "period", "since", "until") if (text := visit.asked(name))}
    period = PERIODS.get(visit.asked("period"))
    wanted: dict[str, Any] = {
        **{name: query[name] for name in _EXACT if name in query},
        **_SHOWN.get(visit.asked("show"), {}),
        "since": now() - period if period else visit.number("since"),
        "until": visit.number("until"),
    }
    found = events.find_events(visit.actor, EventFilter(**wanted), limit=_PAGE, before=visit.number("before"))
    live = not (visit.asked("before") or visit.asked("paused") or visit.asked("until"))
    template = "parts/events.html" if visit.wants_part else "events.html"
    return visit.show(template, found=found, query=query, live=live)


@page("/events/{event_id:str}", "developer")
def show_event(visit: PageRequest, event_id: str) -> Answer:
    actor = visit.actor
    event = events.read_event(actor, event_id)
    saved = policies.list_policies(actor)
    governing = next((policy for policy in saved if policy.id == event.policy_id), None)
    return visit.show(
        "event.html",
        event=event,
        call=event.as_call(),
        inputs=event.as_json()["inputs"],
        broken_seal=events.check_event(actor, event_id),
        checkpoint=events.last_checkpoint(actor),
        key=next((key for key in keys.list_keys(actor) if key.id == event.key_id), None),
        governing=governing,
        policy=governing or next((policy for policy in saved if policy.is_default), None),
    )


@action("/log/verify", "admin")
def verify_log(visit: PageRequest) -> Answer:
    return visit.show("verified.html", verification=events.verify_log(visit.actor))
