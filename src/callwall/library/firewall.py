"""Enforcement inside a Python program."""

import functools
import inspect
import os
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar, cast, overload

from callwall.enforcement.client import Client, Outcome, Unavailable, Wait
from callwall.engine.call import Call, InvalidCall, read_call, refuse_unknown_fields
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.guards.finding import fault
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.python_values import as_json
from callwall.library.signatures import ToolSignature
from callwall.machine import current_directory, local_place
from callwall.readers.arguments import RefusedArguments

Function = TypeVar("Function", bound=Callable[..., Any])
Cost = float | Callable[..., float] | None


class Firewall:
    """Judges calls by a policy, logs each decision and holds calls for a person. Safe across threads, tasks and fork.

    A held call pauses for `wait` seconds. A relative policy path is read once, here.
    """

    client: Client

    def __init__(self, policy: Policy | str | os.PathLike[str], agent: str | None = None, *, wait: float = 300) -> None:
        from callwall.enforcement.client.embedded import EmbeddedClient

        if not isinstance(policy, Policy):
            policy = Policy.from_dict(policy) if isinstance(policy, dict | list) else Policy.load(policy)
        self._set_up(EmbeddedClient(policy, agent), agent, wait)

    @classmethod
    def remote(cls, url: str, key: str, agent: str | None = None, *, wait: float = 300) -> Self:
        """Judged by a callwall server, under the agent key's policy. An unreachable server blocks."""
        from callwall.enforcement.client.remote import RemoteClient

        firewall = cls.__new__(cls)
        firewall._set_up(RemoteClient(url, key), agent, wait)
        return firewall

    def _set_up(self, client: Client, agent: str | None, wait: float) -> None:
        self.client, self.agent, self.wait = client, agent, wait
        self._run: ContextVar[tuple[str | None, Mapping[str, Any]]] = ContextVar("callwall run", default=(None, {}))

    @contextmanager
    def run(self, run_id: str | None = None, context: Mapping[str, Any] | None = None, **more: Any) -> Iterator[None]:
        """Calls inside the block belong to this run and carry this context, added to that of any outer block."""
        outer_id, outer_context = self._run.get()
        run_id = outer_id if run_id is None else str(run_id)
        token = self._run.set((run_id, as_json({**outer_context, **(context or {}), **more})))
        try:
            yield
        finally:
            self._run.reset(token)

    @overload
    def guard(
        self, function: Function, /, *, name: str | None = ..., skill: str | None = ..., cost_cents: Cost = ...
    ) -> Function: ...
    @overload
    def guard(
        self, /, *, name: str | None = ..., skill: str | None = ..., cost_cents: Cost = ...
    ) -> Callable[[Function], Function]: ...

    def guard(
        self, function: Any = None, /, *, name: str | None = None, skill: str | None = None, cost_cents: Cost = None
    ) -> Any:
        """Judges each call of the function before it runs. `cost_cents` may be a function of the same arguments."""
        if function is None:
            return functools.partial(self.guard, name=name, skill=skill, cost_cents=cost_cents)
        if isinstance(function, staticmethod | classmethod):
            return type(function)(self.guard(function.__func__, name=name, skill=skill, cost_cents=cost_cents))
        if not callable(function):
            raise TypeError(f"guard takes a function; to name the tool, write guard(name={function!r})")
        tool = name or getattr(function, "__name__", None)
        if not tool:
            raise TypeError(f"{function!r} has no name: write guard(function, name=...)")
        return _guarded(self, function, tool, skill, cost_cents)

    @property
    def current_run(self) -> tuple[str | None, Mapping[str, Any]]:
        """The id and the context of the innermost `run` block."""
        return self._run.get()

    def call(self, tool: str, arguments: Any = None, **fields: Any) -> Call:
        """The call as it is judged, in the current run. `fields` are those of `Policy.evaluate`."""
        refuse_unknown_fields(fields)
        fields = {key: value for key, value in fields.items() if value is not None}
        run_id, context = self._run.get()
        context = {**context, **as_json(fields.pop("context", None) or {})}
        known = {"tool": tool, "arguments": as_json(arguments), "agent": self.agent, "run_id": run_id}
        call = read_call({**known, "context": context or None, **fields})
        call.place = local_place(current_directory())
        return call

    def enforce(self, tool: str, arguments: Any = None, *, wait: float | None = None, **fields: Any) -> Decision:
        """For a tool that is no Python function. Returns only if the call may run, with the decision's `arguments`."""
        try:
            attempt = functools.partial(self._attempt, tool, arguments, fields)
            return _verdict(tool, self.client.decide_and_wait(attempt, self.wait if wait is None else wait))
        except Unavailable as error:
            raise Blocked(tool, Decision("deny", str(error))) from error

    async def enforce_async(
        self, tool: str, arguments: Any = None, *, wait: float | None = None, **fields: Any
    ) -> Decision:
        try:
            attempt = functools.partial(self._attempt, tool, arguments, fields)
            outcome = await self.client.decide_and_wait_async(attempt, Wait(self.wait if wait is None else wait))
        except Unavailable as error:
            raise Blocked(tool, Decision("deny", str(error))) from error
        return _verdict(tool, outcome)

    def _attempt(self, tool: str, arguments: Any, fields: dict[str, Any]) -> Call:
        try:
            return self.call(tool, arguments, **fields)
        except (RefusedArguments, InvalidCall) as error:
            return Call(str(tool), agent=self.agent, findings=(fault(str(error), cause="refused"),))


def _verdict(tool: str, outcome: Outcome) -> Decision:
    if outcome.decision.goes_ahead:
        return outcome.decision
    if outcome.decision.verdict == "pending_approval" and outcome.approval_id:
        raise ApprovalPending(tool, outcome.decision, outcome.event_id, outcome.approval_id)
    raise Blocked(tool, outcome.decision, outcome.event_id)


def _guarded(firewall: Firewall, function: Function, tool: str, skill: str | None, cost_cents: Cost) -> Function:
    # The arguments that a partial has fixed are the call's too.
    target: Any = function
    fixed_args: tuple[Any, ...] = ()
    fixed_kwargs: dict[str, Any] = {}
    while isinstance(target, functools.partial):
        target, fixed_args, fixed_kwargs = target.func, target.args + fixed_args, target.keywords | fixed_kwargs
    signature = ToolSignature(target)

    def prepared(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Callable[[Decision], Any]]:
        """The fields to judge, and what makes the call once they are."""
        all_args, all_kwargs = fixed_args + args, fixed_kwargs | kwargs
        arguments, cost = signature.arguments(all_args, all_kwargs), cost_cents
        if callable(cost):
            bound = inspect.signature(function).bind_partial(*args, **kwargs)
            bound.apply_defaults()
            cost = cost(*bound.args, **bound.kwargs)

        def run(decision: Decision) -> Any:
            passed_args, passed_kwargs = signature.as_judged(all_args, all_kwargs, arguments, decision)
            return target(*passed_args, **passed_kwargs)

        return {"arguments": arguments, "schema": signature.schema, "skill": skill, "cost_cents": cost}, run

    def guarded(*args: Any, **kwargs: Any) -> Any:
        fields, run = prepared(args, kwargs)
        return run(firewall.enforce(tool, **fields))

    async def started(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        fields, run = prepared(args, kwargs)
        return run(await firewall.enforce_async(tool, **fields))

    async def guarded_coroutine(*args: Any, **kwargs: Any) -> Any:
        return await (await started(args, kwargs))

    async def guarded_stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # What `yield from` does for a plain generator: `asynccontextmanager` relies on errors being thrown in.
        async with aclosing(await started(args, kwargs)) as stream:
            step = stream.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = stream.asend((yield item))
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = stream.athrow(error)

    wrapper: Callable[..., Any] = guarded
    if inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__):
        wrapper = guarded_coroutine
    elif inspect.isasyncgenfunction(target) or inspect.isasyncgenfunction(type(target).__call__):
        wrapper = guarded_stream
    return cast(Function, functools.wraps(function)(wrapper))
