"""Events as JSON Lines, as CSV and as OCSF."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from callwall.readers.json_text import write_json
from callwall.store.audit.ocsf import as_ocsf
from callwall.store.log.events import Event

_LEADING = ("event_id", "at", "seq", "kind", "agent", "tool", "verdict", "reason")
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def json_lines(events: Iterable[Event]) -> Iterator[bytes]:
    for event in events:
        yield write_json(event.as_json()) + b"\n"


def ocsf_lines(events: Iterable[Event]) -> Iterator[bytes]:
    for event in events:
        yield write_json(as_ocsf(event)) + b"\n"


def csv_lines(events: Iterable[Event]) -> Iterator[bytes]:
    columns = list(dict.fromkeys([*_LEADING, *Event(0, "decision").as_json()]))
    line = io.StringIO()
    writer = csv.writer(line)

    def encoded(cells: Iterable[Any]) -> bytes:
        line.seek(0)
        line.truncate()
        writer.writerow(cells)
        return line.getvalue().encode(errors="backslashreplace")

    yield encoded(columns)
    for event in events:
        fields = event.as_json()
        yield encoded(_cell(fields[column]) for column in columns)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r")) else value
    return "" if value is None or value == () else write_json(value).decode()


class Format(NamedTuple):
    lines: Callable[[Iterable[Event]], Iterator[bytes]]
    media_type: str
    suffix: str


FORMATS = {
    "jsonl": Format(json_lines, "application/x-ndjson", ".jsonl"),
    "csv": Format(csv_lines, "text/csv", ".csv"),
    "ocsf": Format(ocsf_lines, "application/x-ndjson", ".ocsf.jsonl"),
}
