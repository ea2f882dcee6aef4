"""Globs, paths, patterns, addresses and times, each checked by the reader that will use it.

Readers are imported on first use: most policies need few of them, and some are slow to load.
"""

import re
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from typing import Any, get_args

from callwall.policy.faults import did_you_mean, quoted
from callwall.policy.load.shapes import TEXT, Field, Shape, checked, choice, list_of, refined
from callwall.policy.model import METHODS, WEEKDAYS, Severity
from callwall.policy.value_paths import parse_path
from callwall.readers.sql import DIALECTS, KINDS, dialect_named

_PATH_HINT = 'paths look like arguments.to[*].email or context["odd.key"]'
_CLOCK = r"^([01]?[0-9]|2[0-4]):([0-5][0-9])(?::00)?$"


def _check_glob(glob: str) -> None:
    if glob != glob.strip():
        raise ValueError("it starts or ends with a space, which no name does")


def _check_email(glob: str) -> None:
    if glob != "*" and not re.fullmatch(r"[^@\s,;<>]+@[^@\s,;<>]+", glob):
        raise ValueError("it is not one address with a name, an `@` and a domain")


def _reader(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(f"callwall.readers.{module}"), attribute)


def _entry(list_class: str, kind: str, hint: str | None = None, **options: bool) -> Shape:
    """Text that a reader's list takes as an entry."""
    return checked(TEXT, lambda entry: _reader(list_class)([entry], **options), kind, hint)


def _read_minutes(given: Field) -> int:
    clock = re.fullmatch(_CLOCK, TEXT.read(given))
    if not clock or (clock[1] == "24" and clock[2] != "00"):
        given.refuse(f"bad time {quoted(str(given.value))}", "write it as HH:MM on the 24-hour clock, as in 08:30")
    return int(clock[1]) * 60 + int(clock[2])


def _in_utc(text: str, given: Field) -> str:
    hint = "write 2027-03-01, or a time with its offset, as in 2027-03-01T18:00:00+01:00"
    try:
        moment = datetime.fromisoformat(f"{text}T00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text.upper())
        in_utc = moment.tzinfo and moment.astimezone(UTC)
    except (ValueError, OverflowError):
        in_utc = None
    if not in_utc:
        given.refuse(f"bad date {quoted(text)}", hint)
    return in_utc.isoformat(timespec="seconds").replace("+00:00", "Z")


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


def _of_a_call(text: str, given: Field) -> str:
    if parse_path(text).root in ("result", "text", "run"):
        given.refuse(f"bad path {quoted(text)}: here it must start with `arguments` or `context`")
    return text


def _known_path(text: str, given: Field) -> str:
    try:
        if parse_path(text).root == "effects":
            given.refuse(f"bad path {quoted(text)}: only a `when` condition reads effects", _PATH_HINT)
    except ValueError as error:
        bare = re.fullmatch(r"(?:(?:args?|argument|params?|parameters|input|tool_input)\.)?(\w[\w.]*\w|\w)", text)
        rootless = bare and not text.startswith(("arguments.", "context."))
        hint = f"did you mean {quoted('arguments.' + bare[1])}?" if bare and rootless else _PATH_HINT
        given.refuse(f"bad path {quoted(text)}: {error}", hint)
    return text


def _user_name(text: str, given: Field) -> str:
    if not text.strip() or not text.isprintable() or "*" in text or "," in text:
        given.refuse(f"{quoted(text)} is no user's name", "list each user by name, as in [ada, ops@example.com]")
    return text.strip()


GLOB = checked(TEXT, _check_glob, "glob")
GLOBS = list_of(GLOB, or_one=True)
GLOBS_OR_NONE = list_of(GLOB, or_one=True, may_be_empty=True)
USER_NAMES = list_of(refined(TEXT, _user_name), or_one=True)
CONTENT_PATH = refined(TEXT, _known_path)
VALUE_PATH = refined(CONTENT_PATH, _of_a_call)
GATEWAY_PATH = checked(
    TEXT,
    lambda text: parse_path(text, gateway=True),
    "path",
    "paths look like $.items[0].name; a `when` condition also takes [*]",
)
REGEX = checked(
    TEXT,
    lambda pattern: _reader("regex:compile_regex")(pattern),
    "regex",
    "patterns are RE2: no backreferences and no lookaround",
)
MASK_PATTERN = checked(
    REGEX,
    lambda pattern: _reader("secrets.custom:mask_patterns")(pattern),
    "mask pattern",
    "bound the repeat, as in .{0,200}, or write the alternatives as separate patterns",
)
HOST = _entry("hosts:HostList", "entry", "write a CIDR, an IP, a host, *.example.com or *, with an optional :port")
URL_PATH = _entry("http_requests:PathGlobs", "path", "a path looks like /repos/*/issues or /admin/**")
METHOD = choice("method", lambda: METHODS)
RANGE = _entry("hosts:HostList", "CIDR", "a range looks like 10.0.0.0/8", ranges_only=True)
DIRECTORY = _entry("paths:PathList", "path entry")
COMMAND = _entry("shell.facts.patterns:CommandPatterns", "command pattern", "a pattern looks like: git push -f|--force")
TABLE = _entry("sql:TableGlobs", "table glob")
FUNCTION = _entry("sql:FunctionGlobs", "function glob")
EMAIL = checked(TEXT, _check_email, "address glob", "a glob covers the whole address, as in *@example.com")
RISK = choice("risk", lambda: _reader("activity:RISKS"))
PRESET = choice("preset", lambda: [*_reader("secrets:PRESETS"), *_reader("secrets:GROUPS")])
SQL_KIND = choice("SQL kind", lambda: sorted(KINDS), {"select": "a SELECT is `read`", "drop": "a DROP is `ddl`"})
DIALECT = Shape(
    lambda given: dialect_named(checked(TEXT, dialect_named, "dialect").read(given)),
    lambda: {"type": "string", "examples": sorted(DIALECTS)},
)
SEVERITY = choice("severity", lambda: get_args(Severity))
DAYS = list_of(choice("day", lambda: WEEKDAYS), or_one=True)
MINUTES = Shape(_read_minutes, lambda: {"type": "string", "pattern": _CLOCK})
MOMENT = refined(TEXT, _in_utc)
ZONE = refined(TEXT, _known_zone)
