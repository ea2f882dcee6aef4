"""Routes for MCP servers, their pinned tools, and skills."""

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.registry import grants, pins, servers, skills
from callwall.analysis.scan.skills import Scan
from callwall.server.management import probing
from callwall.server.management.routing import Body, Page, api, expose


class Acceptance(Body):
    """With neither field, every withheld definition of the server is accepted."""

    tool: str | None = None
    digest: str | None = None


class Accepted(Struct):
    accepted: list[str]


class ServerTools(Struct):
    pinned: list[pins.PinnedTool]
    withheld: list[pins.WithheldTool]


class Manifest(Body):
    manifest: str


list_servers = expose("GET", "/mcp_servers", "member", servers.list_servers)
add_server = expose("POST", "/mcp_servers", "developer", servers.add_server, status=201)
get_server = expose("GET", "/mcp_servers/{server_id:str}", "member", servers.get_server)
update_server = expose("PUT", "/mcp_servers/{server_id:str}", "developer", servers.update_server)
delete_server = expose("DELETE", "/mcp_servers/{server_id:str}", "developer", servers.delete_server)
probe_server = expose("POST", "/mcp_servers/{server_id:str}/probe", "developer", probing.probe_server)
disconnect_user = expose(
    "DELETE", "/mcp_servers/{server_id:str}/connections/{user_id:str}", "member", grants.disconnect
)
list_connections = expose("GET", "/mcp_servers/{server_id:str}/connections", "member", grants.list_connections)
list_skills = expose("GET", "/skills", "member", skills.list_skills)
add_skill = expose("POST", "/skills", "developer", skills.add_skill, status=201)
get_skill = expose("GET", "/skills/{skill_id:str}", "member", skills.get_skill)
update_skill = expose("PUT", "/skills/{skill_id:str}", "developer", skills.update_skill)
delete_skill = expose("DELETE", "/skills/{skill_id:str}", "developer", skills.delete_skill)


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


@api("POST", "/mcp_servers/{server_id:str}/reject", "developer")
def reject_tools(actor: Actor, server_id: str, data: Acceptance | None = None) -> dict[str, list[str]]:
    """Reject withheld tool definitions. They stay withheld, and no longer wait for a person."""
    chosen = data or Acceptance()
    return {"rejected": pins.reject(actor, servers.name_with_pins(actor, server_id), chosen.tool, chosen.digest)}


@api("GET", "/withheld-tools", "member")
def list_withheld_tools(actor: Actor) -> Page[pins.WithheldTool]:
    """List the withheld tools of every MCP server, those behind `callwall mcp` too."""
    return Page(pins.list_withheld(actor))


@api("POST", "/skills/scan", "developer")
def scan_skill(actor: Actor, data: Manifest) -> Scan:
    """Scan a SKILL.md or a manifest. Nothing is saved."""
    return skills.scan_manifest(actor, data.manifest)
