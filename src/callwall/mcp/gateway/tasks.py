"""A task belongs to the agent key that began it. A server cannot see to that: it takes the gateway for one client."""

from callwall.errors import UserError
from callwall.mcp.interceptor import Interceptor
from callwall.mcp.protocol.filter import CALL, CallMessage, look_alike_fault
from callwall.mcp.protocol.messages import INVALID_PARAMS, METHOD_NOT_FOUND, Message, ProtocolError
from callwall.mcp.protocol.tasks import TASK_NEWS, TASK_RESULT, tasks_named
from callwall.readers.json_text import read_json, write_json
from callwall.shared_state import Store

MAX_NAMED = 1000
_CURSOR = "mcp task cursor"


def no_such_task() -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, "there is no such task of this agent key's")


async def check_tasks(interceptor: Interceptor, message: Message) -> CallMessage | None:
    """Raises ProtocolError if a client's message names another's task. Gives the call whose result it fetches."""
    if message.method == TASK_RESULT and message.stateless:
        raise ProtocolError(METHOD_NOT_FOUND, f"this revision has no `{TASK_RESULT}`: `tasks/get` gives the result")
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
    """For a server's message that `shows_tasks`. Call before it is judged, or another's results enter this run."""
    if message.method in TASK_NEWS:
        return message if await interceptor.find_task(message.params.get("taskId")) else None
    listed = [task for task in message.result["tasks"] if isinstance(task, dict)]
    return message.with_result(tasks=[task for task in listed if await interceptor.find_task(task.get("taskId"))])


def seal_cursor(store: Store, listing: Message) -> Message:
    """A server's cursor is often the id of the page's last task, which may be another's."""
    if (cursor := listing.result.get("nextCursor")) is None:
        return listing
    return listing.with_result(nextCursor=store.encrypt(write_json(cursor), _CURSOR))


def open_cursor(store: Store, request: Message) -> Message:
    if not (cursor := request.params.get("cursor")):
        return request
    try:
        return request.with_params(cursor=read_json(store.decrypt(str(cursor), _CURSOR)))
    except (UserError, ValueError):
        raise ProtocolError(INVALID_PARAMS, "this cursor is not from a list of tasks") from None
