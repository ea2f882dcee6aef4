"""All that an entry point sees of enforcement. The embedded store and a remote server both answer to `Client`."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from callwall.enforcement.outcome import (
    HoldState,
    KeyRevoked,
    LinksNeeded,
    Outcome,
    Overloaded,
    RequestRule,
    Unavailable,
    UnknownHold,
)
from callwall.engine.call import Call

__all__ = [
    "Client", "HoldState", "KeyRevoked", "LinksNeeded", "Outcome", "Overloaded", "RequestRule", "Unavailable",
    "UnknownHold", "Wait",
]  # fmt: skip

_TICK_SECONDS = 1.0
_Outcome = TypeVar("_Outcome", bound=Outcome)
_Result = TypeVar("_Result")
_Pause = Callable[[str, float], Awaitable[HoldState]]


class Wait(NamedTuple):
    """How long a held call waits for its reviewer: `seconds`, else the policy's `hold_wait_seconds`, else `default`."""

    seconds: float | None = None
    default: float = 0
    # Called each second of the wait, and with None before the call is judged again. False gives up.
    tick: Callable[[Outcome | None], Awaitable[bool]] | None = None


class Client(ABC):
    """One caller's way to enforcement. Every method may raise Unavailable."""

    @abstractmethod
    def decide(self, call: Call) -> Outcome:
        """Decides, holds or releases, and logs. At stage `egress` it also resolves the destination."""

    @abstractmethod
    async def decide_async(self, call: Call) -> Outcome: ...

    @abstractmethod
    def wait(self, approval_id: str, seconds: float) -> HoldState:
        """Returns as soon as the hold is no longer pending, or when the time is up."""

    @abstractmethod
    async def _state_async(self, approval_id: str) -> HoldState: ...

    async def wait_async(self, approval_id: str, seconds: float) -> HoldState:
        """Short polls, since a long one would keep a thread from the calls that are not held."""
        import asyncio

        for pause in pauses(seconds):
            if (state := await self._state_async(approval_id)) != "pending":
                break
            await asyncio.sleep(pause)
        return state

    @abstractmethod
    async def current_epoch(self) -> int:
        """A number that rises with each change of the workspace's configuration."""

    @abstractmethod
    async def request_rules(self) -> tuple[RequestRule, ...]:
        """They may be a moment old. A connection that is wrongly left unopened is then in doubt."""

    @abstractmethod
    def close(self) -> None:
        """For a process that is about to end."""

    def decide_and_wait(self, read_call: Callable[[], Call], seconds: float) -> Outcome:
        """The call is read anew after a wait: an approval covers what the reviewer saw, not what objects became."""

        async def attempt() -> list[Outcome]:
            return [self.decide(read_call())]

        async def pause(approval_id: str, left: float) -> HoldState:
            return self.wait(approval_id, left)

        try:
            self.until_reviewed(attempt, Wait(seconds), pause).send(None)  # nothing in it suspends
        except StopIteration as finished:
            outcome: Outcome = finished.value[0]
        return outcome

    async def decide_and_wait_async(self, read_call: Callable[[], Call], wait: Wait) -> Outcome:
        async def attempt() -> list[Outcome]:
            return [await self.decide_async(read_call())]

        return (await self.until_reviewed(attempt, wait))[0]

    async def until_reviewed(
        self, attempt: Callable[[], Awaitable[Sequence[_Outcome]]], wait: Wait, pause: _Pause | None = None
    ) -> Sequence[_Outcome]:
        """Makes the attempt again each time that all its holds are decided. Gives the last outcomes, held or not."""
        started, pause = time.monotonic(), pause or self.wait_async
        while True:
            outcomes = await attempt()
            holds = {each.approval_id: each for each in outcomes if each.approval_id and each.decision.held}
            for approval_id, outcome in holds.items():
                seconds = next(each for each in (wait.seconds, outcome.wait_seconds, wait.default) if each is not None)
                state: HoldState = "pending"
                while state == "pending":
                    left = started + seconds - time.monotonic()
                    if left <= 0 or (wait.tick and not await wait.tick(outcome)):
                        return outcomes
                    state = await pause(approval_id, min(left, _TICK_SECONDS) if wait.tick else left)
                if state == "expired":
                    return outcomes
            if not holds or (wait.tick and not await wait.tick(None)):
                return outcomes


async def in_thread(function: Callable[..., _Result], *arguments: Any) -> _Result:
    import asyncio

    return await asyncio.to_thread(function, *arguments)


def pauses(seconds: float) -> Iterator[float]:
    """A reviewer may decide in any process on any node, so waiting is polling. The last pause is 0."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.3, 0.25)
    yield 0
