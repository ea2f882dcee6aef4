"""The gateway format's clauses: strict types, and false on a missing path, a wrong type or malformed arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from callwall.engine.call import Call
from callwall.engine.matchers.check import Check
from callwall.engine.matchers.values import comparison, is_number, kind_of, plain
from callwall.policy.model import Clause
from callwall.policy.value_paths import PathStep, parse_path
from callwall.readers.arguments import Arguments
from callwall.readers.json_text import write_json
from callwall.readers.regex import regex_finder

_MISSING = object()


def compile_clause(clause: Clause) -> Check:
    steps = parse_path(clause.path, gateway=True).steps
    holds, wanted = _predicate(clause)
    as_json = not steps and clause.op in ("contains", "regex")

    def find(arguments: Arguments) -> Any:
        if arguments.value is None:
            return _MISSING
        return arguments.read(_compact_json, arguments) if as_json else _descend(arguments.value, steps)

    def test(call: Call, arguments: Arguments) -> bool:
        return holds(find(arguments))

    def test_one_key(call: Call, arguments: Arguments) -> bool:
        value = arguments.value
        return value is not None and key in value and holds(value[key])

    def explain(call: Call, arguments: Arguments) -> str:
        value = find(arguments)
        if value is _MISSING:
            return "the arguments are malformed" if arguments.value is None else f"`{clause.path}` is missing"
        if wanted and kind_of(value) not in wanted:
            return f"`{clause.path}` is {kind_of(value)}, and this `{clause.op}` reads only {' or '.join(wanted)}"
        return f"`{clause.path}` fails `{clause.op} {write_json(clause.value).decode()}`"

    key = steps[0] if len(steps) == 1 and isinstance(steps[0], str) else ""
    return Check(test_one_key if key else test, explain, "arguments")


def _compact_json(arguments: Arguments) -> str:
    return write_json(arguments.value).decode()


def _descend(value: Any, steps: Sequence[PathStep]) -> Any:
    for step in steps:
        if isinstance(step, int):
            present = isinstance(value, (list, tuple)) and step < len(value)
        else:
            present = isinstance(value, dict) and step in value
        if not present:
            return _MISSING
        value = value[step]
    return value


def _predicate(clause: Clause) -> tuple[Callable[[Any], bool], Sequence[str]]:
    """The test of one value, and the kinds of value that can pass it."""
    operand = clause.value
    if clause.op in ("eq", "in"):
        choices = operand if clause.op == "in" else [operand]
        return _one_of(choices), sorted(set(map(kind_of, choices)))
    if clause.op in ("gt", "lt"):
        compare = comparison(clause.op, operand)
        return lambda value: (type(value) is int or is_number(value)) and compare(value), ["a number"]
    if clause.op == "contains":
        return lambda value: isinstance(value, str) and operand in value, ["text"]
    if clause.op == "regex":
        matches = regex_finder([operand])
    else:
        from callwall.readers.hosts import HostList

        matches = HostList([operand] if isinstance(operand, str) else operand, ranges_only=True).has_literal
    return lambda value: isinstance(value, str) and matches(value), ["text"]


def _one_of(choices: Sequence[Any]) -> Callable[[Any], bool]:
    texts = {choice for choice in choices if isinstance(choice, str)}
    numbers = {plain(choice) for choice in choices if is_number(choice)}
    constants = {choice for choice in choices if choice is None or isinstance(choice, bool)}
    by_type: dict[type, set[Any]] = {str: texts, int: numbers, bool: constants, type(None): constants}

    def holds(value: Any) -> bool:
        if (members := by_type.get(type(value))) is not None:
            return value in members
        return plain(value) in numbers if is_number(value) else isinstance(value, str) and value in texts

    return holds
