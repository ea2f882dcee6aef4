"""The tools that agents have offered or called, and whether a rule covers each."""

from callwall.admin.policies import policies, tools
from callwall.console.routing import page
from callwall.console.suggestions import known_paths
from callwall.console.visit import Answer, PageRequest

_PAGE = 100


@page("/tools", "member")
def list_tools(visit: PageRequest) -> Answer:
    saved = [policy for policy in policies.list_policies(visit.actor) if policy.enabled]
    named = next((policy for policy in saved if policy.id == visit.asked("policy")), None)
    policy = named or max(saved, key=lambda policy: policy.is_default, default=None)
    seen = tools.list_tools(visit.actor, policy.id if policy else None)
    wanted, start = visit.asked("find").casefold(), visit.number("start") or 0
    found = [
        tool for tool in seen if wanted in tool.name.casefold() and not (tool.covered and visit.asked("uncovered"))
    ]
    return visit.show(
        "tools.html",
        policies=saved,
        policy=policy,
        count=len(seen),
        uncovered=sum(not tool.covered for tool in seen),
        rows=[(tool, known_paths([tool.schema or {}], [])) for tool in found[start : start + _PAGE]],
        later=start + _PAGE if start + _PAGE < len(found) else None,
    )
