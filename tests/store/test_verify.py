import hashlib
import hmac
import os

import pytest

from callwall.engine.call import Call
from callwall.errors import UserError
from callwall.jobs.periodic import make_checkpoint
from callwall.store import open_store
from callwall.store.audit.checkpoints import checkpoint_file, kept_checkpoints
from callwall.store.audit.retention import erase_arguments, prune_log
from callwall.store.audit.rotation import rotate_secret
from callwall.store.audit.verify import check_event, logged_workspaces, verify_log
from callwall.store.db.database import StoreError
from callwall.store.log.chain import STORED_COLUMNS
from tests.support.enforcing import WORKSPACE, Clock, add_target, client_for, events, everything_stored, run_sql
from tests.support.postgres import SECRET

COPIED = ", ".join("{}" if column == "seq" else column for column in STORED_COLUMNS)
COPY = f"INSERT INTO events ({', '.join(STORED_COLUMNS)}) SELECT {COPIED} FROM events WHERE seq = 3"


def fill(store, size=10):
    clock = Clock()
    gate = client_for(store, {"tool": "drop", "verdict": "deny"}, clock=clock)
    for number in range(1, size + 1):
        clock.advance(1)
        gate.decide(Call("drop" if number == 5 else "read", {"row": f"r{number}"}, context={"user": "u"}))
    return events(store)


def cut_after(store, event):
    run_sql(store, "DELETE FROM events WHERE seq > ?", event.seq)
    run_sql(store, "UPDATE workspaces SET seq = ?, seal = ?", event.seq, event.seal)


def test_a_seal_is_a_plain_hmac(store):
    first, second = fill(store, 2)
    with store.read() as tx:
        body = tx.value("SELECT body FROM events WHERE seq = 2")
    key = hmac.digest(store.keyring.texts()[0].encode(), b"callwall seal", "sha256")
    message = "\n".join(["1", store.current.id, WORKSPACE, "2", first.seal, body])
    assert second.seal == hmac.new(key, message.encode(), hashlib.sha256).hexdigest()


TAMPERING = {
    "verdict": (["UPDATE events SET verdict = 'allow' WHERE seq = 5"], 5, "`verdict` differs"),
    "verdict and sealed text": (
        ["UPDATE events SET verdict = 'allow', body = replace(body, 'deny', 'allow') WHERE seq = 5"],
        5,
        "seal does not match",
    ),
    "unreadable text": (["UPDATE events SET body = 'x' WHERE seq = 2"], 2, "cannot be read"),
    "arguments": (["UPDATE events SET arguments = '{}' WHERE seq = 4"], 4, "arguments or context differ"),
    "context": (["UPDATE events SET context = '' WHERE seq = 4"], 4, "arguments or context differ"),
    "blanked": (["UPDATE events SET arguments = '', context = '' WHERE seq = 4"], 4, "no erasure is logged"),
    "removed": (["DELETE FROM events WHERE seq = 5"], 5, "removed"),
    "first removed": (["DELETE FROM events WHERE seq = 1"], 1, "removed"),
    "removed and renumbered": (
        ["DELETE FROM events WHERE seq = 9", "UPDATE events SET seq = 9 WHERE seq = 10"],
        9,
        "written as event 10",
    ),
    "start removed under a false anchor": (
        [
            "UPDATE workspaces SET anchor_seq = 3, anchor_seal = (SELECT seal FROM events WHERE seq = 3)",
            "DELETE FROM events WHERE seq <= 3",
        ],
        1,
        "no sealed anchor",
    ),
    "added at the end": ([COPY.format(11), "UPDATE workspaces SET seq = 11"], 11, "moved or added"),
    "added at the start": ([COPY.format(0)], 1, "added"),
    "swapped": (
        [f"UPDATE events SET seq = {new} WHERE seq = {old}" for old, new in ((6, 99), (7, 6), (99, 7))],
        6,
        "moved or added",
    ),
    "tail": (["DELETE FROM events WHERE seq > 8"], 9, "tail was cut"),
    "everything": (["DELETE FROM events"], 1, "tail was cut"),
}


def test_each_kind_of_tampering_is_found_at_its_first_event(store):
    written = fill(store)
    run_sql(store, "CREATE TABLE sound AS SELECT * FROM events")
    for name, (statements, seq, problem) in TAMPERING.items():
        assert verify_log(store, WORKSPACE).ok
        for statement in statements:
            run_sql(store, statement)
        result = verify_log(store, WORKSPACE)
        assert (result.ok, result.seq) == (False, seq) and problem in result.problem, (name, result)
        if problem in ("removed", "no sealed anchor", "tail was cut"):
            assert result.event_id == written[seq - 1].event_id, name
        run_sql(store, "DELETE FROM events")
        run_sql(store, "INSERT INTO events SELECT * FROM sound")
        run_sql(store, "UPDATE workspaces SET seq = 10, anchor_seq = 0, anchor_seal = ''")


def test_no_column_can_change_unseen(store):
    _, event, _ = fill(store, 3)
    with store.read() as tx:
        row = dict(zip(tx.columns("events"), tx.one("SELECT * FROM events WHERE seq = 2"), strict=True))
    for column, value in row.items():
        where = "body = ?", row["body"]
        if column == "body":
            where = "seal = ?", row["seal"]
        run_sql(
            store,
            f"UPDATE events SET {column} = ? WHERE {where[0]}",
            value + (7 if isinstance(value, int) else " "),
            where[1],
        )
        assert verify_log(store, WORKSPACE).seq == 2, column
        assert check_event(store, WORKSPACE, event.event_id), column
        run_sql(store, f"UPDATE events SET {column} = ? WHERE {where[0]}", value, where[1])
    assert check_event(store, WORKSPACE, event.event_id) is None


def test_damaged_bytes_are_a_finding():
    store = open_store()
    fill(store, 3)
    run_sql(store, "UPDATE events SET reason = CAST(x'ff' AS TEXT) WHERE seq = 2")
    assert verify_log(store, WORKSPACE).seq == 2


def test_a_checkpoint_shows_a_cut_tail_even_after_the_log_goes_on(store):
    written = fill(store)
    make_checkpoint(store, WORKSPACE)
    fill(store, 2)
    assert verify_log(store, WORKSPACE).unchecked == 2
    cut_after(store, written[6])
    assert "the log ends at event 7, but a checkpoint shows 10" in verify_log(store, WORKSPACE).problem
    fill(store, 6)
    make_checkpoint(store, WORKSPACE)
    make_checkpoint(store, WORKSPACE)
    assert "cut and continued" in verify_log(store, WORKSPACE).problem
    assert [checkpoint.seq for checkpoint in kept_checkpoints(store, WORKSPACE)] == [10, 13]


def test_a_checkpoint_kept_elsewhere_outlives_the_local_file(store):
    written = fill(store)
    elsewhere = make_checkpoint(store, WORKSPACE)
    cut_after(store, written[6])
    path = checkpoint_file(store, WORKSPACE)
    with open(path) as file:
        forged = file.read().replace('"seq":10', '"seq":7').replace(written[9].seal, written[6].seal)
    with open(path, "w") as file:
        file.write(forged)
    assert "was altered" in verify_log(store, WORKSPACE).problem
    os.unlink(path)
    assert verify_log(store, WORKSPACE).checkpoint is None
    assert not verify_log(store, WORKSPACE, [elsewhere]).ok


def test_a_removed_workspace_is_missed(store):
    other = store.add_workspace("other", "ada")
    make_checkpoint(store, other)
    run_sql(store, "DELETE FROM events")
    run_sql(store, "DELETE FROM workspaces WHERE id = ?", other)
    assert [verify_log(store, name).ok for name in logged_workspaces(store)] == [True, False]


def test_pruning_leaves_an_anchor(store, monkeypatch):
    monkeypatch.setattr("callwall.store.audit.retention._PRUNE_BYTES", 2000)
    written = fill(store)
    make_checkpoint(store, WORKSPACE)
    assert prune_log(store, WORKSPACE, written[5].at, "ada") == 5
    result = verify_log(store, WORKSPACE)
    assert (result.ok, result.pruned, events(store)[0].seq) == (True, 5, 6)
    assert check_event(store, WORKSPACE, written[5].event_id) is None
    assert prune_log(store, WORKSPACE, 2**62, "ada") == 8
    assert verify_log(store, WORKSPACE).ok
    run_sql(store, "DELETE FROM events WHERE seq = 14")
    assert verify_log(store, WORKSPACE).seq == 14


def test_pruning_does_not_hide_tampering(store):
    fill(store)
    run_sql(store, "UPDATE events SET verdict = 'allow' WHERE seq = 5")
    with pytest.raises(StoreError, match="not pruned, since event 5 was changed"):
        prune_log(store, WORKSPACE, 2**62, "ada")
    assert len(events(store)) == 10


def test_erased_arguments_leave_the_chain_whole(store):
    fill(store)
    assert erase_arguments(store, WORKSPACE, events(store, tool="drop"), "ada") == 1
    result = verify_log(store, WORKSPACE)
    assert (result.ok, result.erased) == (True, 1)
    assert "r5" not in everything_stored(store) and "r6" in everything_stored(store)
    assert events(store, tool="drop")[0].as_json()["erased"]


def test_rotation_keeps_the_log_credentials_and_other_processes_working(store, monkeypatch):
    running = client_for(store)
    running.decide(Call("read"))
    add_target(store, "slack", "http://127.0.0.1:9/hook")
    old, session_key = store.current.id, store.derive("sessions")
    if store.keyring.from_environment:
        with pytest.raises(UserError, match="end of CALLWALL_SECRET"):
            rotate_secret(store, "ada")
        monkeypatch.setenv("CALLWALL_SECRET", f"{SECRET}, a-newer-secret-0123456789")
        running = client_for(open_store())
    new = rotate_secret(open_store(), "ada")
    running.decide(Call("read"))
    store = open_store()
    with store.read() as tx:
        assert tx.all("SELECT secret_id FROM events ORDER BY seq") == [(old,), (old,), (new,), (new,)]
        token = tx.value("SELECT url_encrypted FROM notice_targets")
    assert token.startswith(new) and store.decrypt(token, "notice") == b"http://127.0.0.1:9/hook"
    assert verify_log(store, WORKSPACE).ok and store.derive("sessions") == session_key
    run_sql(store, "UPDATE workspaces SET secret_id = ?", old)
    running.decide(Call("read"))
    assert "secret that was not in use" in verify_log(store, WORKSPACE).problem
