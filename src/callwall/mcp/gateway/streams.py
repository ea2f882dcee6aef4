"""The combined endpoint's long streams: what every server announces outside any request, merged into one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callwall.enforcement.client import Unavailable
from callwall.mcp.gateway.sessions import CombinedSession, Member
from callwall.mcp.gateway.tasks import MAX_NAMED
from callwall.mcp.protocol.messages import (
    LISTEN,
    SUBSCRIPTION_KEY,
    TOOLS_CHANGED,
    Message,
    ProtocolError,
    notification,
    object_at,
    own_request,
)
from callwall.mcp.protocol.tasks import TASK_NEWS, subscribed_tasks
from callwall.mcp.upstreams.exchange import Rejected

_SUPERVISION_SECONDS = 3
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_FILTERS = {
    TOOLS_CHANGED: "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}
_SUBSCRIBED = {"notifications/resources/updated", *TASK_NEWS}
_CHANGES = dict.fromkeys(_FILTERS.values(), True)

Announce = Callable[[Member, Message | None], Awaitable[None]]


async def listen_in_session(session: CombinedSession) -> None:
    async def announce(member: Member, message: Message | None) -> None:
        if message is not None and SUBSCRIPTION_KEY in message.meta:
            message = message.with_params(_meta={})
        await member.pass_news(message)

    await session.context.responder.begin(200, streamed=True)
    await _supervise(session, own_request(LISTEN, {"notifications": _CHANGES}), announce)


async def listen_stateless(session: CombinedSession, subscription: Message) -> None:
    wanted = object_at(subscription.params, "notifications")
    stamp = {SUBSCRIPTION_KEY: subscription.id}

    async def announce(member: Member, message: Message | None) -> None:
        if message is None:
            return
        changed = wanted.get(_FILTERS.get(message.method or "", "")) is True
        if changed or (message.method in _SUBSCRIBED and SUBSCRIPTION_KEY in message.meta):
            await member.pass_news(message.with_params(_meta=message.meta | stamp))

    await session.context.responder.deliver(notification(_ACKNOWLEDGED, notifications=wanted, _meta=stamp))
    await _supervise(session, subscription, announce)


async def _supervise(session: CombinedSession, subscription: Message, announce: Announce) -> None:
    """Keeps a listener on each server, as servers are added, die and come back, until the session ends."""
    listeners: dict[str, asyncio.Task[bool]] = {}
    context = session.context
    try:
        while True:
            members = {member.revision: member for member in session.members()}
            for revision in listeners.keys() - members.keys():
                listeners.pop(revision).cancel()
            for revision, member in members.items():
                listener = listeners.get(revision)
                if listener is None or (listener.done() and listener.result()):
                    listeners[revision] = asyncio.create_task(_listen_to(member, subscription, announce))
            await asyncio.sleep(_SUPERVISION_SECONDS)
            await context.responder.deliver(None)
            session.servers = await context.pool.servers(context.firewall)
            try:
                await session.load()
            except Rejected:
                return
    finally:
        for listener in listeners.values():
            listener.cancel()


async def _listen_to(member: Member, subscription: Message, announce: Announce) -> bool:
    """Whether it is worth trying again."""

    async def hear(message: Message | None) -> None:
        if message is not None and message.method != _ACKNOWLEDGED:
            await announce(member, message)

    with suppress(ProtocolError, Unavailable):
        for _ in range(2):
            was_away = member.link is None
            link = await member.connected()
            if was_away:
                await hear(notification(TOOLS_CHANGED))
            try:
                if link.bond.stateless:
                    return "error" not in (await link.ask(await _as_known_to(member, subscription), hear)).fields
                return await link.listen(hear)
            except Rejected:
                member.link = None
    return True


async def _as_known_to(member: Member, subscription: Message) -> Message:
    """With only this caller's tasks on that server."""
    if not (named := subscribed_tasks(subscription)[:MAX_NAMED]):
        return subscription
    here = [member.own_task(task) for task in named if isinstance(task, str) and member.own_task(task) != task]
    own = [task for task in here if await member.interceptor.find_task(task)]
    return subscription.with_params(notifications=subscription.params["notifications"] | {"taskIds": own})
