"""A query's facts, and the globs that name its tables."""

from collections.abc import Iterable

from msgspec import Struct

from callwall.readers.wildcards import wildcard_match

DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "bigquery", "snowflake")
KINDS = ("read", "insert", "update", "delete", "ddl", "other")

_ALIASES = {"postgresql": "postgres", "t-sql": "tsql", "mssql": "tsql", "sqlserver": "tsql", "mariadb": "mysql"}
_DEFAULT_SCHEMAS = ("public", "dbo", "main")

# Catalog, schema and name, as far as they are written, in lower case.
Table = tuple[str, ...]


class Query(Struct, frozen=True):
    kinds: frozenset[str]
    tables: frozenset[Table]
    # The words of each statement whose tables cannot be listed, such as a procedure call.
    opaque_words: frozenset[str] = frozenset()
    functions: frozenset[str] = frozenset()  # without their schemas, in lower case
    # Names after a dot, since PostgreSQL reads `(x).f` as `f(x)`. With `*`, a name that is spelled in escapes.
    possible_functions: frozenset[str] = frozenset()


def dialect_named(name: str) -> str:
    dialect = _ALIASES.get(name.lower(), name.lower())
    if dialect not in DIALECTS:
        raise ValueError(f"`{name}` is not a SQL dialect: choose from {', '.join(DIALECTS)}")
    return dialect


class TableGlobs:
    """Globs are matched part by part from the right, so `orders` covers `shop.orders`."""

    __slots__ = ("_globs",)

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = []
        for glob in globs:
            parts = [part.strip('"`[] ') for part in glob.lower().split(".")]
            if not all(parts):
                raise ValueError(f"`{glob}` is not a table: write `name` or `schema.name`")
            self._globs.append([part.split("*") for part in reversed(parts)])

    def facts(self, query: Query, *, strict: bool) -> list[bool | None]:
        facts = [self._fact(table, strict) for table in sorted(query.tables)]
        if query.opaque_words:
            named = strict or any(self._fact((word,), strict) is not False for word in query.opaque_words)
            facts.append(None if named else False)
        return facts

    def _fact(self, table: Table, strict: bool) -> bool | None:
        fact: bool | None = False
        for glob in self._globs:
            if all(wildcard_match(pattern, part) for pattern, part in zip(glob, reversed(table), strict=False)):
                if all(not any(pattern) for pattern in glob[len(table) :]):
                    return True
                # The table is written without the schema that the glob names, and may or may not be in it.
                if strict or len(table) > 1 or any(glob[0]) or _is_searched(glob[1], table[0]):
                    fact = None
        # BigQuery's `events_*` reads every table with that prefix.
        return None if fact is False and "*" in table[-1] else fact


class FunctionGlobs:
    __slots__ = ("_globs",)

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = []
        for glob in globs:
            if not glob.replace("*", "a").replace("$", "a").isidentifier():
                raise ValueError(f"`{glob}` is not a function: write its bare name, with no schema or parentheses")
            self._globs.append(glob.lower().split("*"))

    def facts(self, query: Query, *, strict: bool) -> list[bool | None]:
        facts: list[bool | None] = [self._has(name) for name in sorted(query.functions)]
        possible = query.possible_functions | query.opaque_words
        unknown = "*" in possible or (bool(query.opaque_words) if strict else any(map(self._has, possible)))
        return [*facts, None] if unknown else facts

    def _has(self, name: str) -> bool:
        return any(wildcard_match(glob, name) for glob in self._globs)


def _is_searched(schema: list[str], name: str) -> bool:
    """Whether a bare name is looked up in that schema by default. Else `billing.*` would doubt every query."""
    defaults = ("pg_catalog", *_DEFAULT_SCHEMAS) if name.startswith("pg_") else _DEFAULT_SCHEMAS
    return any(wildcard_match(schema, default) for default in defaults)
