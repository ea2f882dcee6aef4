"""The first page: what needs a person, decisions over time, and for a new workspace the steps to take."""

from typing import Any, NamedTuple

from callwall.admin import analysis as services
from callwall.admin import approvals, attention, events
from callwall.admin.identity import keys
from callwall.admin.policies import policies
from callwall.console.chart import stacked_chart
from callwall.console.routing import page
from callwall.console.visit import Answer, PageRequest
from callwall.ids import SECOND
from callwall.store import now
from callwall.store.query.search import EventFilter

_LISTED = 5


class Period(NamedTuple):
    label: str
    bars: int
    seconds: int  # of one bar
    tick_format: str


PERIODS = {
    "1h": Period("1 hour", 60, 60, "%H:%M"),
    "24h": Period("24 hours", 48, 1800, "%H:%M"),
    "7d": Period("7 days", 56, 3 * 3600, "%a %H:%M"),
    "30d": Period("30 days", 60, 12 * 3600, "%d %b"),
}


@page("/", "member")
def show_overview(visit: PageRequest) -> Answer:
    actor = visit.actor
    name = visit.asked("period") if visit.asked("period") in PERIODS else "24h"
    return visit.show(
        "parts/traffic.html" if visit.wants_part and actor.can("auditor") else "overview.html",
        PERIODS=PERIODS,
        period=name,
        policies=policies.list_policies(actor),
        concerns=[] if visit.wants_part else attention.list_concerns(actor),
        traffic=_traffic(visit, PERIODS[name]) if actor.can("auditor") else None,
    )


@page("/attention", "member")
def list_concerns(visit: PageRequest) -> Answer:
    return visit.show("parts/attention.html", concerns=attention.list_concerns(visit.actor))


@page("/anomalies", "member")
def list_anomalies(visit: PageRequest) -> Answer:
    return visit.show("parts/anomalies.html", anomalies=services.list_anomalies(visit.actor))


def _traffic(visit: PageRequest, period: Period) -> dict[str, Any]:
    actor, step = visit.actor, period.seconds * SECOND
    until = (now() // step + 1) * step
    since = until - period.bars * step
    buckets = events.timeline(actor, since, until, period.seconds)
    chart = stacked_chart({bucket.at: bucket.verdicts for bucket in buckets}, range(since, until, step), step)
    rules = events.totals(actor, "rule", since, limit=_LISTED + 1)
    return {
        "chart": chart,
        "started": any(chart.totals.values()) or bool(events.totals(actor, "all")),
        "has_key": bool(keys.list_keys(actor)),
        "spend": sum(bucket.cost for bucket in buckets),
        "alerts": events.find_events(actor, EventFilter(alert=True, since=since), limit=_LISTED).items,
        "since": since,
        "repeats": approvals.count_repeats(actor, since),
        "tools": [total for total in events.totals(actor, "tool", since, limit=_LISTED + 1) if total.value][:_LISTED],
        "rules": [total for total in rules if total.value][:_LISTED],
    }
