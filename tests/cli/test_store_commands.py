"""callwall approvals, audit and store."""

import csv
import io
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from callwall.cli.group import callwall
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.keys import AgentKeys
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.store import open_store
from tests.support.enforcing import (
    CAP,
    CENT,
    HOLD_REFUNDS,
    add_key,
    add_target,
    client_for,
    events,
    run_sql,
    save_policy,
)

REFUND = Call("refund", {"amount": 600, "note": "\x1b[2J\u202e" + "long " * 200})


def run(*words, status=0):
    result = CliRunner().invoke(callwall, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_a_reviewer_lists_reads_and_decides(store):
    gate = client_for(store, HOLD_REFUNDS)
    assert "No call is waiting" in run("approvals", "list")
    hold_id = gate.decide(REFUND).approval_id
    (listed,) = json.loads(run("approvals", "list", "--json"))
    assert (listed["id"], listed["tool"], listed["arguments"]) == (hold_id, "refund", REFUND.arguments)
    assert f"callwall approvals show {hold_id}" in run("approvals", "list")
    shown = run("approvals", "show", hold_id)
    assert shown.count("long") == 200 and "\x1b" not in shown and "\u202e" not in shown
    run("approvals", "approve", hold_id)
    assert "already approved" in run("approvals", "reject", hold_id, status=1)
    assert "there is no hold `apr_x`" in run("approvals", "approve", "apr_x", status=2)
    assert gate.decide(REFUND).decision.verdict == "allow"
    run("approvals", "reject", gate.decide(REFUND).approval_id, "--note", "once is enough")
    assert gate.decide(REFUND).decision.reason.endswith("once is enough")


def test_verify_tells_a_sound_log_from_a_broken_one(store, tmp_path):
    gate = client_for(store)
    outcomes = [gate.decide(Call("read")) for _ in range(3)]
    assert "under no checkpoint yet" in run("audit", "verify")
    (tmp_path / "kept").write_text(run("audit", "checkpoint"))
    gate.decide(Call("read"))
    assert "newer than the last checkpoint: 1" in run("audit", "verify", "--checkpoint", tmp_path / "kept")
    (tmp_path / "kept").write_text((tmp_path / "kept").read_text().replace('Z"', '+00:00"'))
    run("audit", "verify", "--checkpoint", tmp_path / "kept")
    (tmp_path / "kept").write_text("\n{}\n")
    assert "line 2" in run("audit", "verify", "--checkpoint", tmp_path / "kept", status=2)
    run_sql(store, "UPDATE events SET tool = 'other' WHERE seq >= 2")
    assert outcomes[1].event_id in run("audit", "verify", status=1)
    assert json.loads(run("audit", "verify", "--json", status=1))["workspaces"][0]["seq"] == 2


def test_there_is_nothing_to_verify_without_a_store():
    assert "there is no store" in run("audit", "verify", status=2)
    assert "Nothing has been logged" in run("audit", "export")
    assert not os.path.exists(os.environ["CALLWALL_HOME"])


def test_export_filters_and_keeps_formulas_as_text(store):
    gate = client_for(store)
    gate.decide(Call("=SUM(A1)", {"text": 'a,"b"\n'}, run_id="r", cost=CENT // 2))
    gate.decide(Call("read"))
    (event,) = map(json.loads, run("audit", "export", "--run", "r", "--since", "2020-01-01").splitlines())
    assert (event["tool"], event["arguments"], event["cost_cents"]) == ("=SUM(A1)", {"text": 'a,"b"\n'}, 0.5)
    rows = list(csv.DictReader(io.StringIO(run("audit", "export", "--format", "csv"))))
    assert [row["tool"] for row in rows] == ["'=SUM(A1)", "read"]
    assert json.loads(rows[0]["arguments"]) == event["arguments"]
    assert "not a date" in run("audit", "export", "--since", "yesterday", status=2)


def test_erase_prune_and_rotate_leave_a_log_that_verifies():
    store = open_store()
    outcomes = [client_for(store).decide(Call("read", {"name": f"Person {run}"}, run_id=run)) for run in "abc"]
    for careless in ([], ["--run", ""], ["evt_x_1"]):
        run("audit", "erase", *careless, status=2)
    assert "of 1 event" in run("audit", "erase", "--run", "a") and run("audit", "erase", outcomes[1].event_id)
    assert [event.arguments for event in events(store, kind="decision")] == ["", "", '{"name":"Person c"}']
    for name in ("callwall.db", "callwall.db-wal"):
        with open(f"{store.home}/{name}", "rb") as file:
            assert b"Person a" not in file.read()
    run("audit", "rotate")
    assert "erased: 2" in run("audit", "verify")
    assert "Pruned 0 events" in run("audit", "prune", "--keep-days", 1)
    assert "Pruned 6 events" in run("audit", "prune", "--keep-days", 0)
    assert "sealed anchor: 6" in run("audit", "verify")


def furnish(store):
    """Returns a key that has an approved refund and 70 cents of spend."""
    save_policy(store, CAP, HOLD_REFUNDS)
    add_target(store, "slack", "http://127.0.0.1:9/", topics=["anomaly"])
    key = add_key(store)
    gate = AgentKeys(DecisionService(store)).authenticate(key)
    gate.decide(Call("think", cost=70 * CENT, run_id="r"))
    run("approvals", "approve", gate.decide(REFUND).approval_id)
    run("user", "add", "ada", "--role", "admin")
    run("audit", "checkpoint")
    return key


def contents(store):
    with store.read() as tx:
        tables = [table for table in tx.tables() if table != "migrations"]
        return {table: sorted(map(repr, tx.all(f"SELECT * FROM {table}"))) for table in tables}


def assert_carries_on(key, expected, refund="allow"):
    store = open_store()
    assert expected.items() <= contents(store).items()
    gate = AgentKeys(DecisionService(store)).authenticate(key)
    assert gate.decide(REFUND).decision.verdict == refund
    assert gate.decide(Call("think", cost=31 * CENT, run_id="r")).decision.verdict == "deny"
    assert f"newer than the last checkpoint: {2 if refund == 'allow' else 3}" in run("audit", "verify")


def test_a_store_moves_to_postgres_whole(postgres_server, monkeypatch):
    old = open_store()
    key, url = furnish(old), postgres_server.new_url()
    run("store", "move", "postgresql://callwall@127.0.0.1:9/closed", status=2)
    assert "The log verifies there" in run("store", "move", url)
    with pytest.raises(Unavailable, match="has moved to PostgreSQL"):
        AgentKeys(DecisionService(old)).authenticate(key).decide(REFUND)
    assert "already been moved" in run("store", "move", postgres_server.new_url(), status=2)
    monkeypatch.setenv("CALLWALL_DATABASE_URL", url)
    monkeypatch.setenv("CALLWALL_SECRET", ",".join(old.keyring.texts()))
    assert_carries_on(key, contents(old))


def test_a_move_never_overwrites_a_store(postgres_url, monkeypatch):
    client_for(open_store()).decide(Call("read"))
    monkeypatch.delenv("CALLWALL_DATABASE_URL")
    gate = client_for(open_store())
    assert "already holds a store" in run("store", "move", postgres_url, status=2)
    assert gate.decide(Call("read")).decision.goes_ahead


def test_a_backup_is_a_home_of_its_own(store, tmp_path, monkeypatch):
    key = furnish(store)
    run("store", "backup", tmp_path / "copy")
    assert "is not empty" in run("store", "backup", tmp_path / "copy", status=2)
    monkeypatch.delenv("CALLWALL_DATABASE_URL", raising=False)
    monkeypatch.setenv("CALLWALL_HOME", str(tmp_path / "copy"))
    assert "up to date" in run("store", "migrate")
    # The approval may have been used since the backup was made.
    assert_carries_on(
        key, {name: rows for name, rows in contents(store).items() if name != "holds"}, "pending_approval"
    )


def test_the_check_of_a_backup_reads_the_backup(store, tmp_path, monkeypatch):
    furnish(store)
    copy = tmp_path / "copy"
    run("store", "backup", copy)

    def verify(status):
        with monkeypatch.context() as patch:
            patch.setenv("CALLWALL_HOME", str(copy))
            return [run("audit", "verify", status=status), run("audit", "verify", "--backup", copy, status=status)]

    assert f"store: {store.database.location}" in run("audit", "verify")
    assert all(f"store: {copy}/callwall.db" in told for told in verify(0))
    with closing(sqlite3.connect(copy / "callwall.db")) as altered, altered:
        altered.execute("UPDATE events SET tool = 'other' WHERE seq = 2")
    assert all("event 2 was changed" in told for told in verify(1))
    (copy / "callwall.db").write_text("garbage")
    assert all("not a database" in told for told in verify(2))
    shutil.rmtree(copy)
    assert all(str(copy) in told for told in verify(2))


def test_a_backup_of_a_corrupt_store_blames_the_store_and_leaves_nothing(tmp_path):
    with closing(open_store()) as store:
        gate = client_for(store)
        for _ in range(20):
            gate.decide(Call("write", {"text": "word " * 1500}))
    with open(store.database.location, "r+b") as file:
        file.seek(-40_000, os.SEEK_END)
        file.write(b"\xff" * 40_000)
    told = run("store", "backup", tmp_path / "copy", status=2)
    assert f"{store.database.location} cannot be read" in told and "malformed" in told
    assert not os.listdir(tmp_path / "copy")


@pytest.mark.parametrize(("how", "lose"), [("deleted", os.unlink), ("emptied", lambda path: os.truncate(path, 0))])
def test_a_lost_store_is_replaced_only_when_asked(how, lose):
    store = open_store()
    key = furnish(store)
    running = AgentKeys(DecisionService(store)).authenticate(key)
    running.decide(Call("read"))
    lose(store.database.location)
    with pytest.raises(Unavailable, match=f"has been {how}"):
        running.decide(Call("read"))
    assert f"has been {how}: restore a backup" in run("store", "migrate", status=2)
    assert how == "emptied" or not os.path.exists(store.database.location)
    run("store", "migrate", "--afresh")
    assert "intact, 0 events" in run("audit", "verify")
    with pytest.raises(Unavailable, match="replaced"):
        running.decide(Call("read"))


def test_an_emptied_postgres_is_replaced_only_when_asked(postgres_url):
    store = open_store()
    running = AgentKeys(DecisionService(store)).authenticate(furnish(store))
    with store.write() as tx:
        tx.run(f"DROP TABLE {', '.join(tx.tables())}")
    with pytest.raises(Unavailable, match="has been emptied"):
        running.decide(Call("read"))
    assert "has been emptied: restore a backup" in run("store", "migrate", status=2)
    run("store", "migrate", "--afresh")
    assert "intact, 0 events" in run("audit", "verify")
