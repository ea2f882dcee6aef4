"""The log and its figures, for those whose role lets them see calls."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from callwall.admin.actor import Actor, Role
from callwall.admin.errors import NotFound
from callwall.store import Store
from callwall.store.audit import checkpoints, verify
from callwall.store.log.events import Event
from callwall.store.query import search as event_search
from callwall.store.query import statistics
from callwall.store.query.search import EventFilter, SearchPage
from callwall.store.tables import HOLDS

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _for_role(
    role: Role, query: Callable[Concatenate[Store, str, _Parameters], _Result]
) -> Callable[Concatenate[Actor, _Parameters], _Result]:
    """The store's query, confined to the actor's workspace."""

    @wraps(query)
    def confined(actor: Actor, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        actor.require(role)
        return query(actor.store, actor.workspace, *args, **kwargs)

    return confined


find_events = _for_role("auditor", event_search.find_events)
count_events = _for_role("auditor", event_search.count_events)
iter_events = _for_role("auditor", event_search.iter_events)
events_after = _for_role("auditor", event_search.events_after)
timeline = _for_role("auditor", statistics.timeline)
totals = _for_role("auditor", statistics.totals)
rule_hits = _for_role("auditor", statistics.rule_hits)
list_runs = _for_role("auditor", statistics.list_runs)
read_runs = _for_role("auditor", statistics.read_runs)
last_checkpoint = _for_role("auditor", checkpoints.last_checkpoint)
check_event = _for_role("auditor", verify.check_event)
verify_log = _for_role("auditor", verify.verify_log)


def read_event(actor: Actor, event_id: str, *, damaged: bool = False) -> Event:
    actor.require("auditor")
    event = event_search.read_event(actor.store, actor.workspace, event_id, damaged=damaged)
    if event is None:
        raise NotFound(f"there is no event `{event_id}`")
    return event


def holds_of_run(actor: Actor, run: statistics.Run) -> int:
    """A run's `held` counts each repetition of a held call."""
    with actor.reading("auditor") as tx:
        holds = HOLDS.where(tx, workspace=actor.workspace, run_id=run.run_id, key_id=run.key_id)
        return run.held and max(run.held - sum(repeats for (repeats,) in holds.tuples("repeats")), 1)


def run_trace(
    actor: Actor, run_id: str, key_id: str | None = None, *, limit: int = 200, before: int | None = None
) -> SearchPage[Event]:
    """The run's newest events, in the order in which they happened. `next` leads to the ones before them."""
    page = find_events(actor, EventFilter(run_id=run_id, key_id=key_id), limit=limit, before=before)
    return SearchPage(page.items[::-1], page.next)
