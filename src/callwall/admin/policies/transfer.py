"""Policies as text: import from any source format, and export to a chosen one."""

import msgspec
from msgspec import structs

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.policies.policies import editable, get_policy
from callwall.admin.policies.revisions import Revision, entries_of, recognised, revise, save_one, stored_text
from callwall.admin.policies.saved import SavedPolicy, parse_stored
from callwall.policy.load.documents import in_zone, parse_document
from callwall.policy.model import Document, Rule
from callwall.policy.write.documents import boundary_data, document_data, document_yaml, gateway_data, yaml_text
from callwall.readers.json_text import write_json

FORMATS = ("callwall", "gateway", "boundary")
_RULES_NAMED = 5
_NOT_MISSED = ("name", "description", "rules", "tools", "timezone")  # opening hours take their zone with them


def read_text(text: str | bytes) -> Document:
    """YAML or JSON. It cannot include files."""
    return parse_document(text, "text")


def import_rules(
    actor: Actor, policy_id: str, text: str | bytes, *, replace: bool = False, version: int | None = None
) -> SavedPolicy:
    """Adds the text's rules and `tools`. With `replace`, the policy becomes the text, and keeps only its name."""
    return save_one(actor, "policy.import", lambda: _imported(editable(actor, policy_id, version), text, replace))


def draft_with_import(actor: Actor, policy_id: str, text: str, *, replace: bool = False) -> Document:
    """The policy as `import_rules` would leave it. Nothing is saved."""
    actor.require("developer")
    revision = _imported(get_policy(actor, policy_id), text, replace)
    return parse_stored(stored_text(revision.document, (rule for _, rule in revision.entries)))


def settings_left_out(policy: Document, text: str) -> list[str]:
    """What adding the text's rules does not bring along, though the policy differs in it."""
    own, given = (document_data(structs.replace(each, rules=())) for each in (policy, _read_part(text)))
    names = [name for name, value in given.items() if value != own.get(name) and name not in _NOT_MISSED]
    verdict = f"its default verdict `{given['default_verdict']}`"
    return [verdict if name == "default_verdict" else f"its `{name}`" for name in names if name in text]


def _read_part(text: str | bytes) -> Document:
    return parse_document(text, "text", whole=False)


def _imported(policy: SavedPolicy, text: str | bytes, replace: bool) -> Revision:
    if replace:
        named = structs.replace(read_text(text), name=policy.name)
        entries = recognised(named.rules, policy.rules)
        return revise(policy, "Replaced by an import", document=named, entries=entries, follows=named.extends)
    part = _read_part(text)
    added = recognised(in_zone(rule, part.timezone) for rule in part.rules)
    described = structs.replace(policy.document, tools=(part.tools or {}) | (policy.document.tools or {}) or None)
    return revise(policy, f"Imported rules: {len(added)}", document=described, entries=entries_of(policy) + added)


def export_policy(actor: Actor, policy_id: str, format: str = "callwall") -> str:
    """The gateway format is JSON, the others YAML. Each reads back to the same decisions."""
    document = get_policy(actor, policy_id).document
    if format == "callwall":
        return document_yaml(document)
    if format == "gateway":
        return msgspec.json.format(write_json(document_data(document, gateway_data))).decode() + "\n"
    if format != "boundary":
        raise Invalid(f"`format` must be one of {', '.join(FORMATS)}", "format")
    unsayable = [rule for rule in document.rules if boundary_data(rule) is None]
    if unsayable:
        raise Conflict(_cannot_say(unsayable), code="not_expressible")
    return yaml_text(document_data(document, lambda rule: boundary_data(rule) or {}))


def _cannot_say(rules: list[Rule]) -> str:
    names = ", ".join(f"`{rule.name}`" for rule in rules[:_RULES_NAMED])
    more = f" and {len(rules) - _RULES_NAMED} more" if len(rules) > _RULES_NAMED else ""
    return (
        f"the boundary format cannot say {names}{more}: it has a fixed order, four actions and one condition a rule."
        " Export in the callwall or the gateway format"
    )
