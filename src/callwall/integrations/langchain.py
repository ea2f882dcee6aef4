"""LangChain and LangGraph: middleware for `create_agent`, and a guarded `ToolNode`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from callwall.engine.decision import MASKED_NOTICE, Decision
from callwall.integrations.holds import OnHold, asks, record_answer, run_id
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.firewall import Firewall
from callwall.library.python_values import with_masks

ToolResult = ToolMessage | Command[Any]
_REMEMBERED_SCHEMAS = 4096


class FirewallMiddleware(AgentMiddleware[Any, Any]):
    """Put it last in `middleware`, so that it judges each call as the others have left it."""

    def __init__(self, firewall: Firewall, *, on_hold: OnHold = "ask") -> None:
        super().__init__()
        self._firewall, self._asks = firewall, asks(on_hold)
        self._schemas: dict[str, tuple[BaseTool, dict[str, Any]]] = {}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        call = self._call(request)
        try:
            try:
                decision = self._firewall.enforce(**call, wait=0 if self._can_interrupt(request) else None)
            except ApprovalPending as held:
                if not self._can_interrupt(request):
                    raise
                approved, note = _ask(held)
                record_answer(self._firewall, held, approved, "LangGraph", note)
                decision = self._firewall.enforce(**call) if approved else _rejected(held, note)
        except Blocked as blocked:
            return _tool_error(request, blocked)
        return _told(handler(_masked(request, decision)), request, decision)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        call = self._call(request)
        try:
            try:
                decision = await self._firewall.enforce_async(**call, wait=0 if self._can_interrupt(request) else None)
            except ApprovalPending as held:
                if not self._can_interrupt(request):
                    raise
                approved, note = _ask(held)
                await asyncio.to_thread(record_answer, self._firewall, held, approved, "LangGraph", note)
                decision = await self._firewall.enforce_async(**call) if approved else _rejected(held, note)
        except Blocked as blocked:
            return _tool_error(request, blocked)
        return _told(await handler(_masked(request, decision)), request, decision)

    def _can_interrupt(self, request: ToolCallRequest) -> bool:
        """A graph with no thread has no checkpoint to resume from."""
        return self._asks and _thread(request) is not None

    def _call(self, request: ToolCallRequest) -> dict[str, Any]:
        return {
            "tool": request.tool_call["name"],
            "arguments": request.tool_call["args"],
            "call_id": request.tool_call["id"],
            "schema": request.tool and self._schema(request.tool),
            "run_id": run_id(self._firewall, _thread(request)),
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
        state = request.state
        messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
        calls = getattr(messages[-1], "tool_calls", ()) if isinstance(messages, list) and messages else ()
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
    return ToolMessage(str(blocked), name=blocked.tool, tool_call_id=request.tool_call["id"], status="error")


def _masked(request: ToolCallRequest, decision: Decision) -> ToolCallRequest:
    if not decision.masked:
        return request
    arguments = with_masks(request.tool_call["args"], decision.arguments)
    return request.override(tool_call={**request.tool_call, "args": arguments})


def _told(result: ToolResult, request: ToolCallRequest, decision: Decision) -> ToolResult:
    """A `Command` carries the tool's message in its update."""
    if decision.masked:
        update = result.update if isinstance(result, Command) else [result]
        messages = update.get("messages") if isinstance(update, dict) else update
        for message in messages if isinstance(messages, list) else ():
            if isinstance(message, ToolMessage) and message.tool_call_id == request.tool_call["id"]:
                said, block = message.content, {"type": "text", "text": MASKED_NOTICE}
                message.content = f"{said}\n\n{MASKED_NOTICE}" if isinstance(said, str) else [*said, block]
    return result
