"""The registry of skills: a name, the tools that it owns, and a mode that enforcement applies to their calls."""

import re
from datetime import datetime
from typing import Any, get_args

import msgspec
from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid
from callwall.admin.names import checked_name
from callwall.admin.registry.entries import check_field_names, find_named
from callwall.analysis.scan.skills import Mode, Scan, scan_skill
from callwall.engine.call import MAX_NAME, moment_of
from callwall.errors import UserError
from callwall.readers.json_text import read_json, write_json
from callwall.readers.secrets import mask_for_log
from callwall.store import new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import SKILLS, other_than

MODES: tuple[Mode, ...] = get_args(Mode)
MAX_SKILLS = 2000
MAX_GLOBS = 500
_MAX_DESCRIPTION = 2000
# A skill that borrows `Bash(git:*)` or `Read` from its agent, or asks for every tool, does not own them.
_BUILT_IN = re.compile(r"[A-Z][A-Za-z]*(\(.*)?|[*.]+")
_WRITABLE = ("name", "tools", "mode", "description", "manifest")


class Skill(Struct, frozen=True):
    id: str
    name: str
    tools: list[str]
    mode: Mode
    description: str
    scan: Scan | None
    created_at: datetime
    updated_at: datetime


class _SkillRow(Struct):
    id: str
    name: str
    tools: str
    mode: Mode
    details: str
    created_at: datetime
    updated_at: datetime


def list_skills(actor: Actor) -> list[Skill]:
    """List the skills."""
    with actor.reading("member") as tx:
        return [*map(_read, SKILLS.where(tx, workspace=actor.workspace).find(_SkillRow))]


def get_skill(actor: Actor, skill_id: str) -> Skill:
    """Read a skill, by id or name."""
    with actor.reading("member") as tx:
        return _find(actor, tx, skill_id)


def scan_manifest(actor: Actor, text: Any) -> Scan:
    """What a scan quotes is masked: any member may read it."""
    actor.require("developer")
    if not isinstance(text, str):
        raise Invalid("`manifest` must be the text of a SKILL.md, or of a JSON or YAML manifest", "manifest")
    try:
        scan = scan_skill(text.encode(errors="replace").decode())
    except UserError as error:
        raise Invalid(str(error), "manifest") from None
    return msgspec.convert(mask_for_log(msgspec.to_builtins(scan)), Scan)


def add_skill(actor: Actor, fields: dict[str, Any]) -> Skill:
    """Register a skill. With a `manifest` and no `mode`, it gets the mode that the scan proposes."""
    scan, at = _scan_in(actor, fields), moment_of(now())
    blank = Skill(new_id("skill"), (scan and scan.name) or "", [], "allow", "", None, at, at)
    skill = _edited(blank, fields, scan)
    with actor.changing("developer", "skill.create", _logged(skill)) as tx:
        _check_free(actor, tx, skill)
        if SKILLS.where(tx, workspace=actor.workspace).total() >= MAX_SKILLS:
            raise Conflict(f"this workspace is at its limit of {MAX_SKILLS:,} skills")
        SKILLS.insert(tx, id=skill.id, workspace=actor.workspace, created_at=now(), **_columns(skill))
    return get_skill(actor, skill.id)


def update_skill(actor: Actor, skill_id: str, fields: dict[str, Any]) -> Skill:
    """Change a skill."""
    scan = _scan_in(actor, fields)
    details: dict[str, Any] = {}
    with actor.changing("developer", "skill.update", details) as tx:
        skill = _edited(_find(actor, tx, skill_id), fields, scan)
        _check_free(actor, tx, skill)
        SKILLS.where(tx, id=skill.id).update(**_columns(skill))
        details.update(_logged(skill))
    return get_skill(actor, skill.id)


def delete_skill(actor: Actor, skill_id: str) -> None:
    """Remove a skill."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "skill.delete", details) as tx:
        skill = _find(actor, tx, skill_id)
        SKILLS.where(tx, id=skill.id).delete()
        details["name"] = skill.name


def _scan_in(actor: Actor, fields: dict[str, Any]) -> Scan | None:
    actor.require("developer")
    manifest = fields.get("manifest")
    if isinstance(manifest, dict):
        manifest = write_json(manifest).decode()
    return None if manifest in (None, "") else scan_manifest(actor, manifest)


def _edited(old: Skill, fields: dict[str, Any], scan: Scan | None) -> Skill:
    """A scan may tighten the mode by itself. Only a person loosens it."""
    check_field_names(fields, _WRITABLE, Skill, "a skill")
    name, description = fields.get("name") or old.name, fields.get("description")
    mode = fields.get("mode") or max(old.mode, scan.proposed_mode if scan else "allow", key=MODES.index)
    tools = old.tools if fields.get("tools") is None else fields["tools"]
    tools = tools.replace(",", " ").split() if isinstance(tools, str) else tools
    if scan and not tools and fields.get("tools") is None:
        tools = [name for name in scan.declared_tools if not _BUILT_IN.fullmatch(name)][:MAX_GLOBS]
    if description is None:
        description = old.description or (scan.description[:_MAX_DESCRIPTION] if scan else "")
    if not isinstance(name, str):
        raise Invalid("`name` must be text", "name")
    if not isinstance(mode, str) or mode.lower() not in MODES:
        raise Invalid(f"`mode` must be one of {', '.join(MODES)}", "mode")
    if not isinstance(tools, list) or len(tools) > MAX_GLOBS or not all(isinstance(glob, str) for glob in tools):
        raise Invalid(f"`tools` must be a list of up to {MAX_GLOBS} globs", "tools")
    if not isinstance(description, str) or len(description) > _MAX_DESCRIPTION:
        raise Invalid(f"`description` must be text of up to {_MAX_DESCRIPTION:,} characters", "description")
    return msgspec.structs.replace(
        old,
        name=checked_name(name),
        tools=[checked_name(glob, "tools", MAX_NAME) for glob in tools],
        mode=mode.lower(),
        description=mask_for_log(description.encode(errors="replace").decode()),
        scan=scan or old.scan,
    )


def _find(actor: Actor, tx: Transaction, skill_id: str) -> Skill:
    return _read(find_named(actor, tx, SKILLS, _SkillRow, skill_id, "skill"))


def _check_free(actor: Actor, tx: Transaction, skill: Skill) -> None:
    if SKILLS.where(tx, workspace=actor.workspace, name=skill.name, id=other_than(skill.id)).exists():
        raise Conflict(f"there is already a skill named `{skill.name}`")


def _columns(skill: Skill) -> dict[str, Any]:
    details = write_json({"description": skill.description, "scan": skill.scan}).decode()
    tools = write_json(skill.tools).decode()
    return {"name": skill.name, "tools": tools, "mode": skill.mode, "details": details, "updated_at": now()}


def _logged(skill: Skill) -> dict[str, Any]:
    return {"name": skill.name, "tools": skill.tools, "mode": skill.mode}


def _read(row: _SkillRow) -> Skill:
    details = read_json(row.details)
    description, scan = details.get("description", ""), msgspec.convert(details.get("scan"), Scan | None)
    return Skill(row.id, row.name, read_json(row.tools), row.mode, description, scan, row.created_at, row.updated_at)
