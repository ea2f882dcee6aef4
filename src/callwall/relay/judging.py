"""Puts a request's tools and a reply's calls to enforcement, and marks them with what it decided."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from callwall.enforcement.client import Outcome
from callwall.enforcement.floors import Floor
from callwall.enforcement.local import LocalClient
from callwall.enforcement.model_requests import Offer
from callwall.engine.call import MAX_NAME, Call
from callwall.engine.decision import Decision
from callwall.readers.json_text import AmbiguousJson, MalformedJson, read_json
from callwall.relay.dialect import Offered, ToolCall
from callwall.relay.errors import public_reason
from callwall.relay.fields import Json, Uninspectable
from callwall.relay.outlook import outlook_of
from callwall.relay.reservations import is_over_cap

MAX_TOOLS = 20_000
_WRAPPERS = ("parallel", "multi_tool_use.parallel")
_MALFORMED = Floor("deny", "its arguments are not a JSON object, so the rules that read them cannot be applied")
_NOT_OFFERED = Floor("deny", "the policy keeps this tool from the model")
_UNMASKABLE = Floor("deny", "its arguments need masking, but the provider would run them unmasked", if_masked=True)


class Judge:
    """For one request. `caller` has its run, agent and context."""

    def __init__(self, firewall: LocalClient, caller: Call, tools: Sequence[Offered]) -> None:
        if len(tools) > MAX_TOOLS:
            raise Uninspectable(f"it offers more than the limit of {MAX_TOOLS:,} tools")
        self._firewall, self._caller = firewall, caller
        self._outlook = outlook_of(firewall.policy)
        self._schemas: dict[str, Json | None] = {}
        self._offered: list[tuple[Offered, Call]] = []
        self._denied: set[str] = set()
        self.stripped: list[Offered] = []
        for tool in tools:
            _check_name(tool.name, *tool.aliases)
            self._schemas[tool.name] = tool.schema or self._schemas.get(tool.name)
            names = self._outlook.spellings(tool.name, tool.aliases)
            if tool.server is not None:
                names = names + self._outlook.possible_members(tool.server, tool.switched_off)
            for name in names:
                call = Call(name, stage="inbound", schema=tool.schema, provider_run=tool.provider_run)
                self._offered.append((tool, call))

    def as_spender(self) -> Call:
        """The request as one call, which meets the caps that it will."""
        return replace(self._caller, tool=self._outlook.capped_tool(self._schemas))

    async def judge_request(self, fingerprint: bytes, cost: int) -> Offer:
        """Also sets `stripped`: the tools to take out of the request if it goes ahead."""
        request = replace(self._caller, cost=cost)
        calls = [call for _, call in self._offered]
        floor = await self._floor_for_fixed_tools()
        offer = await self._firewall.judge_offer_async(request, calls, fingerprint, floor=floor)
        pairs = zip(self._offered, offer.decisions, strict=True)
        denied = {id(tool): tool for (tool, _), decision in pairs if decision.verdict == "deny"}
        self.stripped = list(denied.values())
        self._denied = {tool.name for tool in self.stripped}
        return offer

    def why_blocked(self, offer: Offer) -> str:
        """The reason, with the tool that it is about, unless it holds for every one."""
        reason = offer.outcome.decision.reason
        pairs = zip(self._offered, offer.decisions, strict=True)
        named = [call.tool for (_, call), decision in pairs if decision.reason == reason]
        return f"it offers `{named[0]}`: {reason}" if named and not 1 < len(named) == len(self._offered) else reason

    async def recall_request(self) -> None:
        """For a held reply, whose request has been judged: finds the tools that it could not offer today."""
        for (tool, _), decision in zip(self._offered, await self._dry_run(self._offered), strict=True):
            # The reply is paid for, and may itself have taken the run over its cap.
            if decision.verdict == "deny" and not is_over_cap(decision):
                self._denied.add(tool.name)

    async def _floor_for_fixed_tools(self) -> Floor | None:
        """A denied tool that cannot be stripped stops the request."""
        fixed = [(tool, call) for tool, call in self._offered if tool.home is None]
        if fixed and self._firewall.policy.document.on_inbound_deny == "strip":
            for (_, call), decision in zip(fixed, await self._dry_run(fixed), strict=True):
                if decision.verdict == "deny":
                    return Floor("deny", f"`{call.tool}` cannot be taken out of the request: {decision.reason}")
        return None

    async def _dry_run(self, offered: Sequence[tuple[Offered, Call]]) -> list[Decision]:
        calls = [replace(self._caller, tool=call.tool, provider_run=call.provider_run) for _, call in offered]
        return await self._firewall.plan_async(calls)

    async def judge_calls(self, calls: Sequence[ToolCall]) -> list[Outcome]:
        """Marks each call with its ruling, unless one is held: then the outcomes that wait are returned."""
        wrapped = {call: inner for call in calls if call.name in _WRAPPERS and (inner := _unwrap(call))}
        judged = []
        for call in (*calls, *(inner for inners in wrapped.values() for inner in inners)):
            _check_name(call.name, *call.aliases)
            judged += [(call, name) for name in self._outlook.spellings(call.name, call.aliases)]
        outcomes = await self._firewall.judge_reply_async(
            [self._as_call(call, name) for call, name in judged], [self._floor(call, name) for call, name in judged]
        )
        if held := [outcome for outcome in outcomes if outcome.decision.verdict == "pending_approval"]:
            return held
        for (call, _), outcome in zip(judged, outcomes, strict=True):
            _apply(outcome.decision, call)
        for wrapper, inners in wrapped.items():
            _rewrap(wrapper, inners)
        return []

    def _as_call(self, call: ToolCall, name: str) -> Call:
        schema = self._schemas.get(call.name) or call.schema
        return replace(self._caller, tool=name, arguments=call.arguments, stage="response", schema=schema)

    def _floor(self, call: ToolCall, name: str) -> Floor | None:
        # A model may call a stripped tool all the same, having seen it in the history, and the client would run it.
        if call.name in self._denied:
            return _NOT_OFFERED
        if _as_object(call.arguments) is None:
            seen = self._firewall.caller.admit(Call(name), 0)[0]
            if self._firewall.policy.restricts_by_arguments(name, seen.agent, seen.skill):
                return _MALFORMED
        return None if call.maskable else _UNMASKABLE


def _check_name(*names: str) -> None:
    if max(map(len, names)) > MAX_NAME:
        raise Uninspectable(f"a tool's name is over the limit of {MAX_NAME} characters")


def _as_object(arguments: Any) -> Json | None:
    if type(arguments) is str:
        try:
            arguments = read_json(arguments) if arguments.strip() else {}
        except (MalformedJson, AmbiguousJson):
            return None
    return arguments if type(arguments) is dict else None


def _apply(decision: Decision, call: ToolCall) -> None:
    if not decision.goes_ahead:
        _withhold(call, public_reason(decision))
    elif decision.masked:
        if call.masked not in (None, decision.arguments):
            _withhold(call, "rules for two of its names mask it differently")
        call.masked = decision.arguments


def _withhold(call: ToolCall, reason: str) -> None:
    call.notice = call.notice or f"[callwall] The firewall blocked the call to `{call.name}`: {reason}"


def _unwrap(wrapper: ToolCall) -> list[ToolCall]:
    """OpenAI's models sometimes put several calls inside one, which some clients unpack and run."""
    uses = (_as_object(wrapper.arguments) or {}).get("tool_uses")
    if type(uses) is not list:
        return []
    if len(uses) > 256 or not all(type(use) is dict and type(use.get("recipient_name")) is str for use in uses):
        raise Uninspectable(f"the calls inside `{wrapper.name}` cannot be read")
    return [ToolCall(use["recipient_name"].removeprefix("functions."), use.get("parameters") or {}) for use in uses]


def _rewrap(wrapper: ToolCall, inners: Sequence[ToolCall]) -> None:
    for number, inner in enumerate(inners):
        wrapper.notice = wrapper.notice or inner.notice
        if inner.masked is not None:
            whole = wrapper.masked or _as_object(wrapper.arguments) or {}
            uses = list(whole["tool_uses"])
            uses[number] = {**uses[number], "parameters": inner.masked}
            wrapper.masked = {**whole, "tool_uses": uses}
