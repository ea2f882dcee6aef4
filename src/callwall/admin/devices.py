"""Inviting people's machines, seeing how they stand, and revoking them."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, NotFound
from callwall.admin.identity.keys import attachable_policy
from callwall.admin.identity.users import MAX_USER_NAME
from callwall.admin.names import checked_name, folded
from callwall.enforcement.devices.registry import Device
from callwall.engine.call import moment_of
from callwall.ids import DAY, HOUR, INVITATION, new_token, token_digest
from callwall.store import now
from callwall.store.db.database import Transaction, storable
from callwall.store.settings import read_settings
from callwall.store.tables import AGENT_KEYS, DEVICE_INVITES, ENROLLED, POLICIES, USERS

_INVITATION_LASTS = 7 * DAY


class Invitation(Struct, frozen=True):
    person: str
    token: str
    expires_at: datetime
    is_user: bool  # if not, nothing keeps this person from approving the machine's calls under another name


class EnrolledDevice(Struct, frozen=True):
    id: str
    person: str
    machine: str
    agents: list[str]  # those whose calls it has judged under the server's policy
    hooked: list[str] | None  # those whose hook it last found in order for every project; None until it has said
    version: str | None
    policy: str | None  # the name of the one that it last said it holds
    policy_version: int | None
    gaps: int
    silent: bool
    created_at: datetime
    last_seen_at: datetime
    revoked_at: datetime | None
    departed: bool  # it was revoked at its own wish

    @property
    def state(self) -> str:
        return "left" if self.departed else "revoked" if self.revoked_at else "silent" if self.silent else "active"


def invite(actor: Actor, person: str, policy_id: str | None = None) -> Invitation:
    token, expires_at = new_token(INVITATION), now() + _INVITATION_LASTS
    details: dict[str, Any] = {}
    with actor.changing("developer", "device.invite", details) as tx:
        person = checked_name(person, "person", MAX_USER_NAME)
        user = USERS.where(tx, workspace=actor.workspace, folded_name=folded(person)).scalar("name")
        # One spelling for each person, so that suspending it stops all their machines.
        known = ENROLLED.where(tx, workspace=actor.workspace, revoked_at=None).tuples("name")
        known += DEVICE_INVITES.where(tx, workspace=actor.workspace).tuples("person")
        person = next((name for (name,) in known if folded(name) == folded(person)), user or person)
        details |= {"person": person, "policy_id": attachable_policy(tx, actor, policy_id)}
        row = {"workspace": actor.workspace, "created_by": actor.name, "erase_at": expires_at}
        DEVICE_INVITES.insert(tx, digest=token_digest(token), **details, **row)
    return Invitation(person, token, moment_of(expires_at), bool(user))


def list_devices(actor: Actor) -> list[EnrolledDevice]:
    """List the enrolled machines, revoked ones included."""
    with actor.reading("auditor") as tx:
        return _shown(tx, actor, ENROLLED.where(tx, workspace=actor.workspace).find(Device))


def revoke_device(actor: Actor, device: str) -> EnrolledDevice:
    """By id, or by a machine's name that only one live device has."""
    details: dict[str, Any] = {}
    with actor.changing("developer", "device.revoke", details) as tx:
        found = ENROLLED.where(tx, workspace=actor.workspace, id=storable(device)).find(Device)
        found = found or ENROLLED.where(tx, workspace=actor.workspace, machine=storable(device), revoked_at=None).find(
            Device
        )
        if not found:
            raise NotFound(f"there is no device `{device}`")
        if len(found) > 1:
            ids = ", ".join(f"{each.id} ({each.person})" for each in found)
            raise Conflict(f"several devices are named `{device}`; give one of their ids: {ids}", code="ambiguous_name")
        details |= {"id": found[0].id, "person": found[0].person, "machine": found[0].machine}
        AGENT_KEYS.where(tx, id=found[0].id, revoked_at=None).update(revoked_at=now())
        return _shown(tx, actor, ENROLLED.where(tx, id=found[0].id).find(Device))[0]


def _shown(tx: Transaction, actor: Actor, devices: list[Device]) -> list[EnrolledDevice]:
    policies: dict[str, str] = dict(POLICIES.where(tx, workspace=actor.workspace).tuples("id", "name"))
    silent_before = now() - read_settings(tx, actor.workspace).device_silence_hours * HOUR
    return [
        EnrolledDevice(
            each.id,
            each.person,
            each.machine,
            msgspec.json.decode(each.agents),
            msgspec.json.decode(each.hooked or "null"),
            each.version or None,
            policies.get(each.held_policy_id),
            each.held_policy_version or None,
            each.gaps,
            not each.revoked_at and each.last_seen_at <= silent_before,
            moment_of(each.created_at),
            moment_of(each.last_seen_at),
            moment_of(each.revoked_at) if each.revoked_at else None,
            each.departed,
        )
        for each in devices
    ]
