"""Reads the two ways to test arguments: our `when`, and the gateway format's `args_match_json`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, get_args

from callwall.policy.faults import did_you_mean, quoted
from callwall.policy.load import values
from callwall.policy.load.shapes import (
    BOOLEAN,
    NUMBER,
    SCALAR,
    TEXT,
    Field,
    Key,
    Refused,
    Shape,
    choice,
    list_of,
    object_or_json,
    read_each,
    read_record,
    record,
    record_schema,
    refined,
)
from callwall.policy.model import EFFECT_OPERATORS, RUN_PATHS, SQL_OPERATORS, Clause, ClauseOperator, Condition

UNCHECKED = Shape(lambda given: given, dict)  # its shape depends on the operator beside it


def _operator(shape: Shape, meaning: str) -> Key:
    return Key(shape, meaning, may_be_blank=False)


def _any_of(shape: Shape, meaning: str) -> Key:
    return _operator(list_of(shape, or_one=True), meaning)


def _not_only_exceptions(entries: tuple[str, ...], given: Field) -> tuple[str, ...]:
    if all(entry.startswith("!") for entry in entries):
        given.refuse("the list has only exceptions, so it covers no path", "add what they are exceptions to")
    return entries


_PATHS = refined(list_of(values.DIRECTORY, or_one=True), _not_only_exceptions)
OPERATORS = {
    "eq": _operator(SCALAR, "Equals this text, number or boolean."),
    "in": _operator(list_of(SCALAR, may_be_empty=True), "Equals one of these."),
    "gt": _operator(NUMBER, "Is over this number."),
    "gte": _operator(NUMBER, "Is this number or more."),
    "lt": _operator(NUMBER, "Is under this number."),
    "lte": _operator(NUMBER, "Is this number or less."),
    "contains": _any_of(TEXT, "Holds one of these texts."),
    "regex": _any_of(values.REGEX, "Matches one of these RE2 patterns, anywhere."),
    "exists": _operator(BOOLEAN, "Is present, or absent."),
    "cidr_match": _any_of(values.RANGE, "Is an address in one of these ranges."),
    "host_in": _any_of(values.HOST, "Is a URL, host or address that one of these entries covers."),
    "path_in": _operator(_PATHS, "Is a path in one of these directories or globs."),
    "runs": _any_of(values.COMMAND, "Is a shell script that runs one of these command patterns."),
    "touches": _operator(_PATHS, "Is a script or a patch that names a path in one of these."),
    "writes": _operator(_PATHS, "Is a script or a patch that changes a path in one of these."),
    "sql_kind": _any_of(values.SQL_KIND, "Is SQL of one of these kinds."),
    "sql_table": _any_of(values.TABLE, "Is SQL that touches one of these tables."),
    "sql_function": _any_of(values.FUNCTION, "Is SQL that calls one of these functions."),
    "email_in": _any_of(values.EMAIL, "Is an e-mail address that one of these globs matches."),
    "from": _any_of(
        values.GLOB, "Came from `user`, `context`, a trusted part of these tools' results, or any: `trusted`."
    ),
}
_TESTS = {
    **OPERATORS,
    **{
        f"not_{name}": key._replace(meaning=f"The opposite of `{name}`.")
        for name, key in OPERATORS.items()
        if name != "exists"
    },
    "dialect": _operator(values.DIALECT, "The one SQL dialect to read the query in."),
}
_OPERATOR_HINTS = {
    **dict.fromkeys(("ne", "neq", "!=", "not_equals"), "use `not_eq`"),
    **dict.fromkeys(("equals", "==", "is"), "use `eq`"),
    **dict.fromkeys(("startswith", "starts_with", "prefix"), "use `regex` with a pattern that starts with ^"),
    **dict.fromkeys(("endswith", "ends_with", "suffix"), "use `regex` with a pattern that ends with $"),
    **dict.fromkeys(("matches", "match", "regex_match"), "use `regex`"),
    **dict.fromkeys(("greater_than", ">"), "use `gt`"),
    **dict.fromkeys(("less_than", "<"), "use `lt`"),
    "not_exists": "use `exists: false`",
}


_RISKS = list_of(values.RISK, or_one=True)
_EFFECT_TESTS = {
    f"effects.{kind}": {
        name: key._replace(shape=_RISKS) if kind == "risks" else key
        for name, key in _TESTS.items()
        if name.removeprefix("not_") in operators or (name, kind) == ("dialect", "queries")
    }
    for kind, operators in EFFECT_OPERATORS.items()
}
_RUN_TESTS = {"eq": _operator(BOOLEAN, "Whether the run has been given such a result.")}


def _effect_tests(path: str, given: Field) -> dict[str, Key]:
    if path not in _EFFECT_TESTS:
        hint = did_you_mean(path, _EFFECT_TESTS) or f"the effects are {', '.join(_EFFECT_TESTS)}"
        given.refuse(f"unknown effect {quoted(path)}", hint)
    return _EFFECT_TESTS[path]


def _read_test(path: str, keys: dict[str, Key], name: str, given: Field) -> tuple[str, Any]:
    operator = name.lower()
    if operator not in keys and keys is not _TESTS:
        given.refuse(f"`{path}` does not take {quoted(name)}", f"use one of {', '.join(keys)}")
    if operator not in _TESTS:
        hint = _OPERATOR_HINTS.get(operator) or did_you_mean(name, _TESTS) or f"use one of {', '.join(OPERATORS)}"
        given.refuse(f"unknown operator {quoted(name)}", hint)
    return operator, keys[operator].shape.read(given)


def _read_conditions(path: str, given: Field) -> list[Condition]:
    keys = _effect_tests(path, given) if path.startswith("effects") else _RUN_TESTS if path in RUN_PATHS else _TESTS
    if keys is _TESTS and path.startswith("run."):
        given.refuse(f"unknown path {quoted(path)}", f"a run has {' and '.join(RUN_PATHS)}")
    with suppress(Refused):
        if keys is _TESTS:
            (values.CONTENT_PATH if path.startswith(("result", "text")) else values.VALUE_PATH).read(
                given.holding(path)
            )
    entries = given.entries("{operator: value}, as in {eq: 5} or {in: [a, b]}")
    tests = dict(read_each(partial(_read_test, path, keys), entries, entries.values()))
    if len(tests) < len(entries):
        given.refuse("an operator is repeated")
    dialect = tests.pop("dialect", None)
    if not tests:
        given.refuse("has no operator, so it would test nothing", "add one, as in {exists: true}")
    if dialect and not any(name.endswith(SQL_OPERATORS) for name in tests):
        given.refuse("`dialect` goes beside `sql_kind`, `sql_table` or `sql_function`")
    return [condition(path, name, value, dialect) for name, value in tests.items()]


def _read_when(given: Field) -> tuple[Condition, ...] | None:
    entries = given.entries("{arguments.amount: {gt: 500}}")
    return tuple(chain.from_iterable(read_each(_read_conditions, entries, entries.values()))) or None


def condition(path: str, name: str, value: Any, dialect: str | None = None) -> Condition:
    """From an operator as it is written, with or without `not_`."""
    operator: Any = name.removeprefix("not_")
    return Condition(path, operator, _listed(value), operator != name, dialect if operator in SQL_OPERATORS else None)


def _listed(value: Any) -> Any:
    """The model holds an operator's several values as a list."""
    return list(value) if isinstance(value, tuple) else value


def _when_schema() -> dict[str, Any]:
    fixed = _EFFECT_TESTS | dict.fromkeys(RUN_PATHS, _RUN_TESTS)
    paths = {"pattern": r"^(\$|arguments|context|result)($|[.\[])|^text$"}
    return {
        "type": "object",
        "properties": {path: {**record_schema(keys), "minProperties": 1} for path, keys in fixed.items()},
        "propertyNames": {"anyOf": [{"enum": list(fixed)}, paths]},
        "additionalProperties": {**record_schema(_TESTS), "minProperties": 1},
    }


_CLAUSE_VALUES = {
    "eq": SCALAR,
    "contains": TEXT,
    "regex": values.REGEX,
    "in": list_of(SCALAR, may_be_empty=True),
    "cidr_match": values.RANGE,
    "gt": NUMBER,
    "lt": NUMBER,
}
_CLAUSE_OPERATOR_HINTS = {
    **{name: f"a `when` condition has `{name}`" for name in _TESTS},
    **{name: hint for name, hint in _OPERATOR_HINTS.items() if "not_" not in name + hint},
}
_CLAUSE_KEYS = {
    "path": Key(values.GATEWAY_PATH, "The argument, as in $.command.", required=True),
    "op": Key(
        choice("operator", lambda: get_args(ClauseOperator), _CLAUSE_OPERATOR_HINTS),
        f"One of {', '.join(_CLAUSE_VALUES)}.",
        required=True,
    ),
    "value": Key(UNCHECKED, "What the argument is compared with.", required=True, may_be_blank=False),
}


def read_test(given: Field, keys: dict[str, Key], hints: dict[str, str], shapes: Mapping[str, Shape]) -> list[Any]:
    """A path, an operator and a value, in the order of `keys`. The value takes its shape from the operator."""
    found = read_record(given, keys, hints)
    path, operator, value = map(found.values.get, keys)
    operand = shapes[operator].read(value) if operator and value else None
    if not found.sound:
        raise Refused
    return [path, operator, _listed(operand)]


def _read_clause(given: Field) -> Clause:
    return Clause(*read_test(given, _CLAUSE_KEYS, {"operator": "use `op`", "field": "use `path`"}, _CLAUSE_VALUES))


_CLAUSES = list_of(Shape(_read_clause, lambda: record_schema(_CLAUSE_KEYS)), may_be_empty=True)

WHEN = Shape(_read_when, _when_schema)
ARGS_MATCH = object_or_json(
    refined(
        record(
            {"clauses": Key(_CLAUSES, "Tests that must all hold.")},
            dict.fromkeys(_CLAUSE_KEYS, 'a clause goes in a list: {"clauses": [{"path", "op", "value"}]}'),
        ),
        lambda parts, given: parts.get("clauses") or None,
    )
)
