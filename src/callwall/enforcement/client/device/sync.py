"""A machine's requests to its server. Each raises Unavailable where the server gives no answer."""

import os
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version

import msgspec
from msgspec.structs import asdict

from callwall.enforcement.client.device.calls import DENIAL
from callwall.enforcement.client.device.enrolment import Enrolment, KeptBundle, read_enrolment
from callwall.enforcement.client.remote import RemoteClient
from callwall.enforcement.devices.bundles import BundleRefused
from callwall.enforcement.devices.messages import HoldAnswer, HoldRequest, Join, Joined, Leave, Receipt, Report
from callwall.enforcement.evaluation import Review
from callwall.errors import UserError
from callwall.ids import DEFAULT_WORKSPACE
from callwall.readers.json_text import read_json
from callwall.store import Store, now
from callwall.store.audit.shipping import head_of, next_upload
from callwall.store.db.database import storable
from callwall.store.home import enrolment_file, write_durably
from callwall.store.tables import BUNDLES, DENIALS, WORKSPACES, above

_TIMEOUT_SECONDS = 15
_IDLE_ROUNDS = 3
_version = cache(version)


def join(store: Store, url: str, token: str, machine: str) -> Enrolment:
    with store.read() as tx:
        head = head_of(tx)
    with closing(RemoteClient(url, token, timeout=_TIMEOUT_SECONDS)) as server:
        enrolment = Enrolment(url, **asdict(server.exchange("/device/join", Join(machine, head), Joined)))
        server.keep_authorities()
    write_durably(enrolment_file(store.home), msgspec.json.encode(enrolment).decode(), replace=True)
    return enrolment


def sign_off(store: Store) -> int:
    """Has the server revoke this machine, and then sends the last events. Returns how many."""
    with closing(read_enrolment(store.home).connect(_TIMEOUT_SECONDS)) as server:
        server.exchange("/device/leave", Leave(), Leave)
    return sync(store)


def forget_server(store: Store) -> None:
    """A client that is still running finds no bundle after this, and lets nothing through."""
    with store.write() as tx:
        chain = store.chain(tx, DEFAULT_WORKSPACE)
        BUNDLES.where(tx).delete()
        DENIALS.where(tx).delete()
        WORKSPACES.where(tx, id=DEFAULT_WORKSPACE).update(epoch=chain.epoch + 1)
    os.unlink(enrolment_file(store.home))


def sync(store: Store, *, ships: bool = True, hooked: list[str] | None = None) -> int:
    """Takes the newest bundle, and sends the events that the server lacks. Returns how many. Raises BundleRefused."""
    enrolment = read_enrolment(store.home)
    kept, upload, sent, idle = KeptBundle(store, enrolment), None, 0, 0
    refused: BundleRefused | None = None
    with closing(enrolment.connect(_TIMEOUT_SECONDS)) as server:
        while idle < _IDLE_ROUNDS:
            report = Report(_version("callwall"), kept.highest_sequence(), upload=upload, hooked=hooked)
            with suppress(BundleRefused):
                bundle = kept.read()[0]
                report.sequence, report.revision, report.expires_at = (
                    bundle.sequence,
                    bundle.revision,
                    bundle.expires_at,
                )
                report.policy_id, report.policy_version = bundle.terms.policy_id, bundle.terms.policy_version
            receipt = server.exchange("/device/report", report, Receipt)
            if receipt.bundle:
                try:
                    kept.accept(receipt.bundle, report.sequence)
                except BundleRefused as error:
                    refused = error  # the events still go
            sent += receipt.accepted
            idle = 0 if upload and receipt.cursor != upload.after else idle + 1
            upload = next_upload(store, receipt.cursor) if ships and receipt.cursor else None
            # After a new bundle, one more round tells the server that it is in force.
            if not (upload or (ships and receipt.bundle and not refused)):
                break
    if refused:
        raise refused
    return sent


def request_exception(store: Store, event_id: str, why: str) -> Review:
    """Asks a reviewer to let a denied call run once. Asked again, it tells how the request stands."""
    enrolment, event_id = read_enrolment(store.home), storable(event_id)
    with store.read() as tx:
        token = DENIALS.where(tx, event_id=event_id, erase_at=above(now())).scalar("request_encrypted")
    if not token:
        raise UserError(
            f"`{event_id[:80]}` is no denial of the last day on this machine that can have an exception. "
            "Self-protection, suspensions and faults have none"
        )
    request = msgspec.convert(read_json(store.decrypt(token, DENIAL)), HoldRequest)
    request.purpose = "request"
    request.reason = f'a request to run a denied call once, since "{why}". The denial was: {request.reason}'
    with closing(enrolment.connect(_TIMEOUT_SECONDS)) as server:
        answer = server.exchange("/device/hold", request, HoldAnswer)
    if answer.review is None:
        raise UserError(f"the server took no request: {answer.refusal}")
    with store.write() as tx:
        DENIALS.where(tx, event_id=event_id).update(requested=1)
    return answer.review
