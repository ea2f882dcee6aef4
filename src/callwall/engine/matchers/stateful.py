"""The matchers that read history: caps, totals, sequences and `unless_after`.

A series is named by what it counts, never by a limit, a window or a rule's place, so editing those resets nothing.
A restricting rule with a name of its own also counts under that name, which carries it across an edit of its matchers.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any, NamedTuple

from callwall.engine.call import Call
from callwall.engine.history import MAX_AMOUNT, History, Increment
from callwall.engine.matchers.check import Fact
from callwall.engine.matchers.values import UNREADABLE, elements, exact, read_number, select
from callwall.policy import model
from callwall.policy.globs import Globs, ToolNames
from callwall.policy.value_paths import parse_path
from callwall.readers.arguments import Arguments
from callwall.readers.json_text import canonical_json, write_json

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_PARTS = 10**18  # a total counts in parts of one; no currency has more decimals
_ROUNDING_UP = Context(prec=100, rounding=ROUND_CEILING)

# Bound to one call before any lock is taken; then only history is left to read.
Question = Callable[[History], tuple[Fact, str]]
Marker = Callable[[Call, Arguments], Iterable[Increment]]


class StatefulMatcher(NamedTuple):
    ask: Callable[[Call, Arguments], Question]
    # The marker, if any, that a call of this tool at this stage needs.
    marker: Callable[[ToolNames, model.Stage], Marker | None]
    covered_calls_only: bool = False  # whether a call counts only if the rule's other matchers hold


def scope(per: str, call: Call, arguments: Arguments) -> tuple[Any, ...]:
    """Whose history. Calls that lack the agent or the value named by `per` share one history."""
    if per == "run":
        assert call.at is not None
        return (per, call.key, call.run_id or call.at // _DAY)
    if per == "agent" and call.agent:
        return (per, call.agent)
    if per in ("agent", "key"):
        return ("key", call.key)
    path = parse_path(per)
    return (str(path), *map(_as_text, select(path, call, arguments)))


def spend_series(per: str, call: Call, arguments: Arguments) -> str:
    return ascii(("spend", scope(per, call, arguments)))


def _as_text(value: Any) -> str:
    """Customer 5 and customer "5" are one customer."""
    return value if isinstance(value, str) else canonical_json(None if value is UNREADABLE else value).decode()


def _since(call: Call, window_seconds: int) -> int | None:
    assert call.at is not None
    return call.at - window_seconds * _SECOND if window_seconds else None


def compile_stateful(rule: model.Rule, own_name: str | None) -> list[StatefulMatcher]:
    name = own_name if rule.restricts else None
    matchers = []
    if rule.sequence:
        matchers.append(_sequence(rule.sequence, rule.per, name, is_prerequisite=not rule.restricts))
    if rule.total:
        matchers.append(_total(rule, rule.total, name))
    if rule.unless_after:
        matchers.append(_unless_after(rule.unless_after, rule.per))
    return matchers


def _total(rule: model.Rule, total: model.Total, name: str | None) -> StatefulMatcher:
    path = parse_path(total.path)
    covered = write_json((rule.stage, rule.tools, rule.skills, rule.agents, rule.clauses, rule.conditions, rule.hours))
    limit = _ROUNDING_UP.multiply(exact(total.over), _PARTS)

    def series(call: Call, arguments: Arguments) -> list[str]:
        whose = scope(rule.per, call, arguments)
        return [ascii(("total", str(path), identity, whose)) for identity in (covered, name) if identity]

    def amount(call: Call, arguments: Arguments) -> int | None:
        parts = 0
        for value in elements(select(path, call, arguments)):
            number = 0 if value is None else read_number(value)
            if number is None:
                return None
            bounded = exact(min(max(number, 0), MAX_AMOUNT))
            parts += int(_ROUNDING_UP.multiply(bounded, _PARTS).to_integral_value(ROUND_CEILING))
        return parts

    def ask(call: Call, arguments: Arguments) -> Question:
        own, names, since = amount(call, arguments), series(call, arguments), _since(call, total.window_seconds)

        def question(history: History) -> tuple[Fact, str]:
            if own is None:
                return None, f"`{total.path}` cannot be read for certain as a number"
            over = own + max(history.total(name, since) for name in names) > limit
            return over, f"the total of `{total.path}` would be {'over' if over else 'within'} {total.over}"

        return question

    def mark(call: Call, arguments: Arguments) -> list[Increment]:
        own = min(amount(call, arguments) or 0, MAX_AMOUNT)
        return [Increment(name, own, total.window_seconds) for name in series(call, arguments)] if own else []

    return StatefulMatcher(ask, lambda tool, stage: mark, covered_calls_only=True)


def _sequence(sequence: model.Sequence, per: str, name: str | None, *, is_prerequisite: bool) -> StatefulMatcher:
    steps, kind = sequence.steps, "vouching step" if is_prerequisite else "step"
    globs = [Globs([step.match]) for step in steps]
    identities: list[Sequence[Any]] = [[(step.match, step.egress) for step in steps]]
    if name:
        identities.append([(name, number, len(steps)) for number in range(len(steps))])

    def fits(number: int, tool: ToolNames, stage: model.Stage) -> bool:
        return stage != "inbound" and steps[number].egress == (stage == "egress") and globs[number].match_tool(tool)

    def completed(history: History, series: list[str], since: int | None) -> bool:
        """Taking each step's latest calls, last step first, leaves the most room for the steps before it."""
        before = None
        for number in reversed(range(len(steps))):
            needed = steps[number].min_count - (number == len(steps) - 1)
            if needed:
                entry = history.latest(series[number], needed, before)
                if entry is None or (since is not None and entry.at < since):
                    return False
                before = entry.position
        return True

    def ask(call: Call, arguments: Arguments) -> Question:
        if not fits(len(steps) - 1, call.names, call.stage):
            return lambda _: (False, "this call is not the sequence's last step")
        whose, since = scope(per, call, arguments), _since(call, sequence.window_seconds)
        chains = [[ascii((kind, step, whose)) for step in identity] for identity in identities]

        def question(history: History) -> tuple[Fact, str]:
            complete = any(completed(history, chain, since) for chain in chains)
            return complete, f"this call {'completes' if complete else 'does not complete'} the sequence"

        return question

    def marker(tool: ToolNames, stage: model.Stage) -> Marker | None:
        fitting = [identity[n] for n in range(len(steps)) if fits(n, tool, stage) for identity in identities]

        def mark(call: Call, arguments: Arguments) -> list[Increment]:
            whose = scope(per, call, arguments)
            return [
                Increment(ascii((kind, step, whose)), 1, sequence.window_seconds, is_prerequisite) for step in fitting
            ]

        return mark if fitting else None

    return StatefulMatcher(ask, marker)


def _unless_after(after: model.UnlessAfter, per: str) -> StatefulMatcher:
    paths = [parse_path(path) for path in after.same]
    wanted = " or ".join(f"`{tool}`" for tool in after.tools)
    if paths:
        wanted += f" with the same {' and '.join(f'`{path}`' for path in after.same)}"

    def series(globs: Sequence[str], call: Call, arguments: Arguments) -> list[str]:
        """Empty where a value is absent or unreadable: that is the same as nothing."""
        values = {str(path): select(path, call, arguments) for path in paths}
        if any(value is None or value is UNREADABLE for found in values.values() for value in found):
            return []
        same, whose = canonical_json(values), scope(per, call, arguments)
        return [ascii(("after", glob, same, whose)) for glob in globs]

    def ask(call: Call, arguments: Arguments) -> Question:
        names = series(after.tools, call, arguments)

        def question(history: History) -> tuple[Fact, str]:
            if not names:
                return None, f"the call lacks the values to compare with an earlier call to {wanted}"
            seen = any(history.latest(name, 1, None) for name in names)
            return not seen, f"there was {'an' if seen else 'no'} earlier call to {wanted}"

        return question

    def marker(tool: ToolNames, stage: model.Stage) -> Marker | None:
        globs = [glob for glob in after.tools if stage in model.CALL_STAGES and Globs([glob]).match_tool(tool)]

        def mark(call: Call, arguments: Arguments) -> list[Increment]:
            return [Increment(name, 1, is_prerequisite=True) for name in series(globs, call, arguments)]

        return mark if globs else None

    return StatefulMatcher(ask, marker)
