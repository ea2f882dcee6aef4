"""Reads a rule in the gateway format or in our own spelling, which extends it, and refuses one that cannot work."""

from typing import Any, get_args

from callwall.policy.load import conditions, matchers, values
from callwall.policy.load.shapes import (
    BOOLEAN,
    IGNORED,
    TEXT,
    Field,
    Key,
    Record,
    Refused,
    choice,
    read_record,
    whole_number,
)
from callwall.policy.model import CONTENT_STAGES, Rule, RuleStage, RuleVerdict
from callwall.policy.value_paths import parse_path

VERDICT_HINTS = {
    **dict.fromkeys(("block", "blocked", "denied", "reject", "forbid"), "use `deny`"),
    **dict.fromkeys(("quarantine", "hold", "ask", "approve", "approval"), "use `pending_approval`"),
    **dict.fromkeys(("alert", "log", "warn"), "use `audit`"),
    **dict.fromkeys(("mask", "redact"), "use `sanitize`"),
}
_TIMESTAMPS = [f"{event}_{suffix}" for event in ("created", "updated", "deleted") for suffix in ("at", "time")]
EXPORTED_KEYS = dict.fromkeys(("policy_id", *_TIMESTAMPS), IGNORED)
SHARED_KEYS = {
    "id": Key(TEXT, "An identifier, used in decisions where there is no label."),
    "enabled": Key(BOOLEAN, "A rule with `false` is never tried."),
    "severity": Key(values.SEVERITY, "low, medium, high or critical."),
    "agent_scope": Key(values.GLOBS_OR_NONE, "The agents that the rule covers: a glob or a list."),
    "shadow": Key(BOOLEAN, "Record what the rule would do, without enforcing it."),
    "notify": Key(BOOLEAN, "Send a notification when the rule fires."),
}
_SKILL = Key(values.GLOBS_OR_NONE, "The skills that the rule covers: a glob or a list.")
_STRUCTURED = {
    "args_match": Key(conditions.ARGS_MATCH, "The gateway format's clauses: strict types, false on any doubt."),
    "egress": Key(matchers.EGRESS, "Lists of outbound destinations."),
    "sanitize": Key(matchers.SANITIZE, "What a `sanitize` rule masks."),
    "sequence": Key(matchers.SEQUENCE, "Holds for the call that completes these steps; one step is a rate limit."),
}
RULE_KEYS = {
    "verdict": Key(
        choice("verdict", lambda: get_args(RuleVerdict), VERDICT_HINTS),
        f"The verdict is one of {', '.join(get_args(RuleVerdict))}.",
        required=True,
    ),
    "on_doubt": Key(
        choice("verdict on doubt", lambda: ("allow", "audit", "pending_approval", "deny"), VERDICT_HINTS),
        "The verdict where the rule matches only because something cannot be read; by default, its own.",
    ),
    "approvers": Key(values.USER_NAMES, "The users who alone can approve the rule's holds: a name or a list."),
    "label": Key(TEXT, "The rule's name in decisions and in the log."),
    "notes": Key(TEXT, "Why the rule exists."),
    "priority": Key(whole_number(-(10**15), 10**15), "The lowest is tried first; the default is 0."),
    **SHARED_KEYS,
    "expires": Key(values.MOMENT, "From this time on the rule never fires. A date means its start, in UTC."),
    "reviewer": Key(BOOLEAN, "Only a reviewer can answer the rule's hold, and never the agent's own user."),
    "alert": Key(BOOLEAN, "Flag the event as an alert. An `audit` rule with it fires on doubt."),
    "stage": Key(choice("stage", lambda: get_args(RuleStage)), "Where the rule applies; `call` is response and mcp."),
    "tool": Key(values.GLOBS, "The tools whose calls are judged: a glob or a list.", may_be_blank=False),
    "tool_name_glob": Key(values.GLOBS_OR_NONE, "As `tool`, but the stage defaults to all, the tool's offer included."),
    "skill": _SKILL,
    "skill_name_glob": _SKILL,
    "when": Key(conditions.WHEN, "Conditions on effects, arguments and context, as {path: {operator: value}}."),
    "request": Key(matchers.REQUEST, "HTTP requests, by host, method and path.", may_be_blank=False),
    **_STRUCTURED,
    **{f"{name}_json": key for name, key in _STRUCTURED.items()},
    "cap_cost_cents": Key(whole_number(0, 10**12), "The most that a run may spend, in US cents."),
    "total": Key(matchers.TOTAL, "Holds when the sum of an argument is over a limit."),
    "unless_after": Key(matchers.UNLESS_AFTER, "Holds unless another tool was called first."),
    "per": matchers.PER,
    "outside_hours": Key(matchers.OUTSIDE_HOURS, "Holds outside these hours."),
    "inside_hours": Key(matchers.INSIDE_HOURS, "Holds within these hours."),
    **EXPORTED_KEYS,
}
_HINTS = {
    "name": "use `label`",
    "description": "use `notes`",
    "reason": "use `notes`",
    "tool_target": "use `tool`; `tool_target` belongs to a rule with an `action`",
    "condition": "use `when`; `condition` belongs to a rule with an `action`",
    "conditions": "use `when`",
    **dict.fromkeys(("host", "method", "path"), "put it under `request:`"),
    "agent": "use `agent_scope`",
    "agents": "use `agent_scope`",
    "action": "use `verdict`",
}
# The model's attribute for each key, where the two differ. Keys that share one cannot both be written.
_ATTRIBUTES = {
    **dict.fromkeys(("tool", "tool_name_glob"), "tools"),
    **dict.fromkeys(("skill", "skill_name_glob"), "skills"),
    **dict.fromkeys(("args_match", "args_match_json"), "clauses"),
    **dict.fromkeys(("outside_hours", "inside_hours"), "hours"),
    **{f"{name}_json": name for name in ("egress", "sanitize", "sequence")},
    "agent_scope": "agents",
    "when": "conditions",
}
_ROOTS = ("arguments", "context", "effects", "run.", "result.")
_AT_ANY_STAGE = ("egress", "request", "sequence", "cap_cost_cents")  # with these, `tool` implies no stage
_HISTORY = ("sequence", "total", "unless_after")


def read_own_rule(given: Field, position: int) -> Rule:
    faults_before = len(given.source.faults)
    misplaced = {key: "indent it under `when:`" for key in given.value if str(key).startswith(_ROOTS)}
    found = read_record(given, RULE_KEYS, _HINTS | misplaced if misplaced else _HINTS)
    parts, fields = by_attribute(found, _ATTRIBUTES)
    if "verdict" not in parts:
        raise Refused
    _settle_scope(parts, fields)
    _check_verdict(parts, fields, given)
    if "stage" not in parts and "tool" in found.fields and parts.keys().isdisjoint(_AT_ANY_STAGE):
        parts["stage"] = "call"
    if parts.keys() & {"egress", "request"} and parts.get("stage", "all") == "all":
        parts["stage"] = "egress"
    rule = Rule(**parts, position=position, file=given.source.file, line=given.line)
    _check_stage(rule, fields)
    _check_content(rule, fields)
    check_widening(rule, fields)
    if len(given.source.faults) > faults_before:
        raise Refused
    return rule


def by_attribute(found: Record, attributes: dict[str, str]) -> tuple[dict[str, Any], dict[str, Field]]:
    """A record's values and fields under the model's names."""
    parts: dict[str, Any] = {}
    fields: dict[str, Field] = {}
    for key, given in found.fields.items():
        attribute = attributes.get(key, key)
        if attribute in fields:
            given.report(f"`{key}` and `{fields[attribute].name}` cannot both be written", "keep one of them")
        fields[attribute] = given
        if key in found.values:
            parts[attribute] = found.values[key]
    return parts, fields


def check_widening(rule: Rule, fields: dict[str, Field]) -> None:
    for attribute in ("tools", "agents", "skills"):
        if attribute in fields and not rule.restricts and fields[attribute].value in ([], ()):
            fields[attribute].report("an empty list would let every call through", 'write "*" if that is meant')


def _settle_scope(parts: dict[str, Any], fields: dict[str, Field]) -> None:
    """`per` may stand on the rule or inside its history matcher."""
    for name in _HISTORY:
        if name in parts:
            parts[name], scope = parts[name]
            if scope and parts.setdefault("per", scope) != scope:
                fields[name].report(f"`per` is both `{parts['per']}` and `{scope}`", "a rule keeps one history")
    scope = parts.get("per", "run")
    if scope != "run" and parts["verdict"] != "cap_cost" and not fields.keys() & _HISTORY:
        fields["per"].report("has no effect here", "it goes with cap_cost, sequence, total or unless_after")
    elif scope not in matchers.SCOPES and None in parse_path(scope).steps:
        (fields.get("per") or fields["verdict"]).report("`per` must name one value, so it cannot hold [*]")


def _check_verdict(parts: dict[str, Any], fields: dict[str, Field], whole: Field) -> None:
    verdict = parts["verdict"]
    if verdict == "sanitize" and "sanitize" not in fields:
        whole.report("a `sanitize` rule must name what it masks", "add `sanitize: {presets: [secrets]}`, or `custom`")
    if verdict != "sanitize" and "sanitize" in fields:
        fields["sanitize"].report(f"a `{verdict}` rule masks nothing", "use `verdict: sanitize`, or remove this key")
    if verdict == "cap_cost" and "cap_cost_cents" not in fields:
        whole.report("a `cap_cost` rule needs `cap_cost_cents`", "`cap_cost_cents: 500` caps a run at 5 dollars")
    if verdict != "cap_cost" and parts.pop("cap_cost_cents", 0):
        fields["cap_cost_cents"].report(f"a `{verdict}` rule caps nothing", "use `verdict: cap_cost`, or remove it")
    if "approvers" in parts and "pending_approval" not in (verdict, parts.get("on_doubt")):
        fields["approvers"].report(f"a `{verdict}` rule holds no call", "use `verdict: pending_approval`, or remove it")
    if verdict == "allow" and parts.get("alert"):
        fields["alert"].report("an `allow` rule cannot be an alert", "use `verdict: audit`")
    if "on_doubt" in parts and verdict in ("allow", "audit") and not parts.get("alert"):
        fields["on_doubt"].report(f"an `{verdict}` rule never matches through doubt", "remove this key")
    if parts.get("reviewer") and "pending_approval" not in (verdict, parts.get("on_doubt")):
        fields["reviewer"].report(f"a `{verdict}` rule holds no call", "use `verdict: pending_approval`, or remove it")
    if "request" in parts and "egress" in parts:
        fields["request"].report("`request` and `egress` cannot both be written", "`request` has its own `host`")
    elif "request" in parts and verdict in ("sanitize", "cap_cost"):
        fields["request"].report(f"`{verdict}` cannot apply to a request", "use deny, pending_approval, audit or allow")
    elif "egress" in parts:
        side = "allow" if verdict == "allow" else "deny"
        if verdict not in ("allow", "audit", "deny"):
            fields["egress"].report(f"`{verdict}` cannot apply on egress", "use deny, audit or allow")
        elif not getattr(parts["egress"], side):
            hint = 'to deny all but the allowed hosts, add `deny: ["*"]`' if side == "deny" else "add an `allow` list"
            fields["egress"].report(f"an egress `{verdict}` rule fires on its `{side}` list, which is empty", hint)


def _check_content(rule: Rule, fields: dict[str, Field]) -> None:
    for root, stage in (("result", "result"), ("text", "prompt")):
        if rule.stage != stage and any(condition.path.startswith(root) for condition in rule.conditions):
            hint = f"add `stage: {stage}`, or for an argument write `arguments.{root}`"
            fields["conditions"].report(f"`{root}` exists only at stage `{stage}`", hint)
    if rule.stage == "inbound" and rule.reads_provenance and not rule.reads_arguments:
        fields["stage"].report("what a run has read is not asked on `inbound`", "use `stage: call`")
    if rule.stage not in CONTENT_STAGES:
        return
    if "pending_approval" in (rule.verdict, rule.on_doubt):
        fields["stage"].report(f"a {rule.stage} cannot be held", "use `deny`, or hold the call with `stage: call`")
    elif rule.reads_history:
        hint = "caps, sequences, totals, `unless_after`, `run` and `from` are for calls"
        fields["stage"].report(f"a {rule.stage} is judged alone, without its run's history", hint)
    elif rule.stage == "prompt" and (rule.reads_arguments or rule.tools):
        fields["stage"].report("a prompt has no tool and no arguments, so the rule would never match", "test `text`")


def _check_stage(rule: Rule, fields: dict[str, Field]) -> None:
    stage = fields.get("stage") or fields.get("egress") or fields.get("request")
    if stage is None:
        return
    if rule.egress and rule.stage != "egress":
        stage.report(f"an egress list never applies on `{rule.stage}`", "use `stage: egress`, or remove the stage")
    elif rule.request and rule.stage != "egress":
        stage.report(f"`request` never applies on `{rule.stage}`", "use `stage: egress`, or remove the stage")
    elif (
        not (rule.egress or rule.request)
        and rule.verdict in ("cap_cost", "pending_approval")
        and rule.stage in ("response", "egress")
    ):
        stage.report(f"`{rule.verdict}` cannot be pinned to `{rule.stage}`", "use `stage: call`")
    elif rule.stage in ("inbound", "egress") and rule.reads_arguments:
        hint = "put the test of arguments in a rule of its own" if rule.egress or rule.request else "use `stage: call`"
        stage.report(f"there are no arguments on `{rule.stage}`, so the rule would never match", hint)
