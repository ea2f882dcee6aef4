"""One small transaction API over SQLite and PostgreSQL: plain SQL that both take, with `?` for parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain
from typing import Any

from callwall.errors import UserError

LOCK_TIMEOUT_SECONDS = 5.0
BULK_LOCK_TIMEOUT_SECONDS = 600.0  # for work that no call waits for, and whose statements grow with the store
ROWS_PER_PAGE = 512
_ROWS_PER_STATEMENT = 64

Row = tuple[Any, ...]
Parameters = Sequence[Any]


class StoreError(UserError):
    """The store cannot be reached, read or written."""


class Busy(StoreError):
    """Another writer kept the store for longer than the caller would wait. Nothing was done."""


class Full(StoreError):
    """The disk has no room for this transaction. Nothing was done."""


class AlreadyExists(UserError):
    """A row with that name or id is already there."""


class UnstorableText(UserError):
    def __init__(self) -> None:
        super().__init__("text with a NUL character or half of a surrogate pair cannot be stored")


def storable(text: str) -> str:
    """The text with escapes for what a database column cannot hold."""
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    return text.replace("\0", "\\x00")


def placeholders(count: int) -> str:
    return ",".join("?" * count)


@lru_cache(maxsize=512)
def _insert_statement(table: str, columns: tuple[str, ...], rows: int, ending: str) -> str:
    names, values = '","'.join(columns), f"({placeholders(len(columns))})"
    return f'INSERT INTO {table} ("{names}") VALUES {",".join([values] * rows)} {ending}'


class Transaction(ABC):
    for_update: str  # ends a SELECT that must lock its rows
    join_text: str  # the aggregate that joins text with a separator

    @abstractmethod
    def execute(self, sql: str, parameters: Parameters = ()) -> Any:
        """The driver's cursor."""

    @abstractmethod
    def pages(self, sql: str, parameters: Parameters = ()) -> Iterator[list[Row]]:
        """A result too large to hold at once."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Keeps out every other transaction that asks the same, until this one ends."""

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Returns the number of rows changed."""
        changed: int = self.execute(sql, parameters).rowcount
        return changed

    def all(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        rows: list[Row] = self.execute(sql, parameters).fetchall()
        return rows

    def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        rows = self.all(sql, parameters)
        return rows[0] if rows else None

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = self.all(sql, parameters)
        return rows[0][0] if rows else None

    def columns(self, table: str) -> list[str]:
        return [column[0] for column in self.execute(f"SELECT * FROM {table} LIMIT 0").description]

    def insert(self, table: str, /, **columns: Any) -> None:
        self.insert_rows(table, tuple(columns), [tuple(columns.values())])

    def insert_rows(self, table: str, columns: Sequence[str], rows: Sequence[Parameters], ending: str = "") -> None:
        """Many rows to a statement: each statement costs a round trip, or a turn at the interpreter's lock."""
        start = 0
        while left := len(rows) - start:
            # Powers of two, so that a connection has few of these large statements to keep prepared.
            some = rows[start : start + min(_ROWS_PER_STATEMENT, 1 << left.bit_length() - 1)]
            start += len(some)
            sql = _insert_statement(table, tuple(columns), len(some), ending)
            self.execute(sql, some[0] if len(some) == 1 else list(chain.from_iterable(some)))


class Database(ABC):
    """Safe across threads and fork. A transaction commits when its block ends, and rolls back on an exception."""

    embedded: bool  # whether a read is too quick to be worth a thread
    location: str  # fit to show: no password

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view."""

    def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        """A read of one row, in a view of its own."""
        with self.read() as tx:
            return tx.one(sql, parameters)

    @abstractmethod
    def write(self, timeout: float = LOCK_TIMEOUT_SECONDS, sync: bool = True) -> AbstractContextManager[Transaction]:
        """Durable once the block has ended. `timeout` is how long to wait for other writers.

        Without `sync`, it may be lost if this machine loses power before the next write that has it.
        """

    @abstractmethod
    def sync(self) -> None:
        """Makes durable what any process has written without `sync`."""

    @abstractmethod
    def scrub(self) -> None:
        """Drops leftover copies of what has been erased."""

    @abstractmethod
    def shrink(self) -> None:
        """Gives the room of what has been deleted back to the disk, where that needs no room itself."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of idle connections. The database can still be used."""
