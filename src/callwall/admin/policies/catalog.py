"""What ships with callwall for rules to use: masking presets and policy templates."""

from itertools import count

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.errors import NotFound
from callwall.admin.policies.policies import create_policy, editable, list_policies
from callwall.admin.policies.revisions import Revision, entries_of, recognised, revise, save_one
from callwall.admin.policies.saved import SavedPolicy
from callwall.policy.load.documents import parse_document
from callwall.policy.templates import template_names, template_summary, template_text
from callwall.readers.secrets import DLP_PRESETS, GROUPS, PRESETS


class Preset(Struct, frozen=True):
    name: str
    members: tuple[str, ...]  # the presets that a group stands for; empty for a single one
    masked_by_default: bool  # by the dlp guard


class Template(Struct, frozen=True):
    name: str
    summary: str
    text: str


def list_presets(actor: Actor) -> list[Preset]:
    """List what a `sanitize` rule and the dlp guard can mask."""
    actor.require("member")
    singles = [Preset(name, (), name in DLP_PRESETS) for name in PRESETS]
    return singles + [Preset(name, tuple(group), set(group) <= set(DLP_PRESETS)) for name, group in GROUPS.items()]


def list_templates(actor: Actor) -> list[Template]:
    """List the policy templates."""
    actor.require("member")
    return [Template(name, template_summary(name), template_text(name)) for name in template_names()]


def apply_template(
    actor: Actor, template: str, *, name: str | None = None, policy_id: str | None = None, is_default: bool = False
) -> SavedPolicy:
    """Makes a new policy that follows the template, or adds to `policy_id` those of its rules that it lacks."""
    actor.require("developer")
    if template not in template_names():
        raise NotFound(f"there is no template `{template}`; there are {', '.join(template_names())}")
    document = parse_document(template_text(template), template)
    if not policy_id:
        document = structs.replace(document, extends=(template,))
        return create_policy(actor, document, name=name or _free_name(actor, template), is_default=is_default)

    def draw_up() -> Revision:
        policy = editable(actor, policy_id, None)
        missing = [entry for entry in recognised(document.rules, policy.rules) if entry[0] is None]
        summary, entries = f"Added the template `{template}`", entries_of(policy) + missing
        return revise(policy, summary, entries=entries, is_default=is_default or policy.is_default)

    return save_one(actor, "policy.template", draw_up)


def _free_name(actor: Actor, template: str) -> str:
    taken = {policy.name for policy in list_policies(actor)}
    names = (f"{template}-{number}" if number > 1 else template for number in count(1))
    return next(name for name in names if name not in taken)
