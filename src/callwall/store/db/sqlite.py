"""SQLite in WAL mode, synced at each commit.

Writers also take a file lock: older SQLite versions can lose a write when processes write and checkpoint at once.
"""

import os
import sqlite3
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock, get_ident
from typing import Any, cast

from callwall.store.db.database import (
    LOCK_TIMEOUT_SECONDS,
    ROWS_PER_PAGE,
    AlreadyExists,
    Busy,
    Database,
    Full,
    Parameters,
    Row,
    StoreError,
    Transaction,
    UnstorableText,
)
from callwall.store.home import open_private

if sys.platform != "win32":
    import fcntl

_IDLE_READERS = 4
_JOURNAL_BYTES = 1024 * (4096 + 24)  # SQLite starts it over after 1,000 pages
_JOURNAL_STEP, _WRITES_PER_STEP = 512 * 1024, 16
_LOCKED = "another writer has kept it locked"


class _SqliteTransaction(Transaction):
    for_update = ""
    join_text = "group_concat"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def execute(self, sql: str, parameters: Parameters = ()) -> Any:
        try:
            return self.connection.execute(sql, parameters)
        except sqlite3.IntegrityError as error:
            if "UNIQUE" in str(error):
                raise AlreadyExists(f"that already exists ({error})") from None
            raise
        except UnicodeEncodeError:
            raise UnstorableText from None

    def pages(self, sql: str, parameters: Parameters = ()) -> Iterator[list[Row]]:
        cursor = self.execute(sql, parameters)
        # An audit must get as far as the row whose bytes were damaged.
        self.connection.text_factory = lambda data: data.decode(errors="replace")
        try:
            while rows := cursor.fetchmany(ROWS_PER_PAGE):
                yield rows
        finally:
            self.connection.text_factory = str
            cursor.close()

    def tables(self) -> list[str]:
        rows = self.all("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 1")
        return [name for (name,) in rows]

    def lock_schema(self) -> None:
        """A write transaction already excludes all others."""


class Sqlite(Database):
    embedded = True
    _syncs = True  # how the writer is set
    _writes = 0

    def __init__(self, path: str) -> None:
        self.location = path
        self._turn = Lock()
        self._writing_thread = 0
        self._lock_file: int | None = None
        self._writer: _SqliteTransaction | None = None
        self._identity = 0
        self._had_pages = False
        self._readers: list[_SqliteTransaction] = []
        self._entrance = Lock()
        self._reading_threads: list[int] = []
        with _one_fork:
            _databases.add(self)

    def _connect(self, timeout: float) -> _SqliteTransaction:
        if self.location in _inherited:
            raise StoreError(f"the store {self.location} was in use when this process forked, so it cannot use it")
        # Only `create` makes the file: an empty one must not stand in for a store that was removed.
        escaped = self.location.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
        connection = sqlite3.connect(
            f"file:{escaped}?mode=rw", timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        return _SqliteTransaction(connection)

    def create(self) -> None:
        # Closing any descriptor of an existing database would drop this process's SQLite locks on it.
        with suppress(FileExistsError):
            os.close(open_private(self.location, os.O_CREAT | os.O_EXCL | os.O_WRONLY))

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._entrance:
            self._reading_threads.append(thread := get_ident())
        reader = None
        try:
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = self._connect(LOCK_TIMEOUT_SECONDS)
            reader.execute("BEGIN")
            try:
                yield reader
            finally:
                reader.connection.rollback()
                if len(self._readers) < _IDLE_READERS:
                    self._readers.append(reader)
                    reader = None
        except sqlite3.Error as error:
            raise StoreError(f"the store {self.location} cannot be read: {self._loss() or error}") from error
        finally:
            if reader:
                reader.connection.close()
            self._reading_threads.remove(thread)

    def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        # After each commit, any other connection has to read its pages again.
        if self._turn.acquire(blocking=False):
            try:
                if self._writer:
                    return self._writer.one(sql, parameters)
            except sqlite3.Error:
                pass  # a reader waits for a lock, and names the cause of an error
            finally:
                self._turn.release()
        return super().one(sql, parameters)

    @contextmanager
    def write(self, timeout: float = LOCK_TIMEOUT_SECONDS, sync: bool = True) -> Iterator[Transaction]:
        deadline = time.monotonic() + timeout
        if self._writing_thread == get_ident():
            raise RuntimeError("a write transaction is already open in this thread")
        if not self._turn.acquire(timeout=timeout):
            raise Busy(self._unwritable(_LOCKED))
        try:
            self._writing_thread = get_ident()
            writer = self._begin(deadline, sync)
            try:
                self._writes += 1
                if not self._writes % _WRITES_PER_STEP:
                    self._extend_journal()
                yield writer
                writer.connection.commit()
            except BaseException:
                writer.connection.rollback()
                raise
        except sqlite3.Error as error:
            self._drop_connections()
            kind = Full if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL else StoreError
            raise kind(self._unwritable(self._loss() or error)) from error
        finally:
            self._unlock_file()
            self._writing_thread = 0
            self._turn.release()

    def _begin(self, deadline: float, sync: bool) -> _SqliteTransaction:
        """Polls, since neither a file lock nor SQLite's can be awaited with a deadline that differs by caller."""
        pause = 0.00005
        while True:
            try:
                self._lock_file_now()
                writer = self._current_writer()
                if sync != self._syncs:
                    writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                    self._syncs = sync
                writer.execute("BEGIN IMMEDIATE")
                return writer
            except BlockingIOError:
                pass
            except OSError as error:
                raise StoreError(self._unwritable(self._loss() or error.strerror)) from error
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() + pause > deadline:
                raise Busy(self._unwritable(_LOCKED))
            time.sleep(pause)
            pause = min(pause * 1.5, 0.001)

    def _extend_journal(self) -> None:
        """With zeros, which SQLite takes for its end. A sync takes twice as long if the file has grown since the last.

        Only inside a write transaction, which keeps every other writer from that end.
        """
        with suppress(OSError):
            if (missing := _JOURNAL_BYTES - os.path.getsize(self.location + "-wal")) > 0:
                with open(self.location + "-wal", "r+b", buffering=0) as journal:
                    journal.seek(0, os.SEEK_END)
                    journal.write(bytes(min(missing, _JOURNAL_STEP)))

    def _current_writer(self) -> _SqliteTransaction:
        # SQLite would go on writing to a file that has been removed, replaced or made read-only.
        status = os.stat(self.location)
        if self._had_pages and not status.st_size:
            raise StoreError(self._unwritable(self._loss()))
        if not status.st_mode & 0o200:
            raise StoreError(self._unwritable("it is read-only"))
        if self._writer is None or status.st_ino != self._identity:
            self._drop_connections()
            writer = self._connect(0)
            self._writer, self._identity = writer, 0
            if not status.st_size:
                writer.all("PRAGMA auto_vacuum = INCREMENTAL")  # for `shrink`; only a new file takes it
            writer.all("PRAGMA journal_mode = WAL")
            writer.all(f"PRAGMA journal_size_limit = {64 * 1024 * 1024}")
            writer.execute("PRAGMA synchronous = FULL")
            self._syncs = True
            writer.all("PRAGMA fullfsync = ON")  # on macOS, a plain sync leaves the data in the drive's cache
            writer.all("PRAGMA secure_delete = ON")  # so that what is erased does not linger in free pages
            self._identity, self._had_pages = status.st_ino, True
        return self._writer

    def _lock_file_now(self) -> None:
        if sys.platform != "win32":
            if self._lock_file is None:
                self._lock_file = open_private(self.location + ".lock", os.O_CREAT | os.O_RDWR)
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock_file(self) -> None:
        if sys.platform != "win32" and self._lock_file is not None:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _drop_connections(self) -> None:
        with suppress(IndexError):
            while True:
                self._readers.pop().connection.close()
        writer, self._writer = self._writer, None
        if writer:
            writer.connection.close()

    def _loss(self) -> str | None:
        """SQLite's own words for these name no cause."""
        if not os.path.exists(self.location):
            return "the file has been deleted"
        return "the file has been emptied" if self._had_pages and not os.path.getsize(self.location) else None

    def _unwritable(self, cause: object) -> str:
        return f"the store {self.location} cannot be written: {cause}"

    def sync(self) -> None:
        # SQLite holds no lock on this file, so closing it here drops none.
        with suppress(FileNotFoundError), open(self.location + "-wal", "r+b") as journal:
            os.fsync(journal.fileno())

    def scrub(self) -> None:
        with self.write() as writer:
            writer.run("ROLLBACK")
            deadline = time.monotonic() + 1
            while writer.value("PRAGMA wal_checkpoint(TRUNCATE)") and time.monotonic() < deadline:
                time.sleep(0.01)  # a reader is still on the old pages

    def shrink(self) -> None:
        left = True
        with suppress(Full):  # the free pages are used again all the same
            while left:
                with self.write() as writer:
                    free = writer.value("PRAGMA freelist_count")
                    cast(_SqliteTransaction, writer).connection.executescript("PRAGMA incremental_vacuum(64)")
                    left = 0 < writer.value("PRAGMA freelist_count") < free
                    writer.all("PRAGMA wal_checkpoint(PASSIVE)")
        self.scrub()

    @property
    def in_use(self) -> bool:
        return bool(self._writer or self._readers or self._reading_threads)

    def pause(self) -> bool:
        """Lets other threads finish, keeps them out until `resume`, and closes every connection."""
        if get_ident() in (self._writing_thread, *self._reading_threads):
            return False
        self._turn.acquire()
        self._entrance.acquire()
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while self._reading_threads and time.monotonic() < deadline:
            time.sleep(0.001)
        self._disconnect()
        return True

    def resume(self) -> None:
        self._entrance.release()
        self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._disconnect()

    def _disconnect(self) -> None:
        # The last connection to close makes a checkpoint. If the file lock is taken, this one is not the last.
        if self._writer:
            with suppress(OSError):
                self._lock_file_now()
        self._drop_connections()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None

    def __del__(self) -> None:
        # Any thread may collect it. Were that thread inside SQLite during a fork, the child would hang there.
        _collected.append(self)
        if _one_fork.acquire(blocking=False):
            try:
                _close_collected()
            finally:
                _one_fork.release()


# A connection must not cross a fork: the child would believe that it holds its parent's locks.
_databases: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_paused: list[Sqlite] = []
_collected: list[Sqlite] = []  # to be closed once no fork is under way
_one_fork = Lock()
_inherited: set[str] = set()  # the files to which one has crossed all the same


def _close_collected() -> None:
    while _collected:
        _collected.pop().close()


def _before_fork() -> None:
    _one_fork.acquire()
    _close_collected()
    for database in list(_databases):
        if database.pause():
            _paused.append(database)


def _after_fork() -> None:
    while _paused:
        _paused.pop().resume()
    _close_collected()
    _one_fork.release()


def _after_fork_in_child() -> None:
    _inherited.update(database.location for database in _databases if database.in_use)
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
