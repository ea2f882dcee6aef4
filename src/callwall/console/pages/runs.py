"""Agents' runs, and one run as a timeline with its spend."""

from callwall.admin import events
from callwall.admin.errors import NotFound
from callwall.console.routing import page
from callwall.console.visit import Answer, PageRequest
from callwall.engine.decision import GOES_AHEAD

_RUNS_PER_PAGE = 50
_EVENTS_PER_PAGE = 100


@page("/runs", "developer")
def list_runs(visit: PageRequest) -> Answer:
    found = events.list_runs(
        visit.actor,
        limit=_RUNS_PER_PAGE,
        before=visit.number("before"),
        agent=visit.asked("agent") or None,
        by_cost=visit.asked("order") == "spend",
    )
    return visit.show("runs.html", found=found)


@page("/run", "developer")
def show_run(visit: PageRequest) -> Answer:
    """A run's id is any text that a caller chose, so it travels in the query."""
    run_id, key_id = visit.asked("id"), visit.asked("key")
    run = next((run for run in events.read_runs(visit.actor, run_id) if key_id in ("", run.key_id)), None)
    if run is None:
        raise NotFound("there is no such run")
    before = visit.number("before")
    found = events.run_trace(visit.actor, run.run_id, run.key_id, limit=_EVENTS_PER_PAGE, before=before)
    # Pages go back in time, so the running total is counted down from the run's.
    spent = (visit.number("spent") or 0) if before else run.cost
    steps = []
    for event in reversed(found.items):
        cost = event.cost if event.kind == "spend" or event.verdict in GOES_AHEAD else 0
        steps.append((event, cost, max(spent, 0)))
        spent -= cost
    return visit.show("run.html", run=run, steps=steps[::-1], earlier=found.next, spent_earlier=max(spent, 0))
