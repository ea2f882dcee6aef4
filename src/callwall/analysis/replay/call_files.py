"""Reads a file of calls, one JSON object a line, in constant memory. A bad line never hides the lines after it."""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from callwall.engine.call import Call, InvalidCall, read_call
from callwall.errors import UserError
from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json

MAX_LINE = 64 * 1024 * 1024
# What providers and agents call a call's two main keys. Unknown keys are ignored, so such a line would read as empty.
_FOREIGN_KEYS = {"tool": ("name", "function", "toolName"), "arguments": ("args", "input", "tool_input", "parameters")}


class Line(NamedTuple):
    number: int
    call: Call | None
    problem: str = ""
    ambiguous: bool = False  # the line is JSON, but of a kind that the firewall denies outright
    remark: str = ""  # the line was read, but seems to be in another format


def read_lines(stream: io.BufferedReader, name: str) -> Iterator[Line]:
    """Blank lines are skipped."""
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="surrogateescape")
    number = 0
    try:
        while line := text.readline(MAX_LINE):
            number += 1
            if len(line) == MAX_LINE and not line.endswith("\n"):
                while line and not line.endswith("\n"):
                    line = text.readline(MAX_LINE)
                yield Line(number, None, "the line is over the limit of 64 MB")
            elif number == 1 and line.strip() == "[":
                raise UserError(f"{name} is a JSON array: write one call on each line, as `jq -c '.[]'` does")
            elif not line.isspace():
                yield _read_line(number, line)
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not valid {error.encoding.upper()} text after line {number}") from None
    finally:
        if not stream.closed:
            text.detach()


def _read_line(number: int, line: str) -> Line:
    try:
        if not line.isascii():
            line.encode()  # undecodable bytes were kept as surrogates, so that only their own line is lost
        fields = read_json(line)
        call = read_call(fields)
        return Line(number, call) if call.tool and call.arguments else Line(number, call, remark=_remark(call, fields))
    except UnicodeEncodeError:
        return Line(number, None, "the line is not valid UTF-8: save the file as UTF-8")
    except MalformedJson as error:
        cause = str(error).partition(": line ")[0]
        return Line(number, None, f"the line is not JSON ({cause}): write one whole call on each line")
    except AmbiguousJson as error:
        return Line(number, None, f"parsers disagree on this call: {error}", ambiguous=True)
    except InvalidCall as error:
        return Line(number, None, str(error))


def _remark(call: Call, fields: dict[str, Any]) -> str:
    if call.stage in ("inbound", "egress", "prompt"):
        return ""
    missing = "tool" if not call.tool else "arguments" if "arguments" not in fields else ""
    foreign = next((key for key in _FOREIGN_KEYS.get(missing, ()) if key in fields), None)
    return f"the call has no `{missing}`, and `{foreign}` is not read: rename it" if foreign else ""
