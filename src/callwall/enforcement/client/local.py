"""The client of a caller whose calls are judged in this process, against the store itself."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from callwall.enforcement.approvals.holds import Hold
from callwall.enforcement.caller import CallerContext
from callwall.enforcement.client import Client, in_thread, pauses
from callwall.enforcement.commit.batch import Job, Stale, Unprepared
from callwall.enforcement.commit.threads import refusal_for
from callwall.enforcement.dry_run import DryRun
from callwall.enforcement.operations import AddressesNeeded, DecideCall
from callwall.enforcement.outcome import HoldState, Outcome, RequestRule, Unavailable, UnknownHold
from callwall.enforcement.service import DecisionService
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.store import Store
from callwall.store.db.database import StoreError
from callwall.store.history import StoredHistory

# Arguments past about this many characters are read in a thread: a parser could keep the event loop too long.
LARGE = 4096
_MAX_ATTEMPTS = 50
_CONFIG_CHURN = "the configuration keeps changing; try again shortly"
_Result = TypeVar("_Result")


class LocalClient(Client):
    service: DecisionService
    _caller: CallerContext | None = None

    @abstractmethod
    def _read_caller(self) -> CallerContext: ...

    @property
    def caller(self) -> CallerContext:
        """As last seen. Deciding always checks that it is still current."""
        return self._caller or self.refresh()

    @property
    def store(self) -> Store:
        return self.service.store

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
    def key_id(self) -> str:
        return self.caller.key_id

    def refresh(self, stale: CallerContext | None = None) -> CallerContext:
        """Reads the caller's context again, unless another thread has already replaced the stale one."""
        with self.service.loading:
            if self._caller is None or self._caller is stale:
                self._caller = _reaching(self._read_caller)
            return self._caller

    async def current_epoch(self) -> int:
        """Also brings `policy` and the rest up to date."""
        caller = self._caller or await in_thread(self.refresh)
        if await self.read_async(self.store.epoch, caller.configuration.workspace) != caller.configuration.epoch:
            caller = await in_thread(self.refresh, caller)
        return caller.configuration.epoch

    async def request_rules(self) -> tuple[RequestRule, ...]:
        if not self._caller:
            await self.current_epoch()
        return RequestRule.all_of(self.policy.request_rules)

    def denies_all(self) -> str | None:
        """Why every call would be denied, whatever the rules say."""
        return self.caller.live.fault

    def never_allows(self, call: Call) -> bool:
        """Whether every call of that tool would be denied, so that it need not be listed."""
        return self.policy.never_allows(self.caller.admit(call, 0))

    def decide(self, call: Call) -> Outcome:
        outcome: Outcome = self._decide(DecideCall, call)
        return outcome

    def _decide(self, prepare: Callable[[Store, CallerContext, Call, int], Job], call: Call) -> Any:
        service, caller = self.service, self.caller
        if call.stage == "egress":
            from callwall.enforcement.destinations import resolved

            call = resolved(call, self._foresee, service.resolve)
        for _ in range(_MAX_ATTEMPTS):
            result = service.committer.submit(prepare(service.store, caller, call, service.clock()))
            if not isinstance(result, Exception):
                return result
            if isinstance(result, AddressesNeeded):
                call = resolved(call, None, service.resolve)
            elif isinstance(result, Stale):
                caller = self.refresh(caller)
            else:
                raise refusal_for(result)
        raise Unavailable(_CONFIG_CHURN)

    async def decide_async(self, call: Call) -> Outcome:
        return await self.decide_sized(call, LARGE)

    async def decide_sized(self, call: Call, size: int) -> Outcome:
        """`size` is that of the JSON that the call came in. A short one need not be measured."""
        if call.stage == "egress":
            from callwall.enforcement.destinations import resolved_async

            call = await resolved_async(call, self._foresee, self.service.resolve)
        outcome: Outcome = await self._commit(DecideCall, call, size >= LARGE and is_large(call))
        return outcome

    async def _commit(self, prepare: Callable[[Store, CallerContext, Any, int], Job], subject: Any, large: bool) -> Any:
        caller = self._caller or await in_thread(self.refresh)
        service = self.service
        for _ in range(_MAX_ATTEMPTS):
            commits, make_job = (
                service.loop_commits(),
                partial(prepare, service.store, caller, subject, service.clock()),
            )
            result = await commits.commit(await commits.prepare(make_job) if large else Unprepared(caller, make_job))
            if not isinstance(result, Exception):
                return result
            if isinstance(result, AddressesNeeded):
                from callwall.enforcement.destinations import resolved_async

                subject = await resolved_async(subject, None, service.resolve)
            elif isinstance(result, Stale):
                caller = await in_thread(self.refresh, caller)
            else:
                raise refusal_for(result)
        raise Unavailable(_CONFIG_CHURN)

    def plan(self, calls: Sequence[Call], trace: bool = True) -> list[Decision]:
        """What the calls would get, in order, after what has really happened so far. Nothing is logged."""
        caller, at = self.caller, self.service.clock()
        if _reaching(self.store.epoch, self.workspace) != caller.configuration.epoch:
            caller = self.refresh(caller)
        with self.store.read() as tx:
            earlier = StoredHistory(self.store, tx, self.workspace, caller.configuration.settings.history_days)
            dry_run = DryRun(caller.live.policy, trace=trace, earlier=earlier)
            return [dry_run.decide(caller.admit(call, at)) for call in calls]

    async def plan_async(self, calls: Sequence[Call]) -> list[Decision]:
        return await in_thread(_reaching, self.plan, calls)

    def _foresee(self, call: Call) -> Decision:
        return _reaching(self.plan, [call], False)[0]

    def hold(self, approval_id: str) -> Hold:
        """One of this caller's own holds, without its arguments."""
        from callwall.enforcement.approvals.review import read_hold

        hold = _reaching(lambda: read_hold(self.store, self.workspace, approval_id, with_call=False))
        if hold.key_id != self.key_id:
            raise UnknownHold(approval_id)
        return hold

    def wait(self, approval_id: str, seconds: float) -> HoldState:
        for pause in pauses(seconds):
            if (state := self.hold(approval_id).state) != "pending":
                break
            time.sleep(pause)
        return state

    async def _state_async(self, approval_id: str) -> HoldState:
        await self.current_epoch()  # a key that is revoked waits no longer
        return (await self.read_async(self.hold, approval_id)).state

    def close(self) -> None:
        if self._caller:
            self.service.close()

    async def read_async(self, read: Callable[..., _Result], *arguments: Any) -> _Result:
        """Runs a short read of the store: on the event loop where it cannot wait, else in a thread."""
        if self.store.database.embedded:
            return _reaching(read, *arguments)
        return await in_thread(_reaching, read, *arguments)


def _reaching(use_store: Callable[..., _Result], *arguments: Any) -> _Result:
    try:
        return use_store(*arguments)
    except StoreError as error:
        raise Unavailable(str(error)) from error


def is_large(call: Call, room: int = LARGE) -> bool:
    """Stops as soon as it knows, so that it is quick whatever the size."""
    pending: list[Any] = [call.arguments, call.context, call.text, call.result]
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
