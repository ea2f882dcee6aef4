"""What the rule editor proposes: the paths that a tool's calls have, and a first rule for a logged call."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from callwall.engine.call import Call
from callwall.policy.model import Condition, Egress, Rule, RuleVerdict
from callwall.policy.value_paths import PathStep, ValuePath
from callwall.readers.hosts import read_destination
from callwall.readers.names import name_words
from callwall.readers.shell import read_script
from callwall.readers.sql import read_sql
from callwall.store.log.redaction import CUT_MARK, MASK_MARKS

_MOST_PATHS = 200
_DEEPEST = 6
_MOST_CONDITIONS = 3
_LONGEST_DENIED, _LONGEST_PERMITTED, _LONGEST_LABEL = 200, 2000, 80
_AMOUNTS = frozenset(
    {"amount", "total", "price", "cost", "cents", "limit", "count", "quantity", "size", "rows", "timeout"}
)
_WORD = re.compile(r"[\w.+-]+")
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
_Steps = tuple[PathStep, ...]


def known_paths(schemas: Iterable[dict[str, Any]], calls: Iterable[Call]) -> dict[str, str]:
    """Each path with a word about it: its declared type, or a value that it has had."""
    paths: dict[str, str] = {}
    for call in calls:
        for path, value in _leaves_of(call):
            paths.setdefault(path, f"such as {str(value)[:40]}")
    for schema in schemas:
        for steps, kind in islice(_declared(schema, ()), _MOST_PATHS):
            paths.setdefault(str(ValuePath("arguments", steps)), kind)
    return dict(sorted(paths.items())[:_MOST_PATHS])


def _declared(schema: Any, steps: _Steps) -> Iterator[tuple[_Steps, str]]:
    if not isinstance(schema, dict) or len(steps) > _DEEPEST:
        return
    properties = schema.get("properties")
    if isinstance(properties, dict):
        for name, inner in properties.items():
            yield from _declared(inner, (*steps, name))
    elif "items" in schema:
        yield from _declared(schema["items"], (*steps, None))
    elif steps:
        yield steps, schema["type"] if isinstance(schema.get("type"), str) else ""


def _leaves_of(call: Call) -> list[tuple[str, Any]]:
    paths = [(str(ValuePath("arguments", steps)), value) for steps, value in _first_leaves(call.arguments)]
    return paths + [(str(ValuePath("context", steps)), value) for steps, value in _first_leaves(call.context)]


def _first_leaves(value: Any) -> Iterator[tuple[_Steps, Any]]:
    return islice(_leaves(value if isinstance(value, dict) else {}, ()), _MOST_PATHS)


def _leaves(value: Any, steps: _Steps) -> Iterator[tuple[_Steps, Any]]:
    if len(steps) > _DEEPEST or value is None:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, (*steps, key))
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, (*steps, None))
    else:
        yield steps, value


def rule_for(call: Call, verdict: RuleVerdict) -> Rule:
    """A rule that matches this call, for a person to loosen or tighten.

    A permit tests every argument that it can, so that it lets little else through. A restriction tests a few.
    """
    permits, subject = verdict == "allow", call.tool or "model requests"
    if call.stage == "egress":
        destination = read_destination(call.destination or "")
        hosts = (destination.host,) if destination else ()
        lists, label = Egress(allow=hosts) if permits else Egress(deny=hosts), _label(verdict, "".join(hosts))
        return Rule(verdict=verdict, label=label, stage="egress", egress=lists)
    tools = (call.tool,) if call.tool else ()
    if call.stage in ("prompt", "result"):
        return Rule(
            verdict=verdict, label=_label(verdict, f"{call.tool} {call.stage}s".strip()), stage=call.stage, tools=tools
        )
    if call.stage == "inbound":
        return Rule(verdict=verdict, label=_label(verdict, f"offering {subject}"), stage="inbound", tools=tools)
    tests = [test for path, values in _argument_values(call).items() if (test := _test_for(path, values, permits))]
    if not permits:
        tests = ([test for test in tests if test.op not in ("eq", "in")] or tests)[:_MOST_CONDITIONS]
    about = f"{subject} with {_shortly(tests[0])}" if tests else subject
    return Rule(verdict=verdict, label=_label(verdict, about), stage="call", tools=tools, conditions=tuple(tests))


def untested_paths(call: Call, rule: Rule) -> list[str]:
    """The call's arguments that may have any value at all under this rule."""
    return [] if rule.stage != "call" else [path for path in _argument_values(call) if path not in rule.paths]


def _label(verdict: str, subject: str) -> str:
    return "".join(filter(str.isprintable, f"{verdict.capitalize()} {subject}"))[:_LONGEST_LABEL]


def _shortly(test: Condition) -> str:
    value = test.value[0] if isinstance(test.value, list) else test.value
    bound = {"lte": "up to ", "gte": "from "}.get(test.op, "")
    return f"{test.path.removeprefix('arguments.')} {bound}{value}"


def _argument_values(call: Call) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for steps, value in _first_leaves(call.arguments):
        values.setdefault(str(ValuePath("arguments", steps)), []).append(value)
    return values


def _test_for(path: str, values: list[Any], permits: bool) -> Condition | None:
    name, value = path.rpartition(".")[2].lower(), values[0]
    if any(mark in str(each) for each in values for mark in (*MASK_MARKS, CUT_MARK)):
        return None
    pinned = all(0 < len(str(each)) <= (_LONGEST_PERMITTED if permits else _LONGEST_DENIED) for each in values)
    exact = (Condition(path, "in", values) if len(values) > 1 else Condition(path, "eq", value)) if pinned else None
    if len(values) > 1 or isinstance(value, bool):
        return exact
    if isinstance(value, int | float | Decimal):
        amount = _AMOUNTS.intersection(name_words(path)[-1:])  # an id or an account has no "up to"
        return Condition(path, "lte" if permits else "gte", value) if amount else exact
    if value.startswith(("http://", "https://")) and (destination := read_destination(value)):
        return Condition(path, "host_in", [destination.host])
    if permits:  # a command's pattern, a kind of SQL or a directory would each pass far more than this call
        return exact
    if name in ("command", "cmd", "script") and (patterns := _command_patterns(value)):
        return Condition(path, "runs", patterns)
    if name in ("sql", "query", "statement") and (query := read_sql(value, None)) and "other" not in query.kinds:
        return Condition(path, "sql_kind", sorted(query.kinds))
    # Where no directory is known, a relative path is in doubt for every call, and so would deny them all.
    if name.endswith(("path", "file", "dir")) and value.startswith("/"):
        return Condition(path, "path_in", [value])
    return exact


def _command_patterns(script: str) -> list[str]:
    """Each command as its program, its subcommand if it seems to have one, and its flags."""
    patterns = []
    for command in read_script(script).commands:
        if command.program and _WORD.fullmatch(command.program):
            subcommand = [word for word in command.words[1:2] if word.isalpha()]
            flags = [word for word in command.words[1:] if _FLAG.fullmatch(word)]
            patterns.append(" ".join([command.program, *subcommand, *flags]))
    return list(dict.fromkeys(patterns))
