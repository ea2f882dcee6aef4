"""`when`: three-valued logic in which doubt never favours the caller."""

from typing import Any

from callwall.engine.call import Call
from callwall.engine.matchers.check import Check, Fact, needs_of
from callwall.engine.matchers.operators import READ_AS, fact_reader, why_unreadable
from callwall.engine.matchers.values import UNREADABLE, select
from callwall.policy.model import Condition
from callwall.policy.value_paths import parse_path
from callwall.readers.arguments import Arguments
from callwall.readers.json_text import write_json

_LONGEST_OPERAND_SHOWN = 120


def compile_condition(condition: Condition, *, fires_on_doubt: bool) -> Check:
    path = parse_path(condition.path)
    negated = condition.negated
    # A match lets the call through in a plain permitting condition and in a negated restricting one.
    read = fact_reader(condition, strict=fires_on_doubt == negated)
    when_absent: Fact = not condition.value if condition.op == "exists" else None if negated else False

    def facts(call: Call, arguments: Arguments) -> list[Fact]:
        found: list[Fact] = []
        for value in read.split(select(path, call, arguments)):
            if value is UNREADABLE:
                found.append(None)
            elif value is None:
                found.append(when_absent)
            elif negated:
                found += [None if fact is None else not fact for fact in read.facts(value, call, arguments)]
            else:
                found += read.facts(value, call, arguments)
        return found

    def restricting(call: Call, arguments: Arguments) -> Fact:
        found = facts(call, arguments)
        return True if True in found else None if None in found else False

    def permitting(call: Call, arguments: Arguments) -> Fact:
        found = facts(call, arguments)
        return bool(found) and all(found)

    def explain(call: Call, arguments: Arguments) -> str:
        values = read.split(select(path, call, arguments))
        if path.root == "arguments" and arguments.value is None:
            return "the arguments are malformed"
        if all(value is None for value in values):
            return f"`{condition.path}` is absent"
        if None in facts(call, arguments):
            return f"`{condition.path}` cannot be read for certain as {READ_AS[condition.op]}"
        return f"`{condition.path}` fails `{'not_' * negated}{condition.op}: {_shown(condition.value)}`"

    def doubt(call: Call, arguments: Arguments) -> str | None:
        values = read.split(select(path, call, arguments))
        if all(value is None for value in values):
            return None  # the rule means to cover an absent value
        own = next(filter(None, (why_unreadable(condition, value, arguments) for value in values)), None)
        return str(own) if own else f"{explain(call, arguments)}. Write it out plainly"

    test = restricting if fires_on_doubt else permitting
    if path.root != "arguments":
        return Check(test, explain, "circumstances", doubt=doubt)
    needs = None if negated else needs_of(path.steps, condition.op, condition.value)
    return Check(test, explain, "arguments", doubt=doubt, needs=needs)


def _shown(operand: Any) -> str:
    text = write_json(operand).decode()
    return text if len(text) <= _LONGEST_OPERAND_SHOWN else text[:_LONGEST_OPERAND_SHOWN] + "…"
