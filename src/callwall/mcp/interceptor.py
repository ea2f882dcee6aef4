"""One caller's way to one server: takes each call to enforcement, and each list of tools to review.

Every transport goes through here. Whatever goes wrong, a call is answered and not forwarded.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from msgspec import structs

from callwall.enforcement.client import Client, Outcome, Unavailable
from callwall.enforcement.floors import Floor
from callwall.engine.call import Call
from callwall.mcp.catalog import Ask, Catalog, Review
from callwall.mcp.protocol.filter import (
    CallMessage,
    Definition,
    is_listing,
    named_entries,
    spelling_fault,
    without_tools,
)
from callwall.mcp.protocol.messages import TOOLS_CHANGED, UNAVAILABLE, Message, ProtocolError, failure, object_at

DEFAULT_HOLD_SECONDS = 20.0
ROUND_SECONDS = 600
_PROGRESS_SECONDS = 2.0


class Permit(NamedTuple):
    """Leave for a call to go ahead."""

    masked_arguments: Any | None


class Records(Protocol):
    """What is remembered about a server beyond one message. Every method may raise Unavailable."""

    async def review(self, definitions: list[Definition]) -> Review: ...

    async def never_allows(self, name: str) -> bool:
        """False if that is not known here."""

    async def keep_round(self, digest: str, permit: Permit) -> None: ...

    async def claim_round(self, digest: str) -> Permit | None:
        """Each round that was kept can be claimed once."""


Waiting = Callable[[Message | None], Awaitable[None]]
"""Called while a call is held, with progress for the client if it asked for any, and once more before the call is
released. It may raise to abandon the call."""


class Interceptor:
    """`caller` holds what all calls share; its `skill` is the server's name."""

    def __init__(self, firewall: Client, caller: Call, records: Records, catalog: Catalog, hold_seconds: float) -> None:
        self._firewall = firewall
        self._caller = caller
        self.records = records
        self.catalog = catalog
        self.hold_seconds = hold_seconds

    async def schema_of(self, call: CallMessage, ask: Ask) -> dict[str, Any]:
        """Call before `admit`. Lists the server's tools if need be. Raises ProtocolError or Unavailable."""
        # Such a call needs no schema, and is denied and logged even if the server is down or does not answer.
        if call.fault is None and call.name not in self.catalog.tools and await self.records.never_allows(call.name):
            call.fault = "the policy never allows this tool"
        if call.fault is None:
            await self.catalog.look_up(call.name, ask, self.records.review)
        return object_at(self.catalog.tools.get(call.name, {}), "inputSchema")

    async def admit(self, call: CallMessage, schema: dict[str, Any], waiting: Waiting) -> Permit | Message:
        """Leave to forward the call, or the answer to give in its place. Raises Unavailable."""
        refused = call.fault or self.catalog.withheld.get(call.name) or spelling_fault(call, self.catalog.tools)
        # The rounds of one call count once, and need one approval.
        if call.continues and not refused:
            digest = call.round_digest(call.message.params.get("requestState"))
            if (permit := await self.records.claim_round(digest)) is not None:
                return permit
        outcome = await self._judge(call, schema, floor=Floor("deny", refused, "mcp") if refused else None)
        if outcome.decision.verdict == "pending_approval":
            outcome = await self._wait_for_reviewer(call, schema, outcome, waiting)
        decision = outcome.decision
        if decision.goes_ahead:
            return Permit(decision.arguments if decision.masked else None)
        if decision.verdict == "pending_approval" and outcome.approval_id:
            return call.pending(outcome.approval_id, decision.reason)
        return call.denial(decision.reason)

    def _judge(
        self, call: CallMessage, schema: dict[str, Any], approval_id: str | None = None, floor: Floor | None = None
    ) -> Awaitable[Outcome]:
        tool = f"{self._caller.skill}.{call.name}"
        judged = structs.replace(self._caller, tool=tool, arguments=call.arguments, schema=schema or None)
        return self._firewall.judge_async(judged, approval_id, floor=floor)

    async def _wait_for_reviewer(
        self, call: CallMessage, schema: dict[str, Any], outcome: Outcome, waiting: Waiting
    ) -> Outcome:
        started, step = time.monotonic(), 0
        while outcome.decision.verdict == "pending_approval" and outcome.approval_id:
            left = started + self.hold_seconds - time.monotonic()
            if left <= 0:
                break
            await waiting(call.progress(step, outcome.approval_id))
            step += 1
            state = await self._firewall.wait_async(outcome.approval_id, min(left, _PROGRESS_SECONDS))
            if state != "pending":
                await waiting(None)
                outcome = await self._judge(call, schema, outcome.approval_id)
        return outcome

    async def note_result(self, call: CallMessage, permit: Permit, response: Message) -> None:
        if response.result.get("resultType") == "input_required" and call.message.stateless:
            with suppress(Unavailable):  # the next round is then judged afresh
                await self.records.keep_round(call.round_digest(response.result.get("requestState")), permit)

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
