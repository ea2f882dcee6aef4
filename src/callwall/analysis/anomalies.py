"""An agent's retry loops, spikes against its own baseline, and first uses of a tool: reported, never enforced."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from hashlib import blake2b
from statistics import median
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from callwall.analysis.recent import last_entries
from callwall.engine.call import MICROCENTS, moment_of
from callwall.ids import DAY, HOUR, SECOND
from callwall.notifications.outbox import Notification, queue_notification
from callwall.policy.faults import quoted
from callwall.store import Store, now
from callwall.store.db.database import StoreError
from callwall.store.log.events import Event
from callwall.store.query.search import EventFilter, find_events
from callwall.store.query.statistics import Level, agent_levels, first_uses, totals
from callwall.store.tables import NOTIFIED_ANOMALIES, TARGETS
from callwall.store.tables.jobs import take_lease

MAX_ANOMALIES = 100
_RECENT_ENTRIES = 3000
_LOOP_CALLS, _LOOP_SECONDS = 5, 60
_SPIKE_FACTOR = 5
_FEWEST_BASELINE_PERIODS = 3
_YOUNG_AGENT = 50  # log entries
_MOST_NEW_TOOLS = 20
_FIRST_USES_READ = 5000
_SECONDS_BETWEEN_ROUNDS = 60
_MOST_NOTIFICATIONS = 10  # for each workspace, in one round

Kind = Literal["retry_loop", "rate_spike", "spend_spike", "new_tool"]


class Anomaly(Struct, frozen=True):
    id: str  # the same for as long as it lasts
    kind: Kind
    at: datetime
    message: str
    agent: str | None = None
    tool: str | None = None
    run_id: str | None = None
    event_id: str | None = None
    observed: float | None = None  # calls, or for spend cents
    usual: float | None = None


class _Scale(NamedTuple):
    name: str
    seconds: int
    reported: int  # how far back a spike is reported
    baseline: int  # how far back the usual level is read
    fewest_calls: int
    fewest_cents: int


_SCALES = (_Scale("an hour", 3600, DAY, 7 * DAY, 50, 100), _Scale("5 minutes", 300, HOUR, 3 * HOUR, 30, 50))


def find_anomalies(store: Store, workspace: str, at: int) -> list[Anomaly]:
    """Those of the day before `at`, newest first."""
    recent = (event for event in last_entries(store, workspace, _RECENT_ENTRIES) if event.at >= at - DAY)
    found = [*_retry_loops(recent), *_new_tools(store, workspace, at)]
    for scale in _SCALES:
        found += _spikes(agent_levels(store, workspace, at - scale.baseline, at + 1, scale.seconds), scale, at)
    # A spike that shows on both scales has one id, and the finer one tells more.
    unique = {anomaly.id: anomaly for anomaly in found}
    return sorted(unique.values(), key=lambda anomaly: anomaly.at, reverse=True)[:MAX_ANOMALIES]


def _id(*identity: Any) -> str:
    return f"ano_{blake2b(ascii(identity).encode(), digest_size=10).hexdigest()}"


def _retry_loops(events: Iterable[Event]) -> Iterator[Anomaly]:
    """Repeating a held call is how an agent waits for its reviewer, and equal connections are no sign of anything."""
    latest: defaultdict[tuple[Any, ...], deque[int]] = defaultdict(lambda: deque(maxlen=_LOOP_CALLS))
    loops: dict[tuple[Any, ...], tuple[int, Event]] = {}
    for event in events:
        if event.kind != "decision" or event.stage not in ("response", "mcp") or event.verdict == "pending_approval":
            continue
        key = event.key_id, event.agent, event.run_id, event.tool, event.stage, hash(event.arguments)
        times = latest[key]
        times.append(event.at)
        if len(times) == _LOOP_CALLS and event.at - times[0] <= _LOOP_SECONDS * SECOND and not event.erased:
            loops[key] = loops[key][0] + 1 if key in loops else _LOOP_CALLS, event
    for key, (count, event) in sorted(loops.items(), key=lambda loop: loop[1][0]):
        denied = ", though it is denied" if event.verdict == "deny" else ""
        message = f"{_who(event.agent)} called {quoted(event.tool)} {count:,} times with the same arguments{denied}"
        yield _at_event(_id("retry_loop", *key[:4], event.at // DAY), "retry_loop", message, event, count)


def _spikes(by_agent: dict[str, list[Level]], scale: _Scale, at: int) -> Iterator[Anomaly]:
    for agent, all_periods in by_agent.items():
        periods = [period for period in all_periods if period.calls or period.cost]
        measures: tuple[tuple[Kind, list[float], int], ...] = (
            ("rate_spike", [period.calls for period in periods], scale.fewest_calls),
            ("spend_spike", [period.cost / MICROCENTS for period in periods], scale.fewest_cents),
        )
        for kind, levels, fewest in measures:
            for index in range(_FEWEST_BASELINE_PERIODS, len(periods)):
                level, start = levels[index], periods[index].at
                if level < fewest or start + scale.seconds * SECOND < at - scale.reported:
                    continue
                # Idle periods do not count as usual, and a peak that the agent has had before is no news.
                if level >= 2 * max(levels[:index]) and level >= _SPIKE_FACTOR * (usual := median(levels[:index])):
                    message = f"{_who(agent)} {_spike(kind, level, usual, scale.name)}"
                    identity = _id(kind, agent, start // HOUR)
                    yield Anomaly(identity, kind, moment_of(start), message, agent or None, observed=level, usual=usual)


def _spike(kind: Kind, level: float, usual: float, period: str) -> str:
    if kind == "rate_spike":
        return f"made {level:,.0f} calls in {period}; it usually makes {usual:,.0f}"
    return f"spent ${level / 100:,.2f} in {period}; it usually spends ${usual / 100:,.2f}"


def _who(agent: str) -> str:
    return f"The agent {quoted(agent)}" if agent else "An unnamed agent"


def _new_tools(store: Store, workspace: str, at: int) -> Iterator[Anomaly]:
    """To a new agent every tool is new, so its first calls are passed over."""
    since = (at - DAY) // HOUR * HOUR
    today = first_uses(store, workspace, since, _FIRST_USES_READ)
    settled = _agents_before(store, workspace, since) if today else set()
    first_entries = partial(find_events, store, workspace, limit=_YOUNG_AGENT, oldest_first=True)
    youth = cache(lambda agent: {event.seq for event in first_entries(EventFilter(agent=agent, since=since)).items})
    calls: Counter[str] = Counter()
    for use in today:
        calls[use.agent] += use.calls
    fresh = [use for use in today if use.agent in settled or calls[use.agent] > _YOUNG_AGENT]
    for use in sorted(fresh, key=lambda use: use.calls)[:_MOST_NEW_TOOLS]:
        agent, tool = use.agent, use.tool
        uses = first_entries(EventFilter(agent=agent, tool=tool, since=use.first_at, until=use.first_at + HOUR)).items
        first = next((event for event in uses if event.agent == agent and event.stage != "inbound"), None)
        if agent not in settled and (first is None or first.seq in youth(agent)):
            continue
        identity, message = _id("new_tool", agent, tool), f"{_who(agent)} used {quoted(tool)} for the first time"
        if first:
            yield _at_event(identity, "new_tool", message, first)
        else:  # the log cannot be searched for an unnamed agent
            yield Anomaly(identity, "new_tool", moment_of(use.last_at), message, agent or None, tool)


def _agents_before(store: Store, workspace: str, until: int) -> set[str]:
    """An unnamed agent has no count of its own: its calls are those that the named ones leave over."""
    named = {total.value: total.calls for total in totals(store, workspace, "agent", until=until) if total.calls}
    everyone = sum(total.calls for total in totals(store, workspace, "all", until=until))
    return {*named, ""} if everyone > sum(named.values()) else set(named)


def _at_event(identity: str, kind: Kind, message: str, event: Event, observed: int | None = None) -> Anomaly:
    agent, run_id = event.agent or None, event.run_id or None
    return Anomaly(identity, kind, moment_of(event.at), message, agent, event.tool, run_id, event.event_id, observed)


async def watch_anomalies(store: Store) -> None:
    """Runs until cancelled."""
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
        with suppress(StoreError):  # the next round finds the same anomalies
            await asyncio.to_thread(notify_anomalies, store)


def notify_anomalies(store: Store) -> None:
    """Queues one notification for each new anomaly. Any number of processes may ask; one a minute does it."""
    at = now()
    if not take_lease(store, "anomalies", at, _SECONDS_BETWEEN_ROUNDS - 5):
        return
    with store.read() as tx:
        workspaces = set(TARGETS.where(tx, enabled=True).tuples("workspace"))
    for (workspace,) in workspaces:
        anomalies = find_anomalies(store, workspace, at)
        with store.write() as tx:
            told = {row[0] for row in NOTIFIED_ANOMALIES.where(tx, workspace=workspace).tuples("id")}
            for anomaly in [anomaly for anomaly in anomalies if anomaly.id not in told][:_MOST_NOTIFICATIONS]:
                NOTIFIED_ANOMALIES.insert(tx, workspace=workspace, id=anomaly.id, erase_at=at + 3 * DAY)
                facts = {"Agent": anomaly.agent or "", "Tool": anomaly.tool or "", "Run": anomaly.run_id or ""}
                path = f"/events/{anomaly.event_id}" if anomaly.event_id else "/"
                title = f"Anomaly: {anomaly.kind.replace('_', ' ')}"
                notification = Notification("anomaly", title, anomaly.message, facts, path, "low", anomaly.id)
                queue_notification(tx, workspace, notification)
