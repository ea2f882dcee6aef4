"""Times, amounts and the product's terms, as the console writes them."""

import json
import re
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Any

from markupsafe import Markup

from callwall.console.hidden_text import highlighted
from callwall.engine.call import MICROCENTS, moment_of
from callwall.plurals import counted
from callwall.readers.json_text import write_json

# As an instruction, and as an outcome.
VERDICTS = {
    "allow": ("Allow", "Allowed"),
    "audit": ("Audit", "Audited"),
    "sanitize": ("Mask", "Masked"),
    "pending_approval": ("Hold", "Held"),
    "deny": ("Deny", "Denied"),
    "cap_cost": ("Cap cost", "Capped"),
}
STAGES = {
    "call": "When a tool is called",
    "all": "At every stage",
    "inbound": "When a tool is offered to a model (inbound)",
    "response": "When a model emits the call (response)",
    "mcp": "When the call is about to run (mcp)",
    "egress": "On an outbound connection (egress)",
    "prompt": "When a prompt is given to a model (prompt)",
    "result": "When a tool's result is given to a model (result)",
}
_SPANS = ((86_400, "day"), (3_600, "hour"), (60, "minute"), (1, "second"))
_QUOTED = re.compile(r"`([^`]+)`")
_GLIMPSE = 200
_LONGEST_INDENTED = 100_000  # bytes


def local(at: int | datetime, zone: tzinfo) -> datetime:
    return (moment_of(at) if isinstance(at, int) else at).astimezone(zone)


def duration(seconds: float) -> str:
    for length, unit in _SPANS:
        if seconds >= length:
            return counted(int(seconds // length), unit)
    return "under a second"


def relative(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds < -5:
        return f"in {duration(-seconds)}"
    return "just now" if seconds < 60 else f"{duration(seconds)} ago"


def compact(count: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:.3g}{suffix}"
    return str(count)


def dollars(microcents: int) -> str:
    amount = abs(microcents) / MICROCENTS / 100
    return f"{'-' if microcents < 0 else ''}${amount:,.{4 if 0 < amount < 0.01 else 2}f}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def prose(text: str) -> Markup:
    """A message in which backticks quote names and values."""
    pieces = map(highlighted, _QUOTED.split(text))
    return Markup().join(Markup("<code>{}</code>").format(piece) if n % 2 else piece for n, piece in enumerate(pieces))


def json_text(value: Any) -> str:
    """JSON in which every number keeps its digits. It is indented, unless it is too long to be read line by line."""
    written = write_json(value)
    return _indented(value, "") if len(written) <= _LONGEST_INDENTED else written.decode()


def _indented(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_indented(key, inner)}: {_indented(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value:
        return "[\n" + ",\n".join(inner + _indented(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else write_json(value).decode()


def glimpse(arguments: Any) -> str:
    """The start of a call's arguments, on one line."""
    if not isinstance(arguments, dict):
        return str(arguments)[:_GLIMPSE]
    texts = (
        f"{name}: {value[:_GLIMPSE] if isinstance(value, str) else write_json(value).decode()[:_GLIMPSE]}"
        for name, value in islice(arguments.items(), 8)
    )
    return " ".join(", ".join(texts)[:_GLIMPSE].split())
