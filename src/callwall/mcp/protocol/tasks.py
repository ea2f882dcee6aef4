"""Where messages name tasks, without I/O: in revision 2025-11-25, and in the stateless revision's extension."""

from collections.abc import Callable
from typing import Any, NamedTuple

from callwall.mcp.protocol.messages import LISTEN, META_PREFIX, Message, object_at

LIST_TASKS = "tasks/list"
TASK_RESULT = "tasks/result"
TASK_NEWS = frozenset({"notifications/tasks", "notifications/tasks/status"})
RELATED_KEY = META_PREFIX + "related-task"
_ID = "taskId"


class Origin(NamedTuple):
    """The call that began a task. The task's result does not say whose it is."""

    tool: str
    arguments: dict[str, Any]


def begun_task(response: Message) -> str | None:
    result = response.result
    task = (result if result.get("resultType") == "task" else object_at(result, "task")).get(_ID)
    return task if isinstance(task, str) else None


def task_of(response: Message) -> str | None:
    """The task that the response reports on or ends."""
    holders = (response.result, object_at(object_at(response.result, "_meta"), RELATED_KEY))
    return next((task for holder in holders if isinstance(task := holder.get(_ID), str)), None)


def follows_up(message: Message) -> bool:
    """Whether a client's message acts on one task, in any spelling that a lenient server might take."""
    method = message.method or ""
    return method[:6].lower() == "tasks/" and method != LIST_TASKS


def tasks_named(message: Message) -> list[Any]:
    """All that a client's message gives as a task's id. A server may queue a related request's answer on that task."""
    named = [message.params.get(_ID)] if follows_up(message) else []
    if RELATED_KEY in message.meta:
        named.append(object_at(message.meta, RELATED_KEY).get(_ID))
    return named + subscribed_tasks(message) if message.method == LISTEN else named


def subscribed_tasks(subscription: Message) -> list[Any]:
    tasks = object_at(subscription.params, "notifications").get("taskIds")
    return tasks if isinstance(tasks, list) else []


def renamed_tasks(message: Message, rename: Callable[[str], str]) -> Message:
    """The very same message if it names none."""
    key = "result" if message.is_response else "params"
    body = object_at(message.fields, key)
    changes: dict[str, Any] = {}

    def renamed(holder: Any) -> Any:
        named = isinstance(holder, dict) and isinstance(holder.get(_ID), str)
        return holder | {_ID: rename(holder[_ID])} if named else holder

    if _ID in body:
        changes[_ID] = renamed(body)[_ID]
    if _ID in object_at(body, "task"):
        changes["task"] = renamed(body["task"])
    if RELATED_KEY in object_at(body, "_meta"):
        changes["_meta"] = body["_meta"] | {RELATED_KEY: renamed(body["_meta"][RELATED_KEY])}
    return message.changed(**{key: body | changes}) if changes else message
