"""The tools that agents have offered or called, and the rules that speak of each."""

from datetime import datetime
from functools import cache
from typing import Any

from msgspec import Struct, structs

from callwall.admin.actor import Actor
from callwall.admin.policies.policies import get_policy, list_policies
from callwall.effects.drafts import draft_from_schema, possible_effects
from callwall.effects.tools import Tools
from callwall.engine.call import moment_of
from callwall.policy.globs import Globs, tool_names
from callwall.policy.model import Rule
from callwall.policy.write.documents import description_data
from callwall.readers.activity import RISKS
from callwall.store import discovered
from callwall.store.discovered import DiscoveredTool


class CoveringRule(Struct, frozen=True):
    policy_id: str
    id: int
    name: str
    verdict: str


class Tool(Struct, frozen=True):
    name: str
    skill: str | None
    schema: dict[str, Any] | None
    first_seen_at: datetime
    last_seen_at: datetime
    covered: bool
    rules: list[CoveringRule]
    described_by: list[str]  # `policy`, `catalog`; none where its effects are only guessed
    description: dict[str, Any]  # or the guess


def list_tools(actor: Actor, policy_id: str | None = None) -> list[Tool]:
    """List the tools that agents have offered or called, and the rules that cover each.

    Covered means that a live rule picks the tool out by name or skill, or tests effects that its calls can have.
    Any other rule for every tool tells nothing.

    Without `policy_id`, the policies in use count: the default, and those that keys name.
    """
    in_use = [each.id for each in list_policies(actor) if each.enabled and (each.is_default or each.key_count)]
    found = discovered.list_tools(actor.store, actor.workspace)
    # All of a tool's names in one text, for a quick look before a glob is matched.
    spelled = [(" ".join(tool_names(tool.name)), tool) for tool in found]

    @cache
    def matching(glob: str) -> list[DiscoveredTool]:
        literal, globs = max(glob.removeprefix("*.").split("*"), key=len), Globs([glob])
        return [tool for names, tool in spelled if literal in names and globs.match_tool(tool.name)]

    policies = [get_policy(actor, each) for each in ([policy_id] if policy_id else in_use)]
    known = Tools({glob: each for policy in policies[::-1] for glob, each in (policy.document.tools or {}).items()})
    shown = {tool.name: _shown(tool, known) for tool in found}
    effects = cache(lambda name: possible_effects(known[name], shown[name].description, bool(shown[name].schema)))
    for policy in policies:
        for saved in (saved for saved in policy.rules if _is_enforced(saved.rule)):
            rule, skills, by_name = saved.rule, Globs(saved.rule.skills or ["*"]), _picks_tools(saved.rule)
            if not (by_name or any(condition.on_effects for condition in rule.conditions)):
                continue
            cover = CoveringRule(policy.id, saved.id, rule.name, rule.verdict)
            for name, skill in {(tool.name, tool.skill) for glob in rule.tools or ["*"] for tool in matching(glob)}:
                # A guess never permits a call.
                heeded = rule.fires_on_doubt or shown[name].described_by
                picked = by_name or (heeded and _tests_only(rule, effects(name)))
                if picked and (skills.match(skill) if skill else skills.everything):
                    shown[name].rules.append(cover)
    return [structs.replace(tool, covered=bool(tool.rules)) for tool in shown.values()]


def _shown(tool: DiscoveredTool, tools: Tools) -> Tool:
    seen = moment_of(tool.first_seen_at), moment_of(tool.last_seen_at)
    known = tools[tool.name]
    description = description_data(known.description) if known.sources else draft_from_schema(known, tool.schema)
    return Tool(tool.name, tool.skill or None, tool.schema, *seen, False, [], [*known.sources], description)


def _is_enforced(rule: Rule) -> bool:
    return rule.enabled and not rule.shadow and rule.stage != "egress"


def _picks_tools(rule: Rule) -> bool:
    return any(globs and not Globs(globs).everything for globs in (rule.tools, rule.skills))


def _tests_only(rule: Rule, effects: set[str]) -> bool:
    """Whether each of its conditions on effects is about one of these."""
    return all(
        each.path.partition(".")[2] in effects
        or (
            each.path == "effects.risks"
            and any((risk in each.value) != each.negated for risk in effects.intersection(RISKS))
        )
        for each in rule.conditions
        if each.on_effects
    )
