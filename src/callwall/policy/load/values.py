"""Globs, paths, patterns, addresses and times, each checked by the reader that will use it.

Readers are imported on first use: most policies need few of them, and some are slow to load.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import get_args

from callwall.policy.faults import did_you_mean, quoted
from callwall.policy.load.shapes import TEXT, Field, Shape, checked, choice, list_of, refined
from callwall.policy.model import WEEKDAYS, Severity
from callwall.policy.value_paths import parse_path

_PATH_HINT = 'paths look like arguments.to[*].email or context["odd.key"]'
_CLOCK = r"^([01]?[0-9]|2[0-4]):([0-5][0-9])(?::00)?$"


def _check_glob(glob: str) -> None:
    if glob != glob.strip():
        raise ValueError("it starts or ends with a space, which no name does")


def _check_regex(pattern: str) -> None:
    from callwall.readers.regex import compile_regex

    compile_regex(pattern)


def _check_host(entry: str, ranges_only: bool = False) -> None:
    from callwall.readers.hosts import HostList

    HostList([entry], ranges_only=ranges_only)


def _check_directory(entry: str) -> None:
    from callwall.readers.paths import PathList

    PathList([entry])


def _check_command(pattern: str) -> None:
    from callwall.readers.shell.facts.patterns import CommandPatterns

    CommandPatterns([pattern])


def _check_table(glob: str) -> None:
    from callwall.readers.sql import TableGlobs

    TableGlobs([glob])


def _presets() -> Iterable[str]:
    from callwall.readers.secrets import GROUPS, PRESETS

    return [*PRESETS, *GROUPS]


def _sql_kinds() -> Iterable[str]:
    from callwall.readers.sql import KINDS

    return sorted(KINDS)


def _read_dialect(given: Field) -> str:
    from callwall.readers.sql import dialect_named

    name: str = checked(TEXT, dialect_named, "dialect").read(given)
    return dialect_named(name)


def _dialects() -> Iterable[str]:
    from callwall.readers.sql import DIALECTS

    return sorted(DIALECTS)


def _read_minutes(given: Field) -> int:
    clock = re.fullmatch(_CLOCK, TEXT.read(given))
    if not clock or (clock[1] == "24" and clock[2] != "00"):
        given.refuse(f"bad time {quoted(str(given.value))}", "write it as HH:MM on the 24-hour clock, as in 08:30")
    return int(clock[1]) * 60 + int(clock[2])


@cache
def _zones() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()


def _known_zone(name: str, given: Field) -> str:
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError, ImportError, TypeError, RecursionError):
        hint = did_you_mean(name, _zones()) or "use an IANA name, such as Europe/Paris or UTC"
        given.refuse(f"unknown time zone {quoted(name)}", hint)
    return name


def _known_path(text: str, given: Field) -> str:
    try:
        parse_path(text)
    except ValueError as error:
        bare = re.fullmatch(r"(?:(?:args?|argument|params?|parameters|input|tool_input)\.)?(\w[\w.]*\w|\w)", text)
        rootless = bare and not text.startswith(("arguments.", "context."))
        hint = f"did you mean {quoted('arguments.' + bare[1])}?" if bare and rootless else _PATH_HINT
        given.refuse(f"bad path {quoted(text)}: {error}", hint)
    return text


GLOB = checked(TEXT, _check_glob, "glob")
GLOBS = list_of(GLOB, or_one=True)
GLOBS_OR_NONE = list_of(GLOB, or_one=True, may_be_empty=True)
VALUE_PATH = refined(TEXT, _known_path)
GATEWAY_PATH = checked(
    TEXT,
    lambda text: parse_path(text, gateway=True),
    "path",
    "paths look like $.items[0].name; a `when` condition also takes [*]",
)
REGEX = checked(TEXT, _check_regex, "regex", "patterns are RE2: no backreferences and no lookaround")
HOST = checked(TEXT, _check_host, "entry", "write a CIDR, an IP, a host, *.example.com or *, with an optional :port")
RANGE = checked(TEXT, lambda entry: _check_host(entry, ranges_only=True), "CIDR", "a range looks like 10.0.0.0/8")
DIRECTORY = checked(TEXT, _check_directory, "path entry")
COMMAND = checked(TEXT, _check_command, "command pattern", "a pattern looks like: git push -f|--force")
TABLE = checked(TEXT, _check_table, "table glob")
PRESET = choice("preset", _presets)
SQL_KIND = choice("SQL kind", _sql_kinds, {"select": "a SELECT is `read`", "drop": "a DROP is `ddl`"})
DIALECT = Shape(_read_dialect, lambda: {"type": "string", "examples": list(_dialects())})
SEVERITY = choice("severity", lambda: get_args(Severity))
DAYS = list_of(choice("day", lambda: WEEKDAYS), or_one=True)
MINUTES = Shape(_read_minutes, lambda: {"type": "string", "pattern": _CLOCK})
ZONE = refined(TEXT, _known_zone)
