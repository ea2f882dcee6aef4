"""Agent keys, and suspending an agent."""

from callwall.admin import agents
from callwall.admin.identity import keys
from callwall.console.pages.policies import policy_choices
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest


@page("/keys", "developer")
def list_keys(visit: PageRequest, key_id: str = "", secret: str = "") -> Answer:
    return visit.show(
        "keys.html",
        keys=sorted(keys.list_keys(visit.actor), key=lambda key: key.revoked_at is not None),
        policies={"": "The default policy", **policy_choices(visit)},
        suspended=agents.list_suspended(visit.actor),
        secret=secret,
    )


@action("/keys", "developer", form_on=list_keys)
def add_key(visit: PageRequest) -> Answer:
    agent, policy_id = visit.typed("agent").strip() or None, visit.typed("policy_id") or None
    _, secret = keys.add_key(visit.actor, visit.typed("name"), agent, policy_id)
    visit.form.clear()
    return list_keys(visit, secret=secret)


@action("/keys/{key_id:str}/policy", "developer", form_on=list_keys)
def set_policy(visit: PageRequest, key_id: str) -> Answer:
    keys.set_key_policy(visit.actor, key_id, visit.typed("policy") or None)
    return visit.go("/keys", "The key follows that policy from its next call.")


@action("/keys/{key_id:str}/revoke", "developer", form_on=list_keys)
def revoke_key(visit: PageRequest, key_id: str) -> Answer:
    keys.revoke_key(visit.actor, key_id)
    return visit.go("/keys", "The key is revoked.")


@action("/agents/suspend", "developer", form_on=list_keys)
def suspend(visit: PageRequest) -> Answer:
    agents.suspend(visit.actor, visit.typed("suspend").strip(), visit.typed("reason"))
    return visit.go("/keys", f"`{visit.typed('suspend')}` is suspended: its next call is denied.")


@action("/agents/resume", "developer", form_on=list_keys)
def resume(visit: PageRequest) -> Answer:
    agents.resume(visit.actor, visit.typed("resume"))
    return visit.go("/keys", f"`{visit.typed('resume')}` may make calls again.")
