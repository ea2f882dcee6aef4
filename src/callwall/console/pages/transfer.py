"""Rules in from a file, and a policy out to one."""

import re

from litestar import MediaType, Response

from callwall.admin.errors import AdminError
from callwall.admin.policies import policies, transfer
from callwall.console.pages.policies import confirm, show_tab
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest

FORMATS = {"callwall": "callwall", "gateway": "Gateway format", "boundary": "Boundary format"}


@page("/policies/{policy_id:str}/transfer", "member")
def show_transfer(visit: PageRequest, policy_id: str) -> Answer:
    policy, format_ = policies.get_policy(visit.actor, policy_id), visit.asked("format", "callwall")
    try:
        text, obstacle = transfer.export_policy(visit.actor, policy.id, format_), ""
    except AdminError as refusal:
        text, obstacle = "", str(refusal)
    return show_tab(visit, "transfer", policy, FORMATS=FORMATS, format=format_, text=text, obstacle=obstacle)


@page("/policies/{policy_id:str}/export", "member")
def download(visit: PageRequest, policy_id: str) -> Answer:
    policy = policies.get_policy(visit.actor, policy_id)
    text = transfer.export_policy(visit.actor, policy.id, visit.asked("format", "callwall"))
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", policy.name).strip("-") or "policy"
    suffix = "json" if text.startswith(("{", "[")) else "yaml"
    disposition = f'attachment; filename="{name}.{suffix}"'
    return Response(text.encode(), media_type=MediaType.TEXT, headers={"content-disposition": disposition})


@action("/policies/{policy_id:str}/import", "developer", form_on=show_transfer)
def import_rules(visit: PageRequest, policy_id: str) -> Answer:
    replace = visit.typed("mode") == "replace"
    policy = transfer.import_rules(
        visit.actor, policy_id, visit.typed("text"), replace=replace, version=visit.number("version")
    )
    left_out = [] if replace else transfer.settings_left_out(policy.document, visit.typed("text"))
    caveats = [f"Only the file's rules were added, not {', '.join(left_out)}."] if left_out else []
    return confirm(visit, f"/policies/{policy.id}", "Imported.", policy.id, caveats=caveats)
