"""Calls that a person tries against a policy: typed as JSON, or taken from the log."""

from typing import Any

from callwall.admin.errors import Invalid
from callwall.console.wording import json_text
from callwall.engine.call import Call, InvalidCall, call_fields, read_call, refuse_unjudged
from callwall.readers.json_text import read_json


def read_typed_json(text: str, field: str) -> Any:
    try:
        return read_json(text)
    except ValueError as error:
        raise Invalid(f"this is not valid JSON: {error}", field) from None


def read_sample(text: str, field: str) -> Call:
    try:
        call = read_call(fields := read_typed_json(text, field))
        refuse_unjudged(call, fields)
    except InvalidCall as error:
        raise Invalid(str(error), field) from None
    return call


def write_sample(call: Call) -> str:
    left_out = ("at", "run_id", "stage") if call.stage == "mcp" else ("at", "run_id")
    return json_text({name: value for name, value in call_fields(call).items() if name not in left_out})
