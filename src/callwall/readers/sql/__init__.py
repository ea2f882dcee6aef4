"""What a SQL text would do, to which tables and with which functions. sqlglot is imported on the first query."""

from callwall.readers.activity import Doubt
from callwall.readers.sql.query import DIALECTS, KINDS, FunctionGlobs, Query, TableGlobs, dialect_named

__all__ = ["DIALECTS", "KINDS", "FunctionGlobs", "Query", "TableGlobs", "dialect_named", "query_or_doubt", "read_sql"]


def query_or_doubt(text: str, dialect: str | None = None) -> Query | Doubt:
    """The union of what each dialect makes of the text, or why that cannot be known."""
    from callwall.readers.sql.dialects import read_in_dialects

    return read_in_dialects(text, DIALECTS if dialect is None else (dialect_named(dialect),))


def read_sql(text: str, dialect: str | None = None) -> Query | None:
    query = query_or_doubt(text, dialect)
    return query if isinstance(query, Query) else None
