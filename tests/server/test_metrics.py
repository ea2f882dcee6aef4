import os
import random
import subprocess
import sys
from types import SimpleNamespace

import prometheus_client
import pytest
from prometheus_client.parser import text_string_to_metric_families

from callwall.server.metrics import SHARED_DIRECTORY, Metrics

WORKER = """
import sys
from callwall.server.metrics import Metrics
metrics = Metrics()
metrics.count_request("evaluate", 200, float(sys.argv[1]))
metrics.publish(int(sys.argv[2]))
print(flush=True)
input()
"""
DURATION = "callwall_request_duration_seconds"


def samples(page, prefix):
    families = text_string_to_metric_families(page.decode())
    found = (each for family in families for each in family.samples if each.name.startswith(prefix))
    return {(each.name, *sorted(each.labels.values())): each.value for each in found if "_created" not in each.name}


def test_the_histogram_is_what_the_library_s_own_would_be():
    metrics, chance = Metrics(), random.Random(1)
    metrics.count_request("health", 200, 0)
    metrics.publish(0)
    bounds = [float(key[1]) for key in samples(metrics.page(), f"{DURATION}_bucket")]
    registry = prometheus_client.CollectorRegistry()
    theirs = prometheus_client.Histogram(DURATION, "", ["route"], buckets=bounds, registry=registry)
    theirs.labels("health").observe(0)
    for number, seconds in enumerate([*bounds[:-1], *(10 ** chance.uniform(-5, 3) for _ in range(500))]):
        route = chance.choice(["evaluate", "relay"])
        metrics.count_request(route, chance.choice([200, 403]), seconds)
        theirs.labels(route).observe(seconds)
        if number % 100 == 0:
            metrics.publish(0)
    metrics.publish(0)
    expected = samples(prometheus_client.generate_latest(registry), DURATION)
    assert len(expected) > 50 and samples(metrics.page(), DURATION) == pytest.approx(expected)
    assert b"request_buckets" not in metrics.page()


def test_callwall_s_own_guards_have_a_series_each_and_a_caller_s_has_none():
    metrics, own = Metrics(), ["provenance", "credential", "dlp", "skill"]
    metrics.count_events([SimpleNamespace(kind="decision", stage="x", verdict="z", guard=g) for g in (*own, "a", "b")])
    metrics.publish(0)
    counted = {key[1]: value for key, value in samples(metrics.page(), "callwall_decisions").items()}
    assert counted == dict.fromkeys(own, 1) | {"other": 2}


def test_a_killed_worker_leaves_the_gauge_and_stays_in_the_totals(tmp_path, monkeypatch):
    metrics = Metrics()
    monkeypatch.setenv(SHARED_DIRECTORY, str(tmp_path))

    def worker(*words):
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-c", WORKER, *words], stdin=pipe, stdout=pipe, env=os.environ)

    def read():
        found = samples(metrics.page(), "callwall_")
        buckets = [found[f"{DURATION}_bucket", bound, "evaluate"] for bound in ("0.001", "0.5")]
        return found["callwall_queued_calls",], found[f"{DURATION}_sum", "evaluate"], buckets

    with worker("0.001", "3") as killed, worker("0.5", "4") as living:
        assert killed.stdout.readline() and living.stdout.readline()
        assert read() == (7, 0.501, [1, 2])
        killed.kill()
        killed.wait()
        assert read() == (4, 0.501, [1, 2])
        living.communicate(b"\n")
