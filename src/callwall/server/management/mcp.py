"""Routes for MCP servers, their pinned tools, and skills."""

from typing import Any

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.registry import pins, servers, skills
from callwall.analysis.scan.skills import Scan
from callwall.server.management import probing
from callwall.server.management.routing import Page, api


class Acceptance(Struct, forbid_unknown_fields=True):
    """With neither field, every withheld definition of the server is accepted."""

    tool: str | None = None
    digest: str | None = None


class Accepted(Struct):
    accepted: list[str]


class ServerTools(Struct):
    pinned: list[pins.PinnedTool]
    withheld: list[pins.WithheldTool]


class Manifest(Struct, forbid_unknown_fields=True):
    manifest: str


@api("GET", "/mcp_servers", "member")
def list_servers(actor: Actor) -> Page[servers.Server]:
    """List the MCP servers, without their credentials."""
    return Page(servers.list_servers(actor))


@api("POST", "/mcp_servers", "developer", status=201)
def add_server(actor: Actor, data: dict[str, Any]) -> servers.Server:
    """Register an MCP server. A command, or an endpoint that is not public, needs an admin."""
    return servers.add_server(actor, data)


@api("GET", "/mcp_servers/{server_id:str}", "member")
def get_server(actor: Actor, server_id: str) -> servers.Server:
    """Read an MCP server, by id or name."""
    return servers.get_server(actor, server_id)


@api("PUT", "/mcp_servers/{server_id:str}", "developer")
def update_server(actor: Actor, server_id: str, data: dict[str, Any]) -> servers.Server:
    """Change an MCP server. Its credentials stay, unless its endpoint changes."""
    return servers.update_server(actor, server_id, data)


@api("DELETE", "/mcp_servers/{server_id:str}", "developer", status=204)
def delete_server(actor: Actor, server_id: str) -> None:
    """Remove an MCP server, with its credentials and pins."""
    servers.delete_server(actor, server_id)


@api("POST", "/mcp_servers/{server_id:str}/probe", "developer")
def probe_server(actor: Actor, server_id: str) -> probing.Probe:
    """Connect to an MCP server, pin its tools and record its health."""
    return probing.probe_server(actor, server_id)


@api("GET", "/mcp_servers/{server_id:str}/tools", "member")
def list_server_tools(actor: Actor, server_id: str) -> ServerTools:
    """List an MCP server's pinned tools, and its withheld ones with their diffs."""
    name = servers.name_with_pins(actor, server_id)
    return ServerTools(pins.list_pinned(actor, name), pins.list_withheld(actor, name))


@api("POST", "/mcp_servers/{server_id:str}/accept", "developer")
def accept_tools(actor: Actor, server_id: str, data: Acceptance | None = None) -> Accepted:
    """Accept withheld tool definitions."""
    chosen = data or Acceptance()
    return Accepted(pins.accept(actor, servers.name_with_pins(actor, server_id), chosen.tool, chosen.digest))


@api("GET", "/withheld-tools", "member")
def list_withheld_tools(actor: Actor) -> Page[pins.WithheldTool]:
    """List the withheld tools of every MCP server, those behind `callwall mcp` too."""
    return Page(pins.list_withheld(actor))


@api("GET", "/skills", "member")
def list_skills(actor: Actor) -> Page[skills.Skill]:
    """List the skills."""
    return Page(skills.list_skills(actor))


@api("POST", "/skills", "developer", status=201)
def add_skill(actor: Actor, data: dict[str, Any]) -> skills.Skill:
    """Register a skill. With a `manifest` and no `mode`, it gets the mode that the scan proposes."""
    return skills.add_skill(actor, data)


@api("POST", "/skills/scan", "developer")
def scan_skill(actor: Actor, data: Manifest) -> Scan:
    """Scan a SKILL.md or a manifest. Nothing is saved."""
    return skills.scan_manifest(actor, data.manifest)


@api("GET", "/skills/{skill_id:str}", "member")
def get_skill(actor: Actor, skill_id: str) -> skills.Skill:
    """Read a skill, by id or name."""
    return skills.get_skill(actor, skill_id)


@api("PUT", "/skills/{skill_id:str}", "developer")
def update_skill(actor: Actor, skill_id: str, data: dict[str, Any]) -> skills.Skill:
    """Change a skill."""
    return skills.update_skill(actor, skill_id, data)


@api("DELETE", "/skills/{skill_id:str}", "developer", status=204)
def delete_skill(actor: Actor, skill_id: str) -> None:
    """Remove a skill."""
    skills.delete_skill(actor, skill_id)
