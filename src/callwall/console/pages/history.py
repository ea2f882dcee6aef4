"""A policy's versions: what each changed, and going back to one."""

from callwall.admin.policies import policies, versions
from callwall.console.pages.policies import confirm, show_tab
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.policy.write.documents import document_yaml

_PAGE = 20


@page("/policies/{policy_id:str}/history", "member")
def show_history(visit: PageRequest, policy_id: str) -> Answer:
    actor = visit.actor
    policy = policies.get_policy(actor, policy_id)
    listed = versions.list_versions(actor, policy.id, visit.number("before"), _PAGE)
    shown = visit.number("show") or (listed[0].version if listed else policy.version)
    reverting = visit.asked("as") == "revert" and shown != policy.version
    if reverting or shown > 1:
        difference = versions.diff_versions(actor, policy.id, policy.version if reverting else shown - 1, shown).text
    else:
        first = document_yaml(versions.get_version(actor, policy.id, 1).document)
        difference = "\n".join(f"+{line}" for line in first.rstrip("\n").split("\n"))
    return show_tab(visit, "history", policy, versions=listed, shown=shown, reverting=reverting, difference=difference)


@action("/policies/{policy_id:str}/revert", "developer", form_on=show_history)
def revert(visit: PageRequest, policy_id: str) -> Answer:
    wanted = visit.number("to") or 0
    before = policies.get_policy(visit.actor, policy_id).version
    policy = versions.revert(visit.actor, policy_id, wanted, visit.number("version"))
    done = f"The rules and settings of version {wanted} are back."
    if policy.version == before:
        done = f"Nothing changed: version {wanted} has these very rules and settings."
    return confirm(visit, f"/policies/{policy.id}/history", done, policy.id)
