"""Agent keys. A key's secret is shown once; the store keeps its digest."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, NotFound
from callwall.admin.names import checked_name
from callwall.admin.policies.saved import find_policy
from callwall.ids import AGENT_KEY, new_token, token_digest
from callwall.store import new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import AGENT_KEYS


class AgentKey(Struct, frozen=True):
    id: str
    name: str
    hint: str  # the last characters of the secret
    agent: str | None
    firewall_policy_id: str | None
    created_by: str
    created_at: datetime
    revoked_at: datetime | None


def list_keys(actor: Actor) -> list[AgentKey]:
    """List the agent keys, revoked ones included."""
    with actor.reading("developer") as tx:
        return AGENT_KEYS.where(tx, workspace=actor.workspace).find(AgentKey)


def get_key(actor: Actor, key: str) -> AgentKey:
    with actor.reading("developer") as tx:
        return _find(tx, actor, key)


def add_key(actor: Actor, name: str, agent: str | None = None, policy_id: str | None = None) -> tuple[AgentKey, str]:
    key_id, secret = new_id("key"), new_token(AGENT_KEY)
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.add", details) as tx:
        details |= {
            "id": key_id,
            "name": checked_name(name),
            "agent": checked_name(agent, "agent") if agent else None,
            "policy_id": _attachable(tx, actor, policy_id),
        }
        AGENT_KEYS.insert(
            tx,
            **details,
            workspace=actor.workspace,
            digest=token_digest(secret),
            hint=secret[-4:],
            created_by=actor.name,
            created_at=now(),
        )
        return _find(tx, actor, key_id), secret


def set_key_policy(actor: Actor, key_id: str, policy_id: str | None) -> AgentKey:
    """With no policy, the key follows the workspace's default."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.policy", details) as tx:
        key = _find(tx, actor, key_id)
        if key.revoked_at:
            raise Conflict(f"the key `{key.name}` is revoked", code="key_revoked")
        policy_id = _attachable(tx, actor, policy_id)
        details |= {"id": key.id, "name": key.name, "policy_id": policy_id, "was": key.firewall_policy_id}
        AGENT_KEYS.where(tx, id=key.id).update(policy_id=policy_id)
        return _find(tx, actor, key.id)


def revoke_key(actor: Actor, key_id: str) -> AgentKey:
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.revoke", details) as tx:
        key = _find(tx, actor, key_id)
        details |= {"id": key.id, "name": key.name}
        AGENT_KEYS.where(tx, id=key.id, revoked_at=None).update(revoked_at=now())
        return _find(tx, actor, key.id)


def _attachable(tx: Transaction, actor: Actor, policy_id: str | None) -> str | None:
    if not policy_id:
        return None
    policy = find_policy(tx, actor, policy_id)
    if not policy.enabled:
        raise Conflict(f"the policy `{policy.name}` is disabled; enable it first", code="policy_disabled")
    return policy.id


def _find(tx: Transaction, actor: Actor, key: str) -> AgentKey:
    """By id, or by a name that only one live key has."""
    found = AGENT_KEYS.where(tx, workspace=actor.workspace, id=key).find(AgentKey)
    found = found or AGENT_KEYS.where(tx, workspace=actor.workspace, name=key, revoked_at=None).find(AgentKey)
    if not found:
        raise NotFound(f"there is no key `{key}`")
    if len(found) > 1:
        ids = ", ".join(each.id for each in found)
        raise Conflict(f"several keys are named `{key}`; give one of their ids: {ids}", code="ambiguous_name")
    return found[0]
