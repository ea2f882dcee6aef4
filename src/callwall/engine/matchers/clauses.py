"""The gateway format's clauses: strict types, and false on a missing path, a wrong type or malformed arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from callwall.engine.call import Call
from callwall.engine.matchers.check import Check, Fact, needs_of
from callwall.engine.matchers.values import BOOLEAN_WORDS, comparison, is_number, kind_of, plain, spelled_number
from callwall.policy.model import Clause
from callwall.policy.value_paths import PathStep, parse_path
from callwall.readers.arguments import MAX_DEPTH, Arguments
from callwall.readers.json_text import read_json, write_json
from callwall.readers.regex import regex_finder

_MISSING = object()
# None: the value is not of a kind that the clause reads.
Predicate = Callable[[Any], Fact]


def compile_clause(clause: Clause) -> Check:
    steps = parse_path(clause.path, gateway=True).steps
    holds, wanted = _predicate(clause)
    as_json = not steps and clause.op in ("contains", "regex")

    def find(arguments: Arguments) -> Any:
        if arguments.value is None:
            return _MISSING
        return arguments.read(_compact_json, value=arguments.value) if as_json else _descend(arguments.value, steps)

    def test(call: Call, arguments: Arguments) -> bool:
        fact = holds(find(arguments))
        arguments.mistyped |= fact is None
        return bool(fact)

    def test_one_key(call: Call, arguments: Arguments) -> bool:
        value = arguments.value
        if value is None or key not in value:
            return False
        if (fact := holds(value[key])) is None:
            arguments.mistyped = True
            return False
        return fact

    def lenient(call: Call, arguments: Arguments) -> bool:
        if arguments.value is None or (as_json and test(call, arguments)):
            return True
        return any(map(holds, arguments.read(_readings_at, steps, clause.op == "cidr_match", value=arguments.value)))

    def explain(call: Call, arguments: Arguments) -> str:
        value = find(arguments)
        if value is _MISSING:
            return "the arguments are malformed" if arguments.value is None else f"`{clause.path}` is missing"
        if wanted and kind_of(value) not in wanted:
            return f"`{clause.path}` is {kind_of(value)}, and this `{clause.op}` reads only {' or '.join(wanted)}"
        return f"`{clause.path}` fails `{clause.op} {write_json(clause.value).decode()}`"

    key = steps[0] if len(steps) == 1 and isinstance(steps[0], str) else ""
    needs = needs_of(steps, clause.op, clause.value)
    return Check(test_one_key if key else test, explain, "arguments", lenient, needs=needs)


def _compact_json(value: Any) -> str:
    return write_json(value).decode()


def _descend(value: Any, steps: Sequence[PathStep], opens_json: bool = False) -> Any:
    for step in steps:
        if opens_json and isinstance(value, str):
            with suppress(ValueError):
                value = read_json(value)
        if isinstance(step, int):
            present = isinstance(value, (list, tuple)) and step < len(value)
        else:
            present = isinstance(value, dict) and step in value
        if not present:
            return _MISSING
        value = value[step]
    return value


def _readings_at(steps: Sequence[PathStep], as_host: bool, value: Any) -> list[Any]:
    return list(_readings(_descend(value, steps, opens_json=True), as_host))


def _readings(value: Any, as_host: bool, depth: int = 0) -> Iterator[Any]:
    """The value, and all that a lenient tool might convert it to."""
    yield value
    if isinstance(value, (list, tuple)) and depth < MAX_DEPTH:
        for item in value:
            yield from _readings(item, as_host, depth + 1)
        yield " ".join(map(str, value))
    elif isinstance(value, str):
        conversions = spelled_number(value), BOOLEAN_WORDS.get(value.strip().lower())
        yield from (converted for converted in conversions if converted is not None)
    elif isinstance(value, bool):
        yield from (str(value).lower(), int(value))
    elif is_number(value):
        yield from (str(value), *([bool(value)] if value in (0, 1) else []))
    if as_host and isinstance(value, str | int):
        from callwall.readers.hosts import read_destination

        if destination := read_destination(str(value).strip()):
            yield destination.host.strip("[]")


def _predicate(clause: Clause) -> tuple[Predicate, Sequence[str]]:
    """The test of one value, and the kinds of value that can pass it."""
    operand = clause.value
    if clause.op in ("eq", "in"):
        choices = operand if clause.op == "in" else [operand]
        return _one_of(choices), sorted(set(map(kind_of, choices)))
    if clause.op in ("gt", "lt"):
        return comparison(clause.op, operand), ["a number"]
    if clause.op == "contains":
        return lambda value: operand in value if isinstance(value, str) else None, ["text"]
    matches: Callable[[str], Fact]
    if clause.op == "regex":
        matches = regex_finder([operand])
    else:
        from callwall.readers.hosts import HostList

        matches = HostList([operand] if isinstance(operand, str) else operand, ranges_only=True).has_literal
    return lambda value: matches(value) if isinstance(value, str) else None, ["text"]


def _one_of(choices: Sequence[Any]) -> Predicate:
    texts = {choice for choice in choices if isinstance(choice, str)}
    numbers = {plain(choice) for choice in choices if is_number(choice)}
    constants = {choice for choice in choices if choice is None or isinstance(choice, bool)}
    by_type: dict[type, set[Any]] = {str: texts, int: numbers, bool: constants, type(None): constants}
    miss = False if len(set(map(kind_of, choices))) == 1 else None

    def holds(value: Any) -> Fact:
        if members := by_type.get(type(value)):
            return value in members or miss
        return (plain(value) in numbers if is_number(value) else isinstance(value, str) and value in texts) or None

    return holds
