"""Laptops as users run them, and a fleet of them against a server that comes and goes.

FLEET_SIZE=200 runs the fleet at that size, and with the product's own pause between two reports.
"""

import asyncio
import json
import os
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp import Client, StdioServerParameters

from callwall.admin import devices
from callwall.enforcement.client.device import background, sync
from callwall.store.audit.shipping import next_upload
from callwall.store.audit.verify import verify_log
from tests.support.enforcing import events
from tests.support.entry_points import echo_command
from tests.support.hooked import CALLWALL, Hooked, read_reply
from tests.support.laptops import company_in
from tests.support.server import wait_until

SIZE = int(os.environ.get("FLEET_SIZE", 0))  # read at import, before the environment is cleaned
RULES = [
    {"label": "no pushes", "when": {"effects.commands": {"runs": ["git push"]}}, "verdict": "deny"},
    {"when": {"effects.commands": {"runs": ["make deploy"]}}, "verdict": "pending_approval", "reviewer": True},
    {"tool": "files.erase", "verdict": "deny"},
]


@pytest.fixture
def company(tmp_path):
    with company_in(tmp_path) as company:
        yield company


def test_a_developer_joins_and_works(company, tmp_path):
    company.policy(*RULES)
    server, laptop = company.server, Hooked(tmp_path, {"rules": [{"verdict": "allow"}]})
    assert "--allow-http" in laptop.cli("join", "http://callwall.example", "cwi_0", status=2)
    assert "callwall join" in laptop.cli("sync", status=2)
    assert "is in force" in laptop.cli("join", server.url, server.cli("device", "invite", "dev"), "--machine", "book")
    assert "the server's policy" in laptop.cli("hook", "install", "claude-code", "--user")
    assert "--policy" not in (laptop.home / ".claude" / "settings.json").read_text()

    def hook(command):
        payload = json.dumps(laptop.payload("claude-code", command)).encode()
        words = [*CALLWALL, "hook", "claude-code", "--home", laptop.state]  # as installed: through the resident process
        done = subprocess.run(words, input=payload, env=laptop.env, capture_output=True)
        return read_reply("claude-code", done.stdout)

    assert hook("ls").decision is None
    wait_until(lambda: events(company.store, kind="decision"))  # sent in the background
    assert "callwall's own directory" in hook(f"cat {laptop.state}/device.json").reason
    assert laptop.call("claude-code", "git push").decision == "deny"  # with a --policy that allows everything
    held = hook("make deploy")
    assert (held.decision, "for a reviewer" in held.reason) == ("deny", True)
    denial = hook("git push").reason.rpartition("callwall exception ")[2].strip("`.")
    server.cli("approvals", "approve", laptop.cli("exception", denial, "--reason", "a release").split()[0])
    assert [hook("git push").decision for _ in range(2)] == [None, "deny"]

    async def through_the_proxy():
        words = [*CALLWALL[1:], "mcp", "--name", "files", "--", *echo_command(uses)]
        async with Client(StdioServerParameters(command=CALLWALL[0], args=words, env=laptop.env)) as client:
            return [(await client.call_tool(use.name, {})).is_error for use in uses]

    uses = [SimpleNamespace(name=name, result=None, schema={"type": "object"}) for name in ("look", "erase")]
    assert asyncio.run(through_the_proxy()) == [False, True]
    laptop.cli("sync")
    last = events(company.store, kind="decision")[-1]
    assert (last.tool, last.verdict, last.person, last.machine) == ("files.erase", "deny", "dev", "book")
    assert all(word in server.cli("device", "list") for word in ("book", "claude-code", "main v1", "active"))
    server.cli("device", "revoke", "book")
    assert "revoked" in laptop.cli("sync", status=2)
    assert "revoked" in hook("ls").reason
    assert "revoked" in laptop.cli("doctor", "claude-code", status=1)


def test_a_fleet_loses_and_doubles_nothing_while_its_server_comes_and_goes(company, monkeypatch):
    threads, server, made, last_start = [], company.server, Counter(), threading.Event()

    def start_thread(store, token):
        threads.append(threading.Thread(target=background.keep_in_step, args=(store, token), daemon=True))
        threads[-1].start()

    def upload_in_turn(store, cursor):
        """One laptop sends nothing until the last start, so that no kill comes too late."""
        return next_upload(store, cursor) if store is not laptops[0].store or last_start.is_set() else None

    monkeypatch.setattr(background, "start", start_thread)
    if not SIZE:
        monkeypatch.setattr(background, "INTERVAL_SECONDS", 0.1)
    company.policy()
    laptops = [company.laptop(f"person {number}") for number in range(SIZE or 4)]
    monkeypatch.setattr(sync, "next_upload", upload_in_turn)

    def work(calls):
        for laptop in laptops:
            for _ in range(calls):
                outcome = laptop.decide("read", {"n": len(made)})
                assert outcome.decision.goes_ahead
                made[laptop.enrolment.device_id, outcome.event_id] += 1

    def shipped():
        with company.store.read() as tx:
            return tx.value("SELECT count(*) FROM events WHERE kind = 'decision'")

    def seconds_until(holds):
        started, waiting = time.monotonic(), list(laptops)
        while waiting := [laptop for laptop in waiting if not holds(laptop.kept.read()[0].terms)]:
            assert time.monotonic() - started < 60
            time.sleep(background.INTERVAL_SECONDS / 15)
        return time.monotonic() - started

    try:
        work(2)
        server.stop()
        for _ in range(3 if SIZE else 1):
            work(10 if SIZE else 250)
            before = shipped()
            server.start()
            while shipped() == before:
                time.sleep(0.001)
            server.process.kill()
            server.process.wait()
            assert shipped() < len(made)
        last_start.set()
        server.start()
        company.policy({"tool": "drop", "verdict": "deny"})
        rule_seconds = seconds_until(lambda terms: terms.policy_version == 2)
        wait_until(lambda: shipped() >= len(made), 120)
        arrived = Counter((each.key_id, each.device_event_id) for each in events(company.store, kind="decision"))
        assert arrived == made
        assert {laptop.verdict("drop") for laptop in laptops} == {"deny"}
        for laptop in laptops:
            devices.revoke_device(company.admin, laptop.enrolment.device_id)
        revocation_seconds = seconds_until(lambda terms: terms.fault)
        assert {laptop.verdict("read") for laptop in laptops} == {"deny"}
    finally:
        for laptop in laptops:
            Path(background.beat_file(laptop.store.home)).unlink(missing_ok=True)
        for thread in threads:
            thread.join()
    assert not any(device.gaps for device in devices.list_devices(company.admin))
    assert verify_log(company.store, "default").ok
    print(f"{len(made)} events; a rule took {rule_seconds:.0f} s, and the revocations {revocation_seconds:.0f} s")
