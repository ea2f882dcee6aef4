"""Where notifications go. A target's URL is often its credential, so only its host is ever shown again."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from importlib.util import find_spec
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.errors import Conflict, Invalid, NotFound
from callwall.admin.names import checked_name
from callwall.admin.settings import checked_signing_secret
from callwall.enforcement.approvals.callback import new_signing_secret
from callwall.engine.call import moment_of
from callwall.notifications import slack_app
from callwall.notifications.formats import KINDS, PAGERDUTY_URL
from callwall.notifications.outbox import TOPICS
from callwall.notifications.sender import send_test
from callwall.readers.hosts import read_destination
from callwall.readers.hosts.reach import non_public_reason
from callwall.store import new_id, now
from callwall.store.db.database import Transaction
from callwall.store.tables import OUTBOX, SLACK_MESSAGES, TARGETS

MAX_URL = 2000
_PURPOSE = "notice"
_USUAL_URLS = {"pagerduty": PAGERDUTY_URL, slack_app.KIND: slack_app.API_URL}


class Target(Struct, frozen=True):
    id: str
    name: str
    kind: str
    host: str
    topics: list[str]  # empty stands for all but checkpoints
    enabled: bool
    waiting: int  # notifications that are still to be delivered
    last_error: str | None
    created_at: datetime


def list_targets(actor: Actor) -> list[Target]:
    """List where notifications go."""
    with actor.reading("admin") as tx:
        return _select(tx, actor)


def get_target(actor: Actor, target_id: str) -> Target:
    with actor.reading("admin") as tx:
        return _find(tx, actor, target_id)


def add_target(
    actor: Actor,
    name: str,
    kind: str,
    url: str = "",
    secret: str = "",
    topics: Sequence[str] = (),
    *,
    token: str = "",
    channel: str = "",
) -> tuple[Target, str | None]:
    """Also returns the signing secret, if one had to be made for a webhook. The keywords are for a Slack app."""
    actor.require("admin")
    name = checked_name(name)
    if kind not in KINDS:
        raise Invalid(f"`kind` must be one of {', '.join(KINDS)}", "kind")
    url = _checked_url(actor, url or _USUAL_URLS.get(kind, ""))
    made = new_signing_secret() if kind == "webhook" and not secret else None
    if kind == slack_app.KIND:
        secret = _slack_credentials(actor, url, token, secret, channel)
    elif token or channel:
        raise Invalid(f"`token` and `channel` go with the kind `{slack_app.KIND}`", "kind")
    else:
        secret = made or _checked_secret(kind, secret)
    target_id = new_id("ntc")
    details = {"id": target_id, "name": name, "kind": kind, "host": _host(url), "topics": list(topics)}
    with actor.changing("admin", "target.add", details) as tx:
        if _select(tx, actor, name=name):
            raise Conflict(f"there is already a target `{name}`", code="name_taken")
        TARGETS.insert(
            tx,
            id=target_id,
            workspace=actor.workspace,
            name=name,
            kind=kind,
            url_encrypted=actor.store.encrypt(url, _PURPOSE),
            secret_encrypted=actor.store.encrypt(secret, _PURPOSE) if secret else None,
            topics=_topics_text(topics),
            created_at=now(),
        )
        return _find(tx, actor, target_id), made


def update_target(
    actor: Actor, target_id: str, *, enabled: bool | None = None, topics: Sequence[str] | None = None
) -> Target:
    details: dict[str, Any] = {}
    with actor.changing("admin", "target.update", details) as tx:
        target = _find(tx, actor, target_id)
        enabled, topics = target.enabled if enabled is None else enabled, target.topics if topics is None else topics
        TARGETS.where(tx, id=target.id).update(enabled=enabled, topics=_topics_text(topics))
        details |= {"id": target.id, "name": target.name, "enabled": enabled, "topics": list(topics)}
        return _find(tx, actor, target.id)


def remove_target(actor: Actor, target_id: str) -> None:
    """Remove a target, and the notifications that wait for it."""
    details: dict[str, Any] = {"id": target_id}
    with actor.changing("admin", "target.remove", details) as tx:
        details["name"] = _find(tx, actor, target_id).name
        for table in (OUTBOX, SLACK_MESSAGES):
            table.where(tx, target_id=target_id).delete()
        TARGETS.where(tx, id=target_id).delete()


async def try_target(actor: Actor, target_id: str) -> str | None:
    """Sends a test notification. Returns why it did not arrive, or None."""
    target = await asyncio.to_thread(get_target, actor, target_id)
    return await send_test(actor.store, actor.workspace, target.id)


def _checked_url(actor: Actor, url: str) -> str:
    url = checked_name(url, "url", MAX_URL)
    destination = read_destination(url) if url.startswith(("http://", "https://")) and " " not in url else None
    if destination is None:
        raise Invalid("`url` must be an http or https URL", "url")
    if not url.startswith("https://") or "." not in destination.host or non_public_reason(destination):
        actor.require_operator("a target that is not a public https URL")
    return url


def _slack_credentials(actor: Actor, url: str, token: str, secret: str, channel: str) -> str:
    if find_spec("slack_sdk") is None:
        raise Invalid(slack_app.MISSING, "kind")
    if url != slack_app.API_URL:  # its client follows redirects, to any address
        actor.require_operator("another `url` for Slack's API")
    token = checked_name(token, "token", MAX_URL)
    if not (token.startswith("xoxb-") and token.isascii()):
        raise Invalid("`token` must be the app's bot token, which starts with `xoxb-`", "token")
    credentials = slack_app.Credentials(token, checked_name(secret, "secret"), checked_name(channel, "channel"))
    return msgspec.json.encode(credentials).decode()


def _checked_secret(kind: str, secret: str) -> str:
    if kind == "webhook":
        return checked_signing_secret(secret)
    if kind == "slack" and secret:
        raise Invalid("a Slack target takes no `secret`: its URL is one", "secret")
    if kind == "pagerduty" and not secret:
        raise Invalid("a PagerDuty target needs the integration's routing key as its `secret`", "secret")
    return secret and checked_name(secret, "secret")


def _topics_text(topics: Sequence[str]) -> str:
    if not set(topics) <= set(TOPICS):
        raise Invalid(f"`topics` must be among {', '.join(TOPICS)}", "topics")
    return msgspec.json.encode(list(dict.fromkeys(topics))).decode()


def _host(url: str) -> str:
    return str(read_destination(url))


def _find(tx: Transaction, actor: Actor, target_id: str) -> Target:
    found = _select(tx, actor, id=target_id)
    if not found:
        raise NotFound(f"there is no notification target `{target_id}`")
    return found[0]


def _select(tx: Transaction, actor: Actor, **columns: str) -> list[Target]:
    wanted = "id", "name", "kind", "url_encrypted", "topics", "enabled", "waiting", "last_error", "created_at"
    rows = TARGETS.where(tx, workspace=actor.workspace, **columns).tuples(*wanted)
    found = []
    for target_id, name, kind, url, topics, enabled, waiting, error, at in sorted(rows, key=itemgetter(-1, 0)):
        host, topics = _host(actor.store.decrypt(url, _PURPOSE).decode()), msgspec.json.decode(topics)
        found.append(Target(target_id, name, kind, host, topics, bool(enabled), waiting, error, moment_of(at)))
    return found
