"""Many threads, many processes, crashes, and a store that is locked, full or gone."""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from callwall.enforcement.approvals.review import decide_hold
from callwall.enforcement.client import Overloaded, Unavailable
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.store import open_store
from callwall.store.audit.verify import verify_log
from callwall.store.db import postgres
from callwall.store.db.database import StoreError
from tests.support.enforcing import (
    CAP,
    CENT,
    HOLD_REFUNDS,
    WORKSPACE,
    add_key,
    client_for,
    events,
    run_sql,
    save_policy,
)
from tests.support.server import wait_until

REFUND = {"tool": "refund", "arguments": {"amount": 600}}
WORKER = """
import asyncio, json, sys
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import read_call
from callwall.store import open_store

async def client(gate, call, rounds):
    for _ in range(rounds):
        outcome = await gate.decide_async(read_call(call))
        print(outcome.decision.verdict, outcome.event_id, flush=True)

async def main():
    gate = AgentKeys(DecisionService(open_store())).authenticate(sys.argv[1])
    print("ready", flush=True)
    for call, clients, rounds in map(json.loads, sys.stdin):
        await asyncio.gather(*(client(gate, call, rounds) for _ in range(clients)))

asyncio.run(main())
"""


@contextmanager
def two_workers(key):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, key], **pipes) for _ in range(2)]
    try:
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def start(workers, call, clients, rounds=1):
    for worker in workers:
        print(json.dumps([call, clients, rounds]), file=worker.stdin, flush=True)


def at_once(workers, call, calls):
    start(workers, call, calls // 2)
    return Counter(worker.stdout.readline().split()[0] for worker in workers for _ in range(calls // 2))


def test_two_workers_use_an_approval_once_and_keep_a_cap(store):
    save_policy(store, CAP, HOLD_REFUNDS)
    with two_workers(add_key(store)) as workers:
        assert at_once(workers, REFUND, 10) == {"pending_approval": 10}
        (hold_id,) = {event.approval_id for event in events(store, tool="refund")}
        decide_hold(store, WORKSPACE, hold_id, True, "ada")
        assert at_once(workers, REFUND, 10) == {"allow": 1, "pending_approval": 9}
        assert at_once(workers, {"tool": "think", "cost_cents": 30}, 20) == {"allow": 3, "deny": 17}
    assert verify_log(store, WORKSPACE).ok


def test_after_kill_9_every_answered_call_is_logged_and_counted(store):
    save_policy(store, {**CAP, "cap_cost_cents": 100_000}, HOLD_REFUNDS)
    key = add_key(store)
    held = AgentKeys(DecisionService(store)).authenticate(key).decide(Call(**REFUND))
    decide_hold(store, WORKSPACE, held.approval_id, True, "ada")
    with two_workers(key) as workers:
        start(workers, {"tool": "think", "cost_cents": 1, "run_id": "r"}, 8, 1000)
        lines = [worker.stdout.readline() for _ in range(150) for worker in workers]
        for worker in workers:
            worker.kill()
            lines += worker.stdout.readlines()
    answered = {line.split()[1] for line in lines if line.endswith("\n")}
    restarted = open_store()
    restarted.ping()  # waits for a commit that a worker sent just before it died
    logged = {event.event_id for event in events(restarted, tool="think")}
    assert 300 <= len(answered) < 16_000 and answered <= logged
    assert verify_log(restarted, WORKSPACE).ok
    client, left = AgentKeys(DecisionService(restarted)).authenticate(key), 100_000 - len(logged)
    assert client.decide(Call("think", cost=(left + 1) * CENT, run_id="r")).decision.verdict == "deny"
    assert client.decide(Call("think", cost=left * CENT, run_id="r")).decision.verdict == "allow"
    assert client.decide(Call(**REFUND)).decision.verdict == "allow"


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_one_gate_serves_threads_event_loops_and_forked_children(store):
    client, call = client_for(store, CAP), Call("think", cost=CENT, run_id="r")

    def spend(way):
        for _ in range(20):
            asyncio.run(client.decide_async(call)) if way == "async" else client.decide(call)

    client.decide(call)
    children = [
        multiprocessing.get_context("fork").Process(target=spend, args=[way], daemon=True) for way in ("sync", "async")
    ]
    with ThreadPoolExecutor(4) as threads:
        spending = [threads.submit(spend, way) for way in ("sync", "sync", "sync", "async")]
        for child in children:
            child.start()
        for child in children:
            child.join(40)
            child.kill()
        for thread in spending:
            thread.result()
    assert [child.exitcode for child in children] == [0, 0]
    assert Counter(event.verdict for event in events(store)) == {"allow": 100, "deny": 21}
    assert verify_log(store, WORKSPACE).ok


async def test_a_locked_store_leaves_the_loop_free_and_the_queue_bounded(monkeypatch):
    monkeypatch.setattr("callwall.enforcement.commit.loop.MAX_WAITING", 3)
    store = open_store()
    client = client_for(store)
    await client.decide_async(Call("first"))
    intruder = sqlite3.connect(store.database.location, isolation_level=None)
    intruder.execute("BEGIN IMMEDIATE")
    calls = []
    for name in ("committing", "queued", "abandoned", "queued"):
        calls.append(asyncio.create_task(client.decide_async(Call(name))))
        await asyncio.sleep(0.01)
    with pytest.raises(Overloaded):
        await client.decide_async(Call("shed"))
    assert not any(call.done() for call in calls)
    calls.pop(2).cancel()
    intruder.close()
    await asyncio.gather(*calls)
    assert [event.tool for event in events(store)] == ["first", "committing", "queued", "queued"]


async def test_with_the_disk_full_calls_are_refused_and_no_approval_is_lost():
    store = open_store()
    client, call = client_for(store, HOLD_REFUNDS), Call("refund", {"amount": 600, "note": "a note " * 1000})
    decide_hold(store, WORKSPACE, client.decide(call).approval_id, True, "ada")
    with store.write() as tx:
        tx.run("CREATE TABLE ballast AS SELECT zeroblob(?)", (4096 * tx.value("PRAGMA freelist_count"),))
        tx.all("PRAGMA max_page_count = 1")  # no more than it has now
    with pytest.raises(Unavailable, match="disk is full"):
        await client.decide_async(call)
    assert client.decide(call).decision.verdict == "allow"  # a new connection has no such limit
    assert len(events(store, verdict="allow")) == 1 and verify_log(store, WORKSPACE).ok


def test_a_read_only_or_removed_store_refuses_calls():
    store = open_store()
    client = client_for(store)
    client.decide(Call("read"))
    os.chmod(store.database.location, 0o400)
    with pytest.raises(Unavailable, match="read-only"):
        client.decide(Call("read"))
    os.chmod(store.database.location, 0o600)
    client.decide(Call("read"))
    shutil.rmtree(store.home)
    with pytest.raises(Unavailable, match="has been deleted"):
        client.decide(Call("read"))


def test_an_embedded_gate_refuses_until_its_store_can_be_opened(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("a file is in the way")
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path / "home"))
    client = EmbeddedClient(Policy.from_dict({"rules": []}))
    with pytest.raises(Unavailable, match="cannot be opened"):
        client.decide(Call("read"))
    (tmp_path / "home").unlink()
    assert client.decide(Call("read")).decision.goes_ahead
    client.close()


async def test_one_call_that_cannot_be_logged_does_not_fail_its_batch(store):
    client = client_for(store)
    await client.decide_async(Call("read"))
    calls = [Call("read"), Call("read", cost=2**70), Call("read")]
    results = await asyncio.gather(*map(client.decide_async, calls), return_exceptions=True)
    assert [isinstance(result, Unavailable) for result in results] == [False, True, False]


def test_nodes_recover_from_a_database_crash_under_load(postgres_server, postgres_url):
    store = open_store()
    gates = [client_for(open_store(), {**CAP, "cap_cost_cents": 10**6}) for _ in range(2)]
    answers, stop = [], threading.Event()

    def load(client):
        while not stop.wait(0.002):
            try:
                answers.append(client.decide(Call("think", cost=CENT, run_id="r")).event_id)
            except Unavailable:
                answers.append(None)

    with ThreadPoolExecutor(4) as threads:
        loading = [threads.submit(load, client) for client in gates * 2]
        try:
            wait_until(lambda: len(answers) > 30, 60)
            postgres_server.stop("immediate")
            try:
                with pytest.raises(Unavailable):
                    asyncio.run(gates[0].decide_async(Call("think")))
                wait_until(lambda: answers[-1] is None)
            finally:
                postgres_server.start()
            wait_until(lambda: all(answers[-20:]), 60)
        finally:
            stop.set()
    assert [thread.result() for thread in loading] == [None] * 4
    logged = {event.event_id for event in events(store)}
    assert None in answers and set(filter(None, answers)) <= logged
    assert f"spend would be {len(logged)} cents" in gates[1].decide(Call("think", run_id="r")).decision.reason
    assert verify_log(store, WORKSPACE).ok


def test_a_frozen_database_is_given_up_on(postgres_url, monkeypatch):
    store = open_store()
    client = client_for(store)
    monkeypatch.setattr(postgres, "_ANSWER_SECONDS", 2)
    frozen = []

    def freeze(backend):
        frozen.append(backend)
        os.kill(backend, signal.SIGSTOP)

    try:
        with pytest.raises(StoreError, match="gave no answer"), store.write(0.5) as tx:
            freeze(tx.value("SELECT pg_backend_pid()"))
        with store.read() as tx:
            idle = tx.value("SELECT pg_backend_pid()")
        freeze(idle)
        assert client.decide(Call("read")).decision.goes_ahead
    finally:
        for backend in frozen:
            os.kill(backend, signal.SIGCONT)
    assert len(events(store)) == 1


def test_a_store_is_ready_only_if_it_takes_events(store):
    store.ping()
    assert events(store) == [] and verify_log(store, WORKSPACE).ok
    run_sql(store, "ALTER TABLE events RENAME TO elsewhere")
    with pytest.raises(StoreError):
        store.ping()
    assert "the table `events` is gone" in verify_log(store, WORKSPACE).problem


def test_a_hook_loads_nothing_heavy():
    script = (
        "import sys; from callwall.enforcement.client.embedded import EmbeddedClient;"
        "from callwall.engine.call import Call;"
        "from callwall.engine.policy import Policy; from callwall.policy.model import Document;"
        "gate = EmbeddedClient(Policy(Document())); gate.decide(Call('read')); gate.close(); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "sqlite3" in loaded
    assert not {"asyncio", "cryptography", "psycopg", "logging", "urllib.request", "platformdirs"} & set(loaded)
