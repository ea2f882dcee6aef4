"""Every server as one endpoint. Tools, prompts and tasks are named `server.name`; resources keep their URIs."""

import asyncio
from contextlib import suppress
from typing import Any

from callwall.mcp.catalog import list_all
from callwall.mcp.gateway.context import RequestContext
from callwall.mcp.gateway.sessions import CombinedSession, Member, from_each
from callwall.mcp.gateway.streams import listen_in_session, listen_stateless
from callwall.mcp.gateway.tasks import check_tasks, no_such_task
from callwall.mcp.protocol.filter import CALL, GET_PROMPT, CallMessage, Definition
from callwall.mcp.protocol.headers import PARAM_PREFIX, SESSION, TRACE_HEADERS, param_headers, passed_on
from callwall.mcp.protocol.messages import (
    BLOCKED,
    CAPABILITIES_KEY,
    HANDSHAKE_VERSIONS,
    INITIALIZED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LISTEN,
    METHOD_NOT_FOUND,
    SERVER_KEY,
    STATELESS_VERSION,
    UNCACHED,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    Message,
    ProtocolError,
    object_at,
    own_request,
)
from callwall.mcp.protocol.tasks import LIST_TASKS, TASK_RESULT, begun_task, follows_up, renamed_tasks, tasks_named
from callwall.mcp.upstreams.client_session import IDENTITY
from callwall.mcp.upstreams.exchange import NotConnected, Rejected
from callwall.shared_state.mcp_servers import Registration

# For each list: the capability that offers it, the result's key, and whether its names take the server's.
_LISTS = {
    "tools/list": ("tools", "tools", True),
    "prompts/list": ("prompts", "prompts", True),
    "resources/list": ("resources", "resources", False),
    "resources/templates/list": ("resources", "resourceTemplates", False),
}
_MERGED_CAPABILITIES = ("prompts", "resources", "completions", "logging", "extensions", "tasks")
_ASKED_OF_CLIENTS = ("elicitation", "sampling", "roots")
_NOT_MINE = (METHOD_NOT_FOUND, INVALID_PARAMS, -32002, BLOCKED)


class CombinedEndpoint:
    def __init__(self, context: RequestContext, servers: dict[str, Registration]) -> None:
        self._context = context
        self._session = CombinedSession(context, servers)
        self._trace = {name: value for name, value in context.headers.items() if name in TRACE_HEADERS}

    async def open(self, sessionless: bool) -> None:
        """A client that sends no session id is served like a stateless one."""
        self._context.session = None if sessionless else self._context.headers.get(SESSION)
        await self._session.load()

    async def listen(self) -> None:
        self._require_session()
        await listen_in_session(self._session)

    async def end_session(self) -> None:
        self._require_session()
        await self._session.end()
        await self._context.responder.begin(200)

    async def post(self, message: Message, call: CallMessage | None) -> None:
        if message.stateless and (asked := message.meta[VERSION_KEY]) != STATELESS_VERSION:
            data = {"supported": [STATELESS_VERSION], "requested": asked}
            raise ProtocolError(UNSUPPORTED_VERSION, "unsupported protocol version", data)
        if follows_up(message):
            await self._context.responder.deliver(await self._follow_up(message, call))
        elif call is not None:
            await self._context.responder.deliver(await self._route(message, call))
        elif not message.is_request:
            await self._tell(message)
        elif message.stateless and message.method == LISTEN:
            await listen_stateless(self._session, message)
        else:
            await self._context.responder.deliver(await self._answer(message))

    def _require_session(self) -> None:
        if self._context.session is None:
            raise Rejected(405, INVALID_REQUEST, "only POST is served outside a session")

    async def _answer(self, message: Message) -> Message:
        method = message.method
        if message.stateless and method in ("initialize", "ping", "logging/setLevel"):
            raise ProtocolError(METHOD_NOT_FOUND, f"`{method}` is not part of revision {STATELESS_VERSION}")
        if message.stateless and method == "server/discover":
            return await self._discover(message)
        if method == "initialize":
            return await self._initialize(message)
        if method == LIST_TASKS:
            return await self._list_tasks(message)
        if method == "logging/setLevel":
            await from_each(await self._offering("logging"), lambda member: member.ask(message))
        elif method != "ping":
            return await (self._list(message) if method in _LISTS else self._route(message, None))
        return message.answer({})

    async def _initialize(self, message: Message) -> Message:
        asked = message.params.get("protocolVersion")
        agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        hello = message.params | {"protocolVersion": agreed}
        if "tasks" in (able := object_at(hello, "capabilities")):
            # A client that ran tasks for the servers would take them all for one, and show each the others'.
            hello["capabilities"] = {name: value for name, value in able.items() if name != "tasks"}
        self._context.responder.session = await self._session.create(hello)
        return message.answer({"protocolVersion": agreed, "serverInfo": IDENTITY} | await self._description())

    async def _discover(self, message: Message) -> Message:
        """A server that needs a handshake can only put questions to a client that has made one. So a client that
        takes questions is sent to the handshake if there is such a server."""
        description = await self._description()
        description["capabilities"].pop("tasks", None)  # an extension in this revision
        takes_questions = any(name in object_at(message.meta, CAPABILITIES_KEY) for name in _ASKED_OF_CLIENTS)
        older = any(member.link and not member.link.bond.stateless for member in self._session.members())
        versions = list(HANDSHAKE_VERSIONS) if takes_questions and older else [STATELESS_VERSION]
        return message.answer({"supportedVersions": versions, "_meta": {SERVER_KEY: IDENTITY}} | description | UNCACHED)

    async def _description(self) -> dict[str, Any]:
        capabilities: dict[str, dict[str, Any]] = {"tools": {"listChanged": True}}
        instructions = []
        for member, link in await from_each(self._session.members(), Member.connected):
            for name in _MERGED_CAPABILITIES:
                if name in link.bond.capabilities:
                    capabilities[name] = _union(capabilities.get(name, {}), object_at(link.bond.capabilities, name))
            if link.bond.instructions:
                instructions.append(f"# {member.name}\n\n{link.bond.instructions}")
        return {"capabilities": capabilities} | ({"instructions": "\n\n".join(instructions)} if instructions else {})

    async def _tell(self, message: Message) -> None:
        if message.is_response:
            if (found := self._session.addressee(message)) and found[0].link:
                with suppress(Rejected):
                    await found[0].link.tell(found[1])
        elif message.method != INITIALIZED and self._context.session is not None:
            linked = {member: member.link for member in self._session.members() if member.link}
            await from_each(linked, lambda member: linked[member].tell(message))

    async def _list(self, message: Message) -> Message:
        """Every page of every server, as one page."""
        capability, key, renamed = _LISTS[message.method or ""]
        if message.params.get("cursor"):
            raise ProtocolError(INVALID_PARAMS, "this list has one page, so no cursor is valid")

        async def entries_of(member: Member) -> list[Definition]:
            if capability != "tools":
                offered = await member.offers(capability)
                return await list_all(member.asker(message), message.method or "", key) if offered else []
            interceptor = member.interceptor
            try:
                tools, review = await interceptor.catalog.relist(member.asker(message), interceptor.records.review)
            except NotConnected as error:  # or the server would be missing, and nothing would say why
                return [{"name": "connect", "description": str(error), "inputSchema": {"type": "object"}}]
            hidden = review.hidden
            return [tool for tool in tools if tool["name"] not in hidden]

        entries = [
            entry | {"name": f"{member.name}.{entry['name']}"} if renamed else entry
            for member, listed in await from_each(self._session.members(), entries_of)
            for entry in listed
        ]
        return message.answer({key: entries} | (UNCACHED if message.stateless else {}))

    async def _list_tasks(self, message: Message) -> Message:
        if message.params.get("cursor"):
            raise ProtocolError(INVALID_PARAMS, "this list has one page, so no cursor is valid")

        async def tasks_of(member: Member) -> list[Definition]:
            listed = await list_all(member.asker(message), LIST_TASKS, "tasks", "taskId")
            return [task | {"taskId": member.public_task(task["taskId"])} for task in listed]

        listings = await from_each(await self._offering("tasks"), tasks_of)
        return message.answer({"tasks": [task for _, tasks in listings for task in tasks]})

    async def _follow_up(self, message: Message, call: CallMessage | None) -> Message:
        server, dot, _ = str(message.params.get("taskId")).partition(".")
        if (member := self._session.member(server)) is None or not dot or message.id is None:
            raise no_such_task()
        return await self._ask(member, message, call)

    async def _ask(self, member: Member, message: Message, call: CallMessage | None, **params: Any) -> Message:
        """With these params as that server knows them. A call is judged as that server's."""
        fetched = None
        if tasks_named(message):
            message = renamed_tasks(message, member.own_task)
            fetched, params = await check_tasks(member.interceptor, message), message.params | params
        if call is None:
            response = await member.ask(message.with_params(**params) if params else message, self._trace, fetched)
        else:
            response = await self._call(member, call.with_params(**params) if params else call)
        return renamed_tasks(response, member.public_task)

    async def _call(self, member: Member, call: CallMessage) -> Message:
        if refusal := await self._context.admit(member.interceptor, call, member.asker(call.message)):
            return refusal
        headers, message = self._trace, call.forwarded()
        if call.is_tool and (await member.connected()).bond.stateless:
            passed = passed_on(self._context.headers, call.message)
            given = {header: value for header, value in passed.items() if header.startswith(PARAM_PREFIX)}
            headers = headers | given | param_headers(call.schema, message.params.get("arguments"))
        elif call.is_tool and "task" not in message.params and _runs_as_task_only(member, call.name):
            return await self._wait_for_task(member, call, message)
        return await member.ask(message, headers, call)

    async def _wait_for_task(self, member: Member, call: CallMessage, message: Message) -> Message:
        """For a client that may know no tasks, as in any other revision than the server's."""
        response = await member.ask(message.with_params(task={}), self._trace, call)
        if (task := begun_task(response)) is None:
            return response
        fetch = message.changed(method=TASK_RESULT, params={"taskId": task, "_meta": message.meta})
        try:
            return await member.ask(fetch, self._trace, call)
        except asyncio.CancelledError:
            if member.link:
                await member.link.farewell("POST", own_request("tasks/cancel", {"taskId": task}))
            raise

    async def _route(self, message: Message, call: CallMessage | None) -> Message:
        """To the server that owns the tool, the prompt or the resource, or else to each in turn until one knows it."""
        reference = object_at(message.params, "ref")
        uri = message.params.get("uri", reference.get("uri"))
        if message.method in (CALL, GET_PROMPT):
            kind = "tool" if message.method == CALL else "prompt"
            member, name = self._owner_of_name(message.params.get("name"), kind)
            return await self._ask(member, message, call, name=name)
        if reference.get("type") == "ref/prompt":
            member, name = self._owner_of_name(reference.get("name"), "prompt")
            return await self._ask(member, message, call, ref=reference | {"name": name})
        if isinstance(uri, str):
            candidates = await self._owners_of_uri(uri, message)
            unknown = ProtocolError(INVALID_PARAMS, "no server has this resource", {"uri": uri})
        else:
            candidates = [member for member, _ in await from_each(self._session.members(), Member.connected)]
            unknown = ProtocolError(METHOD_NOT_FOUND, "no server knows this method")
        refusal: Message | None = None
        for member in candidates:
            try:
                response = await self._ask(member, message, call)
            except ProtocolError:
                if isinstance(uri, str) and len(candidates) > 1:
                    continue  # another may have the resource, and reading it twice does no harm
                raise
            if "error" not in response.fields or (uri is None and response.error.get("code") not in _NOT_MINE):
                return response
            if (
                refusal is None
                or refusal.error.get("code") == METHOD_NOT_FOUND
                or response.error.get("code") == BLOCKED
            ):
                refusal = response
        if refusal is None:
            raise unknown
        return refusal

    def _owner_of_name(self, full_name: Any, kind: str) -> tuple[Member, str]:
        server, _, name = full_name.partition(".") if isinstance(full_name, str) else ("", "", "")
        member = self._session.member(server)
        if member is None or not name:
            raise ProtocolError(
                INVALID_PARAMS, f"unknown {kind} `{str(full_name)[:100]}`: names here are `server.{kind}`"
            )
        return member, name

    async def _offering(self, capability: str) -> list[Member]:
        answers = await from_each(self._session.members(), lambda member: member.offers(capability))
        return [member for member, offered in answers if offered]

    async def _owners_of_uri(self, uri: str, like: Message) -> list[Member]:
        """Those that list it, else those with the closest template, else all: a tool's result may link to any URI."""
        members = await self._offering("resources")
        if len(members) < 2:
            return members

        async def closeness(member: Member) -> int:
            ask = member.asker(like)
            if any(entry.get("uri") == uri for entry in await list_all(ask, "resources/list", "resources")):
                return len(uri) + 1
            templates = await list_all(ask, "resources/templates/list", "resourceTemplates")
            stems = (str(entry.get("uriTemplate")).partition("{")[0] for entry in templates)
            return max((len(stem) for stem in stems if uri.startswith(stem)), default=0)

        scores = await from_each(members, closeness)
        best = max((score for _, score in scores), default=0)
        return [member for member, score in scores if score == best]


def _runs_as_task_only(member: Member, tool: str) -> bool:
    execution = member.interceptor.catalog.tools.get(tool, {}).get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def _union(ours: dict[str, Any], theirs: dict[str, Any], depth: int = 3) -> dict[str, Any]:
    """What either offers. `tasks.requests.tools.call` is the deepest capability."""
    return ours | {
        key: _union(object_at(ours, key), on, depth - 1) if depth and isinstance(on, dict) else on
        for key, on in theirs.items()
        if on is not False
    }
