"""Pydantic AI: a capability that judges the input, each tool call once its arguments are validated, and its result."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ApprovalRequired, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import CallDeferred, SkipToolExecution, ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ModelMessage, ModelRequest, ToolCallPart, ToolReturn, ToolReturnPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext

from callwall.engine.decision import MASKED_NOTICE, Decision
from callwall.integrations.holds import OnHold, asks, note_asked, record_answer, record_rejections, run_id
from callwall.integrations.prompts import Role, prompts_in
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.firewall import Firewall
from callwall.library.python_values import as_json, with_masks
from callwall.library.results import ResultJudge

_ROLES: dict[str, Role] = {
    "system-prompt": "system",
    "user-prompt": "user",
    "tool-return": "tool",
    "retry-prompt": "tool",
}
_NO_RESULT = (
    ApprovalRequired,
    CallDeferred,
    SkipToolExecution,
    ToolFailedError,
    ToolRetryError,
    ToolFailed,
    ModelRetry,
)


@dataclass
class FirewallCapability(AbstractCapability[Any]):
    """With `on_hold="ask"`, the agent needs `DeferredToolRequests` among its output types, or a handler for them."""

    firewall: Firewall
    on_hold: OnHold = "ask"

    def __post_init__(self) -> None:
        self._asks = asks(self.on_hold)
        self._running: dict[tuple[str | None, str], Decision] = {}  # by the run and the id of each call under way

    def get_ordering(self) -> CapabilityOrdering:
        """Last, so that no other capability changes the arguments after they are judged."""
        return CapabilityOrdering(position="innermost")

    async def before_model_request(self, ctx: RunContext[Any], request_context: ModelRequestContext) -> Any:
        if ctx.run_step <= 1:
            messages = request_context.messages
            said = [
                (_ROLES.get(part.part_kind, "assistant"), getattr(part, "content", ""))
                for each in messages
                for part in each.parts
            ]
            if isinstance(messages[-1], ModelRequest) and messages[-1].instructions:
                said.insert(0, ("system", messages[-1].instructions))
            for prompt in prompts_in(said):
                await self.firewall.judge_prompt_async(*prompt, run_id=run_id(self.firewall, ctx.conversation_id))
        return request_context

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        firewall, schema = self.firewall, tool_def.parameters_json_schema
        parameter = _sole_object(args, schema)
        arguments = args if parameter is None else args[parameter]
        fields: dict[str, Any] = {"schema": schema, "run_id": run_id(firewall, ctx.conversation_id)}
        fields["call_id"] = call.tool_call_id
        try:
            try:
                wait = 0 if self._asks else None
                decision = await firewall.enforce_async(tool_def.name, arguments, wait=wait, **fields)
            except ApprovalPending as held:
                if not self._asks:
                    raise
                if not ctx.tool_call_approved:
                    note_asked(firewall, ctx.conversation_id, tool_def.name, call.tool_call_id, held)
                    raise ApprovalRequired({"approval_id": held.approval_id, "reason": held.reason}) from None
                await asyncio.to_thread(record_answer, firewall, held, True, "Pydantic AI")
                decision = await firewall.enforce_async(tool_def.name, arguments, **fields)
        except Blocked as blocked:
            raise ToolFailed(str(blocked)) from None
        self._running[ctx.run_id, call.tool_call_id] = decision
        if not decision.masked:
            return args
        masked = with_masks(arguments, decision.arguments)
        return masked if parameter is None else {parameter: masked}

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        """Judges the result, and tells the model of masked arguments. `before_tool_execute` runs inside the handler."""
        key, parameter = (ctx.run_id, call.tool_call_id), _sole_object(args, tool_def.parameters_json_schema)
        fields = {"run_id": run_id(self.firewall, ctx.conversation_id), "call_id": call.tool_call_id}
        judge = self.firewall.result_judge(tool_def.name, args[parameter] if parameter else args, fields, _NO_RESULT)
        try:
            try:
                result = await _judged(judge, await judge.attempt_async(lambda: handler(args)))
            except (ToolRetryError, ToolFailedError, ModelRetry, ToolFailed) as error:
                if key in self._running:  # else the words are callwall's own
                    await _judge_failure(judge, error)
                raise
        except Blocked as blocked:
            raise ToolFailed(str(blocked)) from None
        finally:
            decision = self._running.pop(key, None)
        if not (decision and decision.masked):
            return result
        returned = result if isinstance(result, ToolReturn) else ToolReturn(result)
        said = [returned.content] if isinstance(returned.content, str) else returned.content or []
        return replace(returned, content=[*said, f"{tool_def.name}: {MASKED_NOTICE}"])

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        """A rejected call never comes back to a capability, but its denial is in the next request."""
        parts = (part for message in messages[-1:] for part in message.parts if isinstance(part, ToolReturnPart))
        answers = {(part.tool_name, part.tool_call_id): part.outcome != "denied" for part in parts}
        await record_rejections(self.firewall, ctx.conversation_id, lambda *call: answers.get(call), "Pydantic AI")
        return messages

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        """An output function acts as a tool does. It cannot be deferred, so a hold waits for a reviewer in callwall."""
        if not output_context.has_function:
            return output
        tool = output_context.tool_def
        name = output_context.function_name or (tool.name if tool else "output")
        properties = list(tool.parameters_json_schema.get("properties", ())) if tool else []
        parameter = None if isinstance(as_json(output), dict) else properties[0] if len(properties) == 1 else "input"
        arguments = output if parameter is None else {parameter: output}
        try:
            run = run_id(self.firewall, ctx.conversation_id)
            decision = await self.firewall.enforce_async(name, arguments, run_id=run)
        except Blocked as blocked:
            raise ModelRetry(str(blocked)) from None
        masked = with_masks(arguments, decision.arguments) if decision.masked else arguments
        return masked if parameter is None else masked[parameter]


async def _judged(judge: ResultJudge, result: Any) -> Any:
    """A `ToolReturn`'s metadata is the application's, and never reaches the model."""
    if not isinstance(result, ToolReturn):
        return await judge.judge_async(result)
    value = await judge.judge_async(result.return_value)
    return replace(result, return_value=value, content=result.content and await judge.judge_async(result.content))


async def _judge_failure(judge: ResultJudge, error: Exception) -> None:
    """Raises another failure if the model may not read this one as it is."""
    part = getattr(error, "tool_retry", None) or getattr(error, "tool_failed", None)
    said = part.content if part else str(error)
    if (given := await judge.judge_async(said)) is not said:
        raise (ModelRetry if isinstance(error, ModelRetry | ToolRetryError) else ToolFailed)(str(given)) from None


def _sole_object(args: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """A tool with one object parameter shows the model that object's fields as its arguments, and so do rules."""
    if len(args) != 1:
        return None
    [(name, value)] = args.items()
    fields, properties = as_json(value), schema.get("properties", {})
    if not isinstance(fields, dict) or not properties:
        return None
    declared = properties.get(name)
    is_own_field = isinstance(declared, dict) and declared.get("type") not in (None, "object")
    return name if declared is None or is_own_field else None
