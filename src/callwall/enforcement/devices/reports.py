"""Answers a machine's report: takes its events into the log, and signs it a bundle when its own is out of date.

The events and the cursor move in one transaction, and only from the cursor that the machine started at. So an upload
counts exactly once, whichever answer is lost and whichever process dies.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

import msgspec
from msgspec.structs import replace

from callwall.enforcement.caller import CallerContext
from callwall.enforcement.devices.bundles import Bundle, Terms, sign
from callwall.enforcement.devices.messages import Receipt, Report
from callwall.enforcement.devices.registry import Device, find_device, raise_alert
from callwall.enforcement.operations import credential_alert, notification_of
from callwall.enforcement.service import DecisionService
from callwall.engine.call import MAX_COST_CENTS, MICROCENTS, STAGES
from callwall.ids import DAY, DEFAULT_WORKSPACE, HOUR, SECOND
from callwall.notifications.outbox import queue_notification
from callwall.policy.model import CALL_STAGES, STRICTNESS, Severity
from callwall.readers.json_text import read_json
from callwall.store import Store
from callwall.store.audit.shipping import Cursor, Upload
from callwall.store.clock import SKEW
from callwall.store.db.database import Transaction, storable
from callwall.store.discovered import Discoveries
from callwall.store.log.chain import Chain, event_id_of
from callwall.store.log.events import Event, decode_body
from callwall.store.log.redaction import loggable, loggable_name, loggable_text
from callwall.store.tables import DEVICES, POLICY_VERSIONS, SKILLS

_REVOKED = Terms(fault="this machine has been revoked: ask for an invitation, and run `callwall join`")
_SEEN_WITHIN = 60 * SECOND
_LAST_UPLOADS = 300 * SECOND  # from when a revoked machine is first told
_MAX_AGENTS = 32
_TEXTS = ("reason", "notes", "destination")
_JSON = ("arguments", "context", "inputs")
_CHOICES = {"stage": STAGES, "verdict": STRICTNESS, "would_verdict": STRICTNESS, "severity": get_args(Severity)}


def answer_report(service: DecisionService, key: str, report: Report) -> Receipt:
    store, at, caller = service.store, service.clock(), service.key_caller(key)
    with store.read() as tx:
        device = find_device(tx, key)
        terms = _terms(tx, caller) if caller else _REVOKED
    revision, lifetime = hashlib.sha256(msgspec.json.encode(terms)).hexdigest(), terms.offline_hours * HOUR
    renews = report.revision != revision or report.expires_at < at + lifetime - min(HOUR, lifetime // 10)
    told = device.revoked_at is not None and device.last_seen_at > device.revoked_at
    closed = told and at > device.last_seen_at + _LAST_UPLOADS
    upload = None if closed else report.upload
    events = list(_admitted(store, device, upload, at)) if upload else []
    status = {"version": loggable_name(report.version), "held_policy_id": loggable_name(report.policy_id)}
    changes = {**status, "held_policy_version": report.policy_version, "silent": False}
    if report.hooked is not None:
        changes["hooked"] = msgspec.json.encode(sorted({*map(loggable_name, report.hooked)})).decode()
    changes = {name: value for name, value in changes.items() if value != getattr(device, name)}
    if not told and (renews or device.last_seen_at < at - _SEEN_WITHIN):
        changes["last_seen_at"] = at
    accepted = 0
    if changes or renews or upload:
        with store.write() as tx:
            chain = store.chain(tx, device.workspace)
            device = find_device(tx, key)  # again, under the lock
            # After the server is restored from a backup, the machine's number is the higher.
            changes["bundle_sequence"] = sequence = max(device.bundle_sequence, report.sequence) + renews
            DEVICES.where(tx, id=device.id).update(**changes)
            if upload and upload.after == _cursor(device):
                _append(chain, device, upload, events, caller, at)
                accepted = len(events)
            chain.save()
            device = find_device(tx, key)
        if service.on_commit:
            service.on_commit(chain.events)
    bundle = (
        sign(store, device.workspace, Bundle(device.id, sequence, at + lifetime, revision, terms)) if renews else None
    )
    return Receipt(None if closed else _cursor(device), bundle, accepted)


def _cursor(device: Device) -> Cursor:
    return Cursor(device.shipped_seq, device.shipped_seal, device.shipped_at)


def _terms(tx: Transaction, caller: CallerContext) -> Terms:
    live, configuration, settings = caller.live, caller.configuration, caller.configuration.settings
    skills = sorted(
        SKILLS.where(tx, workspace=configuration.workspace).tuples("created_at", "id", "name", "tools", "mode")
    )
    return Terms(
        live.id,
        live.version,
        POLICY_VERSIONS.where(tx, policy_id=live.id, version=live.version).scalar("source") or "",
        live.fault,
        dict(sorted(configuration.suspended.items())),
        [(name, msgspec.json.decode(tools), mode) for *_, name, tools, mode in skills],
        settings.hold_seconds,
        settings.history_days,
        settings.device_offline_hours,
        caller.expires_at,
    )


def _admitted(store: Store, device: Device, upload: Upload, at: int) -> Iterator[Event]:
    """One that cannot be read is left out, and so counts as lost: it must not hold up those behind it."""
    for text in upload.events:
        with suppress(ValueError, TypeError, RecursionError, msgspec.DecodeError):
            yield _as_own(store, device, decode_body(text), at)


def _as_own(store: Store, device: Device, event: Event, at: int) -> Event:
    """Whatever a machine sends, it speaks only for itself, and as nothing that the server's own log relies on."""
    for name in Event.__struct_fields__:
        value = getattr(event, name)
        if not value:
            continue
        if name in _JSON:
            data = read_json(value)
            if storable(value) != value or not (name == "arguments" or isinstance(data, dict)):
                raise ValueError(name)
        elif name in _CHOICES and value not in _CHOICES[name]:
            raise ValueError(name)
        elif isinstance(value, str):
            setattr(event, name, loggable_text(value) if name in _TEXTS else loggable_name(value))
        elif isinstance(value, tuple):
            setattr(event, name, tuple(map(loggable_name, value[:1024])))
    if not (0 <= event.policy_version < 2**31 and abs(event.cost) <= MAX_COST_CENTS * MICROCENTS):
        raise ValueError("a number is out of range")
    if event.kind == "decision" and not event.verdict:
        raise ValueError("a decision has a verdict")
    event.as_call()
    if event.kind != "decision":
        event.kind, event.action = "hold" if event.kind == "hold" else "change", f"laptop.{event.action or event.kind}"
    return replace(
        event,
        at=min(max(event.at, device.created_at - DAY), at + SKEW),
        key_id=device.id,
        key_name="",
        person=device.person,
        machine=device.machine,
        device_event_id=event.event_id,
        # Under another key, it was judged on that machine by some other policy than the server's.
        claimed=event.claimed or (bool(event.agent) and event.key_id != device.id),
        alert=int(bool(event.alert)),
        details=event.details and loggable(event.details, store.digest_value),
    )


def _append(
    chain: Chain, device: Device, upload: Upload, events: list[Event], caller: CallerContext | None, at: int
) -> None:
    after, through = upload.after, upload.through
    lost = through.seq - after.seq - len(events)
    follows = not events or events[0].device_event_id == event_id_of(DEFAULT_WORKSPACE, after.seq + 1, after.seal)
    replaced = upload.replaced or lost < 0 or not (lost or follows)
    if replaced or lost:
        problem = "has had its log replaced" if replaced else f"has lost {lost} of its events"
        raise_alert(chain, device, "device.gap", problem, {"after": after.seq, "lost": None if replaced else lost})
    agents, discoveries = set(msgspec.json.decode(device.agents)), Discoveries(device.workspace)
    notifying = (
        {loggable_name(rule.name) for rule in caller.live.policy.document.rules if rule.notify} if caller else ()
    )
    for event in events:
        chain.append(event)
        if event.kind != "decision":
            continue
        if event.agent and not event.claimed and len(agents) < _MAX_AGENTS:
            agents.add(event.agent)
        if event.stage in CALL_STAGES:
            discoveries.note(event.tool, event.skill, None)
        if event.alert and (alert := credential_alert(event)):
            queue_notification(chain.tx, device.workspace, alert)
        for rule in (name for name in (event.rule, *event.fired) if name in notifying):
            title = f"The rule {rule} fired on {event.tool or event.destination or 'a request'}"
            queue_notification(
                chain.tx, device.workspace, notification_of("rule", title, event, f"/events/{event.event_id}")
            )
    discoveries.save(chain.tx, at)
    DEVICES.where(chain.tx, id=device.id).update(
        shipped_seq=through.seq,
        shipped_seal=through.seal,
        shipped_at=through.at,
        gaps=device.gaps + bool(replaced or lost),
        agents=msgspec.json.encode(sorted(agents)).decode(),
    )
