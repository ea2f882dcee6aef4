import ast
import re
from datetime import datetime
from pathlib import Path

import pytest
from msgspec import Struct

import callwall
from callwall.store import open_store
from callwall.store.tables import NOT_NULL, SUSPENSIONS, above

SOURCE = Path(callwall.__file__).parent
# These judge the SQL in agents' calls, so they hold some as data.
READERS_OF_SQL = ("readers/sql/", "readers/secrets/", "analysis/lint/", "demo/")
STATEMENT = re.compile(r"\b(SELECT .* FROM|INSERT INTO|UPDATE \S+ SET|DELETE FROM|ON CONFLICT)\b|= \?", re.DOTALL)
RAW = {"execute", "pages", "run", "all", "one", "value", "records", "insert", "insert_rows", "tables", "columns"}


def sql_in(source, *, text_too=True):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            on_transaction = re.search(r"(\b|_)(tx|transaction)$", ast.unparse(node.value))
            if node.attr == "narrowed" or (node.attr in RAW and on_transaction):
                yield node.lineno
        elif text_too and isinstance(node, ast.Constant) and STATEMENT.search(str(node.value)):
            yield node.lineno


def test_sql_is_written_only_in_the_store():
    names = {path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")}
    found = [
        f"{name}:{line}"
        for name in sorted(names)
        if not name.startswith("store/")
        for line in sql_in((SOURCE / name).read_text("utf-8"), text_too=not name.startswith(READERS_OF_SQL))
    ]
    assert found == []


@pytest.mark.parametrize("source", ["chain.tx.run(sql)", "q = 'SELECT a FROM b'", "f('AND id = ?')", "r.narrowed(x)"])
def test_the_search_for_sql_finds_it(source):
    assert list(sql_in(source)) == [1]


def test_the_gateway_reads_and_writes_by_column():
    class Suspension(Struct):
        agent: str
        created_at: datetime
        comment: str = "no column"

    with open_store().write() as tx:
        for agent, at in [("b", 1), ("a", 2), ("b", 3)]:
            SUSPENSIONS.upsert(tx, {"workspace": "w", "agent": agent}, author="x", created_at=at)
        found = SUSPENSIONS.where(tx, workspace="w", reason=NOT_NULL).find(Suspension)
        assert [(each.agent, each.created_at.microsecond) for each in found] == [("a", 2), ("b", 3)]
        assert SUSPENSIONS.where(tx, created_at=above(2)).update(reason="r") == 1
        assert SUSPENSIONS.where(tx, reason="r").scalar("agent") == "b"
        assert not SUSPENSIONS.where(tx, agent=None).exists()
        with pytest.raises(ValueError, match="not the name of a column"):
            SUSPENSIONS.where(tx, **{"1 = 1 OR agent": "a"})
        assert (SUSPENSIONS.where(tx, agent="a").delete(), SUSPENSIONS.where(tx).total()) == (1, 1)
