"""Reads `tools`, which maps a glob to what those tools do with their arguments."""

import re
from typing import Any

from callwall.policy.faults import quoted
from callwall.policy.load import values
from callwall.policy.load.shapes import BOOLEAN, TEXT, Field, Key, Shape, choice, list_of, read_each, record, refined
from callwall.policy.model import LANGUAGE_KEYS, ToolDescription
from callwall.policy.value_paths import parse_path


def _argument(text: str, given: Field) -> str:
    if parse_path(text).root != "arguments":
        given.refuse(f"{quoted(text)} is not an argument", "a description names arguments, as in arguments.path")
    return text


def _part_of_result(text: str, given: Field) -> str:
    if not re.match(r"result($|[.\[])", text):
        given.refuse(f"bad path {quoted(text)}: it must start with `result`", "paths look like result.requester.email")
    try:
        parse_path(text)
    except ValueError as error:
        given.refuse(f"bad path {quoted(text)}: {error}")
    return text


def _any_of(shape: Shape, meaning: str) -> Key:
    return Key(list_of(shape, or_one=True, may_be_empty=True), meaning)


_ARGUMENT = refined(values.VALUE_PATH, _argument)
_MEANINGS = {
    **{language: f"a program, read as {language}" for language in LANGUAGE_KEYS},
    "sql": "a SQL query",
    "cwd": "the directory in which the call runs",
    "reads": "a path whose content is shown, copied or sent",
    "writes": "a path that is changed",
    "deletes": "a path that is removed, with all that is under it",
    "lists": "a path that is only listed or tested for",
    "searches": "a directory in which any file may be read",
    "filters": "a glob of the files that are read",
    "connects": "a URL or host",
    "recipients": "whoever gets something: an address, account, phone number or channel",
    "sends": "content that leaves",
    "ignores": "nothing that has an effect, so none is guessed",
}
_DESCRIPTION = refined(
    record(
        {
            **{key: _any_of(_ARGUMENT, f"The value at this path is {meaning}.") for key, meaning in _MEANINGS.items()},
            "risks": _any_of(values.RISK, "The risks that every call has."),
            "returns": Key(
                choice("kind of result", lambda: ("trusted", "untrusted")),
                "`trusted` if no outsider can write any of the result.",
            ),
            "trusted": _any_of(refined(TEXT, _part_of_result), "Parts of the result that an outsider cannot choose."),
            "private": Key(BOOLEAN, "Whether the result must not leave."),
        },
        {"command": "use `shell`", "bash": "use `shell`", "url": "use `connects`", "query": "use `sql`"},
    ),
    lambda parts, given: ToolDescription(**parts),
)


def _read_tools(given: Field) -> dict[str, Any]:
    if isinstance(given.value, list | tuple):
        given.expected("a mapping from a tool to its description", "to list the tools to allow, use `allowed_tools`")
    entries = given.entries("{run_job: {shell: arguments.script}}")
    globs = read_each(values.GLOB.read, (entry.holding(glob) for glob, entry in entries.items()))
    return dict(zip(globs, read_each(_DESCRIPTION.read, entries.values()), strict=True))


TOOLS = Shape(_read_tools, lambda: {"type": "object", "additionalProperties": _DESCRIPTION.schema()})
