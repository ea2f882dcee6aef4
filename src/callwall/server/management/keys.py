"""Routes for agent keys and for suspending agents."""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType, structs

from callwall.admin import agents
from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.identity import keys
from callwall.admin.identity.keys import AgentKey
from callwall.server.management.routing import Body, Page, api, expose


class KeyBody(Body):
    name: str
    agent: str | None = None
    firewall_policy_id: str | None = None
    owner: str | UnsetType | None = UNSET
    expires_at: datetime | None = None


class KeyChange(Struct):
    """A whole key may be sent back."""

    firewall_policy_id: str | UnsetType | None = UNSET
    owner: str | UnsetType | None = UNSET
    expires_at: datetime | UnsetType | None = UNSET
    name: str | None = None
    agent: str | None = None


class NewKey(AgentKey, frozen=True, kw_only=True):
    key: str


class SuspensionBody(Body):
    reason: str = ""


class NamedSuspension(Body):
    agent: str
    reason: str = ""


list_suspended = expose("GET", "/suspensions", "developer", agents.list_suspended)


@api("GET", "/keys", "auditor")
def list_keys(actor: Actor) -> Page[AgentKey]:
    """List the agent keys, revoked and expired ones included."""
    return Page(keys.with_last_use(actor, keys.list_keys(actor)))


@api("POST", "/keys", "developer", status=201)
def add_key(actor: Actor, data: KeyBody) -> NewKey:
    """Create an agent key. Only this answer holds the secret, as `key`."""
    key, secret = keys.add_key(
        actor, data.name, data.agent, data.firewall_policy_id, owner=data.owner, expires_at=data.expires_at
    )
    return NewKey(**structs.asdict(key), key=secret)


@api("GET", "/keys/{key_id:str}", "auditor")
def get_key(actor: Actor, key_id: str) -> AgentKey:
    """Read a key."""
    return keys.with_last_use(actor, [keys.get_key(actor, key_id)])[0]


@api("PUT", "/keys/{key_id:str}", "developer")
def set_key_policy(actor: Actor, key_id: str, data: KeyChange) -> AgentKey:
    """Attach a key to a policy, or with null to the workspace's default; or change its owner or its expiry."""
    key = keys.get_key(actor, key_id)
    if data.name not in (None, key.name) or data.agent not in (None, key.agent):
        raise Invalid("a key's name and agent are fixed; make a new key and revoke this one")
    if data.firewall_policy_id is data.owner is data.expires_at is UNSET:
        raise Invalid("give `firewall_policy_id`, `owner` or `expires_at`")
    if data.owner not in (UNSET, key.owner) or data.expires_at not in (UNSET, key.expires_at):
        key = keys.update_key(actor, key.id, data.owner, data.expires_at)
    if data.firewall_policy_id is not UNSET:
        key = keys.set_key_policy(actor, key.id, data.firewall_policy_id)
    return keys.with_last_use(actor, [key])[0]


@api("DELETE", "/keys/{key_id:str}", "developer", status=204)
def revoke_key(actor: Actor, key_id: str) -> None:
    """Revoke a key."""
    keys.revoke_key(actor, key_id)


@api("POST", "/agents/{name:str}/suspend", "developer")
def suspend_agent(actor: Actor, name: str, data: SuspensionBody | None = None) -> agents.Suspension:
    """Deny every call of the agent, or of the key, that has this name."""
    return agents.suspend(actor, name, data.reason if data else "")


@api("POST", "/agents/{name:str}/resume", "developer")
def resume_agent(actor: Actor, name: str) -> dict[str, str]:
    """Lift a suspension."""
    agents.resume(actor, name)
    return {"agent": name}


@api("POST", "/suspensions", "developer")
def add_suspension(actor: Actor, data: NamedSuspension) -> agents.Suspension:
    """Suspend an agent whose name cannot stand in a path, such as one with a slash."""
    return agents.suspend(actor, data.agent, data.reason)


@api("DELETE", "/suspensions", "developer", status=204)
def lift_suspension(actor: Actor, agent: str) -> None:
    """Resume an agent whose name cannot stand in a path."""
    agents.resume(actor, agent)
