"""Every page of the console, over HTTP, on a million events. With DETAIL set, each view's times are printed."""

import os
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import requests

from benchmarks.harness import Row, free_port, serving
from benchmarks.large_log import EVENTS, RULES, caller, large_home, opened, shell_calls
from benchmarks.workload import Data, make_calls
from callwall.admin import events
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys, users
from callwall.admin.policies import catalog, policies
from callwall.admin.registry import servers, skills
from callwall.console.app import console_routes
from callwall.console.routing import ROUTES
from callwall.store import Store
from callwall.store.query.rollups import catch_up

TARGET_MS = 200
_RESTARTS = 6
_STEPWISE = {"X-Console-Part": "stepwise"}
_VIEWS = [
    *(f"/?period={period}" for period in ("1h", "7d", "30d")),
    *(f"/events?{query}" for query in ("verdict=deny", "show=alerts", "show=changes", "show=shadowed&period=7d")),
    *(f"/events?{query}" for query in ("rule=r7", "agent=agent3&run_id=run-16", "before=1000", "show=calls")),
    *(f"/events?{query}" for query in ("tool=server1.read&before=500000", "agent=agent3&tool=server1.read")),
    *(f"/runs?{query}" for query in ("order=spend", "agent=agent3", "agent=agent3&order=spend", "find=run-777")),
    *(f"/runs?{query}" for query in ("agent=nobody", "find=nowhere", "find=nowhere&order=spend", "since=2999-01-01")),
    *(f"/events/count?{query}" for query in ("verdict=audit", "rule=r7", "rule=watch", "show=calls&period=7d")),
    # Nothing matches these, and for all but the first, each part occurs throughout the log.
    *(
        f"{path}?{query}"
        for path in ("/events", "/events/count")
        for query in ("tool=never.called", "agent=agent4&tool=Bash", "rule=watch&tool=Bash")
    ),
    "/run?id=endless",
    "/run?id=endless&latest=1",
    "/tools?find=nowhere",
    "/tools?policy={coding}&uncovered=1",
]
# Drafts are compared with these policies, and each candidate is tried in the place of the other.
_COMPARISONS = [
    ("GET", "/policies/{coding}/trial?against={policy_id}"),
    ("GET", "/policies/{candidate}/trial?against={coding}"),
    ("GET", "/policies/{policy_id}/shadow/report"),
    ("GET", "/policies/{policy_id}/revert/simulation"),
    ("POST", "/policies/{policy_id}/draft/simulation"),
    ("POST", "/policies/{coding}/draft/simulation"),
    ("POST", "/policies/{coding}/import/simulation"),
    ("POST", "/policies/learned/simulation"),
]
_DRAFT = {"verdict": "deny", "enabled": "on", "stage": "call", "tool": "*", "index": "0", "call": "{}"}
_DRAFT["text"] = "rules: [{when: {effects.risks: {in: [publishes]}}, verdict: deny}]"


class Timing(NamedTuple):
    """Milliseconds."""

    answered: float  # until there is something to read
    cpu: float  # the server's, until then
    complete: float  # a long comparison goes on after its first answer


def _furnish(store: Store) -> dict[str, object]:
    """The newest entries are live calls, mixed as the rest are."""
    admin, business, shell = local_admin(store), caller(store, "main"), caller(store, "coding")
    for call, command in zip(make_calls(RULES, 300), shell_calls(1), strict=False):
        business(call), shell(command)
    holds = [business({"tool": "refund", "arguments": {"amount": amount}}) for amount in range(40)]
    for number in range(20):
        business({"tool": f"new.tool{number}"})
    catch_up(store, admin.workspace)
    main = policies.get_policy(admin, "main")
    return {
        "policy_id": main.id,
        "coding": policies.get_policy(admin, "coding").id,
        "candidate": catalog.apply_template(admin, "devops").id,
        "rule_id": main.rules[0].id,
        "hold_id": holds[0],
        "key_id": keys.list_keys(admin)[0].id,
        "event_id": events.find_events(admin, limit=1, before=EVENTS // 2).items[0].event_id,
        "server_id": servers.add_server(admin, {"name": "s", "endpoint": f"http://127.0.0.1:{free_port()}/mcp"}).id,
        "skill_id": skills.add_skill(admin, {"name": "pdf", "tools": ["pdf.*"]}).id,
        "token": users.new_token(admin, users.add_user(admin, "admin", "admin").id)[1],
    }


def _pages() -> Iterator[tuple[str, str]]:
    """Every route that shows something. An export is a download, and takes as long as it is large."""
    console_routes()
    for method, path in ((method, path) for route in ROUTES for method in route.http_methods for path in route.paths):
        shows = method == "GET" or "/draft/" in path or path == "/tools/paths"
        if shows and not path.endswith(("/run", "/sign-in/link", "/events/export", "/simulation", "/shadow/report")):
            yield method, re.sub(r"{(\w+):\w+}", r"{\1}", path)
    yield from (("GET", path) for path in _VIEWS)


def _time(session: requests.Session, method: str, url: str, pid: int, headers: Data) -> Timing:
    clock = ~pid << 3 | 2  # Linux's clock of that process's CPU time
    began, used = time.perf_counter(), time.clock_gettime(clock)
    data = _DRAFT if method == "POST" else None
    with session.request(method, url, data=data, headers=headers, stream=True) as response:
        response.raise_for_status()
        chunks = response.iter_content(None)
        next(chunks, None)
        answered, cpu = time.perf_counter() - began, time.clock_gettime(clock) - used
        list(chunks)
    return Timing(answered * 1000, cpu * 1000, (time.perf_counter() - began) * 1000)


def _row(name: str, times: dict[str, Timing]) -> Row:
    path, slowest = max(times.items(), key=lambda each: each[1].answered)
    ms = slowest.answered
    row = Row(f"console, a million events: {name}, `{path}`", f"{ms:.0f} ms", f"{TARGET_MS} ms", ms <= TARGET_MS)
    return row._replace(path="console on a million events, slowest page, first visits included", margin=1 / ms)


def measure() -> list[Row]:
    port, times = free_port(), defaultdict[str, dict[str, Timing]](dict)
    upstreams = [f"--upstream={name}=http://127.0.0.1:{free_port()}" for name in ("openai", "anthropic", "gemini")]
    command = [sys.executable, "-m", "callwall", "serve", "--port", str(port), *upstreams]
    url, pages = f"http://127.0.0.1:{port}", list(_pages())

    @contextmanager
    def started() -> Iterator[int]:
        with serving(command, port, {"CALLWALL_HOME": str(home)}) as server:
            session.get(f"{url}/readyz", timeout=120).raise_for_status()
            yield server.pid

    def visit(pid: int, group: str, views: list[tuple[str, str]], headers: Data) -> None:
        for method, path in views:
            times[group][path] = timing = _time(session, method, url + path.format(**ids), pid, headers)
            if os.environ.get("DETAIL"):
                print(*(f"{ms:6.0f}" for ms in timing), group, path, file=sys.stderr)

    with large_home() as home, opened(home) as store, requests.Session() as session:
        ids = _furnish(store)
        os.sync()  # or the copy is still being written out while pages are timed
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {ids['token']}"
        with started() as pid:
            visit(pid, "first", pages, {})
            visit(pid, "again", pages, {})
            visit(pid, "mixed", _COMPARISONS, _STEPWISE)
            shell = caller(store, "coding")
            for call in islice((call for call in shell_calls(2) if "result" not in call), 1000):
                shell(call)
            catch_up(store, local_admin(store).workspace)
            visit(pid, "shell", _COMPARISONS, _STEPWISE)
        # Pages share templates and parsed policies, so the dearest are also timed as a new server's only request.
        for view in sorted(pages, key=lambda view: times["first"][view[1]].cpu)[-_RESTARTS:]:
            with started() as pid:
                visit(pid, "first", [view], {})
    median = statistics.median(each.answered for each in times["again"].values())
    longest = max(each.complete for group in ("mixed", "shell") for each in times[group].values())
    return [
        Row(
            f"console, a million events: median of {len(times['again'])} views",
            f"{median:.0f} ms",
            f"{TARGET_MS} ms",
            median <= TARGET_MS,
        ),
        _row("slowest first visit after a start", times["first"]),
        _row("slowest later visit", times["again"]),
        _row("slowest first answer of a comparison, mixed calls", times["mixed"]),
        _row("slowest first answer of a comparison, shell commands", times["shell"]),
        Row("console, a million events: longest comparison of 1,000 calls, to its end", f"{longest:.0f} ms", "", True),
    ]
