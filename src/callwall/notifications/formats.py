"""A notification as each service wants it: Slack webhooks, PagerDuty Events API v2, and Standard Webhooks."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from standardwebhooks.webhooks import Webhook

from callwall.notifications.outbox import Notification
from callwall.readers.json_text import write_json
from callwall.store.log.events import rfc3339
from callwall.store.log.redaction import MASK_MARKS

PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
KINDS = ("slack", "slack_app", "pagerduty", "webhook")
_HEADER, _SECTION = 150, 3000  # the most characters that Slack takes in each
_PAGERDUTY_SEVERITIES = {"low": "info", "medium": "warning", "high": "error", "critical": "critical"}


class Envelope(NamedTuple):
    id: str  # the same on each attempt, so that a receiver can drop repeats
    notification: Notification
    created_at: int
    link: str


def request_for(kind: str, message: Envelope, secret: str) -> tuple[bytes, dict[str, str]]:
    """The body and the headers."""
    headers = {"content-type": "application/json", "user-agent": "callwall"}
    if kind == "slack":
        return write_json(slack_message(message)), headers
    if kind == "pagerduty":
        return write_json(_pagerduty(message, secret)), headers
    body, sent = write_json(_webhook(message)), datetime.now(UTC)
    return body, headers | {
        "webhook-id": message.id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(secret).sign(message.id, sent, body.decode()),
    }


def _clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def plain_text(text: str, limit: int) -> dict[str, Any]:
    """Slack's object for text that can neither mention nor link."""
    return {"type": "plain_text", "text": _clip(_escaped(text), limit), "emoji": False}


def shown_whole(notification: Notification) -> bool:
    """Whether a reader of `slack_message` sees all of the call that it is about."""
    facts = _facts(notification)
    fits = len(_escaped(notification.title)) <= _HEADER and all(len(_escaped(fact)) <= _SECTION for fact in facts)
    text = notification.title + "".join(facts)
    return notification.whole and fits and text.isprintable() and not any(mark in text for mark in MASK_MARKS)


def _facts(notification: Notification) -> list[str]:
    return [f"{name}: {value}" for name, value in notification.facts.items()]


def slack_message(message: Envelope) -> dict[str, Any]:
    notification = message.notification
    facts = _facts(notification)
    blocks: list[dict[str, Any]] = [{"type": "header", "text": plain_text(notification.title, _HEADER)}]
    if notification.text:
        blocks.append({"type": "section", "text": plain_text(notification.text, _SECTION)})
    short = [plain_text(fact, 2000) for fact in facts if len(fact) <= 80]
    blocks += [{"type": "section", "fields": short[first : first + 10]} for first in range(0, len(short), 10)]
    blocks += [{"type": "section", "text": plain_text(fact, _SECTION)} for fact in facts if len(fact) > 80]
    if message.link:
        label = "Review the call" if notification.topic == "hold" and not notification.resolved else "Open in callwall"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": f"<{_escaped(message.link)}|{label}>"}})
    summary = _clip(_escaped(notification.title), 1000)
    return {"text": summary, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "blocks": blocks}


def _pagerduty(message: Envelope, routing_key: str) -> dict[str, Any]:
    notification = message.notification
    event = {"routing_key": routing_key, "dedup_key": _clip(notification.subject or message.id, 255)}
    if notification.resolved:
        return event | {"event_action": "resolve"}
    payload = {
        "summary": _clip(
            f"{notification.title}: {notification.text}" if notification.text else notification.title, 1024
        ),
        "source": "callwall",
        "severity": _PAGERDUTY_SEVERITIES.get(notification.severity or "", "warning"),
        "timestamp": rfc3339(message.created_at),
        "class": notification.topic,
        "custom_details": notification.facts,
    }
    links = [{"href": message.link, "text": "Open in callwall"}] if message.link else []
    return {**event, "event_action": "trigger", "payload": payload, "client": "callwall", "links": links}


def _webhook(message: Envelope) -> dict[str, Any]:
    notification = message.notification
    told = {name: getattr(notification, name) for name in ("title", "text", "facts", "severity")}
    return {
        "type": f"{notification.topic}.{'resolved' if notification.resolved else 'created'}",
        "timestamp": rfc3339(message.created_at),
        "data": {**(notification.data or {}), **told, "url": message.link or None},
    }
