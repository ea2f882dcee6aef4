"""PostgreSQL through psycopg: a small pool that replaces dead connections by itself."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from threading import BoundedSemaphore
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict

from callwall.errors import UserError
from callwall.store.db.database import (
    LOCK_TIMEOUT_SECONDS,
    ROWS_PER_PAGE,
    AlreadyExists,
    Busy,
    Database,
    Parameters,
    Row,
    StoreError,
    Transaction,
    UnstorableText,
)

_MAX_CONNECTIONS = 8
_ANSWER_SECONDS = 5.0  # for a statement, beyond the time that it may wait for a lock
_SCHEMA_LOCK = 0x63616C6C77616C6C
# Without these, a database that vanishes from the network would be waited on for many minutes.
_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "application_name": "callwall",
    "client_encoding": "UTF8",
}
# A node that freezes while it holds a workspace's head row must not stop the others for good.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds};"
    " SET LOCAL idle_in_transaction_session_timeout = 20000;"
    " SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class _Connection(psycopg.Connection[Any]):
    """The kernel of a frozen server still answers keepalives, so only a deadline of our own can tell."""

    seconds = _ANSWER_SECONDS

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        deadline = time.monotonic() + self.seconds
        try:
            return super().wait(gen, *arguments, **options | {"timeout": self.seconds})
        except psycopg.OperationalError:
            if time.monotonic() < deadline:
                raise
            self.close()
            raise psycopg.OperationalError(f"it gave no answer in {self.seconds:g} seconds") from None


class _FlagDumper(Dumper):
    oid = psycopg.postgres.types["int4"].oid

    def dump(self, obj: bool) -> bytes:
        return b"1" if obj else b"0"


class _SumLoader(Loader):
    """A sum of integers is an integer, as in SQLite."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


@lru_cache(maxsize=512)
def _translated(sql: str) -> str:
    first, *rest = sql.replace(" WITHOUT ROWID", "").split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))


class _PostgresTransaction(Transaction):
    for_update = " FOR UPDATE"
    join_text = "string_agg"

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Parameters = ()) -> Any:
        try:
            return self.connection.execute(_translated(sql).encode(), parameters or None)
        except psycopg.errors.UniqueViolation as error:
            raise AlreadyExists(f"that already exists ({error.diag.constraint_name})") from None
        except UnicodeEncodeError:
            raise UnstorableText from None
        except psycopg.DataError as error:
            if "NUL" in str(error):
                raise UnstorableText from None
            raise UserError(f"a value does not fit its column ({error.sqlstate})") from None

    def pages(self, sql: str, parameters: Parameters = ()) -> Iterator[list[Row]]:
        name = f"pages_{os.urandom(4).hex()}"
        self.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", parameters)
        while rows := self.connection.execute(f"FETCH {ROWS_PER_PAGE} FROM {name}".encode(), prepare=False).fetchall():
            yield rows

    def tables(self) -> list[str]:
        rows = self.all("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1")
        return [name for (name,) in rows]

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", (_SCHEMA_LOCK,))


class Postgres(Database):
    embedded = False

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        try:
            if scheme.partition("+")[0] not in ("postgres", "postgresql"):
                raise psycopg.ProgrammingError
            self._options: dict[str, Any] = _CONNECTION_DEFAULTS | conninfo_to_dict(f"postgresql://{rest}")
        except psycopg.ProgrammingError:
            # The driver's own message would repeat the URL, password and all.
            raise StoreError("the database URL must look like postgresql://USER:PASSWORD@HOST:5432/NAME") from None
        host, port, name = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}:{port or 5432}/{name}"
        self._start_pool()

    def _start_pool(self) -> None:
        self._pid = os.getpid()
        self._idle: list[_Connection] = []
        self._places = BoundedSemaphore(_MAX_CONNECTIONS)

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", LOCK_TIMEOUT_SECONDS)

    def write(self, timeout: float = LOCK_TIMEOUT_SECONDS, sync: bool = True) -> AbstractContextManager[Transaction]:
        return self._transaction(_BEGIN_WRITE.format(milliseconds=max(1, int(timeout * 1000))), timeout)

    @contextmanager
    def _transaction(self, begin: str, timeout: float) -> Iterator[Transaction]:
        if self._pid != os.getpid():
            self._start_pool()  # psycopg leaves a parent's connections alone when they are collected
        if not self._places.acquire(timeout=timeout):
            raise Busy(f"the store {self.location} is busy: every connection is in use")
        connection = None
        try:
            connection = self._begin(begin)
            connection.seconds = timeout + _ANSWER_SECONDS
            try:
                yield _PostgresTransaction(connection)
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
                    raise StoreError(f"the store {self.location} gave up the transaction after an error")
                connection.commit()
            except BaseException:
                if not connection.closed:
                    connection.rollback()
                raise
        except psycopg.Error as error:
            kind = Busy if isinstance(error, psycopg.errors.LockNotAvailable) else StoreError
            cause = str(error).partition("\n")[0]
            if isinstance(error, psycopg.errors.UndefinedTable):
                cause = f"it has been emptied, or has lost a table ({cause})"
            raise kind(f"the store {self.location} failed: {cause}") from error
        finally:
            if connection and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.append(connection)
            elif connection:
                connection.close()
            self._places.release()

    def _begin(self, begin: str) -> _Connection:
        """Nothing has been done yet, so a connection that died while idle costs the caller nothing."""
        try:
            connection = self._idle.pop()
            connection.seconds = _ANSWER_SECONDS
            connection.execute(begin.encode(), prepare=False)
        except (IndexError, psycopg.OperationalError):
            self.close()
            connection = _Connection.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **self._options)
            # A pooler such as PgBouncer shows a made-up process id. It gives each transaction any of its connections,
            # where a prepared statement is missing, or its name is taken.
            if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
                connection.prepare_threshold = None
            connection.adapters.register_dumper(bool, _FlagDumper)
            connection.adapters.register_loader("numeric", _SumLoader)
            connection.execute(begin.encode(), prepare=False)
        return connection

    def sync(self) -> None:
        """Every write here is synced."""

    def scrub(self) -> None:
        """Old versions of rows are left to the server's own vacuum."""

    def shrink(self) -> None:
        """So is the room that they took."""

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if self._pid == os.getpid():
            for connection in idle:
                connection.close()
