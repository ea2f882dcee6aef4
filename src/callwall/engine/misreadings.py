"""The `arguments` guard: a name or a value that the rules would miss, and that a lenient tool would not."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from callwall.effects.tools import Tool
from callwall.engine.call import Call
from callwall.engine.index import Plan
from callwall.engine.rules import CompiledRule
from callwall.guards.cascade import covers
from callwall.guards.finding import Finding
from callwall.policy.model import Document
from callwall.policy.value_paths import PathStep, parse_path
from callwall.readers.arguments import Arguments
from callwall.readers.names import fold, look_alike

GUARD = "arguments"
_MALFORMED = "the arguments are not a JSON object, so the rules that read them cannot be applied"
_KEPT_NAMES = 8192


class _Change(NamedTuple):
    name: str
    meant: str
    doubled: bool  # the object has that name in another spelling too


class Misreadings:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._guard = document.guards.arguments
        self._spellings: dict[str, set[str]] | None = None
        self.plain_names: set[str] = set()  # those seen so far that resemble no name which a rule reads

    def resembles(self, names: Iterable[str]) -> bool:
        """Whether some rule reads one of these in another spelling."""
        if self._spellings is None:
            spellings: dict[str, set[str]] = {}
            for path in {path for rule in self._document.rules for path in rule.paths}:
                for step in _steps(path):
                    if isinstance(step, str):
                        spellings.setdefault(fold(step), set()).add(step)
            self._spellings = spellings
        if len(self.plain_names) > _KEPT_NAMES:
            self.plain_names.clear()
        unseen = [name for name in names if name not in self.plain_names]
        plain = [name for name in unseen if self._spellings.get(fold(name), {name}) == {name}]
        self.plain_names.update(name for name in plain[:_KEPT_NAMES] if len(name) <= 128)
        return len(plain) < len(unseen)

    def misspelt(self, plan: Plan, call: Call, arguments: Arguments, declared: Sequence[str]) -> Finding | None:
        """Where a name, spelled as the rules spell it, would change what they make of the call."""
        rules = [rule for rule in (*plan.rules, *plan.counting) if not rule.rule.shadow]
        paths = {path: _steps(path) for rule in rules for path in rule.rule.paths}
        read = {step for steps in paths.values() for step in steps}.union(declared)
        changes: list[_Change] = []
        value, missed = arguments.value, set()
        for path, steps in paths.items():
            own: list[_Change] = []
            _respelled(arguments.value, steps, read, own)
            if own:
                missed.add(path)
                value = _respelled(value, steps, read, changes)
        if not changes:
            return None
        respelled, worst = Arguments(value), max(changes, key=lambda change: change.doubled)
        matters = (
            not missed.isdisjoint(rule.rule.paths)
            and (
                rule.reads_history
                or (rule.rule.restricts and rule.test(call, respelled) is not rule.test(call, arguments))
            )
            for rule in rules
        )
        return misspelling(worst.name, worst.meant) if worst.doubled or any(matters) else None

    def mistyped(self, plan: Plan, call: Call, arguments: Arguments) -> Finding | None:
        """A clause is false on a value of the wrong type, and on malformed arguments, as its format says."""
        if not covers(self._guard, call.names):
            return None
        for rule in plan.shortlist.of(arguments.value) if plan.shortlist else plan.rules:
            holds = rule.test(call, arguments)
            if holds and rule.ends_search:
                break
            missed = holds is False and rule.rule.clauses and rule.rule.restricts and not rule.rule.shadow
            if missed and (finding := self._once_converted(rule, call, arguments)):
                return finding
        return None

    def _once_converted(self, rule: CompiledRule, call: Call, arguments: Arguments) -> Finding | None:
        for check in rule.checks:
            if (check.lenient or check.test)(call, arguments) is False:
                return None
        if arguments.value is None:
            return Finding("deny", _MALFORMED, guard=GUARD, severity="medium")
        why = rule.explain(False, call, arguments)
        reason = f"rule `{rule.name}` would match if the tool converted a value ({why}); send it as the tool expects it"
        return Finding(self._guard.verdict, reason, guard=GUARD, severity="medium")


def misspelling(name: str, meant: str) -> Finding:
    return Finding("deny", look_alike(name, meant), guard=GUARD, severity="medium")


def stray_directory(tool: Tool, undeclared: dict[str, Any]) -> Finding | None:
    """A tool ignores a directory that it does not take, so its command would not run where it is judged."""
    for name, directory in tool.directories_in(undeclared).items():
        if directory != ".":
            reason = f"this tool takes no `{name[:64]}`. Leave it out, and start the command with `cd`"
            return Finding("deny", reason, guard=GUARD, severity="medium")
    return None


def _steps(path: str) -> tuple[PathStep, ...]:
    parsed = parse_path(path)
    return parsed.steps if parsed.root == "arguments" else ()


def _respelled(value: Any, steps: Sequence[PathStep], read: set[Any], changes: list[_Change]) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if not isinstance(step, str):
        return [_respelled(item, rest, read, changes) for item in value] if isinstance(value, list | tuple) else value
    if not isinstance(value, dict):
        return value
    folded, respelled = fold(step), dict(value)
    for name in value:
        if name not in read and fold(name) == folded:
            changes.append(_Change(name, step, step in respelled))
            respelled[step] = respelled.pop(name)
    if step in respelled:
        respelled[step] = _respelled(respelled[step], rest, read, changes)
    return respelled
