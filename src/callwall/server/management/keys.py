"""Routes for agent keys and for suspending agents."""

from msgspec import Struct, structs

from callwall.admin import agents
from callwall.admin.actor import Actor
from callwall.admin.errors import Invalid
from callwall.admin.identity import keys
from callwall.admin.identity.keys import AgentKey
from callwall.server.management.routing import Body, api, expose


class KeyBody(Body):
    name: str
    agent: str | None = None
    firewall_policy_id: str | None = None


class KeyChange(Struct):
    """A whole key may be sent back."""

    firewall_policy_id: str | None
    name: str | None = None
    agent: str | None = None


class NewKey(AgentKey, frozen=True):
    key: str


class SuspensionBody(Body):
    reason: str = ""


class NamedSuspension(Body):
    agent: str
    reason: str = ""


list_keys = expose("GET", "/keys", "developer", keys.list_keys)
list_suspended = expose("GET", "/suspensions", "developer", agents.list_suspended)


@api("POST", "/keys", "developer", status=201)
def add_key(actor: Actor, data: KeyBody) -> NewKey:
    """Create an agent key. Only this answer holds the secret, as `key`."""
    key, secret = keys.add_key(actor, data.name, data.agent, data.firewall_policy_id)
    return NewKey(**structs.asdict(key), key=secret)


@api("GET", "/keys/{key_id:str}", "developer")
def get_key(actor: Actor, key_id: str) -> AgentKey:
    """Read a key."""
    return keys.get_key(actor, key_id)


@api("PUT", "/keys/{key_id:str}", "developer")
def set_key_policy(actor: Actor, key_id: str, data: KeyChange) -> AgentKey:
    """Attach a key to a policy, or with null to the workspace's default."""
    key = keys.get_key(actor, key_id)
    if data.name not in (None, key.name) or data.agent not in (None, key.agent):
        raise Invalid("a key's name and agent are fixed; make a new key and revoke this one")
    return keys.set_key_policy(actor, key.id, data.firewall_policy_id)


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
