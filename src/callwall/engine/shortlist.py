"""Of the many rules for one tool, those that a call's values leave possible.

A rule that needs an argument to equal one of a few values is filed under them, and is not tried for any other.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from callwall.engine.rules import CompiledRule

FEWEST_RULES = 8  # fewer are as quick to try one by one
_order = attrgetter("order")


class Shortlist:
    def __init__(self, rules: Sequence[CompiledRule]) -> None:
        groups: defaultdict[tuple[str, type], list[CompiledRule]] = defaultdict(list)
        for rule in rules:
            if rule.needs:
                groups[rule.needs.name, rule.needs.kind].append(rule)
        self._drawers = [(*key, group, _by_value(group)) for key, group in groups.items() if len(group) >= FEWEST_RULES]
        filed = {rule for _, _, group, _ in self._drawers for rule in group}
        self._rules, self._unfiled = rules, [rule for rule in rules if rule not in filed]
        self.size = sum(len(rule.needs.values) for rule in filed if rule.needs)

    def of(self, arguments: dict[str, Any] | None) -> Sequence[CompiledRule]:
        """In the policy's order. Each rule that is left out is false for certain."""
        if arguments is None:
            return self._rules
        parts = [self._unfiled] if self._unfiled else []
        for name, kind, group, by_value in self._drawers:
            if name in arguments:
                # A value of another type may be converted, or in doubt: that is for each rule to say.
                value = arguments[name]
                if possible := by_value.get(value) if type(value) is kind else group:
                    parts.append(possible)
        return parts[0] if len(parts) == 1 else sorted(chain(*parts), key=_order)


def _by_value(rules: list[CompiledRule]) -> dict[Any, list[CompiledRule]]:
    by_value: dict[Any, list[CompiledRule]] = {}
    for rule in rules:
        for value in rule.needs.values if rule.needs else ():
            by_value.setdefault(value, []).append(rule)
    return by_value
