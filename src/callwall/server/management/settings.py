"""Routes for settings, the callback's secret and notification targets."""

from typing import Any

from msgspec import structs

from callwall.admin import notifications, settings
from callwall.admin.actor import Actor
from callwall.admin.notifications import Target
from callwall.server.management.routing import Body, api, expose


class SecretBody(Body):
    secret: str | None = None


class TargetBody(Body):
    name: str
    kind: str
    url: str = ""
    secret: str = ""
    token: str = ""
    channel: str = ""
    topics: tuple[str, ...] = ()


class TargetChange(Body):
    enabled: bool | None = None
    topics: list[str] | None = None


class NewTarget(Target, frozen=True):
    secret: str | None


get_settings = expose("GET", "/settings", "member", settings.get_settings)
disable_callback = expose("DELETE", "/settings/callback-secret", "admin", settings.disable_callback)
list_targets = expose("GET", "/notice-targets", "admin", notifications.list_targets)
remove_target = expose("DELETE", "/notice-targets/{target_id:str}", "admin", notifications.remove_target)


@api("PUT", "/settings", "developer", body="Settings")
def update_settings(actor: Actor, data: dict[str, Any]) -> dict[str, Any]:
    """Change the settings that are given.

    `retention_days` and `public_url` need an admin.
    """
    return settings.update_settings(actor, data)


@api("PUT", "/settings/callback-secret", "admin")
def set_callback_secret(actor: Actor, data: SecretBody | None = None) -> dict[str, str | None]:
    """Turn the approval callback on. If no `secret` is given, the answer holds a new one, once."""
    given = data.secret if data else None
    secret = settings.set_callback_secret(actor, given)
    return {"secret": None if given else secret}


@api("POST", "/notice-targets", "admin", status=201)
def add_target(actor: Actor, data: TargetBody) -> NewTarget:
    """Add a `slack`, `slack_app`, `pagerduty` or `webhook` target. A signing secret that was made is shown once."""
    target, secret = notifications.add_target(
        actor, data.name, data.kind, data.url, data.secret, data.topics, token=data.token, channel=data.channel
    )
    return NewTarget(**structs.asdict(target), secret=secret)


@api("PUT", "/notice-targets/{target_id:str}", "admin")
def update_target(actor: Actor, target_id: str, data: TargetChange) -> Target:
    """Switch a target on or off, or change its topics."""
    return notifications.update_target(actor, target_id, enabled=data.enabled, topics=data.topics)


@api("POST", "/notice-targets/{target_id:str}/test", "admin")
async def try_target(actor: Actor, target_id: str) -> dict[str, Any]:
    """Send a test notification."""
    problem = await notifications.try_target(actor, target_id)
    return {"delivered": problem is None, "problem": problem}
