"""How the condition builder offers each operator, and how the text typed for it is read."""

from typing import Any, Literal, NamedTuple

from callwall.console.field_text import read_list, write_list
from callwall.policy.model import EFFECT_OPERATORS, RUN_PATHS
from callwall.readers.activity import RISKS

_WORDS = "Separate several with commas."
_LINES = "One on each line; any may match."
_TYPED = 'Numbers, true and false are read as such; write "5" for text.'
_PATHS = "Directories or globs. A directory covers all that is under it, and **/ matches anywhere."


class Operator(NamedTuple):
    group: str
    label: str
    negated_label: str
    takes: Literal["value", "values", "words", "lines"]
    example: str
    hint: str = ""

    def read(self, text: str) -> list[Any]:
        return read_list(text, self._separator, typed=self.takes.startswith("value"))

    def write(self, value: Any) -> str:
        values = value if isinstance(value, list | tuple) else [value]
        return write_list(values, self._separator, typed=self.takes.startswith("value"))

    @property
    def _separator(self) -> str:
        return "," if self.takes in ("values", "words") else "\n"


OPERATORS = {
    "eq": Operator("Value", "is", "is not", "value", "prod", _TYPED),
    "in": Operator("Value", "is one of", "is none of", "values", "prod, replica", _WORDS),
    "from": Operator(
        "Value", "came from", "did not come from", "words", "user, contacts.*",
        "user, context, trusted, or the tools whose results it may come from.",
    ),
    "exists": Operator("Value", "is present", "", "value", "true", "true, or false for an argument that is absent."),
    "gt": Operator("Number", "is over", "is not over", "value", "500"),
    "gte": Operator("Number", "is at least", "is not at least", "value", "500"),
    "lt": Operator("Number", "is under", "is not under", "value", "1"),
    "lte": Operator("Number", "is at most", "is not at most", "value", "500"),
    "contains": Operator("Text", "contains", "does not contain", "lines", "confidential", _LINES),
    "regex": Operator("Text", "matches the regex", "does not match the regex", "lines", "^ord_[0-9]+$", _LINES),
    "email_in": Operator(
        "Text", "is an address like", "is an address unlike", "words", "*@example.com", "Globs on the whole address.",
    ),
    "runs": Operator(
        "Shell", "runs", "runs anything but", "words", "rm -r -f, git push -f|--force",
        "The script is parsed: flags match in any order, also inside pipes, sudo and sh -c.",
    ),
    "touches": Operator("Shell", "touches a path in", "touches a path outside", "words", "~/.ssh, **/.env", _PATHS),
    "writes": Operator("Shell", "changes a path in", "changes a path outside", "words", "/etc, .git", _PATHS),
    "path_in": Operator("Place", "is a path in", "is a path outside", "words", "/srv/keys, **/.env", _PATHS),
    "host_in": Operator(
        "Place", "points to", "points anywhere but", "words", "api.example.com, *.example.org",
        "Hosts, *.domains or ranges. The argument may be a URL, a host or an address.",
    ),
    "cidr_match": Operator("Place", "is an address in", "is an address outside", "words", "10.0.0.0/8", _WORDS),
    "sql_kind": Operator(
        "SQL", "is SQL of kind", "is SQL of any kind but", "words", "delete, ddl",
        "Kinds: read, insert, update, delete, ddl, other.",
    ),
    "sql_table": Operator("SQL", "uses the table", "uses any table but", "words", "users, billing.*", _WORDS),
    "sql_function": Operator("SQL", "calls the function", "calls any function but", "words", "pg_read_*", _WORDS),
}  # fmt: skip

# Each path under `effects`, with the tests that it takes.
EFFECT_PATHS = {
    f"effects.{kind}": f"of any tool: {', '.join(OPERATORS[name].label for name in names)}"
    for kind, names in EFFECT_OPERATORS.items()
}
EFFECT_PATHS["effects.risks"] += f" {', '.join(RISKS)}"
EFFECT_PATHS |= {path: f"is true once the run has been given a result that is {path[4:]}" for path in RUN_PATHS}

# The gateway format has seven of them, and only `in` takes a list.
CLAUSE_OPERATORS = {
    name: OPERATORS[name] if name in ("eq", "in", "gt", "lt") else OPERATORS[name]._replace(takes="lines", hint="")
    for name in ("eq", "in", "gt", "lt", "contains", "regex", "cidr_match")
}
