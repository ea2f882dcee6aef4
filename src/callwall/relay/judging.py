"""Puts a request's tools and a reply's calls to enforcement, and marks them with what it decided."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from callwall.enforcement.client import Outcome
from callwall.enforcement.client.keys import KeyClient, ModelRequest, Recalled, Reservation
from callwall.engine.call import MAX_NAME, Call
from callwall.engine.decision import Decision
from callwall.guards.finding import fault
from callwall.relay.dialect import Offered, ToolCall
from callwall.relay.fields import Json, Uninspectable, as_object
from callwall.relay.spend.ceiling import Quote

MAX_TOOLS = 20_000
_WRAPPERS = ("parallel", "multi_tool_use.parallel")
_NOT_OFFERED = (fault("the policy keeps this tool from the model", cause="earlier_denial"),)


class Judge:
    """For one request. `caller` has its run, agent and context."""

    def __init__(self, firewall: KeyClient, caller: Call, tools: Sequence[Offered]) -> None:
        if len(tools) > MAX_TOOLS:
            raise Uninspectable(f"it offers more than the limit of {MAX_TOOLS:,} tools")
        self._firewall, self._caller, self.offered = firewall, caller, tools
        self._schemas: dict[str, Json | None] = {}
        self._tools: list[Call] = []
        self._denied: set[str] = set()
        self.stripped: list[Offered] = []
        self.remarks = True  # whether the reply may gain a text on each masked call
        for tool in tools:
            _check_names(tool)
            self._schemas[tool.name] = tool.schema or self._schemas.get(tool.name)
            call = Call(tool.name, None, "inbound", None, tool.aliases, schema=tool.schema)
            call.provider_run, call.can_rewrite = tool.provider_run, tool.home is not None
            if tool.server is not None:
                call.aliases += firewall.policy.restricted_tools(tool.server, tool.switched_off)
            self._tools.append(call)

    async def reserve(self, body: bytes, quote: Quote, recalled: Recalled | None) -> Reservation:
        """Also sets `stripped`: the tools to take out of the request if it goes ahead."""
        call = replace(self._caller, cost=quote.least)
        request = ModelRequest(call, self._tools, body, quote.most, quote.enough, quote.if_lost, quote.loose)
        reservation = await self._firewall.reserve(request, recalled)
        self._note_denials(reservation.decisions)
        return reservation

    def recall_request(self) -> None:
        """For a held reply, whose request has been judged: finds the tools that it could not offer today."""
        self._note_denials(self._firewall.foresee_offers(ModelRequest(self._caller, self._tools, b"")))

    def _note_denials(self, decisions: Sequence[Decision]) -> None:
        pairs = zip(self.offered, decisions, strict=True)
        self.stripped = [tool for tool, decision in pairs if decision.verdict == "deny"]
        self._denied = {tool.name for tool in self.stripped}

    async def judge_calls(self, calls: Sequence[ToolCall]) -> list[Outcome]:
        """Marks each call with its decision, unless one is held: then the outcomes that wait are returned."""
        groups = [[call, *(_unwrap(call) if call.name in _WRAPPERS else ())] for call in calls]
        outcomes = await self._firewall.decide_many([list(map(self._as_call, group)) for group in groups])
        if held := [outcome for outcome in outcomes if outcome.decision.held]:
            return held
        decided = iter(outcomes)
        for group in groups:
            for call in group:
                _apply(next(decided).decision, call)
            _rewrap(group[0], group[1:])
            group[0].remark = "\n\n".join(call.remark for call in group if call.remark and self.remarks)
        return []

    async def mask_past(self, calls: Sequence[ToolCall]) -> bool:
        """Whether any is masked. They will not run, so nothing is logged, held or counted."""
        decisions = await asyncio.to_thread(self._firewall.plan, list(map(self._as_call, calls)), False)
        for call, decision in zip(calls, decisions, strict=True):
            call.masked = decision.arguments if decision.masked else None
        return any(decision.masked for decision in decisions)

    def _as_call(self, call: ToolCall) -> Call:
        _check_names(call)
        return replace(
            self._caller,
            tool=call.name,
            aliases=call.aliases,
            arguments=call.arguments,
            stage="response",
            schema=self._schemas.get(call.name) or call.schema,
            call_id=str(call.id or "")[:MAX_NAME] or None,
            can_rewrite=call.maskable,
            # A model may call a stripped tool all the same, having seen it in the history, and the client would run it.
            findings=_NOT_OFFERED if call.name in self._denied else (),
        )


def why_blocked(reservation: Reservation) -> str:
    """The reason, with the tool that it is about, unless it holds for every one."""
    reason, decisions = reservation.decision.reason, reservation.decisions
    for_all = len(decisions) > 1 and all(decision.verdict == "deny" for decision in decisions)
    return f"it offers `{reservation.tool}`: {reason}" if reservation.tool and not for_all else reason


def _check_names(tool: Offered | ToolCall) -> None:
    if len(tool.name) > MAX_NAME or (tool.aliases and max(map(len, tool.aliases)) > MAX_NAME):
        raise Uninspectable(f"a tool's name is over the limit of {MAX_NAME} characters")


def _apply(decision: Decision, call: ToolCall) -> None:
    if not decision.goes_ahead:
        call.notice = (
            f"[callwall] The firewall blocked the call to `{call.name}`: {decision.public_reason or decision.reason}"
        )
    elif decision.masked:
        call.masked = decision.arguments
        why = decision.public_reason or decision.reason
        call.remark = f"[callwall] The firewall let the call to `{call.name}` go on with a value masked: {why}"


def _unwrap(wrapper: ToolCall) -> list[ToolCall]:
    """OpenAI's models sometimes put several calls inside one, which some clients unpack and run."""
    uses = (as_object(wrapper.arguments) or {}).get("tool_uses")
    if type(uses) is not list:
        return []
    if len(uses) > 256 or not all(type(use) is dict and type(use.get("recipient_name")) is str for use in uses):
        raise Uninspectable(f"the calls inside `{wrapper.name}` cannot be read")
    return [ToolCall(use["recipient_name"].removeprefix("functions."), use.get("parameters") or {}) for use in uses]


def _rewrap(wrapper: ToolCall, inners: Sequence[ToolCall]) -> None:
    for number, inner in enumerate(inners):
        wrapper.notice = wrapper.notice or inner.notice
        if inner.masked is not None:
            whole = wrapper.masked or as_object(wrapper.arguments) or {}
            uses = list(whole["tool_uses"])
            uses[number] = {**uses[number], "parameters": inner.masked}
            wrapper.masked = {**whole, "tool_uses": uses}
