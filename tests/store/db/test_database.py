import os
import stat
import subprocess
import sys
import threading

import pytest

from callwall.errors import UserError
from callwall.store import open_store
from callwall.store.db.database import AlreadyExists, Busy, StoreError, UnstorableText, storable
from callwall.store.settings import console_url, read_settings, record_server
from tests.support.enforcing import WORKSPACE, change_settings, count, events, run_sql


def test_an_exception_rolls_back(store):
    with pytest.raises(KeyError), store.write() as tx:
        tx.insert("leases", name="a", until=1)
        raise KeyError
    assert count(store, "leases") == 0


def test_both_databases_give_the_same_types(store):
    with store.write() as tx:
        tx.insert_rows("leases", ("name", "until"), [(f"100% {n}?", n) for n in range(200)] + [("flag", True)])
    with store.read() as tx:
        total = tx.value("SELECT sum(until) FROM leases WHERE name LIKE '100%'")
        assert (total, type(total)) == (19_900, int)
        assert tx.all("SELECT * FROM leases WHERE name = ?", ("flag",)) == [("flag", 1)]
        assert sum(map(len, tx.pages("SELECT * FROM leases WHERE until > ?", (99,)))) == 100


def test_a_repeated_name_and_unstorable_text_are_named(store):
    run_sql(store, "INSERT INTO leases VALUES (?, 1)", storable("a\0\ud800"))
    with pytest.raises(AlreadyExists, match="already exists"):
        run_sql(store, "INSERT INTO leases VALUES (?, 1)", "a\\x00\\ud800")
    with pytest.raises(UnstorableText):
        run_sql(store, "INSERT INTO leases VALUES (?, 1)", "\ud800")


def test_a_change_is_logged_and_moves_the_epoch(store):
    details = {"password": "hunter2"}
    with store.change(WORKSPACE, "ada", "thing.add", details):
        details["id"] = "known only now"
    with pytest.raises(KeyError), store.change(WORKSPACE, "ada", "thing.fail", {}):
        raise KeyError
    (event,) = events(store)
    assert (event.kind, event.author, event.action) == ("change", "ada", "thing.add")
    assert event.details == {"password": "[REDACTED]", "id": "known only now"}
    assert store.epoch(WORKSPACE) == 1


def test_a_writer_gives_up_when_its_timeout_ends(store):
    other, locked, release = open_store(), threading.Event(), threading.Event()

    def keep():
        with other.change(WORKSPACE, "a", "slow", {}):
            locked.set()
            release.wait(60)

    keeper = threading.Thread(target=keep)
    keeper.start()
    locked.wait(60)
    try:
        with pytest.raises(Busy), store.write(0.05) as tx:
            store.chain(tx, WORKSPACE)
        assert store.epoch(WORKSPACE) == 0  # reads go on
    finally:
        release.set()
        keeper.join()


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_processes_that_start_together_migrate_once(database, request):
    if database == "postgres":
        request.getfixturevalue("postgres_url")
    script = "from callwall.store import open_store; input(); print(open_store().current.id)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    starters = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    for starter in starters:
        print(file=starter.stdin, flush=True)
    secrets = {starter.communicate(timeout=120)[0].strip() for starter in starters}
    store = open_store()
    assert secrets == {store.current.id}
    assert (count(store, "workspaces"), count(store, "secrets")) == (1, 1)


def test_a_child_that_inherits_a_transaction_cannot_use_the_store():
    """It would believe that it held its parent's locks, and its writes could be lost."""
    script = """
import os
from callwall.store import open_store
store = open_store()
with store.read():
    if not os.fork():
        open_store()
    os.wait()
store.ping()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "was in use when this process forked" in done.stderr


def test_sqlite_syncs_through_the_drive_s_cache():
    with open_store().write() as tx:
        assert (tx.value("PRAGMA synchronous"), tx.value("PRAGMA fullfsync")) == (2, 1)


def test_the_home_is_private():
    os.makedirs(os.environ["CALLWALL_HOME"], mode=0o755)
    store = open_store()
    modes = {entry.name: stat.S_IMODE(entry.stat().st_mode) for entry in os.scandir(store.home)}
    assert {"callwall.db", "secret"} <= modes.keys() and set(modes.values()) == {0o600}
    assert stat.S_IMODE(os.stat(store.home).st_mode) == 0o700


def test_only_a_server_or_the_command_migrates_a_shared_store(store):
    run_sql(store, "DELETE FROM migrations WHERE name LIKE '0005%'")
    run_sql(store, "DROP TABLE noticed_anomalies")
    if store.database.embedded:
        assert count(open_store(migrate=False), "noticed_anomalies") == 0
    else:
        with pytest.raises(StoreError, match="run `callwall store migrate`"):
            open_store(migrate=False)


def test_a_store_from_a_newer_version_is_refused(store):
    run_sql(store, "INSERT INTO migrations VALUES ('9999_future', 0)")
    with pytest.raises(StoreError, match="newer callwall"):
        open_store()


def test_a_lost_secret_is_not_replaced():
    path = open_store().keyring.path
    os.unlink(path)
    with pytest.raises(StoreError, match="needs the secret with id"):
        open_store()
    assert not os.path.exists(path)


def test_a_secret_saved_by_an_editor_reads_the_same():
    store = open_store()
    (text,) = store.keyring.texts()
    with open(store.keyring.path, "w", encoding="utf-8-sig", newline="") as file:
        file.write(f"\r\n {text} \r\n\r\n")
    assert open_store().current.id == store.current.id


def test_a_node_with_another_secret_does_not_start(postgres_url, monkeypatch):
    open_store()
    monkeypatch.setenv("CALLWALL_SECRET", "another-secret-0123456789abcdef")
    with pytest.raises(StoreError, match="which CALLWALL_SECRET does not hold"):
        open_store()
    monkeypatch.setenv("CALLWALL_SECRET", "short")
    with pytest.raises(StoreError, match="shorter than 16"):
        open_store()
    monkeypatch.delenv("CALLWALL_SECRET")
    with pytest.raises(StoreError, match="needs CALLWALL_SECRET"):
        open_store()


@pytest.mark.parametrize("url", ["mysql://u:hunter2@127.0.0.1/x", "postgresql://u:hunter2@[/x", "hunter2"])
def test_a_bad_url_is_not_repeated(url, monkeypatch):
    monkeypatch.setenv("CALLWALL_DATABASE_URL", url)
    with pytest.raises(StoreError, match="must look like") as refusal:
        open_store()
    assert "hunter2" not in str(refusal.value)


def test_encryption_is_bound_to_its_purpose():
    store = open_store()
    token = store.encrypt("a credential", "notice")
    assert store.decrypt(token, "notice") == b"a credential"
    assert token != store.encrypt("a credential", "notice")
    with pytest.raises(StoreError, match="altered"):
        store.decrypt(token, "callback")


def test_settings_are_checked(store):
    record_server(store, "http://127.0.0.1:9/")
    with store.read() as tx:
        assert console_url(tx, WORKSPACE) == "http://127.0.0.1:9"
    change_settings(store, hold_seconds=60, public_url="https://wall.example")
    for bad in ({"hold_seconds": 0}, {"hold_seconds": "9"}, {"public_url": "javascript:x"}, {"colour": 1}):
        with pytest.raises(UserError, match=next(iter(bad))):
            change_settings(store, **bad)
    with store.read() as tx:
        assert (read_settings(tx, WORKSPACE).hold_seconds, console_url(tx, WORKSPACE)) == (60, "https://wall.example")


def test_a_journal_that_was_extended_ahead_is_recovered_whole(tmp_path):
    script = (
        "import os\nfrom callwall.store import open_store\nstore = open_store()\n"
        "for n in range(100):\n"
        "    with store.write() as tx: tx.insert('leases', name=str(n), until=n)\n"
        "os._exit(0)"
    )
    env = {"CALLWALL_HOME": str(tmp_path / "killed")}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert (tmp_path / "killed" / "callwall.db-wal").read_bytes().endswith(bytes(1024 * 1024))
    script = "from callwall.store import open_store as o; print(o().database.one('SELECT sum(until) FROM leases')[0])"
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"4950\n"
