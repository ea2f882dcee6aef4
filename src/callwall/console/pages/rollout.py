"""Evidence for a policy: lint findings, past calls under a draft, the shadow report, and learning from the log."""

from collections.abc import Callable
from contextlib import suppress

from callwall.admin import analysis as services
from callwall.admin.errors import Invalid
from callwall.admin.policies import policies, transfer, versions
from callwall.console.pages.editor import read_draft
from callwall.console.pages.policies import MOST_RULES_REVIEWED, show_tab
from callwall.console.pages.policy_settings import typed_settings
from callwall.console.routing import action, page
from callwall.console.rule_form import Unsound
from callwall.console.visit import Answer, PageRequest
from callwall.policy.faults import PolicyError
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data, yaml_text

# Few enough that the answer keeps up with typing.
_CALLS_SIMULATED = 1_000
_FINDINGS_SHOWN = 50
_SHADOWED_CALLS_READ = 1_000  # they lie scattered over the log, mostly outside the disk's cache


@page("/policies/{policy_id:str}/findings", "member")
def list_findings(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    findings = services.lint_policy(visit.actor, policy.document)
    return show_tab(
        visit,
        "findings",
        policy,
        findings=findings[:_FINDINGS_SHOWN],
        count=len(findings),
        rule_ids={saved.rule.position: saved.id for saved in policy.rules},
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
            findings = [finding for finding in services.lint_policy(visit.actor, draft) if finding.position == position]
    return visit.show("policy/draft_findings.html", findings=findings)


@action("/policies/{policy_id:str}/draft/simulation", "developer")
def simulate_rule(visit: PageRequest, policy_id: str) -> Answer:
    return _simulate(visit, policy_id, lambda: read_draft(visit, policy_id)[1])


@action("/policies/{policy_id:str}/settings/simulation", "developer")
def simulate_settings(visit: PageRequest, policy_id: str) -> Answer:
    saved = document_data(policies.get_policy(visit.actor, policy_id).document)
    return _simulate(visit, policy_id, lambda: policies.document_of(saved | typed_settings(visit)))


@action("/policies/{policy_id:str}/import/simulation", "developer")
def simulate_import(visit: PageRequest, policy_id: str) -> Answer:
    saved = document_data(policies.get_policy(visit.actor, policy_id).document)

    def draft() -> Document:
        imported = transfer.read_text(visit.typed("text"))
        if visit.typed("mode") == "replace":
            return imported
        return policies.document_of(saved | {"rules": saved["rules"] + document_data(imported)["rules"]})

    return _simulate(visit, policy_id, draft)


@page("/policies/{policy_id:str}/revert/simulation", "developer")
def simulate_revert(visit: PageRequest, policy_id: str) -> Answer:
    earlier = versions.get_version(visit.actor, policy_id, visit.number("to") or 1)
    return _simulate(visit, policy_id, lambda: earlier.document)


def _simulate(visit: PageRequest, policy_id: str, draft: Callable[[], Document]) -> Answer:
    try:
        document = draft()
    except Unsound:
        return visit.show("policy/simulation.html", obstacle="shown once the rule is valid.")
    except (PolicyError, Invalid) as error:
        return visit.show("policy/simulation.html", obstacle=str(error))
    simulation = services.simulate(visit.actor, document, policy_id=policy_id, limit=_CALLS_SIMULATED)
    return visit.show("policy/simulation.html", obstacle="", simulation=simulation)


@page("/policies/{policy_id:str}/shadow", "developer")
def show_shadow_report(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    report = services.shadow_report(visit.actor, policy.id, limit=_SHADOWED_CALLS_READ)
    return show_tab(visit, "shadow", policy, report=report)


@action("/policies/{policy_id:str}/enforce", "developer", form_on=show_shadow_report)
def enforce(visit: PageRequest, policy_id: str) -> Answer:
    policy = services.enforce(visit.actor, policy_id, visit.number("rule"), visit.number("version"))
    return visit.go(f"/policies/{policy.id}/shadow", "Enforced from the next call. History can undo it.")


@page("/policies/learn", "developer")
def learning_form(visit: PageRequest, learned: str = "") -> Answer:
    return visit.show("policy/learn.html", learned=learned)


@action("/policies/learn", "developer", form_on=learning_form)
def learn(visit: PageRequest) -> Answer:
    agent = visit.typed("agent").strip() or None
    return learning_form(visit, services.learn_from_log(visit.actor, agent=agent, shadow=True))


@action("/policies/learned", "developer", form_on=learning_form)
def save_learned(visit: PageRequest) -> Answer:
    document = transfer.read_text(visit.typed("text"))
    policy = policies.create_policy(visit.actor, document, name=visit.typed("name").strip() or None)
    return visit.go(f"/policies/{policy.id}", "Saved. Give it to a key, or make it the default, to see its report.")
