"""Routes for single rules."""

from datetime import datetime
from typing import Annotated, Any

from litestar.params import QueryParameter

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.policies import policies, rules
from callwall.admin.policies.saved import SavedPolicy, SavedRule
from callwall.policy.write.documents import gateway_data
from callwall.server.management.routing import Body, Page, RuleJson, api, take

SeenVersion = Annotated[
    int | None, QueryParameter(description="The policy's version as last read; a stale one is 409.")
]


class MoveBody(Body):
    index: int
    version: int | None = None


def rule_json(policy: SavedPolicy, saved: SavedRule) -> RuleJson:
    """Only keys that a policy file takes, so that what the API returns can be loaded as it is."""
    return gateway_data(saved.rule) | {"id": saved.id, "policy_id": policy.id, "updated_at": saved.updated_at}


@api("GET", "/rules", "member")
def list_rules(actor: Actor, policy_id: str) -> Page[dict[str, Any]]:
    """List a policy's rules in the order in which they are tried."""
    policy = policies.get_policy(actor, policy_id)
    return Page([rule_json(policy, saved) for saved in policy.rules])


@api("POST", "/rules", "developer", status=201, body="RuleFields")
def add_rule(actor: Actor, data: dict[str, Any]) -> RuleJson:
    """Add a rule, in any format, to the policy `policy_id`."""
    policy_id, version = take(data, "policy_id", str, required=True), take(data, "version", int)
    return rule_json(*rules.add_rule(actor, policy_id, data, version))


@api("GET", "/rules/{rule_id:int}", "member")
def get_rule(actor: Actor, rule_id: int) -> RuleJson:
    """Read a rule."""
    return rule_json(*rules.get_rule(actor, rule_id))


@api("PUT", "/rules/{rule_id:int}", "developer", body="RuleFields")
def update_rule(actor: Actor, rule_id: int, data: dict[str, Any]) -> RuleJson:
    """Change the fields that are given; null clears one.

    With the rule's `updated_at` or the policy's `version`, the answer is 409 if the rule has changed since.
    """
    if take(data, "id", int) not in (None, rule_id):
        raise Invalid("`id` differs from the one in the path", "id")
    return _updated(actor, rule_id, data)


@api("PUT", "/rules", "developer", body="RuleFields")
def update_rule_in_body(actor: Actor, data: dict[str, Any]) -> RuleJson:
    """Change the rule whose `id` is in the body."""
    return _updated(actor, take(data, "id", int, required=True), data)


def _updated(actor: Actor, rule_id: int, fields: dict[str, Any]) -> RuleJson:
    version, updated_at = take(fields, "version", int), take(fields, "updated_at", datetime)
    if policy_id := take(fields, "policy_id", str):
        owner, _ = rules.get_rule(actor, rule_id)
        if policy_id not in (owner.id, owner.name):
            raise Invalid("a rule cannot pass to another policy; add it there and delete it here", "policy_id")
    return rule_json(*rules.update_rule(actor, rule_id, fields, version, updated_at=updated_at))


@api("DELETE", "/rules/{rule_id:int}", "developer", status=204)
def delete_rule(actor: Actor, rule_id: int, version: SeenVersion = None) -> None:
    """Delete a rule."""
    rules.delete_rule(actor, rule_id, version)


@api("POST", "/rules/{rule_id:int}/move", "developer")
def move_rule(actor: Actor, rule_id: int, data: MoveBody) -> RuleJson:
    """Move a rule to a place in the order tried, counted from 0."""
    policy = rules.move_rule(actor, rule_id, data.index, data.version)
    return rule_json(policy, policy.rule(rule_id))
