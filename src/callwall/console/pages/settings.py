"""The workspace's settings, where its notifications go, and the server's other workspaces."""

import asyncio
from typing import Any

from callwall.admin import notifications, settings, workspaces
from callwall.admin.errors import AdminError
from callwall.console.field_text import read_value
from callwall.console.pages.members import new_link
from callwall.console.routing import action, page
from callwall.console.visit import Answer, PageRequest
from callwall.plurals import counted

TOPICS = {
    "hold": "A call is held",
    "rule": "A rule that asks for notifications fires",
    "mcp": "An MCP tool is withheld",
    "device": "A device falls silent or leaves, or its log has a gap",
    "credential": "A credential's placeholder is sent to another host",
    "anomaly": "An anomaly is found",
    "policy": "Another policy becomes the default",
    "checkpoint": "The log is checkpointed",
}
_TARGET_FIELDS = {"pagerduty": ["secret"], "slack_app": ["token", "secret", "channel"]}


@page("/settings", "member")
def show_settings(visit: PageRequest, secret: str = "") -> Answer:
    return visit.show("settings/general.html", tab="general", values=settings.get_settings(visit.actor), secret=secret)


@action("/settings", "developer", form_on=show_settings)
def save_settings(visit: PageRequest) -> Answer:
    numbers = ("hold_seconds", "history_days", "retention_days", "device_offline_hours", "device_silence_hours")
    changes: dict[str, Any] = {name: read_value(visit.typed(name)) for name in numbers if name in visit.form}
    if "public_url" in visit.form:
        changes["public_url"] = visit.typed("public_url").strip()
    if changes := visit.changes(changes, settings.get_settings(visit.actor)):
        settings.update_settings(visit.actor, changes)
    days = changes.get("retention_days")
    return visit.go(
        "/settings", "Saved.", [f"Events older than {counted(days, 'day')} will be pruned."] if days else []
    )


@action("/settings/callback", "admin", form_on=show_settings)
def enable_callback(visit: PageRequest) -> Answer:
    return show_settings(visit, settings.set_callback_secret(visit.actor))


@action("/settings/callback/disable", "admin", form_on=show_settings)
def disable_callback(visit: PageRequest) -> Answer:
    settings.disable_callback(visit.actor)
    return visit.go("/settings", "Other systems can no longer decide holds.")


@page("/settings/notices", "admin")
def list_targets(visit: PageRequest, target_id: str = "", secret: str | None = None) -> Answer:
    targets = notifications.list_targets(visit.actor)
    return visit.show("settings/notices.html", tab="notices", TOPICS=TOPICS, targets=targets, secret=secret)


@action("/settings/notices", "admin", form_on=list_targets)
def add_target(visit: PageRequest) -> Answer:
    kind = visit.typed("kind")
    given = {name: visit.typed(name).strip() for name in _TARGET_FIELDS.get(kind, ["url"])}
    topics = visit.form.getall("topics", [])
    if not topics:
        raise AdminError("choose at least one thing to be told of")
    _, secret = notifications.add_target(visit.actor, visit.typed("name"), kind, topics=topics, **given)
    visit.form.clear()
    return list_targets(visit, secret=secret) if secret else visit.go("/settings/notices", "Added. Send it a test.")


@action("/settings/notices/{target_id:str}/test", "admin", form_on=list_targets)
def try_target(visit: PageRequest, target_id: str) -> Answer:
    if failure := asyncio.run(notifications.try_target(visit.actor, target_id)):
        raise AdminError(f"the test did not arrive: {failure}")
    return visit.go("/settings/notices", "The test was delivered.")


@action("/settings/notices/{target_id:str}/switch", "admin", form_on=list_targets)
def switch_target(visit: PageRequest, target_id: str) -> Answer:
    notifications.update_target(visit.actor, target_id, enabled=visit.typed("enabled") == "yes")
    return visit.go("/settings/notices")


@action("/settings/notices/{target_id:str}/remove", "admin", form_on=list_targets)
def remove_target(visit: PageRequest, target_id: str) -> Answer:
    notifications.remove_target(visit.actor, target_id)
    return visit.go("/settings/notices", "Removed.")


@page("/settings/workspaces", "admin")
def list_workspaces(visit: PageRequest, workspace_id: str = "", sign_in_link: str = "") -> Answer:
    visit.actor.require_operator("managing workspaces")
    listed = workspaces.list_workspaces(visit.actor)
    return visit.show("settings/workspaces.html", tab="workspaces", workspaces=listed, sign_in_link=sign_in_link)


@action("/settings/workspaces", "admin", form_on=list_workspaces)
def add_workspace(visit: PageRequest) -> Answer:
    admin = workspaces.create_workspace(visit.actor, visit.typed("name"), visit.typed("admin"))
    visit.form.clear()
    return list_workspaces(visit, sign_in_link=new_link(visit, admin, admin.user_id or ""))


@action("/settings/workspaces/{workspace_id:str}/rename", "admin", form_on=list_workspaces)
def rename_workspace(visit: PageRequest, workspace_id: str) -> Answer:
    workspaces.rename_workspace(visit.actor, workspace_id, visit.typed("new_name"))
    return visit.go("/settings/workspaces", "Renamed. Its people sign in with the new name.")


@action("/settings/workspaces/{workspace_id:str}/remove", "admin", form_on=list_workspaces)
def remove_workspace(visit: PageRequest, workspace_id: str) -> Answer:
    workspaces.remove_workspace(visit.actor, workspace_id)
    return visit.go("/settings/workspaces", f"Removed, with its people and keys. Its log stays, as `{workspace_id}`.")
