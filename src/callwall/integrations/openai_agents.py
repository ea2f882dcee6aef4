"""OpenAI Agents: a tool guardrail denies, `needs_approval` holds, and the tool is invoked with masked arguments."""

import asyncio
import copy
import inspect
import json
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentBase,
    ApplyPatchOperation,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellCommandRequest,
    LocalShellTool,
    RunContextWrapper,
    ShellActionRequest,
    ShellCommandRequest,
    ShellTool,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval, evaluate_needs_approval_setting

from callwall.engine.decision import MASKED_NOTICE, Decision
from callwall.ids import new_id
from callwall.integrations.holds import OnHold, asks, note_asked, record_answer, record_rejections
from callwall.integrations.prompts import EARLIER_RESULTS, Role, prompts_in
from callwall.library.errors import ApprovalPending, Blocked, ResultWithheld
from callwall.library.firewall import Firewall
from callwall.readers.json_text import read_json, write_json

Context = TypeVar("Context")
Ruling = Decision | Blocked
Request = ShellActionRequest | ApplyPatchOperation | str  # of a shell, patch or custom tool

_RULING_SECONDS = 60
_ROLES: dict[object, Role] = {"system": "system", "developer": "system", "user": "user"}
_conversations: dict[tuple[int, int], str] = {}  # by the firewall and the run's `usage`, which its sub-agents share


def guard_tools(firewall: Firewall, tools: Iterable[Tool], *, on_hold: OnHold = "ask") -> list[Tool]:
    """Guarded copies of the tools that run in this program. Tools that the provider runs stay as they are."""
    return [_guarded(firewall, tool, asks(on_hold)) for tool in tools]


def _guarded(firewall: Firewall, tool: Tool, asks: bool) -> Tool:
    if isinstance(tool, ComputerTool):
        raise TypeError("the SDK has no place to stop a ComputerTool's action: use callwall's model relay")
    if isinstance(tool, FunctionTool):
        return _FunctionGuard(firewall, tool, asks).tool()
    if isinstance(tool, LocalShellTool):
        return _guarded_local_shell(firewall, tool)
    if isinstance(tool, ApplyPatchTool | CustomTool) or (isinstance(tool, ShellTool) and tool.executor):
        return _ExecutorGuard(firewall, tool, asks).tool()
    return tool


@dataclass(kw_only=True)
class GuardedAgent(Agent[Context]):
    """An agent whose own tools, and those of its MCP servers, are all judged."""

    firewall: Firewall
    on_hold: OnHold = "ask"
    # Shared with clones: for each tool and setting, the tool as it was, and its guarded copy.
    _copies: dict[tuple[int, Firewall, OnHold], tuple[Tool, Tool]] = field(default_factory=dict, repr=False)

    async def get_all_tools(self, run_context: RunContextWrapper[Context]) -> list[Tool]:
        await _conversation(self.firewall, run_context, self)
        await _close_rejected(self.firewall, run_context)
        return [self._guarded_copy(tool) for tool in await super().get_all_tools(run_context)]

    def _guarded_copy(self, tool: Tool) -> Tool:
        if not isinstance(tool, ShellTool | ApplyPatchTool):
            return _guarded(self.firewall, tool, asks(self.on_hold))
        # The SDK resumes these only with the very object that it paused with.
        key = id(tool), self.firewall, self.on_hold
        if key not in self._copies or self._copies[key][0] != tool:
            self._copies[key] = copy.copy(tool), _guarded(self.firewall, tool, asks(self.on_hold))
        return self._copies[key][1]


async def _conversation(firewall: Firewall, context: RunContextWrapper[Any] | None, agent: object = None) -> str | None:
    """The SDK has no id for a run, so one is made up. At first sight, the run's input is judged as its prompt."""
    if context is None:
        return None
    if (key := (id(firewall), id(context.usage))) in _conversations:
        return _conversations[key]
    _conversations[key] = conversation = new_id("conv")
    forget = weakref.finalize(context.usage, _conversations.pop, key)
    said = [(_role(item), item.get("content")) for item in map(dict, context.turn_input)]
    if isinstance(instructions := getattr(agent, "instructions", None), str):
        said.insert(0, ("system", instructions))
    # A run that was restored from its saved state has taken turns. With no agent, this is the first turn's call.
    has_read = context.usage.requests > (agent is None) or any(role == "tool" for role, _ in said)
    try:
        for prompt in prompts_in(said) + ([EARLIER_RESULTS] if has_read and not firewall.in_run else []):
            await firewall.judge_prompt_async(*prompt, conversation=conversation)
    except BaseException:
        forget()
        raise
    return conversation


def _role(item: dict[str, Any]) -> Role:
    return "tool" if str(item.get("type")).endswith("_output") else _ROLES.get(item.get("role"), "assistant")


async def _close_rejected(firewall: Firewall, context: RunContextWrapper[Any]) -> None:
    """The SDK skips a rejected call without a word, but lists the tools again before the model's next turn."""
    await record_rejections(firewall, firewall.current_run[0], context.is_tool_approved, "OpenAI Agents")


class _Rulings:
    """The SDK asks about a call at up to three points, and one judgement serves them all."""

    def __init__(self, firewall: Firewall, name: str, asks: bool, approval_name: str, **fields: Any) -> None:
        self._firewall, self._name, self._asks, self._fields = firewall, name, asks, fields
        self._approval_name = approval_name
        self._known: OrderedDict[tuple[str, bytes | str], tuple[float, Any, Ruling]] = OrderedDict()

    async def needs_approval(self, context: RunContextWrapper[Any], call_id: str, arguments: str) -> bool:
        if not (self._asks and isinstance(held := await self.first(context, call_id, arguments), ApprovalPending)):
            return False
        note_asked(self._firewall, self._firewall.current_run[0], self._approval_name, call_id, held)
        return True

    async def first(self, context: RunContextWrapper[Any] | None, call_id: str, arguments: str) -> Ruling:
        """Given at once, and kept for the call's later points."""
        # Some providers number their calls from zero, so two runs at once may use the same id.
        now, key, run = time.monotonic(), (call_id, _comparable(arguments)), self._firewall.current_run
        while self._known and next(iter(self._known.values()))[0] < now - _RULING_SECONDS:
            self._known.popitem(last=False)
        known = self._known.get(key)
        if known is None or known[1] != run:
            known = self._known[key] = now, run, await self._judge(context, call_id, arguments, wait=0)
        return known[2]

    async def last(self, context: RunContextWrapper[Any] | None, call_id: str, arguments: str) -> Ruling:
        """Just before the tool would run: a hold is released by the framework's approval, or is waited for."""
        ruling = await self.first(context, call_id, arguments)
        self._known.pop((call_id, _comparable(arguments)), None)
        if not isinstance(ruling, ApprovalPending):
            return ruling
        if self._asks and context and self._was_approved(context, call_id):
            await asyncio.to_thread(record_answer, self._firewall, ruling, True, "OpenAI Agents")
        return await self._judge(context, call_id, arguments, wait=None)

    async def run(
        self, context: RunContextWrapper[Any] | None, call_id: str, arguments: Any, tool: Callable[[], Any]
    ) -> Any:
        """Runs a call that may go ahead, and gives what the model may read of its output."""
        fields = {**self._fields, "call_id": call_id, "conversation": await _conversation(self._firewall, context)}
        judge = self._firewall.result_judge(self._name, arguments, fields)
        if not _is_block(output := await judge.attempt_async(tool)):
            return await judge.judge_async(output)
        given = await judge.judge_async([output])  # as a list of blocks, whose texts are also read as data
        return given[0] if isinstance(given, list) else given

    def _was_approved(self, context: RunContextWrapper[Any], call_id: str) -> bool:
        """For this very call: `always_approve` answers for calls that nobody has seen, and releases no hold."""
        name = self._approval_name
        return bool(context.is_tool_approved(name, call_id)) and not context.is_tool_approved(name, "-")

    async def _judge(
        self, context: RunContextWrapper[Any] | None, call_id: str, arguments: str, wait: float | None
    ) -> Ruling:
        try:
            fields = {**self._fields, "call_id": call_id, "conversation": await _conversation(self._firewall, context)}
            return await self._firewall.enforce_async(self._name, arguments, wait=wait, **fields)
        except Blocked as blocked:
            return blocked


class _FunctionGuard:
    def __init__(self, firewall: Firewall, original: FunctionTool, asks: bool) -> None:
        origin = get_function_tool_origin(original)
        fields = {"schema": original.params_json_schema, "server": origin and origin.mcp_server_name}
        self._firewall, self._original = firewall, original
        self._rulings = _Rulings(firewall, original.name, asks, original.qualified_name, **fields)

    def tool(self) -> FunctionTool:
        tool = copy.copy(self._original)
        guardrail: ToolInputGuardrail[Any] = ToolInputGuardrail(self._guardrail, "callwall")
        tool.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), guardrail]
        tool.on_invoke_tool, tool.is_enabled = self._invoke, self._is_enabled
        if self._original.needs_approval is not True:
            tool.needs_approval = self._needs_approval
        return tool

    async def _is_enabled(self, context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        await _conversation(self._firewall, context, agent)
        await _close_rejected(self._firewall, context)
        own = self._original.is_enabled
        return bool(await _result(own(context, agent)) if callable(own) else own)

    async def _needs_approval(self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        text = json.dumps(arguments)
        own = await evaluate_function_tool_approval(self._original, context, text, call_id)
        return own.outcome != "invoke" or await self._rulings.needs_approval(context, call_id, text)

    async def _guardrail(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        call = data.context.tool_call_id, data.context.tool_arguments
        if isinstance(await self._rulings.first(data.context, *call), Decision | ApprovalPending):
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(str(await self._rulings.last(None, *call)))

    async def _invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        ruling = await self._rulings.last(context, context.tool_call_id, arguments)
        if isinstance(ruling, Blocked):
            return str(ruling)
        given = write_json(ruling.arguments).decode() if ruling.masked else arguments
        invoke = partial(self._original.on_invoke_tool, context, given)
        try:
            output = await self._rulings.run(context, context.tool_call_id, ruling.arguments, invoke)
        except ResultWithheld as withheld:
            return str(withheld)
        return _told(output) if ruling.masked else output


class _ExecutorGuard:
    """Shell, patch and custom tools have no guardrails, so this stands in for their executor or editor.

    The SDK gives the model the text of the `Blocked` that is raised there.
    """

    def __init__(self, firewall: Firewall, original: ShellTool | ApplyPatchTool | CustomTool, asks: bool) -> None:
        self._original: Any = original
        # `on_approval` is code that answers for the tool's own `needs_approval`, and must not release a hold.
        self._rulings = _Rulings(firewall, original.name, asks and original.on_approval is None, original.name)

    def tool(self) -> Tool:
        tool: ShellTool | ApplyPatchTool | CustomTool = copy.copy(self._original)
        tool.needs_approval = self._needs_approval
        if isinstance(tool, ShellTool):
            tool.executor = self._execute
        elif isinstance(tool, ApplyPatchTool):
            tool.editor = self
        else:
            tool.on_invoke_tool = self._invoke
        return tool

    async def _needs_approval(self, context: RunContextWrapper[Any], request: Request, call_id: str) -> bool:
        own = await evaluate_needs_approval_setting(self._original.needs_approval, context, request, call_id)
        return own or await self._rulings.needs_approval(context, call_id, _arguments(request))

    async def _admitted(self, context: RunContextWrapper[Any] | None, call_id: str, request: Request) -> Any:
        """The arguments to run with."""
        ruling = await self._rulings.last(context, call_id, _arguments(request))
        if isinstance(ruling, Blocked):
            raise ruling
        return ruling.arguments

    async def _execute(self, request: ShellCommandRequest) -> Any:
        call = request.data
        arguments = await self._admitted(request.ctx_wrapper, call.call_id, call.action)
        action = ShellActionRequest(**arguments)
        if action != call.action:
            request = replace(request, data=replace(call, action=action, raw=None))  # `raw` is not masked
        return await self._rulings.run(
            request.ctx_wrapper, call.call_id, arguments, partial(self._original.executor, request)
        )

    async def _invoke(self, context: ToolContext[Any], text: str) -> Any:
        arguments = await self._admitted(context, context.tool_call_id, text)
        invoke = partial(self._original.on_invoke_tool, context, arguments["input"])
        output = await self._rulings.run(context, context.tool_call_id, arguments, invoke)
        return output if arguments["input"] == text else _told(output)

    async def _edit(self, operation: ApplyPatchOperation) -> Any:
        arguments = await self._admitted(operation.ctx_wrapper, operation.call_id or "", operation)
        edit = partial(getattr(self._original.editor, operation.type), replace(operation, **arguments))
        return await self._rulings.run(operation.ctx_wrapper, operation.call_id or "", arguments, edit)

    create_file = update_file = delete_file = _edit


def _guarded_local_shell(firewall: Firewall, original: LocalShellTool) -> LocalShellTool:
    """This tool has no approval flow, and an exception would end the run."""

    async def execute(request: LocalShellCommandRequest) -> Any:
        action = request.data.action
        try:
            fields: dict[str, Any] = {"conversation": await _conversation(firewall, request.ctx_wrapper)}
            decision = await firewall.enforce_async(original.name, action.model_dump(exclude_none=True), **fields)
            data = request.data.model_copy(update={"action": action.model_copy(update=decision.arguments)})
            judge = firewall.result_judge(original.name, decision.arguments, fields)
            return await judge.awaited(lambda: _result(original.executor(replace(request, data=data))))
        except Blocked as blocked:
            return str(blocked)

    return replace(original, executor=execute)


def _arguments(request: Request) -> str:
    """As the model relay reads the same call."""
    if isinstance(request, str):
        return json.dumps({"input": request})
    if isinstance(request, ShellActionRequest):
        fields = asdict(request)
    else:
        fields = {name: getattr(request, name) for name in ("type", "path", "diff", "move_to")}
    return json.dumps({name: value for name, value in fields.items() if value is not None})


def _told(output: Any) -> Any:
    """With the notice of a mask. The SDK gives the model any output but its own blocks as `str` spells it."""
    blocks = list(output) if isinstance(output, list | tuple) else [output]
    if blocks and all(map(_is_block, blocks)):
        return [*blocks, ToolOutputText(text=MASKED_NOTICE)]
    return f"{output}\n\n{MASKED_NOTICE}"


def _is_block(output: Any) -> bool:
    if isinstance(output, dict):
        return output.get("type") in ("text", "image", "file")
    return isinstance(output, ToolOutputText | ToolOutputImage | ToolOutputFileContent)


async def _result(returned: Any) -> Any:
    return await returned if inspect.isawaitable(returned) else returned


def _comparable(arguments: str) -> bytes | str:
    """The same for the model's text and for the SDK's reading of it, unless that reading lost something."""
    try:
        return write_json(read_json(arguments))
    except ValueError:
        return arguments
