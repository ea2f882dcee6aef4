"""A task belongs to the agent key that began it. A server cannot see to that: it takes the gateway for one client."""

from callwall.mcp.interceptor import Interceptor
from callwall.mcp.protocol.filter import CALL, CallMessage, look_alike_fault
from callwall.mcp.protocol.messages import INVALID_PARAMS, Message, ProtocolError
from callwall.mcp.protocol.tasks import TASK_NEWS, TASK_RESULT, tasks_named

MAX_NAMED = 1000


def no_such_task() -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, "there is no such task of this agent key's")


async def check_tasks(interceptor: Interceptor, message: Message) -> CallMessage | None:
    """Raises ProtocolError if a client's message names another's task. Gives the call whose result it fetches."""
    named, origins = tasks_named(message), []
    if len(named) > MAX_NAMED:
        raise ProtocolError(INVALID_PARAMS, f"a message may name up to {MAX_NAMED:,} tasks")
    if fault := look_alike_fault(message.params, {"taskId"}):
        raise ProtocolError(INVALID_PARAMS, fault)
    for task in named:
        if (origin := await interceptor.find_task(task)) is None:
            raise no_such_task()
        origins.append(origin)
    if message.method != TASK_RESULT:
        return None
    params = {"name": origins[0].tool, "arguments": origins[0].arguments}
    return CallMessage(message.changed(method=CALL, params=params), None)


def shows_tasks(message: Message) -> bool:
    return message.method in TASK_NEWS or isinstance(message.result.get("tasks"), list)


async def own_tasks_only(interceptor: Interceptor, message: Message) -> Message | None:
    """For a server's message that `shows_tasks`."""
    if message.method in TASK_NEWS:
        return message if await interceptor.find_task(message.params.get("taskId")) else None
    listed = [task for task in message.result["tasks"] if isinstance(task, dict)]
    return message.with_result(tasks=[task for task in listed if await interceptor.find_task(task.get("taskId"))])
