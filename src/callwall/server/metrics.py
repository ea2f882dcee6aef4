"""Prometheus metrics. Requests only add to plain lists and counters, published once a second and at each scrape."""

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from threading import Lock

import prometheus_client
from prometheus_client import multiprocess
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from callwall.guards import self_protection
from callwall.guards.finding import CREDENTIAL_GUARD
from callwall.policy.model import GuardSettings
from callwall.store.log.events import Event

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST.encode()
# Where workers share their values; prometheus_client reads it when it is imported.
SHARED_DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"
# From a decision to a hold's wait, in seconds.
_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# A caller may name a guard of its own.
_OWN_GUARDS = {"", *GuardSettings.__struct_fields__, self_protection.GUARD, CREDENTIAL_GUARD}
_OWN_GUARDS |= {"skill", "suspension", "mcp", "hook_failure"}


class Metrics:
    """No label holds users' text, so the series stay few and the page needs no key."""

    def __init__(self) -> None:
        registry = self._registry = prometheus_client.CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(f"callwall_{name}", meaning, labels, registry=registry)

        self._decisions = counter("decisions", "Decisions committed to the log.", "stage", "verdict", "guard")
        self._requests = counter("requests", "HTTP requests that have ended.", "route", "status")
        self._seconds = counter("request_seconds", "Time spent in HTTP requests, streams and waits included.", "route")
        # The library's histogram takes one value at a time, each a write to a shared file. `_Page` makes one of this.
        self._buckets = counter("request_buckets", "", "route", "bucket")
        self._queued = prometheus_client.Gauge(
            "callwall_queued_calls", "Calls waiting for the store.", registry=registry, multiprocess_mode="livesum"
        )
        self._new_decisions: Counter[tuple[str, str, str]] = Counter()
        self._decisions_lock = Lock()  # batches are also committed on threads
        self._new_requests: defaultdict[tuple[str, int], list[float]] = defaultdict(list)

    def count_events(self, events: Sequence[Event]) -> None:
        with self._decisions_lock:
            self._new_decisions.update([(e.stage, e.verdict, e.guard) for e in events if e.kind == "decision"])

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._new_requests[route, status].append(seconds)

    def publish(self, queued: int) -> None:
        with self._decisions_lock:
            decisions, self._new_decisions = self._new_decisions, Counter()
        for (stage, verdict, guard), count in decisions.items():
            self._decisions.labels(stage, verdict, guard if guard in _OWN_GUARDS else "other").inc(count)
        for (route, status), durations in self._new_requests.items():
            self._requests.labels(route, status).inc(len(durations))
            self._seconds.labels(route).inc(sum(durations))
            durations.sort()
            edges = [0, *(bisect_right(durations, bound) for bound in _BOUNDS), len(durations)]
            for bucket, (start, end) in enumerate(pairwise(edges)):
                if end > start:
                    self._buckets.labels(route, bucket).inc(end - start)
        self._new_requests.clear()
        self._queued.set(queued)

    def page(self) -> bytes:
        values = self._registry
        if directory := os.environ.get(SHARED_DIRECTORY):
            _forget_dead_workers(directory)
            values = prometheus_client.CollectorRegistry()
            multiprocess.MultiProcessCollector(values)  # type: ignore[no-untyped-call]
        return prometheus_client.generate_latest(_Page(values.collect()))


class _Page(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = {family.name: family for family in families}

    def collect(self) -> Iterator[Metric]:
        counts: defaultdict[str, list[float]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        for labels, count in self._totals("callwall_request_buckets"):
            counts[labels["route"]][int(labels["bucket"])] = count
        sums = {labels["route"]: seconds for labels, seconds in self._totals("callwall_request_seconds")}
        meaning = "How long HTTP requests took, streams and waits included."
        histogram = HistogramMetricFamily("callwall_request_duration_seconds", meaning, labels=["route"])
        bounds = [*(str(float(bound)) for bound in _BOUNDS), "+Inf"]
        for route, each in counts.items():
            histogram.add_metric([route], list(zip(bounds, accumulate(each), strict=True)), sums.get(route, 0))
        yield from (family for name, family in self._families.items() if name != "callwall_request_buckets")
        yield histogram

    def _totals(self, name: str) -> list[tuple[dict[str, str], float]]:
        samples = self._families[name].samples if name in self._families else ()
        return [(sample.labels, sample.value) for sample in samples if sample.name == f"{name}_total"]


def _forget_dead_workers(directory: str) -> None:
    """Their counters stay, so that totals never fall. A killed worker cannot take its gauges away itself."""
    for file in Path(directory).glob("gauge_live*.db"):
        process = int(file.stem.rpartition("_")[2])
        try:
            os.kill(process, 0)
        except (ProcessLookupError, PermissionError):  # the second: its id has gone to another user's process
            with suppress(FileNotFoundError):  # another worker was quicker
                multiprocess.mark_process_dead(process, directory)  # type: ignore[no-untyped-call]
