"""Empties the outbox. A notification is sent at least once, and one target's failure delays no other target.

Run as a module, it is the detached sender that a short-lived process leaves behind.
"""

import threading
import time
from contextlib import suppress

import msgspec

from callwall.ids import DAY, SECOND
from callwall.notifications import slack_app
from callwall.notifications.formats import Envelope, request_for
from callwall.notifications.http import TIMEOUT_SECONDS, Failure, post
from callwall.notifications.outbox import Notification
from callwall.store import DEFAULT_WORKSPACE, Store, new_id, now, open_store
from callwall.store.clock import SKEW
from callwall.store.db.database import StoreError, Transaction
from callwall.store.settings import console_url
from callwall.store.tables import NOT_NULL, OUTBOX, TARGETS, other_than
from callwall.store.tables.jobs import take_lease, waiting_targets

_CLAIM_SECONDS = 2 * TIMEOUT_SECONDS
_LONGEST_PAUSE_SECONDS = 600
_GIVE_UP_AFTER = 3 * DAY
_GIVE_UP_REFUSED_AFTER = 600 * SECOND
_ROUND_SECONDS = 1.0
_DETACHED_SECONDS = 300


class _Queued(msgspec.Struct):
    id: str
    workspace: str
    notification: str
    created_at: int
    due_at: int
    attempts: int


def deliver_due(store: Store) -> float | None:
    """Sends what is due. Returns the seconds until there may be more, or None if the outbox is empty."""
    senders = [
        threading.Thread(target=_empty_target, args=(store, target), daemon=True)
        for target, due_at in _due_times(store).items()
        if due_at <= now()
    ]
    for sender in senders:
        sender.start()
    deadline = time.monotonic() + _ROUND_SECONDS
    for sender in senders:
        sender.join(max(0, deadline - time.monotonic()))  # a slow one goes on by itself, under its claim
    due_times = _due_times(store).values()
    return min(max((min(due_times) - now()) / SECOND, 0.05), _ROUND_SECONDS) if due_times else None


def _due_times(store: Store) -> dict[str, int]:
    with store.read() as tx:
        return {target: _due_at(first) for target in waiting_targets(tx) if (first := _first_in_line(tx, target))}


def _due_at(row: _Queued) -> int:
    """No pause is this long, so a wrong clock has set it."""
    return 0 if row.due_at > now() + _LONGEST_PAUSE_SECONDS * SECOND + SKEW else row.due_at


def _first_in_line(tx: Transaction, target: str) -> _Queued | None:
    return OUTBOX.where(tx, target_id=target, due_at=NOT_NULL).get(_Queued)


def _empty_target(store: Store, target: str) -> None:
    """In order, so that an incident is not resolved before it is raised."""
    with suppress(StoreError):  # the claim runs out, and the notification is tried again
        while row := _claim(store, target):
            notification = msgspec.json.decode(row.notification, type=Notification)
            failure = _send(store, row.workspace, target, Envelope(row.id, notification, row.created_at, ""))
            with store.write() as tx:
                if failure is None:
                    OUTBOX.where(tx, id=row.id).delete()
                    _clear_errors(tx, target)
                    continue
                pause = min(max(2 ** min(row.attempts, 10), failure.retry_after), _LONGEST_PAUSE_SECONDS)
                patience = _GIVE_UP_REFUSED_AFTER if failure.refused else _GIVE_UP_AFTER
                given_up = failure.hopeless or now() - row.created_at > patience
                due_at = None if given_up else now() + pause * SECOND
                OUTBOX.where(tx, id=row.id).update(due_at=due_at, last_error=failure.error)


def _clear_errors(tx: Transaction, target: str) -> None:
    """The target works again."""
    OUTBOX.where(tx, target_id=target, due_at=None, last_error=other_than("")).update(last_error="")


def _claim(store: Store, target: str) -> _Queued | None:
    with store.write() as tx:
        paused = TARGETS.where(tx, id=target, enabled=False).exists()
        if paused or (row := _first_in_line(tx, target)) is None or _due_at(row) > now():
            return None
        due = OUTBOX.where(tx, id=row.id, due_at=row.due_at)
        return row if due.update(due_at=now() + _CLAIM_SECONDS * SECOND, attempts=row.attempts + 1) else None


def _send(store: Store, workspace: str, target: str, message: Envelope) -> Failure | None:
    with store.read() as tx:
        enabled = TARGETS.where(tx, id=target, workspace=workspace, enabled=True)
        rows = enabled.tuples("kind", "url_encrypted", "secret_encrypted")
        site = console_url(tx, workspace)
    if not rows:
        return Failure("the target is disabled or has been removed", hopeless=True)
    kind, *sealed = rows[0]
    url, secret = (store.decrypt(token, "notice").decode() if token else "" for token in sealed)
    if not url.lower().startswith(("http://", "https://")) or (kind != "slack" and not secret):
        return Failure("the target needs an http or https URL and, unless it is Slack, a secret", hopeless=True)
    if message.notification.path:
        message = message._replace(link=site + message.notification.path)
    if kind == slack_app.KIND:
        return slack_app.SlackApp(store, target, workspace, url, secret).deliver(message)
    # Only the default workspace's admins may reach this machine's own network.
    return post(url, *request_for(kind, message, secret), public_only=workspace != DEFAULT_WORKSPACE)


async def send_test(store: Store, workspace: str, target_id: str) -> str | None:
    """Sends a notification at once, past the outbox. Returns what went wrong, if anything."""
    import asyncio

    test = Notification("rule", "A test notification from callwall", "This target works.", path="/", severity="low")
    failure = await asyncio.to_thread(_send, store, workspace, target_id, Envelope(new_id("msg"), test, now(), ""))
    if failure is None:
        await asyncio.to_thread(_test_arrived, store, target_id)
    return failure.error if failure else None


def _test_arrived(store: Store, target: str) -> None:
    with store.write() as tx:
        _clear_errors(tx, target)


def main() -> None:
    store, deadline = open_store(migrate=False), time.monotonic() + _DETACHED_SECONDS
    while time.monotonic() < deadline and (pause := deliver_due(store)) is not None:
        # One sender is enough to wait out a failing receiver, however many hooks each start one.
        if pause >= _ROUND_SECONDS and threading.active_count() == 1 and not take_lease(store, "send", now(), 1):
            return
        time.sleep(pause)


if __name__ == "__main__":
    main()
