"""Agents' runs, and one run as a timeline with its spend."""

from itertools import accumulate

from callwall.admin import events
from callwall.admin.errors import NotFound
from callwall.console.pages.events import key_names
from callwall.console.routing import page
from callwall.console.visit import Answer, PageRequest
from callwall.engine.decision import GOES_AHEAD
from callwall.store.log.events import Event
from callwall.store.query.search import EventFilter

_RUNS_PER_PAGE = 50
_EVENTS_PER_PAGE = 100


@page("/runs", "auditor")
def list_runs(visit: PageRequest) -> Answer:
    found = events.list_runs(
        visit.actor,
        limit=_RUNS_PER_PAGE,
        before=visit.number("before"),
        agent=visit.asked("agent") or None,
        by_cost=visit.asked("order") == "spend",
        since=visit.moment("since"),
        containing=visit.asked("find").strip(),
    )
    holds = [events.holds_of_run(visit.actor, run) for run in found.items]
    return visit.show("runs.html", found=found, holds=holds)


@page("/run", "auditor")
def show_run(visit: PageRequest) -> Answer:
    """A run's id is any text that a caller chose, so it travels in the query."""
    run_id, key_id = visit.asked("id"), visit.asked("key")
    run = next((run for run in events.read_runs(visit.actor, run_id) if key_id in ("", run.key_id)), None)
    if run is None:
        raise NotFound("there is no such run")
    # A page starts `after` an event or ends `before` one, and `spent` is the running total at that edge.
    after, before, edge = visit.number("after"), visit.number("before"), visit.number("spent") or 0
    backwards = bool(before or visit.asked("latest"))
    wanted = EventFilter(run_id=run.run_id, key_id=run.key_id, after=after)
    found = events.find_events(
        visit.actor, wanted, limit=_EVENTS_PER_PAGE, before=before, oldest_first=not backwards, damaged=True
    )
    shown = found.items[::-1] if backwards else found.items
    costs = [*map(_spent, shown)]
    start = max((edge if before else run.cost) - sum(costs), 0) if backwards else edge
    totals = [*accumulate(costs, initial=start)]
    earlier = found.next if backwards else after and after + 1
    later = before and before - 1 if backwards else found.next
    return visit.show(
        "run.html",
        run=run,
        holds=events.holds_of_run(visit.actor, run),
        key=key_names(visit).get(run.key_id),
        agents=list(dict.fromkeys(name for name in (*(event.agent for event in shown), run.agent) if name)),
        claimed={event.agent for event in shown if event.claimed},
        steps=list(zip(shown, costs, totals[1:], strict=True)),
        earlier=earlier and {"before": earlier, "spent": start},
        later=later and {"after": later, "spent": max(totals[-1], 0)},
    )


def _spent(event: Event) -> int:
    return event.cost if event.kind == "spend" or event.verdict in GOES_AHEAD else 0
