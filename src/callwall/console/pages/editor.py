"""The rule editor, and the parts of it that follow the draft as it is typed."""

from contextlib import suppress
from typing import Any

from msgspec import structs

from callwall.admin import events
from callwall.admin.errors import Conflict
from callwall.admin.policies import dry_runs, policies, rules
from callwall.admin.policies.saved import SavedPolicy, SavedRule
from callwall.console.field_text import read_list
from callwall.console.operators import CLAUSE_OPERATORS, EFFECT_PATHS, OPERATORS
from callwall.console.pages.policies import confirm, place_of, rule_address
from callwall.console.routing import action, page
from callwall.console.rule_form import RuleForm, Unsound
from callwall.console.sample_calls import read_sample, read_typed_json, write_sample
from callwall.console.suggestions import known_paths, rule_for, untested_paths
from callwall.console.visit import Answer, PageRequest
from callwall.console.wording import VERDICTS
from callwall.errors import UserError
from callwall.policy.globs import Globs
from callwall.policy.load.documents import read_rule
from callwall.policy.model import WEEKDAYS, Document, Rule
from callwall.policy.write.documents import rule_data, yaml_text
from callwall.readers.secrets import GROUPS, PRESETS
from callwall.readers.sql import DIALECTS
from callwall.store.discovered import DiscoveredTool, list_tools
from callwall.store.query.search import EventFilter

_VERDICT_MEANINGS = {
    "allow": "Let the call through.",
    "audit": "Let it through, for review.",
    "sanitize": "Hide secrets, then let it through.",
    "pending_approval": "Wait for a person.",
    "deny": "Stop the call.",
    "cap_cost": "Stop a run that overspends.",
}
_ALWAYS = ("allow", "audit", "deny")
_CHOICES = {
    "VERDICT_MEANINGS": _VERDICT_MEANINGS,
    # The verdicts that can take effect at each stage.
    "VERDICTS_AT": {
        **dict.fromkeys(("call", "all", "mcp"), tuple(_VERDICT_MEANINGS)),
        "inbound": (*_ALWAYS, "pending_approval", "cap_cost"),
        "response": (*_ALWAYS, "sanitize"),
        "egress": (*_ALWAYS, "pending_approval"),
        **dict.fromkeys(("prompt", "result"), (*_ALWAYS, "sanitize")),
    },
    "OPERATORS": OPERATORS,
    "CLAUSE_OPERATORS": CLAUSE_OPERATORS,
    "DIALECTS": {"": "any", **{name: name for name in DIALECTS}},
    "PRESETS": [*GROUPS, *PRESETS],
    "SEVERITIES": {"": "none", **{level: level for level in ("low", "medium", "high", "critical")}},
    "WEEKDAYS": WEEKDAYS,
}
_NO_MATCHERS = {"id", "label", "notes", "priority", "stage", "verdict", "severity", "alert", "notify"}
_MOST_PLACES = 200
_TOOLS_SAMPLED = 3
_CALLS_SAMPLED = 5


@page("/policies/{policy_id:str}/rules/new", "developer")
def new_rule_form(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.editable(visit.actor, policy_id, None)
    tool = visit.asked("tool")
    rule, sample, index = Rule(verdict="deny", stage="call", tools=(tool,) if tool else ()), "", ""
    untested: list[str] = []
    if before := visit.number("before"):
        index = next((str(n) for n, saved in enumerate(policy.rules) if saved.id == before), "")
    if origin := visit.asked("event"):
        event = events.read_event(visit.actor, origin)
        call = event.as_call()
        rule = rule_for(call, "allow" if event.verdict in ("deny", "pending_approval") else "deny")
        # It must come before the rule that decided the call, or it would never see such a call.
        fired = dry_runs.dry_run(visit.actor, call, draft=policy.document).fired
        met = (n for n, saved in enumerate(policy.rules) if saved.rule in fired or saved.rule.name == event.rule)
        index, sample, untested = str(next(met, "")), write_sample(call), untested_paths(call, rule)
    return _show_editor(visit, policy, None, rule, origin=origin, sample=sample, index=index, untested=untested)


@page("/policies/{policy_id:str}/rules/{rule_id:int}", "developer")
def edit_rule_form(visit: PageRequest, policy_id: str, rule_id: int) -> Answer:
    policy = policies.editable(visit.actor, policy_id, None)
    if visit.form and all(saved.id != rule_id for saved in policy.rules):
        visit.refusal = Conflict("someone has deleted this rule meanwhile. Saving adds yours as a new one")
        visit.form.popall("id", None)
        return _show_editor(visit, policy, None, Rule(verdict="deny"))
    saved = policy.rule(rule_id)
    return _show_editor(visit, policy, saved, saved.rule)


@action("/policies/{policy_id:str}/rules/{rule_id:int}/proposal", "developer", once=False)
def open_proposal(visit: PageRequest, policy_id: str, rule_id: int) -> Answer:
    """Opens the rule that a finding proposes, in the place of the faulty one or before it."""
    policy = policies.editable(visit.actor, policy_id, visit.number("version"))
    saved, rule = policy.rule(rule_id), read_rule(read_typed_json(visit.typed("fix"), "fix"))
    replaces = visit.typed("replaces")
    visit.form.clear()
    if replaces:
        rule = structs.replace(rule, id=saved.rule.id, priority=saved.rule.priority)
        return _show_editor(visit, policy, saved, rule, proposed=True)
    index = str(place_of(policy, rule_id))
    return _show_editor(visit, policy, None, structs.replace(rule, id=None), proposed=True, index=index)


@action("/policies/{policy_id:str}/rules/new", "developer", form_on=new_rule_form)
def add_rule(visit: PageRequest, policy_id: str) -> Answer:
    index = _place(visit, policy_id)
    # A place among the rules means something only in the version that was seen.
    version = visit.number("version") if visit.typed("index") else None
    policy, saved = RuleForm(visit.form).submit(
        lambda data: rules.add_rule(visit.actor, policy_id, data, version, index=index)
    )
    return _confirm_rule(visit, policy, saved)


@action("/policies/{policy_id:str}/rules/{rule_id:int}", "developer", form_on=edit_rule_form)
def update_rule(visit: PageRequest, policy_id: str, rule_id: int) -> Answer:
    edited = policies.get_policy(visit.actor, policy_id).rule(rule_id)
    policy, saved = RuleForm(visit.form).submit(
        lambda data: rules.update_rule(visit.actor, edited.id, data, visit.number("version"), replace=True)
    )
    return _confirm_rule(visit, policy, saved)


@action("/policies/{policy_id:str}/rules/{rule_id:int}/delete", "developer")
def delete_rule(visit: PageRequest, policy_id: str, rule_id: int) -> Answer:
    saved = policies.get_policy(visit.actor, policy_id).rule(rule_id)
    policy = rules.delete_rule(visit.actor, saved.id, visit.number("version"))
    return confirm(visit, f"/policies/{policy.id}", "The rule is deleted; History can bring it back.", policy.id)


def _confirm_rule(visit: PageRequest, policy: SavedPolicy, saved: SavedRule) -> Answer:
    caveats, rule = [], saved.rule
    if rule.enabled and not (rule.shadow or policy.shadow_mode or rule.reads_history):
        with suppress(UserError):
            decision = dry_runs.dry_run(visit.actor, read_sample(visit.typed("call"), "call"), draft=policy.document)
            if decision.verdict != rule.verdict:
                caveats = [f"The call that you tried is {VERDICTS[decision.verdict][1].lower()}: {decision.reason}."]
    done = f"Saved as rule {place_of(policy, saved.id) + 1}."
    return confirm(visit, rule_address(policy, saved.id, None), done, policy.id, saved.id, caveats)


def read_draft(visit: PageRequest, policy_id: str) -> tuple[Rule, Document]:
    """The rule in the form, and the policy as it would be with it. Raises Unsound."""

    def draft(data: dict[str, Any]) -> tuple[Rule, Document]:
        saved, index = visit.number("saved"), _place(visit, policy_id)
        return read_rule(data), rules.draft_with_rule(visit.actor, policy_id, data, saved, index=index)

    return RuleForm(visit.form).submit(draft)


@action("/policies/{policy_id:str}/draft/reading", "developer")
def read_back(visit: PageRequest, policy_id: str) -> Answer:
    try:
        rule, _ = read_draft(visit, policy_id)
    except Unsound as unsound:
        return visit.show("policy/draft_reading.html", faults=unsound.faults)
    data = rule_data(rule)
    stops = rule.verdict in ("deny", "pending_approval") and rule.enabled and not rule.shadow
    stops_everything = stops and Globs(rule.tools or "*").everything and data.keys() - {"tool"} <= _NO_MATCHERS
    return visit.show(
        "policy/draft_reading.html", faults={}, rule=rule, text=yaml_text([data]), stops_everything=stops_everything
    )


@action("/policies/{policy_id:str}/draft/trial", "developer")
def try_draft(visit: PageRequest, policy_id: str) -> Answer:
    policy, decision, obstacle = policies.get_policy(visit.actor, policy_id), None, ""
    if visit.typed("call").strip():
        try:
            call = read_sample(visit.typed("call"), "call")
            decision = dry_runs.dry_run(visit.actor, call, draft=read_draft(visit, policy.id)[1])
        except Unsound:
            obstacle = "shown once the rule is valid."
        except UserError as error:
            obstacle = str(error)
    return visit.show("policy/draft_trial.html", decision=decision, obstacle=obstacle)


@action("/tools/paths", "developer")
def suggest_paths(visit: PageRequest) -> Answer:
    seen = list_tools(visit.store, visit.actor.workspace)
    return visit.show("policy/draft_paths.html", paths=_paths(visit, seen, visit.typed("tool")))


def _place(visit: PageRequest, policy_id: str) -> int:
    index = visit.number("index")
    return policies.get_policy(visit.actor, policy_id).rule_count if index is None else index


def _paths(visit: PageRequest, seen: list[DiscoveredTool], typed: str) -> dict[str, str]:
    globs = Globs(read_list(typed) or "*")
    matching = sorted((tool for tool in seen if globs.match_tool(tool.name)), key=lambda tool: tool.last_seen_at)[::-1]
    recent = (
        event
        for tool in matching[:_TOOLS_SAMPLED]
        for event in events.find_events(
            visit.actor, EventFilter(kind="decision", tool=tool.name), limit=_CALLS_SAMPLED
        ).items
        if event.stage != "inbound"
    )
    schemas = (tool.schema for tool in matching[:50] if tool.schema)
    return known_paths(schemas, (event.as_call() for event in recent)) | EFFECT_PATHS


def _show_editor(visit: PageRequest, policy: SavedPolicy, saved: SavedRule | None, rule: Rule, **values: Any) -> Answer:
    form = RuleForm(visit.form) if visit.form else RuleForm.of(rule)
    seen = list_tools(visit.store, visit.actor.workspace)
    places = {
        str(n): f"Before {n + 1}: {each.rule.name[:60]}"
        for n, each in enumerate(policy.rules)
        if n < _MOST_PLACES or str(n) in (values.get("index"), visit.typed("index"))
    }
    return visit.show(
        "policy/editor.html",
        policy=policy,
        saved=saved,
        form=form,
        faults=visit.refusal.faults if isinstance(visit.refusal, Unsound) else {},
        places={"": "Last", **places},
        tools=[tool.name for tool in seen],
        paths=_paths(visit, seen, form.text("tool")),
        **_CHOICES,
        **{"origin": "", "proposed": False, "sample": "", "index": "", "untested": [], **values},
    )
