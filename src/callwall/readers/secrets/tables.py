"""Secrets whose name heads a column: in an SQL `INSERT`, or in CSV text. Each table is read once."""

import re
from collections.abc import Iterator

from callwall.readers.scanning import byte_pattern
from callwall.readers.secrets.assignments import Span
from callwall.readers.secrets.names import NAME_END, kind_of
from callwall.readers.secrets.values import JUDGED, is_opaque, is_secret

_VALUES = r"\)(?:\s|\\n)*(?i:values?)(?:\s|\\n)*\("
_INSERT = rf"""{NAME_END}[\\"`\]]*\s*(?:,[^()\x00]*)?{_VALUES}"""
_BESIDE = r'\\?"?(?:[,;\t]|\\t)\\?"?[\w-]'
_MORE_COLUMNS = rf'{_BESIDE}(?:[\w \\",;\t-]*[\w"])?'
_CSV = rf'(?:{_BESIDE}*{NAME_END}\\?"?|{NAME_END}{_MORE_COLUMNS})(?:\r?\n|(?:\\r)?\\n)'
TABLE_HINT = f"{_VALUES}|{_CSV}"  # the list of columns would multiply the states of every sieve that it is in
_LONGEST_HEADING = 4096
_SQL_TEXT = rb"""\\{0,3}'((?:[^'\\\x00]|''|\\[^'\x00]|\\'(?![,)]))*+)(?:\\*')?|"([^"\x00]*+)["]?"""
_SQL_TOKEN = re.compile(_SQL_TEXT + rb"|[(),;\x00]|(?i:values)")
_NEXT_ROW = re.compile(rb"\s*,\s*\(")
_CELL = rb'(?:"((?:[^"\n\x00]|"")*+)"|([^%b\r\n\x00]*+))(%b|\r?\n|)'


def table_spans(data: bytes, *, thorough: bool) -> Iterator[Span]:
    pattern, done = byte_pattern(f"{_INSERT}|{_CSV}"), 0
    while match := pattern.search(data, done):
        heading, done = data[max(done, match.end() - _LONGEST_HEADING) : match.end()], match.end()
        if sql := heading.endswith(b"("):
            heading = heading.rpartition(b")")[0].rpartition(b"(")[2]
        else:
            heading = heading.rstrip().rpartition(b"\n")[2].rpartition(b"\0")[2]
        comma = b"," if sql else max((b",", b";", b"\t"), key=heading.count)
        kinds = [kind_of(name.strip(b' \t\r\n\\"`[]')[-80:].decode("latin-1")) for name in heading.split(comma)]
        cells = _sql_cells(data, done, len(kinds)) if sql else _csv_cells(data, done, len(kinds), comma)
        for column, start, end in cells if sql or len(kinds) > 1 else ():
            done, kind, text = end, kinds[column], data[start:end][:JUDGED].decode("latin-1")
            # Lines with commas may be code, so a cell of CSV must look like a secret too.
            if kind and (sql or is_opaque(text)) and is_secret(kind, text, thorough=thorough, single_quoted=sql):
                yield start, end


def _sql_cells(data: bytes, at: int, columns: int) -> Iterator[tuple[int, int, int]]:
    """The column and the span of each quoted text. In `crypt('x', gen_salt('bf'))`, the second is empty."""
    column, depth, taken = 0, 1, False
    while column < columns and (token := _SQL_TOKEN.search(data, at)):
        at = token.end()
        if token.lastindex:
            start, end = token.span(token.lastindex)
            yield column, end if taken else start, end
            taken = True
        elif token[0] in b"()":
            depth += 1 if token[0] == b"(" else -1
            if not depth:
                if not (row := _NEXT_ROW.match(data, at)):
                    return
                at, column, depth, taken = row.end(), 0, 1, False
        elif token[0] != b",":
            return
        elif depth == 1:
            column, taken = column + 1, False


def _csv_cells(data: bytes, at: int, columns: int, comma: bytes) -> Iterator[tuple[int, int, int]]:
    """The column and the span of each cell, as long as the rows have that many."""
    pattern = re.compile(_CELL % (comma, comma))
    while True:
        row = []
        for column in range(columns):
            cell = pattern.match(data, at)
            if not cell or (cell[3] == comma) != (column < columns - 1):
                return
            row.append((column, *cell.span(2 if cell[1] is None else 1)))
            at = cell.end()
        yield from row
        if not cell or not cell[3]:
            return
