"""One caller's way to one server: takes each call and its result to enforcement, and each list of tools to review.

Every transport goes through here. Whatever goes wrong, a call is answered and not forwarded, and a result is withheld.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count, repeat
from typing import Any

from msgspec import structs

from callwall.enforcement.client import Client, Outcome, Unavailable, Wait
from callwall.engine.call import Call
from callwall.engine.decision import MASKED_NOTICE
from callwall.guards.finding import fault
from callwall.mcp.catalog import Ask, Catalog
from callwall.mcp.protocol.filter import (
    CallMessage,
    Permit,
    is_listing,
    look_alike_fault,
    named_entries,
    without_tools,
)
from callwall.mcp.protocol.messages import (
    TOOLS_CHANGED,
    UNAVAILABLE,
    Message,
    ProtocolError,
    failure,
    notification,
    object_at,
)
from callwall.mcp.protocol.results import UNKNOWN_TOOL, carries_result, swap_binaries, unambiguous, withheld
from callwall.mcp.protocol.tasks import TASK_NEWS, Origin, begun_task, task_of
from callwall.mcp.records import Records

DEFAULT_HOLD_SECONDS = 20.0
_COMPLETE = "completion/complete"  # its answers are for the user, at each key that they press
_TASK_STATE = ("taskId", "createdAt", "lastUpdatedAt", "ttl", "ttlMs", "_meta")
_NEVER_ALLOWED = "the policy never allows this tool"


Waiting = Callable[[Message | None], Awaitable[None]]
"""Called while a call is held, with progress for the client if it asked for any, and once more before the call is
released. It may raise to abandon the call."""


class Interceptor:
    """`caller` holds what all calls share; its `server` is the server's name. `wait` replaces the policy's own."""

    def __init__(
        self, firewall: Client, caller: Call, records: Records, catalog: Catalog, wait: float | None = None
    ) -> None:
        self._firewall = firewall
        self._caller = caller
        self.records = records
        self.catalog = catalog
        self._wait = wait
        self.stopping = False  # held calls wait no longer

    async def find_schema(self, call: CallMessage, ask: Ask) -> None:
        """Call before `admit`. Lists the server's tools if need be. Raises ProtocolError or Unavailable."""
        if not call.is_tool:
            return
        # Such a call needs no schema, and is denied and logged even if the server is down or does not answer.
        if call.fault is None and call.name not in self.catalog.tools and await self.records.never_allowed([call.name]):
            call.fault = _NEVER_ALLOWED
        if call.fault is None:
            await self.catalog.look_up(call.name, ask, self.records.review)
        call.schema = object_at(self.catalog.tools.get(call.name, {}), "inputSchema")

    async def admit(self, call: CallMessage, waiting: Waiting) -> Message | None:
        """The answer to give in the call's place, or None if it may be forwarded. Raises Unavailable."""
        refused = call.fault
        if call.is_tool and not refused:
            refused = self.catalog.withheld.get(call.name) or look_alike_fault([call.name], self.catalog.tools)
        # The rounds of one call count once, and need one approval.
        if call.continues and not refused:
            address = await self._round_address(call, call.message.params.get("requestState"))
            if (permit := await self.records.claim_round(address)) is not None:
                call.permit = permit
                return None
        tool = f"{self._caller.server}.{call.name}"
        judged = structs.replace(self._caller, tool=tool, arguments=call.arguments, schema=call.schema or None)
        judged.can_rewrite = call.can_be_masked
        if refused:
            judged.findings = (fault(refused, "mcp", "earlier_denial" if refused is _NEVER_ALLOWED else "protocol"),)
        steps = count()

        async def tick(held: Outcome | None) -> bool:
            await waiting(call.progress(next(steps), held.approval_id or "") if held else None)
            return held is None or not self.stopping

        outcome = await self._firewall.decide_and_wait_async(
            lambda: judged, Wait(self._wait, DEFAULT_HOLD_SECONDS, tick)
        )
        decision = outcome.decision
        if decision.goes_ahead:
            call.permit = Permit(decision.arguments if decision.masked else None, outcome.event_id)
            return None
        if decision.held and outcome.approval_id:
            return call.pending(outcome.approval_id, decision.reason)
        return call.denial(decision.reason)

    async def _round_address(self, call: CallMessage, state: Any) -> str:
        """It holds the epoch, so after any change of configuration the next round is judged afresh."""
        caller = self._caller
        return ascii([await self._firewall.current_epoch(), caller.run_id, caller.server, call.round_digest(state)])

    async def to_client(self, message: Message, call: CallMessage | None = None) -> Message:
        """A server's message as the client may see it. `call` is the one that it came in reply to."""
        if call and call.message.stateless and message.result.get("resultType") == "input_required":
            with suppress(Unavailable):  # the next round is then judged afresh
                address = await self._round_address(call, message.result.get("requestState"))
                await self.records.keep_round(address, call.permit)
        if message.is_response:
            message = await self._judged(message, call)
        elif message.method in TASK_NEWS:
            return await self._judged_news(message)
        if call and call.permit.masked_arguments is not None and _is_final_result(message):
            message = call.with_notice(message, MASKED_NOTICE)
        if message.method == TOOLS_CHANGED:
            self.catalog.mark_changed()
        if not is_listing(message):
            return message
        try:
            review = await self.catalog.learn(named_entries(message.result["tools"]), self.records.review)
        except Unavailable as error:
            return failure(message.id, ProtocolError(UNAVAILABLE, f"callwall cannot review the tools: {error}"))
        return without_tools(message, review.hidden)

    async def _judged(self, response: Message, call: CallMessage | None) -> Message:
        """The very same message, unless its result is masked or withheld."""
        asks_more = response.result.get("resultType") == "input_required"
        carries = (call and not asks_more) or carries_result(response) or begun_task(response) is not None
        if not carries or (call and call.name == _COMPLETE):
            return response
        try:
            response, key = unambiguous(response)
            answer = response.fields.get(key)
            name, arguments = await self._origin(response, call)
            tool = f"{self._caller.server}.{name}"
            judged = structs.replace(self._caller, tool=tool, arguments=arguments, stage="result", result=answer)
            # A mask would corrupt base64, and a large image is not to count toward the limit on text.
            binaries = swap_binaries(answer, repeat(""))
            decision = (await self._firewall.decide_async(judged)).decision
        except (Unavailable, ProtocolError, ValueError) as error:
            return withheld(response, f"[callwall withheld this result: the call has run, but {error}]", call)
        if not decision.goes_ahead:
            return withheld(response, str(decision.result), call)
        swap_binaries(decision.result if decision.masked else answer, iter(binaries))
        return response.changed(**{key: decision.result}) if decision.masked else response

    async def _judged_news(self, news: Message) -> Message:
        """News of a finished task holds its result."""
        report = Message({"jsonrpc": "2.0", "result": news.params}, None, news.doubt)
        judged = await self._judged(report, None)
        if "error" in judged.fields:
            state = {key: value for key, value in news.params.items() if key in _TASK_STATE}
            return notification(news.method or "", **state, status="failed", error=judged.error)
        return news if judged is report and not news.doubt else news.changed(params=judged.result)

    async def find_task(self, task: Any) -> Origin | None:
        """None unless this caller began it. Raises Unavailable."""
        return await self.records.find_task(task, self._caller.run_id) if isinstance(task, str) else None

    async def _origin(self, response: Message, call: CallMessage | None) -> tuple[str, dict[str, Any]]:
        if call:
            origin = call.name, call.permit.masked_arguments or call.arguments
        else:
            origin = await self.find_task(task_of(response)) or (UNKNOWN_TOOL, {})
        if (task := begun_task(response)) is not None and (call or not await self.find_task(task)):
            event_id = call.permit.event_id if call else None
            await self.records.keep_task(task, self._caller.run_id, Origin(*origin), event_id)
        return origin


def _is_final_result(message: Message) -> bool:
    return "result" in message.fields and message.result.get("resultType", "complete") == "complete"


def answer_to_failure(message: Message, call: CallMessage | None, error: ProtocolError | Unavailable) -> Message:
    if isinstance(error, ProtocolError):
        return failure(message.id, error)
    if call is not None:
        return call.denial(f"no decision could be made: {error}")
    return failure(message.id, ProtocolError(UNAVAILABLE, f"callwall is unavailable: {error}"))
