"""Other names for the fields of a request. An ignored filter would answer with everything, as if it had matched."""

from collections.abc import Collection
from typing import Any

from callwall.admin.errors import Invalid

_SYNONYMS = {
    "firewall_policy_id": ("policy_id",),
    "group_by": ("by",),
    "limit": ("page_size", "per_page"),
    "note": ("reason", "comment"),
    "policy_id": ("firewall_policy_id",),
    "reason": ("note", "comment"),
    "run_id": ("run",),
    "stage": ("surface",),
    "state": ("status",),
    "template": ("template_id", "id"),
    "tool": ("tool_name",),
}


def in_own_names(given: dict[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """`taken` are the names that the route reads."""
    fields = dict(given)
    for name in _SYNONYMS.keys() & set(taken):
        for synonym in _SYNONYMS[name]:
            if synonym in fields and synonym not in taken:
                value = fields.pop(synonym)
                if fields.setdefault(name, value) != value:
                    raise Invalid(f"`{synonym}` is another name for `{name}`, and they differ", name)
    # The gateway format numbers its policies, with 0 for none.
    for name in fields.keys() & {"policy_id", "firewall_policy_id"}:
        if type(fields[name]) is int:
            fields[name] = str(fields[name] or "")
    return fields
