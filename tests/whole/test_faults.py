"""Two nodes on one PostgreSQL, under bounded load, while things break."""

import errno
import random
import shutil
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests

from tests.support.postgres import SECRET, PostgresServer
from tests.support.server import serve, wait_until

HOLDS = 40
MOST_CALLS_A_CLIENT = 20_000
POLICY = {
    "rules": [
        {"tool": "refund", "verdict": "pending_approval"},
        {"tool": "search", "verdict": "cap_cost", "cap_cost_cents": 100},
    ]
}


class Load:
    """Clients that mix plain calls, races for a budget and repeats of approved calls, over both nodes."""

    def __init__(self, nodes, key):
        self.nodes, self.key = nodes, key
        self.answers, self.phase = [], 0
        self.stopping = threading.Event()

    def client(self, seed):
        rng = random.Random(seed)
        for _ in range(MOST_CALLS_A_CLIENT):
            if self.stopping.wait(0.002):
                return
            call = rng.choice(
                [
                    {"tool": "note", "arguments": {"text": rng.randbytes(400).hex()}},
                    {"tool": "search", "cost_cents": 30, "run_id": f"run{len(self.answers) // 40}"},
                    {"tool": "refund", "arguments": {"order": min(self.phase * 10 + rng.randrange(10), HOLDS - 1)}},
                ]
            )
            with suppress(requests.RequestException):
                response = rng.choice(self.nodes).evaluate(self.key, **call)
                self.answers.append((call, response.status_code, response.json()))

    def wait_for_progress(self):
        start = len(self.answers)
        wait_until(lambda: sum(status == 200 for _, status, _ in self.answers[start:]) >= 60, 90)

    def wait_for_recovery(self):
        for node in self.nodes:
            wait_until(lambda node=node: node.request("GET", "/readyz").ok and node.evaluate(self.key, "t").ok, 90)
        self.wait_for_progress()


@contextmanager
def cluster(database, directory):
    env = {"CALLWALL_DATABASE_URL": database.url(), "CALLWALL_SECRET": SECRET}
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        # Started together, so that both find an empty database.
        nodes = list(pool.map(lambda name: stack.enter_context(serve(directory / name, POLICY, env=env)), "ab"))
        load, token = Load(nodes, nodes[0].key()), nodes[0].token("reviewer")
        for order in range(HOLDS):
            hold = nodes[0].evaluate(load.key, "refund", {"order": order}).json()["approval_id"]
            assert nodes[1].request("POST", f"/api/workspace/firewall/approvals/{hold}/approve", key=token).ok
        clients = [pool.submit(load.client, seed) for seed in range(6)]
        try:
            load.wait_for_progress()
            yield load
        finally:
            load.stopping.set()
        for client in clients:
            client.result()
        check_promises(load)


def check_promises(load):
    assert {status for _, status, _ in load.answers} <= {200, 202, 403, 503}
    logged = {event["event_id"]: event for event in load.nodes[0].events()}
    for _, status, answer in load.answers:
        assert status == 503 or logged[answer["event_id"]]["verdict"] == answer["verdict"]
    # By the log, which also has the calls whose answers were lost.
    ran = [event for event in logged.values() if event["kind"] == "decision" and event["verdict"] == "allow"]
    assert set(Counter(event["arguments"]["order"] for event in ran if event["tool"] == "refund").values()) == {1}
    assert max(Counter(event["run_id"] for event in ran if event["tool"] == "search").values()) == 3
    for node in load.nodes:
        node.cli("audit", "verify")


@pytest.fixture
def database():
    server = PostgresServer()
    try:
        yield server
    finally:
        server.stop("immediate")
        shutil.rmtree(server.directory)


def test_killed_nodes_and_a_crashed_database_lose_nothing(database, tmp_path):
    database.start()
    with cluster(database, tmp_path) as load:
        for node in load.nodes:
            load.phase += 1
            node.process.kill()
            node.process.wait()
            load.wait_for_progress()
            node.start()
        load.phase += 1
        database.stop("immediate")
        for node in load.nodes:
            assert [node.evaluate(load.key, "t").status_code for _ in range(3)] == [503] * 3
            assert [node.request("GET", path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
        database.start()
        load.wait_for_recovery()


@pytest.fixture
def small_disk(database):
    """Moves the database onto a file system of its own, which a test may fill."""
    disk = database.directory / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this account cannot mount a tmpfs")
    try:
        subprocess.run(["mv", database.directory / "data", disk], check=True)
        (database.directory / "data").symlink_to(disk / "data")
        yield disk
    finally:
        database.stop("immediate")
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_calls_until_there_is_room(database, small_disk, tmp_path):
    database.start()
    with cluster(database, tmp_path) as load:
        load.phase += 1
        with pytest.raises(OSError) as full:
            (small_disk / "filler").write_bytes(bytes(150 * 2**20))
        assert full.value.errno == errno.ENOSPC
        wait_until(lambda: sum(status == 503 for _, status, _ in load.answers) >= 30, 90)
        (small_disk / "filler").unlink()
        # PostgreSQL may have shut itself down; its operator restarts it, but nobody restarts the nodes.
        database.stop("immediate")
        database.start()
        load.wait_for_recovery()
