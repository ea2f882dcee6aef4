"""Rules and documents back to data and to YAML. What is written reads back equal, but for files and lines."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from msgspec import Struct, structs

from callwall.policy.boundary_format import ACTIONS, FIRST_PRIORITY, PREDICATES, is_boundary
from callwall.policy.model import Condition, Document, GuardSettings, Hours, PolicyTest, Rule, ToolDescription
from callwall.policy.source_text import CURLY_QUOTES, plain_scalar
from callwall.readers.json_text import exact_number, write_json

_LINE_WIDTH = 100
_OLD_YAML_BOOLEANS = frozenset({"y", "n", "yes", "no", "on", "off"})
_GATEWAY_STRUCTURES = ("args_match", "egress", "sanitize", "sequence")


def rule_data(rule: Rule) -> dict[str, Any]:
    """Our own spelling, with nothing that is at its default."""
    implied_stage = "egress" if rule.egress or rule.request else "all"
    if rule.tools and not (rule.egress or rule.request or rule.sequence or rule.verdict == "cap_cost"):
        implied_stage = "call"
    data = {
        "id": rule.id,
        "label": rule.label,
        "notes": rule.notes,
        "priority": rule.priority or None,
        "stage": None if rule.stage == implied_stage else rule.stage,
        "tool": _one_or_list(rule.tools),
        "skill": _one_or_list(rule.skills),
        "agent_scope": _one_or_list(rule.agents),
        "args_match": {"clauses": [structs.asdict(clause) for clause in rule.clauses]} if rule.clauses else None,
        "when": when_data(rule.conditions) or None,
        "egress": rule.egress and _changed_fields(rule.egress),
        "request": rule.request and _changed_fields(rule.request),
        "inside_hours" if rule.hours and rule.hours.inside else "outside_hours": rule.hours and _hours(rule.hours),
        **_history(rule),
        "verdict": rule.verdict,
        "on_doubt": rule.on_doubt,
        "reviewer": rule.reviewer or None,
        "expires": rule.expires,
        "sanitize": rule.sanitize and _changed_fields(rule.sanitize),
        "cap_cost_cents": rule.cap_cost_cents,
        "approvers": list(rule.approvers) or None,
        "severity": rule.severity,
        "alert": rule.alert or None,
        "shadow": rule.shadow or None,
        "notify": rule.notify or None,
        "enabled": None if rule.enabled else False,
    }
    return _present(data)


def gateway_data(rule: Rule) -> dict[str, Any]:
    """Every field of the gateway format, empty ones and JSON text as its exports write them, and then our own."""
    own = rule_data(rule)
    return {
        "priority": rule.priority,
        "verdict": rule.verdict,
        "label": "",
        "notes": "",
        "tool_name_glob": own.pop("tool", ""),
        "skill_name_glob": own.pop("skill", ""),
        **{f"{key}_json": write_json(own.pop(key)).decode() if key in own else "" for key in _GATEWAY_STRUCTURES},
        "cap_cost_cents": 0,
        **own,
        "stage": "" if rule.stage == "all" else rule.stage,
        "enabled": rule.enabled,
    }


def boundary_data(rule: Rule) -> dict[str, Any] | None:
    """None where the boundary format cannot say the rule, its place in the order included."""
    if rule.expires or rule.reviewer or any(condition.on_effects for condition in rule.conditions):
        return None
    if not is_boundary(rule) or rule.stage != "call" or len(rule.conditions) > 1:
        return None
    action = list(ACTIONS)[rule.priority - FIRST_PRIORITY]
    if rule.verdict != ACTIONS[action] or rule.alert != (action in ("BLOCK", "ALERT")):
        return None
    if (
        rule.skills
        or rule.clauses
        or rule.sequence
        or rule.total
        or rule.unless_after
        or rule.on_doubt
        or rule.approvers
    ):
        return None
    own = rule_data(rule)
    data = {
        "id": rule.id,
        "name": rule.label,
        "description": rule.notes,
        "agent_scope": list(rule.agents) or None,
        "tool_target": own.get("tool"),
    }
    for condition in rule.conditions:
        operator = next((name for name, own in PREDICATES.items() if own == operator_name(condition)), None)
        if operator is None:
            return None
        data["condition"] = {"field": condition.path, "operator": operator, "value": _value(condition)}
    if rule.hours:
        if rule.hours.inside != (action == "ALLOW"):
            return None
        window = _hours(rule.hours)
        data |= {"rule_type": "time_window", "start_time": window.pop("start"), "end_time": window.pop("end"), **window}
    data |= {"action": action, "severity": rule.severity and rule.severity.upper()}
    return _present(data | {key: own.get(key) for key in ("shadow", "notify", "enabled")})


def document_data(document: Document, spell: Callable[[Rule], dict[str, Any]] = rule_data) -> dict[str, Any]:
    """The whole policy, with included rules written out."""
    data = _changed_fields(structs.replace(document, rules=(), tests=(), files=(), extends=(), guards=GuardSettings()))
    data["default_verdict"] = document.default_verdict
    if document.allowed_tools is not None:
        by_agent = {agent: list(tools) for agent, tools in document.allowed_tools.items()}
        data["allowed_tools"] = by_agent["*"] if list(by_agent) == ["*"] else by_agent
    data["tools"] = {glob: description_data(each) for glob, each in (document.tools or {}).items()} or None
    data["guards"] = _guards(document.guards) or None
    data["rules"] = [spell(rule) for rule in sorted(document.rules, key=lambda rule: rule.position)]
    data["tests"] = [_test(test) for test in document.tests] or None
    return _present(data)


def document_yaml(document: Document) -> str:
    """Rules that came in the boundary format stay in it."""
    return yaml_text(document_data(document, lambda rule: boundary_data(rule) or rule_data(rule)))


def description_data(description: ToolDescription) -> dict[str, Any]:
    given = _changed_fields(description).items()
    return {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in given}


def operator_name(condition: Condition) -> str:
    return f"not_{condition.op}" if condition.negated else condition.op


def when_data(conditions: tuple[Condition, ...]) -> dict[str, dict[str, Any]]:
    when: dict[str, dict[str, Any]] = {}
    for condition in conditions:
        tests = when.setdefault(condition.path, {})
        tests[operator_name(condition)] = _value(condition)
        if condition.dialect:
            tests["dialect"] = condition.dialect
    return when


def clock_text(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"


def _present(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value is not None}


def _one_or_list(globs: tuple[str, ...]) -> Any:
    return globs[0] if len(globs) == 1 else list(globs) or None


def _value(condition: Condition) -> Any:
    if condition.op in ("contains", "regex"):
        return _one_or_list(tuple(condition.value))
    return list(condition.value) if isinstance(condition.value, list | tuple) else condition.value


def _changed_fields(value: Struct, default: Struct | None = None) -> dict[str, Any]:
    changed = {}
    for field in structs.fields(value):
        held = getattr(value, field.name)
        if held != (field.default if default is None else getattr(default, field.name)):
            changed[field.name] = list(held) if isinstance(held, tuple) else held
    return changed


def _hours(hours: Hours) -> dict[str, Any]:
    window = _changed_fields(structs.replace(hours, inside=False))
    return window | {"start": clock_text(hours.start), "end": clock_text(hours.end)}


def _history(rule: Rule) -> dict[str, Any]:
    data: dict[str, Any] = {}
    if rule.sequence:
        steps = [_changed_fields(step) for step in rule.sequence.steps]
        data["sequence"] = {"window_seconds": rule.sequence.window_seconds, "steps": steps}
    if rule.total:
        over = rule.total.over
        data["total"] = _changed_fields(rule.total) | {"over": exact_number(str(over)) if over % 1 else int(over)}
    if rule.unless_after:
        same = list(rule.unless_after.same) or None
        data["unless_after"] = _present({"tool": _one_or_list(rule.unless_after.tools), "same": same})
    return data | {"per": None if rule.per == "run" else rule.per}


def _guards(guards: GuardSettings) -> dict[str, Any]:
    defaults = structs.asdict(GuardSettings())
    changes = {name: _changed_fields(guard, defaults[name]) for name, guard in structs.asdict(guards).items()}
    return {name: False if changed == {"enabled": False} else changed for name, changed in changes.items() if changed}


def _test(test: PolicyTest) -> dict[str, Any]:
    calls = [
        {**each.call, "expect": (len(each.expect) == 1 and each.expect.get("verdict")) or each.expect}
        for each in test.calls
    ]
    return _present({"name": test.name}) | (calls[0] if len(calls) == 1 else {"calls": calls})


def yaml_text(data: Any) -> str:
    """Block YAML in which a rule's short lists and conditions stay on one line."""
    return _emit(data, flow=False)


def flow_text(data: Any) -> str:
    """YAML on one line."""
    return _emit([data], flow=True).strip()[1:-1]


def _emit(data: Any, flow: bool) -> str:
    import yaml

    opening = (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
    events = (*opening, *_events(data, flow, 0), yaml.DocumentEndEvent(), yaml.StreamEndEvent())
    text: str = yaml.emit(events, Dumper=getattr(yaml, "CDumper", yaml.Dumper), width=2**30, allow_unicode=True)
    return text


def _events(value: Any, flow: bool, depth: int) -> Iterator[Any]:
    import yaml

    if isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=flow)
        for key, held in value.items():
            yield from _events(key, flow, depth)
            yield from _events(held, flow or (key not in ("rules", "tests", "when") and _is_short(held)), depth + 1)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | tuple):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=flow)
        for item in value:
            yield from _events(item, flow or (depth > 1 and _is_short(item)), depth + 1)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, str):
        # Quote what another YAML reader could take for a boolean, a number or a time.
        plain = plain_scalar(value) == value and value.lower() not in _OLD_YAML_BOOLEANS and not value[0].isdigit()
        plain &= not value.startswith(CURLY_QUOTES)
        yield yaml.ScalarEvent(None, None, (plain, True), value, style=None if value.isprintable() else '"')
    else:
        text = str(value) if isinstance(value, Decimal) else write_json(value).decode()
        yield yaml.ScalarEvent(None, None, (True, False), text)


def _is_short(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and len(write_json(value)) <= _LINE_WIDTH
