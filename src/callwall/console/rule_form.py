"""The rule editor's fields, to and from a rule. A rule that is opened and saved comes back the same.

The policy reader does the validating; this module only puts each of its faults beside the right field.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from multidict import MultiDict

from callwall.console.field_text import read_list, read_text, read_value, write_list
from callwall.console.operators import CLAUSE_OPERATORS, OPERATORS, Operator
from callwall.console.wording import sentence_case
from callwall.errors import UserError
from callwall.policy.faults import PolicyError
from callwall.policy.load.documents import read_rule
from callwall.policy.model import Rule
from callwall.policy.write.documents import operator_name, rule_data

_Result = TypeVar("_Result")

# A field is named by its place in the rule's data, and is one of these kinds.
_TEXTS = (
    "label", "notes", "id", "verdict", "on_doubt", "stage", "severity", "per", "total.path", "hours.start",
    "hours.end", "hours.timezone", "expires",
)  # fmt: skip
_NUMBERS = ("priority", "cap_cost_cents", "sequence.window_seconds", "total.over", "total.window_seconds")
_LISTS = {
    **dict.fromkeys(("tool", "skill", "agent_scope", "unless_after.tool", "unless_after.same"), ","),
    **dict.fromkeys(
        ("egress.deny", "egress.allow", "request.host", "request.method", "request.path", "approvers"), ","
    ),
    "sanitize.custom": "\n",
}
_TICKED_LISTS = ("sanitize.presets", "hours.days")
_SWITCHES = ("shadow", "notify", "alert", "reviewer")
_ROWS = {
    "when": ("path", "op", "value", "dialect"),
    "clause": ("path", "op", "value"),
    "step": ("match", "count", "kind"),
}
_ROOT = re.compile(r"\$|(arguments|context)\b|effects\.|run\.(untrusted|private)$")
_STAGE_ROOTS = {"prompt": re.compile(r"text$"), "result": re.compile(r"result\b")}
_HOURS = ("outside_hours", "inside_hours")

WHOLE_RULE = "rule"


class Unsound(UserError):
    """The form is no valid rule. `faults` are by field; a row is `when.0`, `clause.0` or `step.0`."""

    def __init__(self, faults: dict[str, str]) -> None:
        super().__init__("the rule was not saved: " + faults.get(WHOLE_RULE, "see the marked fields"))
        self.faults = faults


class RuleForm:
    def __init__(self, fields: MultiDict[str]) -> None:
        self.fields = fields
        self._faults: dict[str, str] = {}
        self._places: dict[str, str] = {}  # the reader's name for a row -> ours

    @classmethod
    def of(cls, rule: Rule) -> "RuleForm":
        data: dict[str, Any] = rule_data(rule) | {"stage": rule.stage}
        side = next((side for side in _HOURS if side in data), _HOURS[0])
        data["hours"] = data.get(side, {})
        fields = MultiDict({"hours.side": side, **({"enabled": "on"} if rule.enabled else {})})
        for name in (*_TEXTS, *_NUMBERS, *_LISTS, *_TICKED_LISTS, *_SWITCHES):
            part, _, key = name.rpartition(".")
            if (value := (data.get(part, {}) if part else data).get(key)) is not None:
                fields.extend([(name, text) for text in _texts(name, value)])
        for kind, row in _rows_of(rule):
            fields.extend([(f"{kind}.{column}", text) for column, text in zip(_ROWS[kind], row, strict=True)])
        return cls(fields)

    def text(self, name: str) -> str:
        return self.fields.get(name, "")

    def ticked(self, name: str) -> list[str]:
        return self.fields.getall(name, [])

    def rows(self, kind: str) -> list[tuple[str, ...]]:
        columns = [self.ticked(f"{kind}.{column}") for column in _ROWS[kind]]
        count = max(map(len, columns))
        return list(zip(*(column + [""] * (count - len(column)) for column in columns), strict=True))

    def has(self, *names: str) -> bool:
        return any(text.strip() for name in names for text in self.ticked(name))

    def submit(self, accept: Callable[[dict[str, Any]], _Result]) -> _Result:
        """Hands the rule's data to `accept`. Raises Unsound if either finds it wrong."""
        data = self._data()
        try:
            read_rule(data)
            if not self._faults:
                return accept(data)
        except PolicyError as error:
            for fault in error.faults:
                message = fault.message + (f". {sentence_case(fault.hint)}" if fault.hint else "")
                # A fault that the form has already put in its own words is not told twice.
                if fault.field or not self._faults:
                    self._faults.setdefault(self._field_of(fault.field or ""), message)
        raise Unsound(self._faults)

    def _data(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            **{name: self.text(name).strip() for name in _TEXTS},
            **{name: read_value(self.text(name)) for name in _NUMBERS},
            **{name: read_list(self.text(name), separator) for name, separator in _LISTS.items()},
            **{name: self.ticked(name) for name in _TICKED_LISTS},
            **{name: name in self.fields for name in (*_SWITCHES, "enabled")},
            "args_match.clauses": self._clauses(),
            "sequence.steps": self._steps(),
            "when": self._conditions(),
        }
        data: dict[str, Any] = {}
        for name, value in values.items():
            if value not in ("", [], {}):
                part, _, key = name.rpartition(".")
                (data.setdefault(part, {}) if part else data)[key] = value
        if "hours" in data:
            data[_HOURS[self.text("hours.side") == _HOURS[1]]] = data.pop("hours")
        if data.get("verdict") == "sanitize" and "sanitize" not in data:
            self._faults["sanitize.presets"] = "choose what to mask, or write a pattern"
        if data.get("verdict") == "cap_cost" and "cap_cost_cents" not in data:
            self._faults["cap_cost_cents"] = "give the most that may be spent"
        return data

    def _tests(self, kind: str, operators: dict[str, Operator]) -> Iterable[tuple[str, str, str, list[Any], str]]:
        """The rows that were filled in. A half-filled one is a fault: dropping it would widen the rule."""
        for index, (path, name, text, *dialect) in enumerate(self.rows(kind)):
            field, operator = f"{kind}.{index}", operators.get(name.removeprefix("not_"))
            if not (path.strip() or text.strip()):
                continue
            if operator is None:
                self._faults[field] = "choose a test"
            elif not path.strip():
                self._faults[field] = "name the argument to test"
            elif not (values := operator.read(text)):
                self._faults[field] = f"give a value, such as {operator.example}"
            elif len(values) > 1 and (operator.takes == "value" or (kind == "clause" and name != "in")):
                self._faults[field] = "this test takes one value"
            else:
                yield field, _rooted(path.strip(), kind, self.text("stage")), name, values, "".join(dialect)

    def _conditions(self) -> dict[str, dict[str, Any]]:
        when: dict[str, dict[str, Any]] = {}
        for field, path, name, values, dialect in self._tests("when", OPERATORS):
            tests = when.setdefault(path, {})
            if name in tests:
                self._faults[field] = "an earlier condition makes this test of the same argument"
                continue
            tests[name] = values[0] if OPERATORS[name.removeprefix("not_")].takes == "value" else values
            if dialect and "sql_" in name and tests.setdefault("dialect", dialect) != dialect:
                self._faults[field] = "an argument is read in one dialect"
            self._places.setdefault(f"when.{path[:120]}", field)
            self._places[f"when.{path[:120]}.{name}"] = field
        return when

    def _clauses(self) -> list[dict[str, Any]]:
        clauses: list[dict[str, Any]] = []
        for field, path, name, values, _ in self._tests("clause", CLAUSE_OPERATORS):
            self._places[f"args_match.clauses[{len(clauses)}]"] = field
            clauses.append({"path": path, "op": name, "value": values if name == "in" else values[0]})
        return clauses

    def _steps(self) -> list[dict[str, Any]]:
        steps: list[dict[str, Any]] = []
        for index, (match, count, kind) in enumerate(self.rows("step")):
            if match.strip() or count.strip():
                self._places[f"sequence.steps[{len(steps)}]"] = f"step.{index}"
                steps.append({"match": read_text(match), "min_count": read_value(count), "egress": kind == "egress"})
        return steps

    def _field_of(self, place: str) -> str:
        for side in _HOURS:
            place = place.replace(side, "hours", 1) if place.startswith(side) else place
        names = (*_TEXTS, *_NUMBERS, *_LISTS, *_TICKED_LISTS)
        known = {name: name for name in names} | self._places
        within = [name for name in known if place == name or place.startswith((f"{name}.", f"{name}["))]
        if within:
            return known[max(within, key=len)]
        # A fault of a whole part, such as a missing key, goes beside its first field.
        return next((name for name in names if name.startswith(f"{place}.")), WHOLE_RULE)


def _rooted(path: str, kind: str, stage: str) -> str:
    """People write `amount` for `arguments.amount`."""
    is_rooted = _ROOT.match(path) or (kind == "when" and stage in _STAGE_ROOTS and _STAGE_ROOTS[stage].match(path))
    return path if is_rooted else f"{'$' if kind == 'clause' else 'arguments'}.{path}"


def _texts(name: str, value: Any) -> list[str]:
    if name in _LISTS:
        return [write_list([value] if isinstance(value, str) else value, _LISTS[name])]
    if name in _TICKED_LISTS:
        return list(value)
    return [] if name.endswith("window_seconds") and not value else [str(value)]


def _rows_of(rule: Rule) -> Iterable[tuple[str, tuple[str, ...]]]:
    for test in rule.conditions:
        yield "when", (test.path, operator_name(test), OPERATORS[test.op].write(test.value), test.dialect or "")
    for clause in rule.clauses:
        yield "clause", (clause.path, clause.op, CLAUSE_OPERATORS[clause.op].write(clause.value))
    for step in rule.sequence.steps if rule.sequence else ():
        yield "step", (write_list([step.match], "\n"), str(step.min_count), "egress" if step.egress else "call")
