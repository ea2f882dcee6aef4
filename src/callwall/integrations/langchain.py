"""LangChain and LangGraph: middleware for `create_agent`, and a guarded `ToolNode`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from callwall.engine.decision import MASKED_NOTICE, Decision
from callwall.integrations.holds import OnHold, asks, record_answer, run_id
from callwall.integrations.prompts import EARLIER_RESULTS, Prompt, Role, prompts_in
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.firewall import Firewall
from callwall.library.python_values import with_masks
from callwall.library.results import ResultJudge

ToolResult = ToolMessage | Command[Any]
_REMEMBERED_SCHEMAS = 4096
_REMEMBERED_PROMPTS = 65536
_ROLES: dict[str, Role] = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}


class FirewallMiddleware(AgentMiddleware[Any, Any]):
    """Put it last in `middleware`, so that it judges each call as the others have left it."""

    def __init__(self, firewall: Firewall, *, on_hold: OnHold = "ask") -> None:
        super().__init__()
        self._firewall, self._asks = firewall, asks(on_hold)
        self._schemas: dict[str, tuple[BaseTool, dict[str, Any]]] = {}
        self._judged_prompts: set[int] = set()

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        self._judge_prompts(_messages(request.state), request.system_message)
        return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        await self._judge_prompts_async(_messages(request.state), request.system_message)
        return await handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        call = self._call(request)
        try:
            self._judge_prompts(_messages(request.state))
            try:
                decision = self._firewall.enforce(**call, wait=0 if self._can_interrupt(request) else None)
            except ApprovalPending as held:
                if not self._can_interrupt(request):
                    raise
                approved, note = _ask(held)
                record_answer(self._firewall, held, approved, "LangGraph", note)
                decision = self._firewall.enforce(**call) if approved else _rejected(held, note)
            judge = self._result_judge(call, decision)
            result: ToolResult = judge.attempt(lambda: handler(_masked(request, decision)))
            given = [judge.judge(message.content) for message in _answers(request, result)]
        except Blocked as blocked:
            return _tool_error(request, blocked)
        return _with_contents(request, result, given, decision)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        call = self._call(request)
        try:
            await self._judge_prompts_async(_messages(request.state))
            try:
                decision = await self._firewall.enforce_async(**call, wait=0 if self._can_interrupt(request) else None)
            except ApprovalPending as held:
                if not self._can_interrupt(request):
                    raise
                approved, note = _ask(held)
                await asyncio.to_thread(record_answer, self._firewall, held, approved, "LangGraph", note)
                decision = await self._firewall.enforce_async(**call) if approved else _rejected(held, note)
            judge = self._result_judge(call, decision)
            result: ToolResult = await judge.attempt_async(lambda: handler(_masked(request, decision)))
            given = [await judge.judge_async(message.content) for message in _answers(request, result)]
        except Blocked as blocked:
            return _tool_error(request, blocked)
        return _with_contents(request, result, given, decision)

    def _result_judge(self, call: dict[str, Any], decision: Decision) -> ResultJudge:
        fields = {name: value for name, value in call.items() if name not in ("tool", "arguments")}
        return self._firewall.result_judge(call["tool"], decision.arguments, fields, (GraphBubbleUp,))

    def _judge_prompts(self, messages: list[BaseMessage], system: BaseMessage | None = None) -> None:
        run = self._run(messages)
        for prompt in self._new_prompts(run, messages, system):
            self._firewall.judge_prompt(*prompt, **run)

    async def _judge_prompts_async(self, messages: list[BaseMessage], system: BaseMessage | None = None) -> None:
        run = self._run(messages)
        for prompt in self._new_prompts(run, messages, system):
            await self._firewall.judge_prompt_async(*prompt, **run)

    def _new_prompts(
        self, run: dict[str, Any], messages: list[BaseMessage], system: BaseMessage | None
    ) -> Iterator[Prompt]:
        """Each is remembered once the caller has judged it and comes back for the next."""
        scope, judged = (*run.values(), self._firewall.call("").conversation), self._judged_prompts
        if not any(scope):
            return
        if len(judged) >= _REMEMBERED_PROMPTS:
            judged.clear()
        own = [each for each in (system, *messages) if each and not _is_made(each)]
        prompts = prompts_in(((_ROLES.get(each.type, "assistant"), each.content) for each in own), first="opening")
        unnamed = not (run["run_id"] or self._firewall.in_run)
        if unnamed and hash(scope) not in judged and any(each.type == "tool" or _is_made(each) for each in messages):
            prompts.append(EARLIER_RESULTS)
        for prompt in prompts:
            if (key := hash((scope, prompt))) not in judged:
                yield prompt
                judged |= {key, hash((scope, (prompt[0], "opening")))}  # what it is once a newer turn has come
        judged.add(hash(scope))

    def _run(self, messages: list[BaseMessage]) -> dict[str, Any]:
        """With no thread, the id that LangGraph gave the first message stands for the conversation."""
        named = run_id(self._firewall, get_config().get("configurable", {}).get("thread_id"))
        first = next((each.id for each in messages if each.type != "system"), None)  # that one may be shared by all
        return {"run_id": named, "conversation": None if named else first}

    def _can_interrupt(self, request: ToolCallRequest) -> bool:
        """A graph with no thread has no checkpoint to resume from."""
        return self._asks and _thread(request) is not None

    def _call(self, request: ToolCallRequest) -> dict[str, Any]:
        return {
            "tool": request.tool_call["name"],
            "arguments": request.tool_call["args"],
            "call_id": request.tool_call["id"],
            "schema": request.tool and self._schema(request.tool),
            **self._run(_messages(request.state)),
        }

    def _schema(self, tool: BaseTool) -> dict[str, Any]:
        known = self._schemas.get(tool.name)
        if known is None or known[0] is not tool:
            if len(self._schemas) >= _REMEMBERED_SCHEMAS:
                self._schemas.clear()
            described = convert_to_openai_tool(tool).get("function", {})
            known = self._schemas[tool.name] = tool, described.get("parameters", {})
        return known[1]


class _NodeMiddleware(FirewallMiddleware):
    def _can_interrupt(self, request: ToolCallRequest) -> bool:
        """A resumed node runs all of its calls again, and hands out the answers in whatever order they ask."""
        messages = _messages(request.state)
        calls = getattr(messages[-1], "tool_calls", ()) if messages else ()
        return len(calls) == 1 and super()._can_interrupt(request)


def guarded_tool_node(
    firewall: Firewall, tools: Sequence[BaseTool | Callable[..., Any]], *, on_hold: OnHold = "ask", **options: Any
) -> ToolNode:
    """`options` are those of `ToolNode`."""
    middleware = _NodeMiddleware(firewall, on_hold=on_hold)
    return ToolNode(
        tools, wrap_tool_call=middleware.wrap_tool_call, awrap_tool_call=middleware.awrap_tool_call, **options
    )


def _thread(request: ToolCallRequest) -> object:
    return request.runtime.config.get("configurable", {}).get("thread_id")


def _messages(state: Any) -> list[BaseMessage]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return [each for each in messages if isinstance(each, BaseMessage)] if isinstance(messages, list) else []


def _ask(held: ApprovalPending) -> tuple[bool, str]:
    """Interrupts the graph as `HumanInTheLoopMiddleware` does. Any answer but `approve` is a rejection."""
    answer = interrupt(
        {
            "action_requests": [{"name": held.tool, "args": held.decision.arguments, "description": held.reason}],
            "review_configs": [{"action_name": held.tool, "allowed_decisions": ["approve", "reject"]}],
            "approval_id": held.approval_id,
        }
    )
    match answer:
        case {"decisions": [{"type": "approve"}]}:
            return True, ""
        case {"decisions": [{"message": str(note)}]}:
            return False, note
    return False, ""


def _rejected(held: ApprovalPending, note: str) -> Decision:
    raise Blocked(held.tool, Decision("deny", f"rejected by a person: {note or held.reason}"), held.event_id)


def _tool_error(request: ToolCallRequest, blocked: Blocked) -> ToolMessage:
    return ToolMessage(
        str(blocked), name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status="error"
    )


def _masked(request: ToolCallRequest, decision: Decision) -> ToolCallRequest:
    if not decision.masked:
        return request
    arguments = with_masks(request.tool_call["args"], decision.arguments)
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _is_made(message: BaseMessage) -> bool:
    """By middleware: a summary, for one."""
    return "lc_source" in message.additional_kwargs


def _tool_messages(result: Any) -> list[ToolMessage]:
    """A `Command` carries the tool's message in its update, and a tool may return several."""
    if isinstance(result, list):
        return [message for each in result for message in _tool_messages(each)]
    if isinstance(result, Command):
        update = result.update
        messages = update.get("messages") if isinstance(update, dict) else getattr(update, "messages", update)
        return _tool_messages(messages)
    return [result] if isinstance(result, ToolMessage) else []


def _answers(request: ToolCallRequest, result: ToolResult) -> list[ToolMessage]:
    """A handoff's update repeats the history, which is no result of this tool."""
    earlier = {each.tool_call_id for each in _tool_messages(_messages(request.state))} - {request.tool_call["id"]}
    return [message for message in _tool_messages(result) if message.tool_call_id not in earlier]


def _with_contents(request: ToolCallRequest, result: ToolResult, contents: list[Any], decision: Decision) -> ToolResult:
    """With what the model may read, and the notice if the arguments were masked."""
    for message, said in zip(_answers(request, result), contents, strict=True):
        if decision.masked:
            block = {"type": "text", "text": MASKED_NOTICE}
            said = f"{said}\n\n{MASKED_NOTICE}" if isinstance(said, str) else [*said, block]
        message.content = said
    return result
