"""Holds that the server keeps for a machine. The machine has judged the call; the server only asks a reviewer."""

from callwall.enforcement.approvals import holds
from callwall.enforcement.approvals.review import read_hold
from callwall.enforcement.devices.messages import HoldAnswer, HoldQuery, HoldRequest, HoldStatus
from callwall.enforcement.devices.registry import Device, UnknownDevice, find_device
from callwall.enforcement.evaluation import Review
from callwall.enforcement.operations import notification_of
from callwall.enforcement.outcome import UnknownHold
from callwall.enforcement.service import DecisionService
from callwall.guards.self_protection import GUARD
from callwall.ids import SECOND
from callwall.notifications.outbox import queue_notification
from callwall.readers.arguments import Arguments, RefusedArguments
from callwall.readers.json_text import canonical_json, write_json
from callwall.store import Store, new_id
from callwall.store.log.events import rfc3339
from callwall.store.log.redaction import loggable_name, loggable_text, logged
from callwall.store.settings import read_settings


def answer_hold(service: DecisionService, key: str, asked: HoldRequest) -> HoldAnswer:
    store, device = service.store, _live_device(service.store, key)
    if asked.purpose != "hold" and asked.guard == GUARD:
        return HoldAnswer(refusal="self-protection has no exceptions")
    try:
        Arguments(asked.arguments), Arguments(asked.context or {})
    except RefusedArguments as error:
        return HoldAnswer(refusal=error.public_reason or str(error))
    exact = device.id, asked.binding, asked.tool, asked.arguments, asked.context, asked.approvers
    binding, shown = store.digest("device hold", canonical_json(exact)), logged(asked.arguments, store.digest_value)
    context = logged(asked.context, store.digest_value) if asked.context else None
    with store.write() as tx:
        chain, at = store.chain(tx, device.workspace), service.clock()
        answer = HoldAnswer(review := holds.find_bound(chain, binding, at))
        if review and review.state == "approved" and asked.purpose != "request":
            holds.use(chain, review.id)
            holds.record_outcome(chain, review.id, "used", review.reviewer, "", at, announce=False)
        elif review or asked.purpose == "use":
            pass
        elif not holds.has_room(tx, device.workspace, device.id, at):
            answer.refusal = f"this machine is at the limit of {holds.MAX_OPEN_PER_KEY} open holds"
        else:
            answer.review = Review(new_id("apr"), "pending")
            names = {name: loggable_name(getattr(asked, name)) for name in ("agent", "run_id", "tool", "rule", "guard")}
            event = device.event(at, "hold", action="hold.opened", stage=asked.stage, severity=asked.severity, **names)
            event.reason = loggable_text(f"for {device.person}, on {device.machine}: {asked.reason}")
            event.notes, event.approval_id = loggable_text(asked.notes), answer.review.id
            event.arguments, event.masked, event.cut = shown.json, shown.masked, shown.cut
            if context:
                event.context = context.json
                event.masked, event.cut = shown.masked or context.masked, shown.cut or context.cut
            chain.append(event)
            expires_at = at + read_settings(tx, device.workspace).hold_seconds * SECOND
            call, exception = write_json((asked.arguments, asked.context)), asked.purpose == "request"
            holds.open_hold(chain, binding, event, call, expires_at, asked.approvers, exception)
            title = f"A call to {event.tool} needs {'an exception' if exception else 'approval'}"
            notification = notification_of(
                "hold", title, event, f"/approvals/{event.approval_id}", rfc3339(expires_at), asked.approvers
            )
            queue_notification(tx, device.workspace, notification)
        chain.save()
    return answer


def hold_status(service: DecisionService, key: str, query: HoldQuery) -> HoldStatus:
    device = _live_device(service.store, key)
    hold = read_hold(service.store, device.workspace, query.id, with_call=False)
    if hold.key_id != device.id:
        raise UnknownHold(query.id)
    return HoldStatus(hold.state)


def _live_device(store: Store, key: str) -> Device:
    with store.read() as tx:
        device = find_device(tx, key)
    if device.revoked_at:
        raise UnknownDevice("this machine has been revoked")
    return device
