"""Reads the boundary format, known by its `action` key, into the same rule model."""

from collections.abc import Sequence
from typing import Any

from callwall.policy.boundary_format import ACTIONS, FIRST_PRIORITY, PREDICATES
from callwall.policy.faults import Fault
from callwall.policy.glob_relations import ToolIndex
from callwall.policy.load import values
from callwall.policy.load.conditions import OPERATORS, UNCHECKED, condition, read_test
from callwall.policy.load.matchers import opening_hours
from callwall.policy.load.rules import EXPORTED_KEYS, SHARED_KEYS, by_attribute, check_widening
from callwall.policy.load.shapes import TEXT, Field, Key, Refused, Shape, choice, read_record, record_schema
from callwall.policy.model import Condition, Hours, Rule

_OPPOSITES = {"GREATER_THAN": "LTE", "LESS_THAN": "GTE"} | {name[4:]: name for name in PREDICATES if name[:4] == "NOT_"}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}
_OPERANDS = {name: OPERATORS[own.removeprefix("not_")].shape for name, own in PREDICATES.items()}
_CONDITION_KEYS = {
    "field": Key(values.VALUE_PATH, "The field is a path, such as arguments.amount.", required=True),
    "operator": Key(
        choice("operator", lambda: PREDICATES, {own: f"use `{name}`" for name, own in PREDICATES.items()}),
        f"The operator is one of {', '.join(PREDICATES)}.",
        required=True,
    ),
    "value": Key(UNCHECKED, "What the field is compared with.", required=True, may_be_blank=False),
}


def _read_condition(given: Field) -> tuple[Condition] | None:
    if given.value in ({}, "{}"):
        return None
    path, name, value = read_test(given, _CONDITION_KEYS, {"path": "use `field`", "op": "use `operator`"}, _OPERANDS)
    return (condition(path, PREDICATES[name], value),)


BOUNDARY_KEYS = {
    "action": Key(
        choice("action", lambda: ACTIONS, {verdict: f"use `{action}`" for action, verdict in ACTIONS.items()}),
        f"The action is one of {', '.join(ACTIONS)}.",
        required=True,
    ),
    "name": Key(TEXT, "The rule's name in decisions and in the log."),
    "description": Key(TEXT, "Why the rule exists."),
    **SHARED_KEYS,
    "tool_target": Key(values.GLOBS_OR_NONE, "The tools whose calls are judged: a glob or a list."),
    "condition": Key(Shape(_read_condition, lambda: record_schema(_CONDITION_KEYS)), "One test of the call."),
    "rule_type": Key(choice("rule type", lambda: ["time_window"]), "time_window, for a rule on opening hours."),
    "start_time": Key(values.MINUTES, "When the window opens, as HH:MM."),
    "end_time": Key(values.MINUTES, "When the window closes, as HH:MM."),
    "days": Key(values.DAYS, "The days on which the window opens, mon to sun."),
    "timezone": Key(values.ZONE, "The window's IANA zone; the policy's by default."),
    **EXPORTED_KEYS,
}
_HINTS = {
    **dict.fromkeys(_CONDITION_KEYS, "indent `field`, `operator` and `value` under `condition:`"),
    **dict.fromkeys(("tool", "tool_name_glob"), "a rule with an `action` names its tools in `tool_target`"),
    **dict.fromkeys(("when", "args_match_json", "stage"), "it belongs to a rule with a `verdict`, not an `action`"),
    "priority": "rules with an `action` are tried in a fixed order: ALLOW, BLOCK, QUARANTINE, ALERT",
    "verdict": "a rule has a `verdict` or an `action`, not both",
    "label": "use `name`",
    "notes": "use `description`",
}
_ATTRIBUTES = {
    "name": "label",
    "description": "notes",
    "tool_target": "tools",
    "agent_scope": "agents",
    "condition": "conditions",
    "start_time": "start",
    "end_time": "end",
}
_WINDOW = ("start", "end", "days", "timezone")


def read_boundary_rule(given: Field, position: int) -> Rule:
    faults_before = len(given.source.faults)
    parts, fields = by_attribute(read_record(given, BOUNDARY_KEYS, _HINTS), _ATTRIBUTES)
    action = parts.pop("action", None)
    hours = _take_window(parts, fields, given, inside=action == "ALLOW")
    if action is None:
        raise Refused
    parts.update(verdict=ACTIONS[action], priority=FIRST_PRIORITY + list(ACTIONS).index(action), hours=hours)
    alert = action in ("BLOCK", "ALERT")
    rule = Rule(**parts, alert=alert, stage="call", position=position, file=given.source.file, line=given.line)
    check_widening(rule, fields)
    if len(given.source.faults) > faults_before:
        raise Refused
    return rule


def _take_window(parts: dict[str, Any], fields: dict[str, Field], whole: Field, inside: bool) -> Hours | None:
    parts.pop("rule_type", None)
    window = {name: parts.pop(name) for name in _WINDOW if name in parts}
    if not fields.keys() & {"rule_type", *_WINDOW}:
        return None
    for name in ("start", "end"):
        if name not in fields:
            whole.report(f"`{name}_time` is missing", "a time window needs both ends, as HH:MM")
    return opening_hours(window, fields["start"], inside) if "start" in window and "end" in window else None


def idle_exemptions(rules: Sequence[Rule], default_verdict: str) -> list[Fault]:
    """An ALLOW rule with a condition reads like an allow-list, but stops nothing unless its tool is restricted."""
    exemptions = [rule for rule in rules if rule.priority == FIRST_PRIORITY and rule.conditions and rule.enabled]
    if default_verdict == "deny" or not exemptions:
        return []
    restricting = ToolIndex(rule for rule in rules if rule.enabled and rule.restricts and rule.stage != "egress")
    message = "this ALLOW rule stops nothing: it is an exemption, and no rule or default restricts its tool"
    return [
        Fault(message, rule.file, rule.line, rule.name, "action", _blocking_twin(rule))
        for rule in exemptions
        if not any(restricting.overlapping(rule.tools))
    ]


def _blocking_twin(rule: Rule) -> str:
    from callwall.policy.write.documents import boundary_data, flow_text

    data: dict[str, Any] = boundary_data(rule) or {}
    scope: dict[str, Any] = {key: data[key] for key in ("agent_scope", "tool_target") if key in data}
    opposite = _OPPOSITES.get(data["condition"]["operator"]) if "condition" in data else None
    if opposite:
        twin = {**scope, "condition": {**data["condition"], "operator": opposite}, "action": "BLOCK"}
        return f"to let only such calls through, write {flow_text(twin)}"
    return f"to let only such calls through, keep this rule and add {flow_text(dict(scope, action='BLOCK'))}"
