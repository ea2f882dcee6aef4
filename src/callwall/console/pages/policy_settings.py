"""What a policy holds beside its rules: the default verdict, the guards, and how it is put to use."""

from typing import Any

from callwall.admin.errors import Invalid
from callwall.admin.in_force import keys_without_policy
from callwall.admin.policies import policies
from callwall.admin.policies.saved import SavedPolicy
from callwall.console.field_text import read_list, read_value, write_list
from callwall.console.pages.policies import confirm, show_tab
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.policy.write.documents import document_data

_TEXTS = ("name", "default_verdict", "timezone", "on_inbound_deny")
# Each guard's title, what it finds, and its own list beside `except_tools`.
GUARDS = {
    "allowed_tools": ("Allowed tools", "A tool outside the list below. With no list, it finds nothing.", None),
    "ssrf": ("Private destinations", "Loopback, private and cloud metadata addresses, in any spelling.", "allow"),
    "injection": ("Prompt injection", "Text in arguments that tries to take over a model.", None),
    "dlp": (
        "Secrets and personal data",
        "Keys, tokens, card numbers and national ids in arguments; keys in results.",
        "presets",
    ),
    "arguments": ("Mistyped values", "A value of the wrong type that a restricting clause would miss.", None),
    "provenance": ("Provenance", "A recipient or URL from nobody trusted, after untrusted content.", "allow"),
}


@page("/policies/{policy_id:str}/settings", "member")
def show_settings(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    allowed = policy.document.allowed_tools
    # A map with no entry allows no tool, which a form with no row would not say.
    by_agent = {} if allowed is None else allowed or {"*": ()}
    stored = [(agent, write_list(tools)) for agent, tools in by_agent.items()]
    lists = _typed_lists(visit) if "list.agent" in visit.form else [*stored, ("", "")]
    values = {"GUARDS": GUARDS, "tool_lists": lists, "write_list": write_list, "stored": _stored(policy)}
    return show_tab(visit, "settings", policy, **values)


@action("/policies/{policy_id:str}/settings", "developer", form_on=show_settings)
def save_settings(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    version = policy.version if "seen" in visit.form else visit.number("version")
    policies.update_policy(visit.actor, policy.id, changed_settings(visit, policy), version)
    return confirm(visit, f"/policies/{policy.id}/settings", "Saved.", policy.id)


@action("/policies/{policy_id:str}/delete", "developer", form_on=show_settings)
def delete_policy(visit: PageRequest, policy_id: str) -> Answer:
    policies.delete_policy(visit.actor, policy_id, visit.number("version"))
    return visit.go("/policies", "The policy is deleted.", keys_without_policy(visit.actor))


@action("/policies/{policy_id:str}/detach", "admin", form_on=show_settings)
def detach_policy(visit: PageRequest, policy_id: str) -> Answer:
    return visit.go(f"/policies/{policies.detach_policy(visit.actor, policy_id).id}", "It can now be edited here.")


def changed_settings(visit: PageRequest, policy: SavedPolicy) -> dict[str, Any]:
    """As `update_policy` takes them."""
    typed = {
        **{name: visit.typed(name).strip() for name in _TEXTS},
        "on_response_deny": visit.typed("on_response_deny").strip() or None,
        **{name: visit.ticked(name) for name in ("shadow_mode", "enabled", "is_default")},
        "hold_wait_seconds": read_value(waits) if (waits := visit.typed("hold_wait_seconds").strip()) else None,
        "allowed_tools": _allowed_tools(visit),
        **{f"guards.{name}": _guard(visit, name, own_list) for name, (_, _, own_list) in GUARDS.items()},
    }
    changes = visit.changes(typed, _stored(policy))
    if guards := {name: changes.pop(f"guards.{name}") for name in GUARDS if f"guards.{name}" in changes}:
        changes["guards"] = document_data(policy.document).get("guards", {}) | guards
    return changes


def _stored(policy: SavedPolicy) -> dict[str, Any]:
    """What the form gives if nothing in it is touched."""
    document = policy.document
    stored = {name: getattr(document, name) or "" for name in _TEXTS}
    stored |= {name: getattr(document, name) for name in ("shadow_mode", "hold_wait_seconds", "allowed_tools")}
    for name, (_, _, own_list) in GUARDS.items():
        guard = getattr(document.guards, name)
        lists = {key: getattr(guard, key) for key in ("except_tools", own_list) if key and getattr(guard, key)}
        stored[f"guards.{name}"] = {"enabled": guard.enabled, "verdict": guard.verdict, **lists}
    return stored | {"enabled": policy.enabled, "is_default": policy.is_default}


def _typed_lists(visit: PageRequest) -> list[tuple[str, str]]:
    return list(zip(visit.form.getall("list.agent", []), visit.form.getall("list.tools", []), strict=False))


def _allowed_tools(visit: PageRequest) -> dict[str, list[str]] | None:
    lists: dict[str, list[str]] = {}
    for agent, tools in _typed_lists(visit):
        if agent.strip() or tools.strip():
            if (glob := agent.strip() or "*") in lists:
                raise Invalid(f"the agents `{glob}` have two lists of tools: join them")
            lists[glob] = read_list(tools)
    return lists or None


def _guard(visit: PageRequest, name: str, own_list: str | None) -> dict[str, Any]:
    lists = {key: read_list(visit.typed(f"guards.{name}.{key}")) for key in ("except_tools", own_list) if key}
    return {
        "enabled": visit.ticked(f"guards.{name}.enabled"),
        "verdict": visit.typed(f"guards.{name}.verdict"),
        **({"results": visit.ticked("guards.dlp.results")} if name == "dlp" else {}),
        **{key: entries for key, entries in lists.items() if entries},
    }
