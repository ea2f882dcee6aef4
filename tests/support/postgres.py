"""A real PostgreSQL on loopback, and a `store` fixture that runs a test on both databases."""

import os
import secrets
import shutil
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psycopg
import pytest

from callwall.store import open_store
from tests.support.needs import program
from tests.support.server import free_port

SECRET = "a-secret-for-tests-0123456789abcdef"


class PostgresServer:
    def __init__(self):
        self.programs = Path(program("initdb", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True))).parent
        self.directory = Path(tempfile.mkdtemp(prefix="callwall-postgres-"))
        self.account = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.account:
            shutil.chown(self.directory, self.account)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=callwall", "--encoding=UTF8", "--locale=C")
        self.port = free_port()

    def _run(self, name, *words, check=True):
        command = [self.programs / name, "-D", self.directory / "data", *words]
        subprocess.run(command, user=self.account, cwd=self.directory, check=check, capture_output=True, timeout=120)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "--wait", "-l", self.directory / "log", "-o", options)

    def stop(self, mode="fast"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "-m", mode, check=False)

    def url(self, database="postgres"):
        return f"postgresql://callwall@127.0.0.1:{self.port}/{database}"

    def new_url(self):
        """An empty place for a store. A schema is much quicker to make than a database."""
        schema = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"


@pytest.fixture(scope="session")
def postgres_server():
    server = PostgresServer()
    try:
        server.start()
        yield server
    finally:
        server.stop("immediate")
        shutil.rmtree(server.directory)


@pytest.fixture
def postgres_url(postgres_server, monkeypatch):
    """Points this test, and the processes that it starts, at an empty PostgreSQL store."""
    url = postgres_server.new_url()
    monkeypatch.setenv("CALLWALL_DATABASE_URL", url)
    monkeypatch.setenv("CALLWALL_SECRET", SECRET)
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres_url")
    opened = open_store()
    yield opened
    opened.close()
