"""Notifications for people, queued in the same transaction as what they report."""

from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.log.redaction import loggable_text
from callwall.store.tokens import new_id, now

Topic = Literal["hold", "rule", "policy", "mcp", "anomaly", "checkpoint"]
TOPICS: tuple[Topic, ...] = get_args(Topic)
MAX_RULE_BACKLOG = 1000
_BACKLOG = "SELECT 1 FROM outbox WHERE target_id = ? AND rank = 1 AND due_at IS NOT NULL LIMIT 1 OFFSET ?"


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


def queue_notification(tx: Transaction, workspace: str, notification: Notification) -> bool:
    """Whether any target wants it."""
    targets = tx.all("SELECT id, topics FROM notice_targets WHERE workspace = ? AND enabled = 1", (workspace,))
    wanting = [target for target, topics in targets if _wants(msgspec.json.decode(topics), notification.topic)]
    # A rule can fire on every call. Its notifications must neither delay a hold's nor fill the disk.
    rank = int(notification.topic == "rule")
    if rank:
        wanting = [target for target in wanting if not tx.one(_BACKLOG, (target, MAX_RULE_BACKLOG - 1))]
    if not wanting:
        return False
    facts = {loggable_text(name): loggable_text(str(value)) for name, value in notification.facts.items() if value}
    safe = replace(
        notification, title=loggable_text(notification.title), text=loggable_text(notification.text), facts=facts
    )
    text, at = msgspec.json.encode(safe).decode(), now()
    rows = [(new_id("msg"), workspace, target, text, rank, at, at) for target in wanting]
    tx.insert_rows("outbox", ("id", "workspace", "target_id", "notice", "rank", "created_at", "due_at"), rows)
    return True


def outbox_waits(store: Store) -> bool:
    with store.read() as tx:
        return tx.one("SELECT 1 FROM outbox WHERE due_at IS NOT NULL LIMIT 1") is not None


def _wants(topics: list[str], topic: Topic) -> bool:
    return topic in topics if topics else topic != "checkpoint"
