"""Reads a rule's structured fields: egress lists, the sanitizer, opening hours and the history matchers."""

from decimal import Decimal
from typing import Any

from callwall.policy.faults import did_you_mean, quoted
from callwall.policy.load import values
from callwall.policy.load.shapes import (
    BOOLEAN,
    TEXT,
    Field,
    Key,
    Shape,
    list_of,
    number_between,
    object_or_json,
    record,
    refined,
    whole_number,
)
from callwall.policy.model import Egress, Hours, Requests, Sanitizer, Sequence, Step, Total, UnlessAfter

SCOPES = ("run", "agent", "key")
MAX_WINDOW_SECONDS = 10 * 366 * 86400


def _scope(text: str, given: Field) -> str:
    if text.lower() in SCOPES:
        return text.lower()
    if not text.startswith(("$", "arguments", "context")):
        hint = did_you_mean(text, SCOPES) or "use run, agent, key, or a path such as context.customer"
        given.refuse(f"unknown scope {quoted(text)}", hint)
    return str(values.VALUE_PATH.read(given))


def opening_hours(parts: dict[str, Any], given: Field, inside: bool) -> Hours:
    if parts["start"] == 24 * 60:
        given.refuse("the window cannot start at 24:00", "write 00:00")
    if parts["start"] == parts["end"]:
        given.refuse("the window starts and ends at the same time", "for whole days write 00:00 and 24:00")
    return Hours(**parts, inside=inside)


def _hours(inside: bool) -> Shape:
    keys = {
        "start": Key(values.MINUTES, "When the window opens, as HH:MM.", required=True),
        "end": Key(values.MINUTES, "When it closes, as HH:MM; it may cross midnight.", required=True),
        "days": Key(values.DAYS, "The days on which it opens, mon to sun."),
        "timezone": Key(values.ZONE, "An IANA zone; the policy's by default."),
    }
    return object_or_json(refined(record(keys), lambda parts, given: opening_hours(parts, given, inside)))


def _history(model: Any, **keys: Key) -> Shape:
    """Reads as the matcher, and the scope that was written inside it, if any."""

    def build(parts: dict[str, Any], given: Field) -> tuple[Any, str | None]:
        scope = parts.pop("per", None)
        return model(**parts), scope

    return object_or_json(refined(record({**keys, "per": PER}), build))


def _built(model: Any, **keys: Key) -> Shape:
    return refined(record(keys), lambda parts, given: model(**parts))


def _optional_list(shape: Shape, meaning: str) -> Key:
    return Key(list_of(shape, may_be_empty=True, or_one=True), meaning)


PER = Key(refined(TEXT, _scope), "Whose history counts: run (the default), agent, key, or the value at a path.")
_WINDOW = Key(whole_number(0, MAX_WINDOW_SECONDS), "How far back to look; 0 is the whole history.")
_STEP = _built(
    Step,
    match=Key(values.GLOB, "A tool glob.", required=True),
    # Exports write 0 for a count that was left out.
    min_count=Key(refined(whole_number(0, 10**9), lambda count, given: count or 1), "How many such calls."),
    egress=Key(BOOLEAN, "Whether the step is an outbound connection."),
)

OUTSIDE_HOURS = _hours(inside=False)
INSIDE_HOURS = _hours(inside=True)
EGRESS = object_or_json(
    _built(
        Egress,
        deny=_optional_list(values.HOST, "Destinations that a deny or audit rule fires on."),
        allow=_optional_list(values.HOST, "Destinations that an allow rule fires on."),
    )
)
REQUEST = _built(
    Requests,
    host=Key(list_of(values.HOST, or_one=True), "The hosts whose requests are judged.", required=True),
    method=Key(list_of(values.METHOD, or_one=True), "Methods, such as GET; by default, any.", may_be_blank=False),
    path=Key(list_of(values.URL_PATH, or_one=True), "Paths, with * and **; by default, any.", may_be_blank=False),
)
SANITIZE = object_or_json(
    refined(
        _built(
            Sanitizer,
            presets=_optional_list(values.PRESET, "Kinds of secrets and personal data to mask."),
            custom=_optional_list(values.MASK_PATTERN, "RE2 patterns to mask."),
        ),
        lambda sanitizer, given: sanitizer if sanitizer.presets or sanitizer.custom else None,
    )
)
SEQUENCE = _history(
    Sequence, steps=Key(list_of(_STEP), "The calls that make the sequence.", required=True), window_seconds=_WINDOW
)
TOTAL = _history(
    Total,
    path=Key(values.VALUE_PATH, "The argument to add up.", required=True),
    over=Key(
        refined(number_between(0, 10**17), lambda limit, given: Decimal(str(limit))),
        "The limit on the sum.",
        required=True,
    ),
    window_seconds=_WINDOW,
)
UNLESS_AFTER = _history(
    lambda tool, same=(): UnlessAfter(tool, same),
    tool=Key(values.GLOBS, "The tool that must have been called first.", required=True),
    same=Key(list_of(values.VALUE_PATH, or_one=True), "Paths at which both calls must have the same values."),
)
