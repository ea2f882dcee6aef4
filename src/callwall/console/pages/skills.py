"""Skills: named groups of tools, each with a mode and the scan of its manifest."""

from typing import Any

from callwall.admin.registry import skills
from callwall.console.field_text import read_list, write_list
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest

MODES = {
    "allow": ("allow", "Allow", "The policy alone decides."),
    "quarantine": ("pending_approval", "Quarantine", "Every call waits for a person."),
    "block": ("deny", "Block", "Every call is denied."),
}


@page("/skills", "member")
def list_skills(visit: PageRequest) -> Answer:
    return visit.show("skills.html", MODES=MODES, skills=skills.list_skills(visit.actor))


@page("/skills/new", "developer")
def new_skill_form(visit: PageRequest) -> Answer:
    return visit.show("skill.html", MODES=MODES, skill=None, tools="")


@action("/skills/new", "developer", form_on=new_skill_form)
def add_skill(visit: PageRequest) -> Answer:
    skill = skills.add_skill(visit.actor, _fields(visit))
    return visit.go(f"/skills/{skill.id}", f"Registered, in the mode `{skill.mode}`.")


@page("/skills/{skill_id:str}", "member")
def show_skill(visit: PageRequest, skill_id: str) -> Answer:
    skill = skills.get_skill(visit.actor, skill_id)
    return visit.show("skill.html", MODES=MODES, skill=skill, tools=write_list(skill.tools))


@action("/skills/{skill_id:str}", "developer", form_on=show_skill)
def update_skill(visit: PageRequest, skill_id: str) -> Answer:
    skill = skills.update_skill(visit.actor, skill_id, {"tools": [], **_fields(visit)})
    return visit.go(f"/skills/{skill.id}", "Saved. It governs the next call.")


@action("/skills/{skill_id:str}/delete", "developer", form_on=show_skill)
def delete_skill(visit: PageRequest, skill_id: str) -> Answer:
    skills.delete_skill(visit.actor, skill_id)
    return visit.go("/skills", "The skill is removed.")


def _fields(visit: PageRequest) -> dict[str, Any]:
    texts = {name: visit.typed(name) for name in ("name", "mode", "manifest") if visit.typed(name).strip()}
    return texts | ({"tools": tools} if (tools := read_list(visit.typed("tools"))) else {})
