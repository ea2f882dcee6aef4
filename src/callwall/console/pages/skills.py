"""Skills: named groups of tools, each with a mode and the scan of its manifest."""

from typing import Any

from callwall.admin.registry import skills
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest

MODES = {
    "allow": ("allow", "Allow", "The policy alone decides."),
    "quarantine": ("pending_approval", "Quarantine", "Calls to its tools wait for a person."),
    "block": ("deny", "Block", "Calls to its tools are denied."),
}


@page("/skills", "member")
def list_skills(visit: PageRequest) -> Answer:
    return visit.show("skills.html", MODES=MODES, skills=skills.list_skills(visit.actor))


@page("/skills/new", "developer")
def new_skill_form(visit: PageRequest) -> Answer:
    return visit.show("skill.html", MODES=MODES, skill=None, stored={})


@action("/skills/new", "developer", form_on=new_skill_form)
def add_skill(visit: PageRequest) -> Answer:
    skill = skills.add_skill(visit.actor, _fields(visit))
    return _confirm(visit, skill, "Registered.")


@page("/skills/{skill_id:str}", "member")
def show_skill(visit: PageRequest, skill_id: str) -> Answer:
    skill = skills.get_skill(visit.actor, skill_id)
    return visit.show("skill.html", MODES=MODES, skill=skill, stored=_stored(skill))


@action("/skills/{skill_id:str}", "developer", form_on=show_skill)
def update_skill(visit: PageRequest, skill_id: str) -> Answer:
    skill = skills.get_skill(visit.actor, skill_id)
    # A mode that was left as it is is not sent, so that a new scan can tighten it.
    changes = visit.changes({"tools": "", **_fields(visit)}, _stored(skill))
    return _confirm(visit, skills.update_skill(visit.actor, skill.id, changes), "Saved.")


@action("/skills/{skill_id:str}/delete", "developer", form_on=show_skill)
def delete_skill(visit: PageRequest, skill_id: str) -> Answer:
    skills.delete_skill(visit.actor, skill_id)
    return visit.go("/skills", "The skill is removed.")


def _fields(visit: PageRequest) -> dict[str, Any]:
    return {name: visit.typed(name) for name in ("name", "mode", "manifest", "tools") if visit.typed(name).strip()}


def _stored(skill: skills.Skill) -> dict[str, Any]:
    return {"name": skill.name, "mode": skill.mode, "tools": ", ".join(skill.tools)}


def _confirm(visit: PageRequest, skill: skills.Skill, done: str) -> Answer:
    fate, caveats = {"block": "denied", "quarantine": "held for a person"}.get(skill.mode), []
    owned = ", ".join(f"`{glob}`" for glob in skill.tools)
    if not fate:
        done += " Its mode is allow, so the policy alone decides."
    elif owned:
        done += f" Every call to {owned} is {fate}."
    else:
        caveats.append(f"It owns no tool, so only calls that name the skill `{skill.name}` themselves are {fate}.")
    if skill.scan and skills.MODES.index(skill.scan.proposed_mode) > skills.MODES.index(skill.mode):
        caveats.append(f"The scan proposes the stricter mode {skill.scan.proposed_mode}.")
    return visit.go(f"/skills/{skill.id}", done, caveats)
