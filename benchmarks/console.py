"""Every page of the console, over HTTP, on a log of a million events from the last 30 days."""

import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import closing
from random import Random
from unittest.mock import patch

import requests
from msgspec import structs

from benchmarks.harness import Row, free_port, serving
from benchmarks.workload import make_calls, make_rules
from callwall.admin import events
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys, users
from callwall.admin.policies import policies, rules
from callwall.admin.registry import servers, skills
from callwall.console.app import console_routes
from callwall.console.routing import ROUTES
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.policy.load.documents import read_document
from callwall.store import Store, now, open_store
from callwall.store.query.rollups import catch_up

EVENTS = 1_000_000
RULES = 100
TARGET_MS = 200
_MONTH = 30 * 86_400_000_000
_BATCH = 20_000
_REPEATS = 5
_VIEWS = [
    *(f"/?period={period}" for period in ("1h", "7d", "30d")),
    *(f"/events?{query}" for query in ("verdict=deny", "show=alerts", "show=changes", "show=shadowed&period=7d")),
    *(f"/events?{query}" for query in ("tool=never.called", "rule=r7", "agent=agent3&tool=server1.read&verdict=audit")),
    *(f"/events?{query}" for query in ("agent=agent3&run_id=run-16", "before=1000", "tool=server1.read&before=500000")),
    *(f"/runs?{query}" for query in ("order=spend", "agent=agent3", "agent=nobody", "agent=agent3&order=spend")),
    *(f"/runs?{query}" for query in ("find=run-777", "find=nowhere", "order=spend&since=2001-01-01")),
    *(f"/events/count?{query}" for query in ("verdict=audit", "rule=r7", "agent=agent3&tool=server1.read&period=7d")),
    "/run?id=endless",
    "/run?id=endless&latest=1",
]
_DRAFT = {"verdict": "deny", "enabled": "on", "stage": "call", "tool": "server1.*", "index": "0", "call": "{}"}


def _fill(store: Store) -> dict[str, object]:
    """2,000 calls go through the real enforcer, and their events are repeated under other times, agents and runs."""
    admin, chance = local_admin(store), Random(1)
    written = [{"label": "watch", "tool": "*.send", "verdict": "deny", "shadow": True}, *make_rules(RULES - 2)]
    for rule in written[1::7]:
        rule["alert"] = rule["verdict"] == "deny"
    policy = policies.create_policy(admin, read_document(written), name="main", is_default=True)
    rules.add_rule(admin, policy.id, {"tool": "refund", "verdict": "pending_approval"})
    key, start = keys.add_key(admin, "agent", "agent0")[1], now() - _MONTH
    gate = AgentKeys(DecisionService(store, clock=lambda: start)).authenticate(key)
    calls = make_calls(RULES)
    for call in calls:
        gate.decide(read_call(call | {"cost_cents": chance.random()}))
    samples = events.find_events(admin, limit=len(calls)).items
    for first in range(0, EVENTS, _BATCH):
        with store.write() as tx:
            chain = store.chain(tx, admin.workspace)
            for number in range(first, first + _BATCH):
                run = number // 8
                run_id = "endless" if run % 20 == 0 else f"run-{run}"
                at = start + number * (_MONTH // EVENTS)
                chain.append(structs.replace(chance.choice(samples), at=at, agent=f"agent{run % 20}", run_id=run_id))
            chain.save()
    catch_up(store, admin.workspace)
    gate = AgentKeys(DecisionService(store)).authenticate(key)
    for number in range(20):
        gate.decide(read_call({"tool": f"new.tool{number}"}))
    holds = [gate.decide(read_call({"tool": "refund", "arguments": {"amount": amount}})) for amount in range(40)]
    return {
        "policy_id": policy.id,
        "rule_id": policy.rules[0].id,
        "hold_id": holds[0].approval_id,
        "event_id": events.find_events(admin, limit=1, before=EVENTS // 2).items[0].event_id,
        "server_id": servers.add_server(admin, {"name": "s", "endpoint": f"http://127.0.0.1:{free_port()}/mcp"}).id,
        "skill_id": skills.add_skill(admin, {"name": "pdf", "tools": ["pdf.*"]}).id,
        "token": users.new_token(admin, users.add_user(admin, "admin", "admin").id)[1],
    }


def _requests(ids: dict[str, object]) -> list[tuple[str, str]]:
    console_routes()
    routes = [(method, path) for route in ROUTES for method in route.http_methods for path in route.paths]
    timed = [
        (method, re.sub(r"{(\w+):\w+}", lambda name: str(ids[name[1]]), path))
        for method, path in routes
        if (method == "GET" or "/draft/" in path or path == "/tools/paths") and path not in ("/run", "/sign-in/link")
    ]
    return timed + [("GET", path) for path in _VIEWS]


def time_pages(url: str, ids: dict[str, object]) -> dict[str, list[float]]:
    """Milliseconds for each request. The first of each also compiles its templates."""
    times: dict[str, list[float]] = {}
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {ids['token']}"
        for method, path in _requests(ids) * _REPEATS:
            began = time.perf_counter()
            session.request(method, url + path, data=_DRAFT if method == "POST" else None).raise_for_status()
            name = re.sub(r"/[a-z]+_[0-9a-f_]{12,}", "/ID", path)
            times.setdefault(name, []).append((time.perf_counter() - began) * 1000)
    return times


def measure() -> list[Row]:
    port = free_port()
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, CALLWALL_HOME=home):
        os.environ.pop("CALLWALL_DATABASE_URL", None)
        with closing(open_store()) as store:
            ids = _fill(store)
        upstreams = [f"--upstream={name}=http://127.0.0.1:{free_port()}" for name in ("openai", "anthropic", "gemini")]
        command = [sys.executable, "-m", "callwall", "serve", "--port", str(port), *upstreams]
        with serving(command, port, {"CALLWALL_HOME": home}):
            requests.get(f"http://127.0.0.1:{port}/readyz", timeout=120)
            times = time_pages(f"http://127.0.0.1:{port}", ids)
    medians = {name: statistics.median(each) for name, each in times.items()}
    slowest, slowest_first = max(medians, key=medians.__getitem__), max(times, key=lambda name: times[name][0])
    figures = {
        f"median of {len(times)} views": statistics.median(medians.values()),
        "overview": medians["/"],
        "events": medians["/events"],
        f"slowest view, `{slowest}`": medians[slowest],
        f"slowest first visit, `{slowest_first}`": times[slowest_first][0],
    }
    return [
        Row(f"console on a million events: {name}", f"{ms:.0f} ms", f"{TARGET_MS} ms", ms <= TARGET_MS)
        for name, ms in figures.items()
    ]
