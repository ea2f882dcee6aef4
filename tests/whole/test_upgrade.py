"""A home that version 0.1.0 wrote opens whole. Only what a user has is used: the command line, HTTP and `Firewall`."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

from tests.support.server import CALLWALL, serve
from tests.whole.old_home import STORED, WAYS, Callers

FACTS = json.loads((STORED / "facts.json").read_text())
MANAGE = "/api/workspace/firewall"
# Holds and history expire, so every process starts its clock just after the home was written.
CLOCK = """
import time
real = time.time_ns
time.time_ns = lambda: real() + {shift} * 10**9
time.time = lambda: time.time_ns() / 10**9
"""


@contextmanager
def upgraded(directory):
    home = shutil.copytree(STORED / "home", directory / "home")
    with closing(sqlite3.connect(home / "callwall.db")) as database:
        database.executescript((STORED / "callwall.sql").read_text(encoding="utf-8"))
    (directory / "sitecustomize.py").write_text(CLOCK.format(shift=FACTS["written_at"] + 60 - int(time.time())))
    with serve(home, env={"PYTHONPATH": str(directory)}) as server:  # a server migrates the store when it starts
        yield server


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    with upgraded(tmp_path_factory.mktemp("untouched")) as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with upgraded(tmp_path_factory.mktemp("used")) as server:
        yield server


@pytest.fixture
def callers(server):
    return Callers(server, FACTS["keys"]["support"], STORED)


def state_of(server, hold):
    return server.request("GET", f"{MANAGE}/approvals/{hold}", key=FACTS["tokens"]["rex"]).json()["state"]


def test_the_log_is_whole_and_verifies_against_its_checkpoint(untouched):
    untouched.cli("audit", "verify", "--checkpoint", STORED / "home/checkpoints/default.jsonl")
    events = untouched.events()[: FACTS["events"]]
    assert events[-1]["seal"] == FACTS["last_seal"]
    assert {event["kind"] for event in events} == {"decision", "hold", "change", "spend"}


def test_a_replay_changes_no_call_that_the_same_policy_judged(untouched):
    report = json.loads(untouched.cli("replay", STORED / "policy.yaml", "--json"))
    assert (report["calls"], report["unjudged"]) == (30, 0)
    # Those two calls were judged by the other policy.
    assert [(change["tools"], change["calls"]) for change in report["changes"]] == [(["write_file"], 2)]
    report = json.loads(untouched.cli("replay", STORED / "paths.yaml", "--agent", "paths-script", "--json"))
    assert (report["calls"], report["changes"], report["unjudged"]) == (2, [], 0)


@pytest.mark.parametrize("way", WAYS)
def test_an_approved_hold_runs_once(server, callers, way):
    assert [callers.held_call(way, "approved") for _ in range(2)] == ["ran", "held"]
    assert state_of(server, FACTS["holds"]["approved"][way]) == "used"


@pytest.mark.parametrize("way", WAYS)
def test_a_pending_hold_waits_for_its_approval_and_then_runs_once(server, callers, way):
    hold = FACTS["holds"]["pending"][way]
    assert callers.held_call(way, "pending") == "held"
    assert server.request("POST", f"{MANAGE}/approvals/{hold}/approve", {}, FACTS["tokens"]["rex"]).ok
    assert [callers.held_call(way, "pending") for _ in range(2)] == ["ran", "held"]
    assert state_of(server, hold) == "used"


def test_a_rejected_hold_still_denies_and_a_used_one_stays_used(callers):
    assert (callers.held_call("api", "rejected"), callers.held_call("api", "used")) == ("denied", "held")


@pytest.mark.parametrize("way", ["api", "library", "hook"])
def test_a_run_s_total_goes_on_from_300_of_500(callers, way):
    call = getattr(callers, way)
    assert [call("refund", {"amount": amount}) for amount in (201, 200, 1)] == ["denied", "ran", "denied"]


def test_a_customer_s_total_goes_on_from_300_of_500(callers):
    assert [callers.api("credit", {"amount": amount}, run_id="new") for amount in (201, 200)] == ["denied", "ran"]


@pytest.mark.parametrize("way", ["api", "library"])
def test_a_cap_goes_on_from_60_of_100(callers, way):
    call = getattr(callers, way)
    assert [call("summarise", {}, cost_cents=cents) for cents in (41, 40)] == ["denied", "ran"]


def test_keys_and_tokens_keep_their_rights(server):
    keys, tokens = FACTS["keys"], FACTS["tokens"]
    statuses = {name: server.evaluate(key, "drop_table").status_code for name, key in keys.items()}
    assert statuses == {"support": 403, "unnamed": 403, "revoked": 401}
    statuses = {name: server.request("GET", f"{MANAGE}/keys", key=token).status_code for name, token in tokens.items()}
    assert statuses == {"ada": 200, "rex": 403}


def test_new_events_continue_the_chain(server, callers):
    assert (callers.api("lookup", {}), callers.library("lookup", {}), callers.hook("lookup", {})) == ("ran",) * 3
    server.cli("audit", "verify")
    assert len(server.events()) >= FACTS["events"] + 3


@pytest.mark.parametrize("name", ["baseline", "browser", "coding", "data", "devops", "rag", "support"])
def test_an_old_template_passes_its_own_tests(name):
    done = subprocess.run([*CALLWALL, "test", STORED / "templates" / f"{name}.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
