"""Notifications for people, queued in the same transaction as what they report."""

from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callwall.ids import new_id, now
from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.log.redaction import loggable_text
from callwall.store.tables import NOT_NULL, OUTBOX, TARGETS
from callwall.store.tables.jobs import waiting_targets

Topic = Literal["hold", "rule", "policy", "mcp", "anomaly", "device", "credential", "checkpoint"]
TOPICS: tuple[Topic, ...] = get_args(Topic)
_USUAL = set(TOPICS) - {"checkpoint"}  # for a target that names none
MAX_RULE_BACKLOG = 1000


class Notification(Struct, frozen=True):
    topic: Topic
    title: str
    text: str = ""
    facts: dict[str, str] = {}
    path: str = ""  # the console's page about it
    severity: str | None = None
    subject: str = ""  # the id of what it is about; notifications with one subject are one incident
    resolved: bool = False  # whether it closes that incident
    data: dict[str, Any] | None = None  # for programs; it must already be fit for the log
    whole: bool = False  # whether the facts hold all of a call's arguments and context


def queue_notification(tx: Transaction, workspace: str, notification: Notification) -> bool:
    """Whether any target wants it."""
    targets = TARGETS.where(tx, workspace=workspace, enabled=True).tuples("id", "topics")
    wanting = [target for target, topics in targets if notification.topic in (msgspec.json.decode(topics) or _USUAL)]
    # A rule can fire on every call. Its notifications must neither delay a hold's nor fill the disk.
    rank = int(notification.topic in ("rule", "credential"))
    if rank:
        backlogs = {target: OUTBOX.where(tx, target_id=target, rank=1, due_at=NOT_NULL).total() for target in wanting}
        wanting = [target for target in wanting if backlogs[target] < MAX_RULE_BACKLOG]
    if not wanting:
        return False
    facts = {loggable_text(name): loggable_text(str(value)) for name, value in notification.facts.items() if value}
    title, text = loggable_text(notification.title), loggable_text(notification.text)
    encoded, at = msgspec.json.encode(replace(notification, title=title, text=text, facts=facts)).decode(), now()
    row = {"workspace": workspace, "notice": encoded, "rank": rank, "created_at": at, "due_at": at}
    for target in wanting:
        OUTBOX.insert(tx, id=new_id("msg"), target_id=target, **row)
    return True


def outbox_waits(store: Store) -> bool:
    with store.read() as tx:
        return OUTBOX.where(tx, due_at=NOT_NULL).exists() and bool(waiting_targets(tx))
