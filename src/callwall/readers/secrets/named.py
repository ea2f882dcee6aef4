"""Secrets that only a name gives away: a field's, a label's beside it, an option's before it, or one in the text."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from callwall.readers.secrets.assignments import (
    ASSIGNMENT_HINT,
    OPTION_HINT,
    Span,
    assigned_spans,
    header_spans,
    option_spans,
)
from callwall.readers.secrets.names import DESCRIBES, FIELD_HINT, field_kind
from callwall.readers.secrets.tables import TABLE_HINT, table_spans
from callwall.readers.secrets.values import JUDGED, is_opaque, is_random, is_secret, is_words

_LABELS = ("name", "key", "header", "parameterkey", "parametername", "variable", "field", "label", "selector")
_VALUES = ("value", "values", "parametervalue", "secretstring", "default", "const", "enum", "example", "examples")
_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "array", "object")
_FORM_FIELD = "(?i:password (?:field|input|text ?box))"  # as a browser's tool describes where it types


class NamedSecrets:
    """For `thorough`, see `values`."""

    # In JSON, or in texts joined by NUL, one of these occurs wherever there is something to find.
    hints = (f"{FIELD_HINT}|{_FORM_FIELD}", ASSIGNMENT_HINT, OPTION_HINT, TABLE_HINT)

    def __init__(self, *, thorough: bool) -> None:
        self.thorough = thorough

    def is_field(self, name: str, value: object) -> bool:
        """Whether the whole of a field's text or number is a secret."""
        if not (kind := field_kind(name)) or value is None or isinstance(value, (dict, list, tuple, bool)):
            return False
        if not (text := str(value)) or re.fullmatch(r"(?i)\[redacted[:\w]*\]", text):
            return False
        if name.lower() in ("pwd", "pass") and re.match(r"/|[A-Z]:\\|\d{1,5}$", text):  # a directory, or a count
            return False
        if kind == "header" and not self.thorough:
            return "=" not in text.rstrip("=") and is_random(text[:JUDGED])
        return (self.thorough and kind in ("password", "header")) or is_secret(
            kind, text[:JUDGED], thorough=self.thorough
        )

    def names_in_object(self, fields: dict[str, Any], name: str) -> list[str]:
        """The name by which to judge each value: its own, or that of the secret whose value it is."""
        label = next((item for key, item in fields.items() if key.lower() in _LABELS and _is_name(item)), None)
        if isinstance(element := fields.get("element"), str) and re.search(_FORM_FIELD, element):
            label = "password"
        kind = field_kind(name)
        if not kind and not label:
            return list(fields)
        data = fields.get("type") not in _SCHEMA_TYPES and {"$ref", "anyOf", "oneOf", "properties"}.isdisjoint(fields)
        whole = data and self.thorough and kind in ("password", "header")
        group = data and kind and name.lower().endswith(("keys", "secrets", "tokens", "passwords"))

        def name_of(key: str) -> str:
            if key.lower() in _VALUES or (label and key == "text"):
                return label or name
            if kind and not label and key in ("key", "access", "refresh"):
                return name
            return name if whole or (group and not field_kind(key) and not re.search(DESCRIBES, key)) else key

        return list(map(name_of, fields))

    def names_in_list(self, items: Sequence[Any], name: str) -> list[str]:
        """A secret's name counts for the word after it if it is an option, or a header in a pair."""
        names = [name] * len(items)
        for place, (before, item) in enumerate(pairwise(items), 1):
            if isinstance(item, str) and _is_name(before) and not re.match(r"--?[a-z][a-z-]*(?:=|$)", item):
                header = len(items) == 2 and before.lower().endswith(("authorization", "cookie")) and not is_words(item)
                if before[0] == "-" or header or (is_opaque(item[:JUDGED])):
                    names[place] = before
        return names

    def spans(self, hint: int, data: bytes, name: str) -> Iterable[Span]:
        """What that one of the `hints` leads to."""
        if hint:
            return (assigned_spans, option_spans, table_spans)[hint - 1](data, thorough=self.thorough)
        return (field_kind(name) == "header" and header_spans(name, data, 0, len(data), thorough=self.thorough)) or ()


def _is_name(item: Any) -> bool:
    return isinstance(item, str) and len(item) < 200 and item.count(" ") < 3 and field_kind(item) is not None
