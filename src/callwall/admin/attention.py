"""What needs a person in a workspace, most urgent first. Each person is told only what their role lets them see."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from callwall.admin import agents, approvals, devices, notifications
from callwall.admin.actor import Actor, Role
from callwall.admin.identity import users
from callwall.admin.in_force import governed_keys, keys_without_policy, named_keys
from callwall.admin.policies.policies import list_policies
from callwall.admin.registry import servers
from callwall.enforcement.approvals.holds import Hold
from callwall.engine.call import moment_of
from callwall.plurals import counted
from callwall.store import now
from callwall.store.tables import MCP_PINS
from callwall.store.tables.holds import most_urgent_holds

Urgency = Literal["critical", "high", "medium", "low"]

HOLDS_LISTED = 12
_URGENCIES: tuple[Urgency, ...] = ("critical", "high", "medium", "low")


class Concern(Struct, frozen=True):
    kind: Literal["hold", "tool", "server", "policy", "notification", "agent", "device", "account"]
    urgency: Urgency
    title: str
    detail: str
    path: str  # the console's page about it
    count: int = 1  # how many things it stands for
    expires_at: datetime | None = None


def list_concerns(actor: Actor) -> list[Concern]:
    """List what needs a person: held calls, withheld tools, servers that are down and protection that is off."""
    actor.require("member")
    concerns = [concern for source, role in _SOURCES.items() if actor.can(role) for concern in source(actor)]
    return sorted(concerns, key=lambda concern: _URGENCIES.index(concern.urgency))


def _holds(actor: Actor) -> Iterator[Concern]:
    with actor.reading("reviewer") as tx:
        pending = most_urgent_holds(tx, actor.workspace, now())
        first, total = pending.find(Hold, HOLDS_LISTED), pending.total()
    urgency: Urgency = "medium"
    for hold in first:
        # An agent is waiting, so no hold is less than medium.
        urgency = next((level for level in _URGENCIES[:2] if level == hold.severity), "medium")
        title = f"A call to `{hold.tool}` is held" if hold.tool else "A model request is held"
        title = f"An exception is requested for a denied call to `{hold.tool}`" if hold.exception else title
        why = f", for the {hold.guard} guard" if hold.guard else f", under `{hold.rule}`" if hold.rule else ""
        detail = f"By {approvals.who_asked(hold)}{why}"
        yield Concern("hold", urgency, title, detail, f"/approvals/{hold.id}", 1, moment_of(hold.expires_at))
    if rest := total - len(first):
        yield Concern(
            "hold", urgency, f"{counted(rest, 'more call is', 'more calls are')} held", "", "/approvals", rest
        )


def _mcp(actor: Actor) -> Iterator[Concern]:
    waiting: tuple[tuple[str, Urgency, str], ...] = (
        ("suspicious", "high", "The description reads like a prompt injection."),
        ("changed", "medium", "The definition has changed since it was pinned."),
    )
    for state, urgency, why in waiting:
        with actor.reading("member") as tx:
            tools = MCP_PINS.where(tx, workspace=actor.workspace, state=state, offered=True).tuples("server", "tool")
        if tools:
            named = f"The MCP tool `{'.'.join(tools[0])}` is" if len(tools) == 1 else f"{len(tools):,} MCP tools are"
            yield Concern("tool", urgency, f"{named} withheld", why, "/servers", len(tools))
    for server in servers.list_servers(actor):
        if server.enabled and server.status == "down":
            title = f"The MCP server `{server.name}` is down"
            yield Concern("server", "medium", title, server.status_detail, f"/servers/{server.id}")


def _protection(actor: Actor) -> Iterator[Concern]:
    for sentence in keys_without_policy(actor):
        yield Concern("policy", "high", "Some keys have no policy", sentence, "/policies")
    for policy in list_policies(actor):
        if policy.shadow_mode and (keys := governed_keys(actor, policy)):
            title, detail = f"The policy `{policy.name}` is in shadow mode", f"It stops no call of {named_keys(keys)}."
            yield Concern("policy", "medium", title, detail, f"/policies/{policy.id}/shadow")
    for suspension in agents.list_suspended(actor):
        yield Concern("agent", "low", f"`{suspension.agent}` is suspended", suspension.reason, "/keys#suspend")


def _devices(actor: Actor) -> Iterator[Concern]:
    if silent := [each for each in devices.list_devices(actor) if each.silent]:
        title = f"{counted(len(silent), 'device has', 'devices have')} fallen silent"
        detail = ", ".join(f"{each.machine} ({each.person})" for each in silent[:HOLDS_LISTED])
        yield Concern("device", "medium", title, detail, "/devices", len(silent))


def _targets(actor: Actor) -> Iterator[Concern]:
    for target in notifications.list_targets(actor):
        if target.enabled and target.last_error:
            title = f"Notifications do not reach `{target.name}`"
            yield Concern("notification", "medium", title, target.last_error, "/settings/notices")


def _own(actor: Actor) -> Iterator[Concern]:
    if actor.proof == "link" and not users.get_user(actor, actor.user_id or "").has_password:
        detail = "Your sign-in link is spent. Without a password, you will need a new one next time."
        yield Concern("account", "low", "Set a password", detail, "/account")


_SOURCES: dict[Callable[[Actor], Iterator[Concern]], Role] = {
    _holds: "reviewer",
    _mcp: "member",
    _protection: "developer",
    _devices: "auditor",
    _targets: "admin",
    _own: "member",
}
