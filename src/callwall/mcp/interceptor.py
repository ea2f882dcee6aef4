"""One caller's way to one server: takes each call to enforcement, and each list of tools to review.

Every transport goes through here. Whatever goes wrong, a call is answered and not forwarded.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, Protocol

from msgspec import structs

from callwall.enforcement.client import Client, Outcome, Unavailable, Wait
from callwall.engine.call import Call
from callwall.guards.finding import fault
from callwall.mcp.catalog import Ask, Catalog, Review
from callwall.mcp.protocol.filter import (
    CallMessage,
    Definition,
    is_listing,
    look_alike_fault,
    named_entries,
    without_tools,
)
from callwall.mcp.protocol.messages import TOOLS_CHANGED, UNAVAILABLE, Message, ProtocolError, failure, object_at

DEFAULT_HOLD_SECONDS = 20.0
ROUND_SECONDS = 600
_NEVER_ALLOWED = "the policy never allows this tool"


class Permit(NamedTuple):
    """Permission for a call to go ahead."""

    masked_arguments: Any | None


class Records(Protocol):
    """What is remembered about a server beyond one message. Every method may raise Unavailable."""

    async def review(self, definitions: list[Definition]) -> Review: ...

    async def never_allows(self, name: str) -> bool:
        """False if that is not known here."""

    async def keep_round(self, address: str, permit: Permit) -> None: ...

    async def claim_round(self, address: str) -> Permit | None:
        """Each round that was kept can be claimed once."""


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

    async def schema_of(self, call: CallMessage, ask: Ask) -> dict[str, Any]:
        """Call before `admit`. Lists the server's tools if need be. Raises ProtocolError or Unavailable."""
        # Such a call needs no schema, and is denied and logged even if the server is down or does not answer.
        if call.fault is None and call.name not in self.catalog.tools and await self.records.never_allows(call.name):
            call.fault = _NEVER_ALLOWED
        if call.fault is None:
            await self.catalog.look_up(call.name, ask, self.records.review)
        return object_at(self.catalog.tools.get(call.name, {}), "inputSchema")

    async def admit(self, call: CallMessage, schema: dict[str, Any], waiting: Waiting) -> Permit | Message:
        """Permission to forward the call, or the answer to give in its place. Raises Unavailable."""
        tools = self.catalog.tools
        refused = call.fault or self.catalog.withheld.get(call.name) or look_alike_fault([call.name], tools)
        # The rounds of one call count once, and need one approval.
        if call.continues and not refused:
            address = await self._round_address(call, call.message.params.get("requestState"))
            if (permit := await self.records.claim_round(address)) is not None:
                return permit
        tool = f"{self._caller.server}.{call.name}"
        judged = structs.replace(self._caller, tool=tool, arguments=call.arguments, schema=schema or None)
        if refused:
            judged.findings = (fault(refused, "mcp", "configuration" if refused is _NEVER_ALLOWED else "protocol"),)
        steps = count()

        async def tick(held: Outcome | None) -> bool:
            await waiting(call.progress(next(steps), held.approval_id or "") if held else None)
            return held is None or not self.stopping

        outcome = await self._firewall.decide_and_wait_async(
            lambda: judged, Wait(self._wait, DEFAULT_HOLD_SECONDS, tick)
        )
        decision = outcome.decision
        if decision.goes_ahead:
            return Permit(decision.arguments if decision.masked else None)
        if decision.held and outcome.approval_id:
            return call.pending(outcome.approval_id, decision.reason)
        return call.denial(decision.reason)

    async def note_result(self, call: CallMessage, permit: Permit, response: Message) -> None:
        if response.result.get("resultType") == "input_required" and call.message.stateless:
            with suppress(Unavailable):  # the next round is then judged afresh
                await self.records.keep_round(
                    await self._round_address(call, response.result.get("requestState")), permit
                )

    async def _round_address(self, call: CallMessage, state: Any) -> str:
        """It holds the epoch, so after any change of configuration the next round is judged afresh."""
        caller = self._caller
        return ascii([await self._firewall.current_epoch(), caller.run_id, caller.server, call.round_digest(state)])

    async def to_client(self, message: Message) -> Message:
        """A server's message as the client may see it."""
        if message.method == TOOLS_CHANGED:
            self.catalog.mark_changed()
        if not is_listing(message):
            return message
        try:
            review = await self.catalog.learn(named_entries(message.result["tools"]), self.records.review)
        except Unavailable as error:
            return failure(message.id, ProtocolError(UNAVAILABLE, f"callwall cannot review the tools: {error}"))
        return without_tools(message, review.hidden)


def answer_to_failure(message: Message, call: CallMessage | None, error: ProtocolError | Unavailable) -> Message:
    if isinstance(error, ProtocolError):
        return failure(message.id, error)
    if call is not None:
        return call.denial(f"no decision could be made: {error}")
    return failure(message.id, ProtocolError(UNAVAILABLE, f"callwall is unavailable: {error}"))
