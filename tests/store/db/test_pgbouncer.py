import subprocess
from contextlib import closing

from callwall.engine.call import Call
from callwall.store import open_store
from callwall.store.audit.verify import verify_log
from tests.support.enforcing import WORKSPACE, client_for
from tests.support.needs import program
from tests.support.postgres import SECRET
from tests.support.server import free_port


def test_postgres_behind_pgbouncer_in_transaction_mode(postgres_server, monkeypatch):
    port = free_port()
    schema, settings = postgres_server.new_url().rpartition("%3D")[2], postgres_server.directory / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\nshared = host=127.0.0.1 port={postgres_server.port} dbname=postgres user=callwall"
        f" connect_query='SET search_path = {schema}'\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\nlog_connections = 0\n"
    )
    command = [program("pgbouncer", "/usr/sbin"), settings]
    with subprocess.Popen(command, user=postgres_server.account, stderr=subprocess.PIPE, env={}) as pooler:
        try:
            assert any(b"process up" in line for line in pooler.stderr)
            monkeypatch.setenv("CALLWALL_DATABASE_URL", f"postgresql://callwall@127.0.0.1:{port}/shared")
            monkeypatch.setenv("CALLWALL_SECRET", SECRET)
            with closing(open_store()) as one, closing(open_store()) as other:
                nodes = [client_for(one), client_for(other)]
                assert all(node.decide(Call("read")).decision.goes_ahead for node in nodes * 20)
                assert verify_log(one, WORKSPACE).events == 40
        finally:
            pooler.kill()


def test_a_direct_connection_to_postgres_keeps_prepared_statements(postgres_url):
    with closing(open_store()) as store:
        gate = client_for(store)
        for _ in range(10):
            gate.decide(Call("read"))
        with store.read() as tx:
            assert tx.value("SELECT count(*) FROM pg_prepared_statements")
