"""Evidence for a policy: lint findings, past calls under a draft, the shadow report, and learning from the log."""

from collections.abc import Callable
from contextlib import suppress

from callwall.admin import analysis as services
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.in_force import IDLE_KINDS, MOST_RULES_REVIEWED, governed_keys, overruled_permits
from callwall.admin.policies import policies, transfer, versions
from callwall.console.pages.editor import read_draft
from callwall.console.pages.policies import confirm, show_tab
from callwall.console.pages.policy_settings import changed_settings
from callwall.console.routing import action, page
from callwall.console.rule_form import Unsound
from callwall.console.visit import Answer, PageRequest
from callwall.policy.faults import PolicyError
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data, yaml_text

# Few enough that the answer keeps up with typing.
_CALLS_SIMULATED = 1_000
_FINDINGS_SHOWN = 50
_MOST_CALLS_SIMULATED = 20_000


@page("/policies/{policy_id:str}/findings", "member")
def list_findings(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    findings = [*overruled_permits(policy.document, policy.document.rules)]
    findings += services.lint_policy(visit.actor, policy.document)
    guessed = any(finding.kind == "guessed" for finding in findings)  # no fault of a rule, and Tools lists them
    findings = [finding for finding in findings if finding.kind != "guessed"]
    rule_ids = {saved.rule.position: saved.id for saved in policy.rules}
    return show_tab(
        visit,
        "findings",
        policy,
        findings=findings[:_FINDINGS_SHOWN],
        count=len(findings),
        guessed=guessed,
        rule_ids=rule_ids,
        idle=sorted({rule_ids.get(finding.position, 0) for finding in findings if finding.kind in IDLE_KINDS}),
        yaml_text=yaml_text,
    )


@action("/policies/{policy_id:str}/draft/findings", "developer")
def review_draft(visit: PageRequest, policy_id: str) -> Answer:
    """Only what concerns the rule that is being edited."""
    policy, saved, findings = policies.get_policy(visit.actor, policy_id), visit.number("saved"), []
    if policy.rule_count <= MOST_RULES_REVIEWED:
        with suppress(Unsound):
            _, draft = read_draft(visit, policy_id)
            position = policy.rule(saved).rule.position if saved else len(draft.rules)
            own = [rule for rule in draft.rules if rule.position == position]
            findings = [*overruled_permits(draft, own), *services.lint_policy(visit.actor, draft)]
            findings = [finding for finding in findings if finding.position == position]
    return visit.show("policy/draft_findings.html", findings=findings)


@action("/policies/{policy_id:str}/draft/simulation", "developer")
def simulate_rule(visit: PageRequest, policy_id: str) -> Answer:
    return _simulate(visit, policy_id, lambda: read_draft(visit, policy_id)[1])


@action("/policies/{policy_id:str}/settings/simulation", "developer")
def simulate_settings(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    saved = document_data(policy.document)
    baseline_id = None if visit.ticked("is_default") else policy.id  # as the default, it replaces the present one
    return _simulate(visit, baseline_id, lambda: policies.document_of(saved | changed_settings(visit, policy)))


@action("/policies/{policy_id:str}/import/simulation", "developer")
def simulate_import(visit: PageRequest, policy_id: str) -> Answer:
    text, replace = visit.typed("text"), visit.typed("mode") == "replace"
    return _simulate(
        visit, policy_id, lambda: transfer.draft_with_import(visit.actor, policy_id, text, replace=replace)
    )


@page("/policies/{policy_id:str}/revert/simulation", "developer")
def simulate_revert(visit: PageRequest, policy_id: str) -> Answer:
    earlier = versions.get_version(visit.actor, policy_id, visit.number("to") or 1)
    return _simulate(visit, policy_id, lambda: earlier.document)


@action("/policies/learned/simulation", "developer")
def simulate_learned(visit: PageRequest) -> Answer:
    return _simulate(visit, None, lambda: transfer.read_text(visit.typed("text")))


def _simulate(visit: PageRequest, baseline_id: str | None, draft: Callable[[], Document]) -> Answer:
    try:
        document = draft()
    except Unsound:
        return visit.show("policy/simulation.html", obstacle="shown once the rule is valid.")
    except (PolicyError, Invalid, Conflict) as error:
        return visit.show("policy/simulation.html", obstacle=str(error))
    steps = services.compare_in_steps(visit.actor, document, baseline_id, _entries_asked(visit))
    return visit.show_steps("policy/simulation.html", ({"obstacle": "", "step": step} for step in steps))


def _entries_asked(visit: PageRequest) -> int:
    return _MOST_CALLS_SIMULATED if visit.asked("more") else _CALLS_SIMULATED


@page("/policies/{policy_id:str}/shadow", "developer")
def show_shadow(visit: PageRequest, policy_id: str) -> Answer:
    return show_tab(visit, "shadow", policies.get_policy(visit.actor, policy_id))


@page("/policies/{policy_id:str}/shadow/report", "developer")
def report_shadow(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    steps = services.shadow_report_in_steps(visit.actor, policy.id, _entries_asked(visit))
    shown = (
        {"policy": policy, "editable": not policy.source, "report": report, "step": step} for report, step in steps
    )
    return visit.show_steps("policy/shadow_report.html", shown)


@action("/policies/{policy_id:str}/enforce", "developer", form_on=show_shadow)
def enforce(visit: PageRequest, policy_id: str) -> Answer:
    rule_id = visit.number("rule")
    policy = services.enforce(visit.actor, policy_id, rule_id, visit.number("version"))
    done = f"The rule `{policy.rule(rule_id).rule.name}` has left its shadow." if rule_id else "Shadow mode is off."
    return confirm(visit, f"/policies/{policy.id}/shadow", done, policy.id, rule_id)


@page("/policies/{policy_id:str}/trial", "developer")
def show_trial(visit: PageRequest, policy_id: str) -> Answer:
    """A candidate beside a policy in force, over the calls that this one judges."""
    policy = policies.get_policy(visit.actor, policy_id)
    others = [each for each in policies.list_policies(visit.actor) if each.enabled and each.id != policy.id]
    rivals = sorted(
        (each for each in others if each.is_default or each.key_count), key=lambda each: not each.is_default
    )
    asked = visit.asked("against") or visit.typed("replaces")
    rival = next((each for each in rivals if each.id == asked), rivals[0] if rivals else None)
    if visit.wants_part:
        return _simulate(visit, rival.id if rival else None, lambda: services.as_promoted(visit.actor, policy.id))
    return show_tab(visit, "trial", policy, rivals=rivals, rival=rival, keys=governed_keys(visit.actor, rival))


@action("/policies/{policy_id:str}/promote", "developer", form_on=show_trial)
def promote(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.promote(visit.actor, policy_id, visit.typed("replaces") or None, visit.number("version"))
    return confirm(visit, f"/policies/{policy.id}", "The trial is over.", policy.id)


@page("/policies/learn", "developer")
def learning_form(visit: PageRequest, learned: str = "") -> Answer:
    return visit.show("policy/learn.html", learned=learned)


@action("/policies/learn", "developer", form_on=learning_form, once=False)
def learn(visit: PageRequest) -> Answer:
    return learning_form(visit, services.learn_from_log(visit.actor, agent=visit.typed("agent").strip() or None))


@action("/policies/learned", "developer", form_on=learning_form)
def save_learned(visit: PageRequest) -> Answer:
    document = transfer.read_text(visit.typed("text"))
    policy = policies.create_policy(visit.actor, document, name=visit.typed("name").strip() or None)
    return confirm(visit, f"/policies/{policy.id}/trial", "Saved, and on trial.", policy.id)
