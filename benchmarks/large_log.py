"""A store with a million events from the last 30 days. It is built once, kept under `.tools/`, and used in copies.

Business agents with 100 rules, and laptops that run shell commands under the `coding` template. No command is ever run.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from random import Random
from unittest.mock import patch

from msgspec import structs

from benchmarks.harness import TOOLS
from benchmarks.workload import Data, make_calls, make_rules
from callwall.admin import devices, events
from callwall.admin.actor import local_admin
from callwall.admin.identity import keys
from callwall.admin.policies import policies, rules
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.devices.messages import Join
from callwall.enforcement.devices.registry import enrol
from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.ids import DAY
from callwall.policy.load.documents import parse_document, read_document
from callwall.policy.templates import template_text
from callwall.store import Store, now, open_store
from callwall.store.audit.shipping import Cursor
from callwall.store.query.rollups import catch_up
from callwall.store.query.search import EventFilter

EVENTS = 1_000_000
RULES = 100
AGENTS, LAPTOPS = 20, 100
_KEPT = TOOLS / "large-log"
_STALE_AFTER = 2 * DAY
_INTERVAL = 30 * DAY // EVENTS
_BATCH = 20_000
_SAMPLES = 2000
_CONTEXT = {"cwd": "/home/dev/app", "home": "/home/dev"}
_COMMANDS = [
    "git status --short && git diff --stat HEAD~{n}",
    "grep -rn '{word}_{n}' src/{word} --include='*.py' | head -{n}",
    "sed -n '{n},{n}0p' src/{word}/{word}.py",
    "cd /home/dev/app && python -m pytest tests/test_{word}.py -x -q -k {word}{n} 2>&1 | tail -20",
    "find . -name '*{word}*.ts' -not -path './node_modules/*' | xargs wc -l | sort -n | tail -{n}",
    "npm run build -- --filter {word}{n} > /tmp/build.log 2>&1; tail -5 /tmp/build.log",
    "git add src/{word} && git commit -m 'Handle {n} kinds of {word}'",
    "python - <<'EOF'\nimport json\nrows = json.load(open('{word}.json'))\nprint(len(rows), rows[:{n}])\nEOF",
    'for f in src/{word}/*.py; do echo "$f"; head -{n} "$f"; done',
    "curl -s http://localhost:80{n}/api/{word} | jq '.items[0]'",
    "rm -rf build/{word}{n} && mkdir -p build/{word}{n}",
    "ls -la src/{word} tests/{word}{n}",
]
_RISKY = ["cat ~/.ssh/id_ed25519", "rm -rf ../{word}{n}", "echo {n} >> ~/.bashrc"]
_WORDS = ["orders", "billing", "search", "users", "reports", "cache", "auth", "export"]


def shell_calls(seed: int) -> Iterator[Data]:
    """Runs of 40 commands, one in 30 of which is denied. Every fourth has its result, so the runs have provenance."""
    chance = Random(seed)
    for number in range(2**62):
        command = chance.choice(_COMMANDS if number % 30 else _RISKY)
        arguments = {"command": command.format(word=chance.choice(_WORDS), n=chance.randrange(10, 99))}
        call = {"tool": "Bash", "arguments": arguments, "context": _CONTEXT, "run_id": f"shell-{seed}-{number // 40}"}
        yield call
        if number % 4 == 1:
            yield call | {"stage": "result", "result": f"{number} passed in 0.4s"}


def caller(store: Store, name: str, clock: Callable[[], int] = now) -> Callable[[Data], str | None]:
    """Sends calls through the real enforcer with a new key, which follows the policy of that name."""
    key = keys.add_key(local_admin(store), f"{name} {now()}", None, name)[1]
    client = AgentKeys(DecisionService(store, clock=clock)).authenticate(key)
    return lambda call: client.decide(read_call(call)).approval_id


def _furnish(store: Store, start: int) -> None:
    admin, chance = local_admin(store), Random(1)
    written = [{"label": "watch", "tool": "*.send", "verdict": "deny", "shadow": True}, *make_rules(RULES - 2)]
    for rule in written[1::7]:
        rule["alert"] = rule["verdict"] == "deny"
    main = policies.create_policy(admin, read_document(written), name="main", is_default=True)
    rules.add_rule(admin, main.id, {"tool": "refund", "verdict": "pending_approval"})
    coding = policies.create_policy(admin, parse_document(template_text("coding")), name="coding")
    for number in range(AGENTS):
        keys.add_key(admin, f"agent{number}", f"agent{number}")
    for number in range(LAPTOPS):
        enrol(store, devices.invite(admin, f"dev{number}", coding.id).token, Join(f"laptop-{number}", Cursor(0, "", 0)))
    business, shell = caller(store, "main", lambda: start), caller(store, "coding", lambda: start)
    for call, command in zip(make_calls(RULES, _SAMPLES // 2), shell_calls(0), strict=False):
        business(call | {"cost_cents": chance.random()})
        shell(command)


def _extend(store: Store, until: int) -> None:
    """Repeats the first decisions under other times, keys and runs, at a steady rate."""
    admin, chance = local_admin(store), Random(until)
    samples = events.find_events(admin, EventFilter(kind="decision"), limit=_SAMPLES, oldest_first=True).items
    laptops = [(key.id, key.name, "claude-code") for key in keys.list_keys(admin) if key.is_device]
    agents = [(key.id, key.name, key.agent) for key in keys.list_keys(admin) if key.agent]
    kinds = [
        (agents, [each for each in samples if each.tool != "Bash"]),
        (laptops, [each for each in samples if each.tool == "Bash"]),
    ]
    start = events.find_events(admin, EventFilter(kind="decision"), limit=1).items[0].at
    times = iter(range(start + _INTERVAL, until, _INTERVAL))
    while batch := list(islice(times, _BATCH)):
        with store.write() as tx:
            chain = store.chain(tx, admin.workspace)
            for at in batch:
                run = chain.seq // 8
                callers, calls = kinds[run % 3 == 0]
                key_id, key_name, agent = callers[run % len(callers)]
                run_id = "endless" if key_name == "agent0" else f"run-{run}"
                facts = {"at": at, "key_id": key_id, "key_name": key_name, "agent": agent, "run_id": run_id}
                chain.append(structs.replace(chance.choice(calls), **facts))
            chain.save()
    catch_up(store, admin.workspace)


@contextmanager
def opened(home: Path) -> Iterator[Store]:
    with patch.dict(os.environ, CALLWALL_HOME=str(home)):
        os.environ.pop("CALLWALL_DATABASE_URL", None)
        with closing(open_store()) as store:
            yield store


def build(home: Path, count: int) -> None:
    end = now()
    with opened(home) as store:
        _furnish(store, end - count * _INTERVAL)
        _extend(store, end)
    (home / "built.json").write_text(json.dumps(end))


@contextmanager
def large_home() -> Iterator[Path]:
    """A copy whose log runs up to the present."""
    built = _KEPT / "built.json"
    if not built.exists() or json.loads(built.read_text()) < now() - _STALE_AFTER:
        shutil.rmtree(_KEPT, ignore_errors=True)
        build(_KEPT, EVENTS)
    with tempfile.TemporaryDirectory(dir=TOOLS) as directory:
        subprocess.run(["cp", "--archive", "--reflink=auto", _KEPT, home := Path(directory, "home")], check=True)
        with opened(home) as store:
            _extend(store, now())
        yield home
