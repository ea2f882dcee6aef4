"""One caller's gate: an agent key's on a server, or this process's own on the embedded store."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client import HoldState, Outcome, Unavailable
from callwall.enforcement.commit.batch import Job, Stale
from callwall.enforcement.commit.threads import refusal_for
from callwall.enforcement.floors import Floor
from callwall.enforcement.jobs import Case
from callwall.enforcement.refusals import UnknownHold
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.notifications.outbox import Notification, queue_notification
from callwall.store import Store
from callwall.store.db.database import StoreError
from callwall.store.history import StoredHistory

if TYPE_CHECKING:
    from asyncio import Future

    from callwall.enforcement.model_requests import Offer
    from callwall.enforcement.service import DecisionService

# Arguments past about this many characters are read in a thread: a parser could keep the event loop too long.
LARGE = 4096
_MANY_TOOLS = 512
_MAX_ATTEMPTS = 50
_RESTLESS = "the configuration keeps changing; try again shortly"
_Result = TypeVar("_Result")
_Job = TypeVar("_Job", bound=Job)


class LocalClient:
    def __init__(
        self, service: "Callable[[], DecisionService]", read_standing: "Callable[[DecisionService], CallerContext]"
    ) -> None:
        """Neither function is called before the gate is first used."""
        self._service = service
        self._read_standing = read_standing
        self._caller: CallerContext | None = None

    @property
    def caller(self) -> CallerContext:
        """As last seen. Judging always checks that it is still current."""
        return self._caller or self.refresh()

    @property
    def store(self) -> Store:
        return self._service().store

    @property
    def policy(self) -> Policy:
        return self.caller.live.policy

    @property
    def workspace(self) -> str:
        return self.caller.configuration.workspace

    @property
    def epoch(self) -> int:
        return self.caller.configuration.epoch

    @property
    def hold_seconds(self) -> int:
        return self.caller.configuration.settings.hold_seconds

    @property
    def key_id(self) -> str:
        return self.caller.key_id

    @property
    def key_name(self) -> str:
        return self.caller.key_name

    @property
    def agent(self) -> str | None:
        return self.caller.agent

    def refresh(self, stale: CallerContext | None = None) -> CallerContext:
        """Reads the caller's standing again, unless another thread has already replaced the stale one."""
        service = self._service()
        with service.process.loading:
            if self._caller is None or self._caller is stale:
                self._caller = _reaching(self._read_standing, service)
            return self._caller

    async def current_policy(self) -> Policy:
        """Brings the gate up to date without judging anything."""
        caller = self._caller or await _in_thread(self.refresh)
        if await self.read_async(self.store.epoch, caller.configuration.workspace) != caller.configuration.epoch:
            caller = await _in_thread(self.refresh, caller)
        return caller.live.policy

    def never_allows(self, tool: str, skill: str | None = None) -> bool:
        call, _, floors = self.caller.admit(Call(tool, skill=skill), 0)
        denied = any(floor.verdict == "deny" for floor in floors)
        return denied or self.policy.never_allows(tool, call.agent, call.skill)

    def judge(
        self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None, ask: bool = False
    ) -> Outcome:
        """`approval_id` changes nothing: a hold is found by the call that it is bound to."""
        service, caller = self._service(), self.caller
        for _ in range(_MAX_ATTEMPTS):
            case = Case(service.store, caller, call, service.clock(), floor)
            case.ask = ask
            result: Outcome | Exception = service.process.committer.submit(case)
            if isinstance(result, Outcome):
                return result
            if not isinstance(result, Stale):
                raise refusal_for(result)
            caller = self.refresh(caller)
        raise Unavailable(_RESTLESS)

    async def judge_async(self, call: Call, approval_id: str | None = None, *, floor: Floor | None = None) -> Outcome:
        def prepare(store: Store, caller: CallerContext, at: int) -> Case:
            return Case(store, caller, call, at, floor)

        outcome: Outcome = (await self._commit(prepare, _is_large(call)))[1]
        return outcome

    async def judge_offer_async(
        self, request: Call, tools: Sequence[Call], fingerprint: bytes, *, floor: Floor | None = None
    ) -> "Offer":
        """A model request, as one event. If it goes ahead, its cost is reserved until `settle`."""
        from callwall.enforcement.model_requests import Offer, OfferCase

        def prepare(store: Store, caller: CallerContext, at: int) -> OfferCase:
            return OfferCase(store, caller, request, tools, fingerprint, at, floor)

        case, outcome = await self._commit(prepare, len(tools) > _MANY_TOOLS or _is_large(request))
        return Offer(outcome, case.decisions, case)

    def settle(self, offer: "Offer", cost: int, details: dict[str, Any] | None = None) -> "Future[Any]":
        """Queues the request's real cost, once. If the store is down, the reservation stands."""
        from callwall.enforcement.model_requests import Settlement

        service = self._service()
        return service.loop_commits().submit(Settlement(offer, cost, details, service.clock()), bounded=False)

    async def judge_reply_async(self, calls: Sequence[Call], floors: Sequence[Floor | None] = ()) -> list[Outcome]:
        """While any of the calls is held, none goes ahead and no approval is used."""
        from callwall.enforcement.model_requests import Reply

        def prepare(store: Store, caller: CallerContext, at: int) -> Reply:
            floored = zip(calls, floors or [None] * len(calls), strict=True)
            return Reply(caller, [Case(store, caller, call, at, floor) for call, floor in floored])

        outcomes: list[Outcome] = (await self._commit(prepare, len(calls) > 32 or any(map(_is_large, calls))))[1]
        return outcomes

    async def _commit(self, prepare: Callable[[Store, CallerContext, int], _Job], large: bool) -> tuple[_Job, Any]:
        caller = self._caller or await _in_thread(self.refresh)
        service = self._service()
        for _ in range(_MAX_ATTEMPTS):
            if large:
                job = await service.loop_commits().prepare(prepare, service.store, caller, service.clock())
            else:
                job = prepare(service.store, caller, service.clock())
            result = await service.loop_commits().submit(job)
            if not isinstance(result, Exception):
                return job, result
            if not isinstance(result, Stale):
                raise refusal_for(result)
            caller = await _in_thread(self.refresh, caller)
        raise Unavailable(_RESTLESS)

    def plan(self, calls: Sequence[Call], trace: bool = True) -> list[Decision]:
        """What the calls would get, in order, after what has really happened so far."""
        from callwall.enforcement.dry_run import DryRun

        caller, at = self.caller, self._service().clock()
        with self.store.read() as tx:
            earlier = StoredHistory(self.store, tx, self.workspace, caller.configuration.settings.history_days)
            dry_run = DryRun(caller.live.policy, trace=trace, earlier=earlier)
            admitted = (caller.admit(call, at) for call in calls)
            return [dry_run.judge(call, floors=floors) for call, _, floors in admitted]

    async def plan_async(self, calls: Sequence[Call]) -> list[Decision]:
        await self.current_policy()
        return await _in_thread(_reaching, self.plan, calls)

    def hold(self, approval_id: str) -> Hold:
        """One of this caller's own holds, without its arguments."""
        from callwall.enforcement.approvals.review import read_hold

        hold = _reaching(lambda: read_hold(self.store, self.workspace, approval_id, with_call=False))
        if hold.key_id != self.key_id:
            raise UnknownHold(approval_id)
        return hold

    async def hold_async(self, approval_id: str) -> Hold:
        await self.current_policy()
        return await self.read_async(self.hold, approval_id)

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        pauses = _pauses(seconds)
        while (state := self.hold(approval_id).state) == "pending" and (pause := next(pauses, 0)):
            time.sleep(pause)
        return state

    async def wait_async(self, approval_id: str, seconds: float) -> HoldState:
        import asyncio

        pauses = _pauses(seconds)
        while (state := (await self.hold_async(approval_id)).state) == "pending" and (pause := next(pauses, 0)):
            await asyncio.sleep(pause)
        return state

    def notify(self, notification: Notification) -> None:
        def queue() -> bool:
            with self.store.write() as tx:
                return queue_notification(tx, workspace, notification)

        workspace = self.workspace
        if _reaching(queue):
            self._service().send_notifications()

    def close(self) -> None:
        """For a process that is about to end."""
        if self._caller:
            self._service().close()

    async def read_async(self, read: Callable[..., _Result], *arguments: Any) -> _Result:
        """Runs a short read of the store: on the event loop where it cannot wait, else in a thread."""
        if self.store.database.embedded:
            return _reaching(read, *arguments)
        return await _in_thread(_reaching, read, *arguments)


def _reaching(use_store: Callable[..., _Result], *arguments: Any) -> _Result:
    try:
        return use_store(*arguments)
    except StoreError as error:
        raise Unavailable(str(error)) from error


async def _in_thread(function: Callable[..., _Result], *arguments: Any) -> _Result:
    import asyncio

    return await asyncio.to_thread(function, *arguments)


def _pauses(seconds: float) -> Iterator[float]:
    """A reviewer may decide in any process on any node, so waiting is polling."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.3, 0.25)


def _is_large(call: Call) -> bool:
    """Stops as soon as it knows, so that it is quick whatever the size."""
    pending: list[Any] = [call.arguments, call.context]
    room = LARGE
    for value in pending:
        kind = type(value)
        if kind is str:
            room -= len(value)
        elif kind is dict or kind is list or kind is tuple:
            room -= 8 * len(value)
            if room < 0:
                return True
            pending += value.values() if kind is dict else value
    return room < 0
