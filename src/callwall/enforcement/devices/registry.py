"""Which machines have joined. A device's key opens the device routes, and neither the relay nor the gateway."""

from typing import Any

from msgspec import Struct

from callwall.enforcement.devices.bundles import public_key
from callwall.enforcement.devices.messages import Join, Joined, Leave
from callwall.errors import UserError
from callwall.ids import DEVICE_KEY, HOUR, new_token, token_digest
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store, new_id, now
from callwall.store.db.database import Transaction
from callwall.store.log.chain import Chain
from callwall.store.log.events import Event, rfc3339
from callwall.store.log.redaction import loggable_name
from callwall.store.settings import read_settings
from callwall.store.tables import AGENT_KEYS, DEVICE_INVITES, DEVICES, ENROLLED, above, at_most


class UnknownDevice(UserError):
    """The invitation or the key opens nothing."""


class Device(Struct):
    id: str
    workspace: str
    person: str
    machine: str
    version: str
    agents: str  # a JSON list
    hooked: str | None  # likewise
    departed: bool
    held_policy_id: str
    held_policy_version: int
    bundle_sequence: int
    shipped_seq: int
    shipped_seal: str
    shipped_at: int
    gaps: int
    silent: bool
    created_at: int
    last_seen_at: int
    revoked_at: int | None

    def event(self, at: int, kind: Any, **fields: Any) -> Event:
        return Event(at, kind, self.id, person=self.person, machine=self.machine, **fields)


def enrol(store: Store, token: str, join: Join) -> Joined:
    refusal = UnknownDevice("this invitation is not valid, has been used or has expired: ask for a new one")
    digest, key, device_id, at = token_digest(token), new_token(DEVICE_KEY), new_id("dev"), now()
    with store.read() as tx:
        invites = DEVICE_INVITES.where(tx, digest=digest, erase_at=above(at))
        if not (found := invites.tuples("workspace", "person", "policy_id", "created_by")):
            raise refusal
    (workspace, person, policy_id, inviter), machine = found[0], loggable_name(join.machine)
    with store.write() as tx:
        chain = store.chain(tx, workspace)
        if not DEVICE_INVITES.where(tx, digest=digest).delete():
            raise refusal
        owner = {"workspace": workspace, "name": person, "owner": person, "policy_id": policy_id, "created_by": inviter}
        AGENT_KEYS.insert(tx, id=device_id, digest=token_digest(key), hint=key[-4:], created_at=at, **owner)
        cursor = {"shipped_seq": join.head.seq, "shipped_seal": join.head.seal, "shipped_at": join.head.at}
        DEVICES.insert(tx, id=device_id, machine=machine, last_seen_at=at, **cursor)
        chain.append(find_device(tx, key).event(at, "change", action="device.join", details={"invited_by": inviter}))
        chain.save()
    return Joined(device_id, person, machine, key, public_key(store, workspace))


def release(store: Store, key: str) -> Leave:
    """Revokes a machine at its own wish. That ends its protection, so it is an alert."""
    with store.read() as tx:
        device = find_device(tx, key)
    with store.write() as tx:
        chain = store.chain(tx, device.workspace)
        if AGENT_KEYS.where(tx, id=device.id, revoked_at=None).update(revoked_at=now()):
            DEVICES.where(tx, id=device.id).update(departed=1)
            raise_alert(chain, device, "device.leave", "has left", {})
        chain.save()
    return Leave()


def find_device(tx: Transaction, key: str) -> Device:
    """A revoked one too, since it must be told."""
    if device := ENROLLED.where(tx, digest=token_digest(key)).get(Device):
        return device
    raise UnknownDevice("this machine is not enrolled there: ask for an invitation, and run `callwall join`")


def raise_alert(chain: Chain, device: Device, action: str, problem: str, details: dict[str, Any]) -> None:
    title = f"{device.machine}, the device of {device.person}, {problem}"
    event = device.event(now(), "change", action=action, reason=title, alert=1, severity="high", details=details)
    chain.append(event)
    facts = {"Person": device.person, "Machine": device.machine}
    data = {"device_id": device.id, "action": action, "event_id": event.event_id, **details}
    queue_notification(
        chain.tx, chain.workspace, Notification("device", title, "", facts, "/devices", "high", data=data)
    )


def report_silence(store: Store, at: int) -> None:
    """Once for each silence, whichever node asks."""
    for workspace in store.workspaces():
        with store.read() as tx:
            since = at_most(at - read_settings(tx, workspace).device_silence_hours * HOUR)
            silent = ENROLLED.where(tx, workspace=workspace, revoked_at=None, silent=0, last_seen_at=since).find(Device)
        for device in silent:
            with store.write() as tx:
                chain = store.chain(tx, workspace)
                if DEVICES.where(tx, id=device.id, silent=0, last_seen_at=since).update(silent=1):
                    seen = rfc3339(device.last_seen_at)
                    raise_alert(chain, device, "device.silent", "has fallen silent", {"last_seen_at": seen})
                chain.save()
