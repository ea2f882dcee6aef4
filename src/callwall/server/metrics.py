"""Prometheus metrics. Requests only bump plain counters, which are published once a second and at each scrape."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from threading import Lock

import prometheus_client
from prometheus_client import multiprocess

from callwall.store.log.events import Event

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_LATEST.encode()
# Where workers share their values; prometheus_client reads it when it is imported.
SHARED_DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"


class Metrics:
    """No label holds users' text, so the series stay few and the page needs no key."""

    def __init__(self) -> None:
        registry = self._registry = prometheus_client.CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(f"callwall_{name}", meaning, labels, registry=registry)

        self._decisions = counter("decisions", "Decisions committed to the log.", "stage", "verdict", "guard")
        self._requests = counter("requests", "HTTP requests that have ended.", "route", "status")
        self._seconds = counter("request_seconds", "Time spent in HTTP requests, streams and waits included.", "route")
        self._queued = prometheus_client.Gauge(
            "callwall_queued_calls", "Calls waiting for the store.", registry=registry, multiprocess_mode="livesum"
        )
        self._new_decisions: Counter[tuple[str, str, str]] = Counter()
        self._decisions_lock = Lock()  # batches are also committed on threads
        self._new_requests: defaultdict[tuple[str, int], list[float]] = defaultdict(lambda: [0, 0.0])

    def count_events(self, events: Sequence[Event]) -> None:
        with self._decisions_lock:
            self._new_decisions.update([(e.stage, e.verdict, e.guard) for e in events if e.kind == "decision"])

    def count_request(self, route: str, status: int, seconds: float) -> None:
        counts = self._new_requests[route, status]
        counts[0] += 1
        counts[1] += seconds

    def publish(self, queued: int) -> None:
        with self._decisions_lock:
            decisions, self._new_decisions = self._new_decisions, Counter()
        for (stage, verdict, guard), count in decisions.items():
            # An entry point may name a guard of its own.
            known = guard in ("", "allowed_tools", "ssrf", "injection", "dlp", "arguments", "self_protection")
            self._decisions.labels(stage, verdict, guard if known else "other").inc(count)
        for (route, status), (requests, seconds) in self._new_requests.items():
            self._requests.labels(route, status).inc(requests)
            self._seconds.labels(route).inc(seconds)
        self._new_requests.clear()
        self._queued.set(queued)

    def page(self) -> bytes:
        if SHARED_DIRECTORY not in os.environ:
            return prometheus_client.generate_latest(self._registry)
        all_workers = prometheus_client.CollectorRegistry()
        multiprocess.MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
        return prometheus_client.generate_latest(all_workers)
