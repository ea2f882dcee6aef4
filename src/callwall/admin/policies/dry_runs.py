"""Trying a call on a saved policy or a draft. Nothing is dispatched, held or stored."""

from callwall.admin.actor import Actor
from callwall.admin.policies.policies import get_policy, list_policies
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.policy.model import Document


def chosen_document(actor: Actor, policy_id: str | None = None, draft: Document | None = None) -> Document:
    """The draft, else the saved policy, else what governs a key that names none."""
    actor.require("developer")
    if draft is not None:
        return draft
    policy_id = policy_id or next((each.id for each in list_policies(actor) if each.is_default and each.enabled), None)
    return get_policy(actor, policy_id).document if policy_id else Document()


def dry_run(actor: Actor, call: Call, *, policy_id: str | None = None, draft: Document | None = None) -> Decision:
    """The call is judged as the first of its run."""
    return DryRun(Policy(chosen_document(actor, policy_id, draft)), trace=True).decide(call)
