"""Routes for policies, their versions, templates and dry runs."""

from typing import Annotated, Any, Literal

from litestar.params import QueryParameter
from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.policies import catalog, dry_runs, policies, rules, transfer, versions
from callwall.admin.policies.saved import PolicySummary, SavedPolicy
from callwall.engine.call import read_call, refuse_unjudged
from callwall.policy.model import Document
from callwall.policy.write.documents import document_data
from callwall.server.management.routing import Body, Cursor, DecisionJson, Limit, Page, PolicyJson, api, expose, take
from callwall.server.management.rules import SeenVersion, rule_json

_ALWAYS_SHOWN = ("timezone", "allowed_tools", "on_inbound_deny", "on_response_deny", "hold_wait_seconds")
_DEFAULT_SETTINGS = {"guards": {}, "tests": [], **{name: getattr(Document(), name) for name in _ALWAYS_SHOWN}}


class RevertBody(Body):
    version: int
    current_version: int | None = None


class OrderBody(Body):
    rule_ids: list[int]
    version: int | None = None


class ImportBody(Body):
    text: str
    replace: bool = False
    version: int | None = None


class TemplateBody(Body):
    template: str | None = None
    name: str | None = None
    policy_id: str | None = None
    is_default: bool = False


def policy_json(policy: SavedPolicy) -> PolicyJson:
    return {
        **{name: getattr(policy, name) for name in PolicySummary.__struct_fields__},
        **_DEFAULT_SETTINGS,
        **document_data(structs.replace(policy.document, rules=())),
        "rules": [rule_json(policy, saved) for saved in policy.rules],
    }


def draft_of(given: Any) -> Document | None:
    """The `policy` of a request: an object, a list of rules, or YAML or JSON text."""
    if given is None:
        return None
    return transfer.read_text(given) if isinstance(given, str) else policies.document_of(given)


list_policies = expose("GET", "/policies", "member", policies.list_policies)
list_presets = expose("GET", "/presets", "member", catalog.list_presets)
list_templates = expose("GET", "/templates", "member", catalog.list_templates)


@api("POST", "/policies", "developer", status=201, body="PolicyFields")
def create_policy(actor: Actor, data: dict[str, Any]) -> PolicyJson:
    """Create a policy, with rules or without.

    `text` may give the whole of it instead, as YAML or JSON in any format.
    """
    name, text, switches = take(data, "name", str), take(data, "text", str), policies.switches_of(data)
    if text and data.keys() - {"enabled", "is_default"}:
        raise Invalid("beside `text` there can only be `name`, `enabled` and `is_default`", "text")
    document = transfer.read_text(text) if text else policies.document_of({"rules": [], **data})
    return policy_json(policies.create_policy(actor, document, name=name, **switches))


@api("GET", "/policies/{policy_id:str}", "member")
def get_policy(actor: Actor, policy_id: str) -> PolicyJson:
    """Read a policy, with its rules in the order in which they are tried."""
    return policy_json(policies.get_policy(actor, policy_id))


@api("PUT", "/policies/{policy_id:str}", "developer", body="PolicyFields")
def update_policy(actor: Actor, policy_id: str, data: dict[str, Any]) -> PolicyJson:
    """Change the fields that are given.

    With `version`, the answer is 409 if the policy has changed since.
    """
    return policy_json(policies.update_policy(actor, policy_id, data, take(data, "version", int)))


@api("PUT", "/policies", "developer", body="PolicyFields")
def update_policy_in_body(actor: Actor, data: dict[str, Any]) -> PolicyJson:
    """Change the policy whose `id` is in the body."""
    policy_id, version = take(data, "id", str, required=True), take(data, "version", int)
    return policy_json(policies.update_policy(actor, policy_id, data, version))


@api("DELETE", "/policies/{policy_id:str}", "developer", status=204)
def delete_policy(actor: Actor, policy_id: str, version: SeenVersion = None) -> None:
    """Delete a policy that no key is attached to."""
    policies.delete_policy(actor, policy_id, version)


@api("POST", "/policies/{policy_id:str}/detach", "admin")
def detach_policy(actor: Actor, policy_id: str) -> PolicyJson:
    """Make a policy that came from a file editable."""
    return policy_json(policies.detach_policy(actor, policy_id))


@api("POST", "/policies/{policy_id:str}/reorder", "developer")
def reorder_rules(actor: Actor, policy_id: str, data: OrderBody) -> PolicyJson:
    """Put the rules in this order, with priorities 10, 20, 30 and so on."""
    return policy_json(rules.reorder_rules(actor, policy_id, data.rule_ids, data.version))


@api("GET", "/policies/{policy_id:str}/versions", "member")
def list_versions(actor: Actor, policy_id: str, limit: Limit = 100, cursor: Cursor = None) -> Page[versions.Version]:
    """List a policy's versions, newest first."""
    found = versions.list_versions(actor, policy_id, cursor, limit)
    return Page(found, found[-1].version if found and found[-1].version > 1 else None)


@api("GET", "/policies/{policy_id:str}/versions/{version:int}", "member")
def get_version(actor: Actor, policy_id: str, version: int) -> PolicyJson:
    """Read the rules and settings that a policy had at one version."""
    return policy_json(versions.get_version(actor, policy_id, version))


@api("GET", "/policies/{policy_id:str}/diff", "member")
def diff_versions(
    actor: Actor,
    policy_id: str,
    old: Annotated[int | None, QueryParameter(name="from", description="By default, the one before `to`.")] = None,
    new: Annotated[int | None, QueryParameter(name="to", description="By default, the newest.")] = None,
) -> versions.Diff:
    """Compare two versions."""
    new = policies.get_policy(actor, policy_id).version if new is None else new
    return versions.diff_versions(actor, policy_id, new - 1 if old is None else old, new)


@api("POST", "/policies/{policy_id:str}/revert", "developer")
def revert_policy(actor: Actor, policy_id: str, data: RevertBody) -> PolicyJson:
    """Bring back the rules and settings of `version`, as a new version."""
    return policy_json(versions.revert(actor, policy_id, data.version, data.current_version))


@api("POST", "/policies/{policy_id:str}/import", "developer")
def import_rules(actor: Actor, policy_id: str, data: ImportBody) -> PolicyJson:
    """Add the rules of a YAML or JSON text in any format, or `replace` the policy's rules and settings by it."""
    return policy_json(transfer.import_rules(actor, policy_id, data.text, replace=data.replace, version=data.version))


@api("GET", "/policies/{policy_id:str}/export", "member")
def export_policy(
    actor: Actor, policy_id: str, format: Literal["callwall", "gateway", "boundary"] = "callwall"
) -> dict[str, str]:
    """Get a policy as the `text` of a file."""
    return {"format": format, "text": transfer.export_policy(actor, policy_id, format)}


@api("POST", "/templates/apply", "developer", status=201)
def apply_template(actor: Actor, data: TemplateBody) -> PolicyJson:
    """Create a policy from a template, or add the template's rules to `policy_id`.

    A `name` alone names both the template and the new policy.
    """
    template = data.template or data.name
    if not template:
        raise Invalid("`template` is missing", "template")
    return policy_json(
        catalog.apply_template(actor, template, name=data.name, policy_id=data.policy_id, is_default=data.is_default)
    )


@api("POST", "/test", "developer", body="DryRun")
def dry_run(actor: Actor, data: dict[str, Any]) -> DecisionJson:
    """Judge a call by `policy_id`, by a draft `policy` or by the default, and keep nothing.

    The call's fields may also stand under `call`. The answer is 200 whatever the verdict.
    """
    policy_id, draft = take(data, "policy_id", str), draft_of(data.pop("policy", None))
    call = read_call(fields := data.get("call") or data)
    refuse_unjudged(call, fields)
    return dry_runs.dry_run(actor, call, policy_id=policy_id, draft=draft).as_json()
