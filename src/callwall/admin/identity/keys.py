"""Agent keys. A key's secret is shown once; the store keeps its digest."""

from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from callwall.admin.actor import RIGHTS, Actor
from callwall.admin.errors import Conflict, Forbidden, Invalid, NotFound
from callwall.admin.names import checked_name, folded
from callwall.admin.policies.saved import find_policy
from callwall.engine.call import microseconds, moment_of
from callwall.ids import AGENT_KEY, new_token, token_digest
from callwall.store import new_id, now
from callwall.store.db.database import Transaction, storable
from callwall.store.query.statistics import totals
from callwall.store.settings import served_policy
from callwall.store.tables import AGENT_KEYS, HOLDS, USERS


class AgentKey(Struct, frozen=True):
    id: str
    name: str
    hint: str  # the last characters of the secret
    agent: str | None
    firewall_policy_id: str | None
    created_by: str
    created_at: datetime
    revoked_at: datetime | None
    owner: str | None  # the user whose calls it makes, and who cannot approve them
    expires_at: datetime | None
    last_used_at: datetime | None = None  # see `with_last_use`

    @property
    def is_device(self) -> bool:
        return self.id.startswith("dev_")

    @property
    def live(self) -> bool:
        return not self.revoked_at and not (self.expires_at and microseconds(self.expires_at) <= now())


def list_keys(actor: Actor) -> list[AgentKey]:
    """List the agent keys, revoked ones included."""
    with actor.reading("auditor") as tx:
        return AGENT_KEYS.where(tx, workspace=actor.workspace).find(AgentKey)


def get_key(actor: Actor, key: str) -> AgentKey:
    with actor.reading("auditor") as tx:
        return _find(tx, actor, key)


def with_last_use(actor: Actor, keys: list[AgentKey]) -> list[AgentKey]:
    """The log's summaries have it, so a call writes nothing to its key."""
    actor.require("auditor")
    last = {total.value: moment_of(total.last_at) for total in totals(actor.store, actor.workspace, "key_id")}
    return [structs.replace(key, last_used_at=last.get(key.id)) for key in keys]


def usual_owner(actor: Actor) -> str | None:
    """Of a new key: the user who makes it, unless nobody else could then approve its calls."""
    with actor.reading("developer") as tx:
        users = USERS.where(tx, workspace=actor.workspace).tuples("id", "role")
    reviewed = any(user_id != actor.user_id and "reviewer" in RIGHTS[role] for user_id, role in users)
    return actor.name if actor.user_id and reviewed else None


def add_key(
    actor: Actor,
    name: str,
    agent: str | None = None,
    policy_id: str | None = None,
    *,
    owner: str | UnsetType | None = UNSET,
    expires_at: datetime | None = None,
) -> tuple[AgentKey, str]:
    """With no word on the owner, it is the `usual_owner`."""
    owner = usual_owner(actor) if owner is UNSET else owner
    key_id, secret = new_id("key"), new_token(AGENT_KEY)
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.add", details) as tx:
        details |= {
            "id": key_id,
            "name": checked_name(name),
            "agent": checked_name(agent, "agent") if agent else None,
            "policy_id": attachable_policy(tx, actor, policy_id),
            "owner": _user_name(tx, actor, owner),
            "expires_at": expires_at,
        }
        AGENT_KEYS.insert(
            tx,
            **details | {"expires_at": _in_future(expires_at)},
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
        key = _unrevoked(tx, actor, key_id)
        policy_id = attachable_policy(tx, actor, policy_id)
        served = served_policy(tx, actor.workspace)
        if served and key.firewall_policy_id in (None, served) and policy_id not in (None, served):
            _require_admin(actor, "taking a key off the policy of `serve --policy`")
        details |= {"id": key.id, "name": key.name, "policy_id": policy_id, "was": key.firewall_policy_id}
        AGENT_KEYS.where(tx, id=key.id).update(policy_id=policy_id)
        return _find(tx, actor, key.id)


def update_key(
    actor: Actor, key_id: str, owner: str | UnsetType | None = UNSET, expires_at: datetime | UnsetType | None = UNSET
) -> AgentKey:
    """None clears a field."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.update", details) as tx:
        key = _unrevoked(tx, actor, key_id)
        details |= {"id": key.id, "name": key.name}
        if owner is not UNSET and (owner := _user_name(tx, actor, owner)) != key.owner:
            if key.owner:  # or its owner could shed the key, and approve its calls
                _require_admin(actor, "taking a key from its owner")
            details |= {"owner": owner, "was": key.owner}
            AGENT_KEYS.where(tx, id=key.id).update(owner=owner)
            if owner:
                HOLDS.where(tx, workspace=actor.workspace, key_id=key.id, state="pending", person="").update(
                    person=owner
                )
        if expires_at is not UNSET and expires_at != key.expires_at:
            details["expires_at"] = expires_at
            AGENT_KEYS.where(tx, id=key.id).update(expires_at=_in_future(expires_at))
        return _find(tx, actor, key.id)


def revoke_key(actor: Actor, key_id: str) -> AgentKey:
    details: dict[str, Any] = {}
    with actor.changing("developer", "key.revoke", details) as tx:
        key = _find(tx, actor, key_id)
        details |= {"id": key.id, "name": key.name}
        AGENT_KEYS.where(tx, id=key.id, revoked_at=None).update(revoked_at=now())
        return _find(tx, actor, key.id)


def _require_admin(actor: Actor, what: str) -> None:
    if not actor.can("admin"):
        raise Forbidden(f"{what} needs the role `admin`, and yours is `{actor.role}`")


def _user_name(tx: Transaction, actor: Actor, typed: str | None) -> str | None:
    """Under a mistyped name, the real owner could approve the key's calls."""
    if not typed:
        return None
    name: str | None = USERS.where(tx, workspace=actor.workspace, folded_name=storable(folded(typed))).scalar("name")
    if name is None:
        raise Invalid(f"there is no user `{typed}`; an admin adds one with `callwall user add`", "owner")
    return name


def _in_future(moment: datetime | None) -> int | None:
    if moment is None:
        return None
    at = microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    if at <= now() or moment.year >= 9000:
        raise Invalid("a key must expire in the future, and before the year 9000", "expires_at")
    return at


def _unrevoked(tx: Transaction, actor: Actor, key_id: str) -> AgentKey:
    key = _find(tx, actor, key_id)
    if key.revoked_at:
        raise Conflict(f"the key `{key.name}` is revoked", code="key_revoked")
    return key


def attachable_policy(tx: Transaction, actor: Actor, policy_id: str | None) -> str | None:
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
