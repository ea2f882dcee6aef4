"""Pydantic AI: a capability that judges each tool call once its arguments are validated."""

import asyncio
from dataclasses import dataclass
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart

from callwall.integrations.holds import OnHold, asks, record_answer, run_id
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.firewall import Firewall
from callwall.library.python_values import as_json, with_masks


@dataclass
class FirewallCapability(AbstractCapability[Any]):
    """With `on_hold="ask"`, the agent needs `DeferredToolRequests` among its output types, or a handler for them."""

    firewall: Firewall
    on_hold: OnHold = "ask"

    def __post_init__(self) -> None:
        self._asks = asks(self.on_hold)

    def get_ordering(self) -> CapabilityOrdering:
        """Last, so that no other capability changes the arguments after they are judged."""
        return CapabilityOrdering(position="innermost")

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
                    raise ApprovalRequired({"approval_id": held.approval_id, "reason": held.reason}) from None
                await asyncio.to_thread(record_answer, firewall, held, True, "Pydantic AI")
                decision = await firewall.enforce_async(tool_def.name, arguments, **fields)
        except Blocked as blocked:
            raise ToolFailed(str(blocked)) from None
        if not decision.masked:
            return args
        masked = with_masks(arguments, decision.arguments)
        return masked if parameter is None else {parameter: masked}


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
