"""Enforcement inside a Python program."""

import functools
import inspect
import os
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, TypeVar, cast, overload

from callwall.enforcement.client import Client, Outcome, Unavailable, Wait
from callwall.engine.call import Call, InvalidCall, read_call, refuse_unknown_fields
from callwall.engine.decision import Decision
from callwall.engine.policy import Policy
from callwall.guards.finding import fault
from callwall.ids import new_id
from callwall.inside import in_sandbox
from callwall.library.errors import ApprovalPending, Blocked
from callwall.library.python_values import as_json
from callwall.library.results import ResultJudge
from callwall.library.signatures import ToolSignature
from callwall.machine import current_directory, local_place
from callwall.policy.model import PromptKind
from callwall.readers.arguments import RefusedArguments

Function = TypeVar("Function", bound=Callable[..., Any])
Cost = float | Callable[..., float] | None
_Start = Callable[[Decision], tuple[ResultJudge, Callable[[], Any]]]


class _Run(NamedTuple):
    id: str | None = None
    context: Mapping[str, Any] = {}
    conversation: str | None = None  # holds the provenance of a run that has no id
    in_tool: bool = False  # a prompt here opens a sub-agent, and the model may have written it


_NO_RUN = _Run()


class Firewall:
    """Judges calls by a policy, logs each decision and holds calls for a person. Safe across threads, tasks and fork.

    A held call pauses for `wait` seconds. A relative policy path is read once, here.
    """

    client: Client

    def __init__(self, policy: Policy | str | os.PathLike[str], agent: str | None = None, *, wait: float = 300) -> None:
        from callwall.enforcement.client.choice import local_client
        from callwall.enforcement.client.embedded import EmbeddedClient

        if not isinstance(policy, Policy):
            policy = Policy.from_dict(policy) if isinstance(policy, dict | list) else Policy.load(policy)
        self._set_up((local_client if in_sandbox() else EmbeddedClient)(policy, agent), agent, wait)

    @classmethod
    def remote(cls, url: str, key: str, agent: str | None = None, *, wait: float = 300) -> Self:
        """Judged by a callwall server, under the agent key's policy. An unreachable server blocks."""
        from callwall.enforcement.client.remote import RemoteClient

        firewall = cls.__new__(cls)
        firewall._set_up(RemoteClient(url, key), agent, wait)
        return firewall

    def _set_up(self, client: Client, agent: str | None, wait: float) -> None:
        self.client, self.agent, self.wait = client, agent, wait
        self._run: ContextVar[_Run] = ContextVar("callwall run", default=_NO_RUN)

    @contextmanager
    def run(
        self,
        run_id: str | None = None,
        context: Mapping[str, Any] | None = None,
        *,
        prompt: str | None = None,
        **more: Any,
    ) -> Iterator[None]:
        """Calls inside the block belong to this run and carry this context, added to that of any outer block.

        `prompt` is what the user asked for. It vouches for the values in it; see `judge_prompt`.
        """
        outer = self._run.get()
        run_id = outer.id if run_id is None else str(run_id)
        conversation = None if run_id else outer.conversation or (None if prompt is None else new_id("conv"))
        context = as_json({**outer.context, **(context or {}), **more})
        with self._entered(_Run(run_id, context, conversation, outer.in_tool)):
            if prompt is not None:
                self.judge_prompt(prompt)
            yield

    @contextmanager
    def _entered(self, run: _Run) -> Iterator[None]:
        token = self._run.set(run)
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
        """Judges each call before it runs, and its result after. `cost_cents` may be a function of the arguments."""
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
        return self._run.get()[:2]

    @property
    def in_run(self) -> bool:
        """Whether calls made here share their provenance, under a run's id or after a prompt."""
        run = self._run.get()
        return bool(run.id or run.conversation)

    def call(self, tool: str, arguments: Any = None, **fields: Any) -> Call:
        """The call as it is judged, in the current run. `fields` are those of `Policy.evaluate`."""
        refuse_unknown_fields(fields)
        fields = {key: value for key, value in fields.items() if value is not None}
        run_id, context, conversation, _ = self._run.get()
        context = {**context, **(as_json(given) if (given := fields.pop("context", None)) else {})}
        known = {"tool": tool, "arguments": as_json(arguments), "agent": self.agent, "run_id": run_id}
        call = read_call({**known, "context": context or None, **fields})
        if conversation:  # it outranks the id that a framework gives to an agent inside the block
            call.conversation, call.run_made_up = conversation, bool(call.run_id)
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

    def judge_result(self, tool: str, arguments: Any, result: Any, **fields: Any) -> Any:
        """After `enforce`: what to give the model. That is `result` itself, a masked copy, or a notice if it is denied.

        Raises ResultWithheld if it cannot be judged.
        """
        return self.result_judge(tool, arguments, fields).judge(result)

    async def judge_result_async(self, tool: str, arguments: Any, result: Any, **fields: Any) -> Any:
        return await self.result_judge(tool, arguments, fields).judge_async(result)

    def result_judge(
        self, tool: str, arguments: Any, fields: dict[str, Any], passing: tuple[type[BaseException], ...] = ()
    ) -> ResultJudge:
        """For adapters. Made before the tool runs, which may change its arguments or outlive the `run` block."""
        call = self._attempt(tool, arguments, fields | {"stage": "result", "result": "", "schema": None})
        conversation = call.conversation if call.run_made_up or not call.run_id else None
        inside = _Run(call.run_id, self._run.get().context, conversation, True)
        return ResultJudge(self.client, call, functools.partial(self._entered, inside), passing)

    def judge_prompt(self, text: str, kind: PromptKind = "user", **fields: Any) -> None:
        """Adds a prompt to the current run. Raises Blocked if a rule denies it, or would have to mask it."""
        try:
            _verdict("prompt", self.client.decide(self._prompt(text, kind, fields)))
        except Unavailable as error:
            raise Blocked("prompt", Decision("deny", str(error))) from error

    async def judge_prompt_async(self, text: str, kind: PromptKind = "user", **fields: Any) -> None:
        try:
            _verdict("prompt", await self.client.decide_async(self._prompt(text, kind, fields)))
        except Unavailable as error:
            raise Blocked("prompt", Decision("deny", str(error))) from error

    def _prompt(self, text: str, kind: PromptKind, fields: dict[str, Any]) -> Call:
        if not isinstance(text, str):
            raise TypeError(f"a prompt is text, not {type(text).__name__}")
        kind = "opening" if kind == "user" and self._run.get().in_tool else kind
        call = self._attempt("", None, fields | {"stage": "prompt", "text": text, "prompt_kind": kind})
        call.can_rewrite = False
        return call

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

    def prepared(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], _Start]:
        """The fields to judge, and what makes the call once they are."""
        all_args, all_kwargs = fixed_args + args, fixed_kwargs | kwargs
        arguments, cost = signature.arguments(all_args, all_kwargs), cost_cents
        if callable(cost):
            bound = inspect.signature(function).bind_partial(*args, **kwargs)
            bound.apply_defaults()
            cost = cost(*bound.args, **bound.kwargs)

        def start(decision: Decision) -> tuple[ResultJudge, Callable[[], Any]]:
            passed_args, passed_kwargs = signature.as_judged(all_args, all_kwargs, arguments, decision)
            judge = firewall.result_judge(tool, decision.arguments, {"skill": skill})
            return judge, functools.partial(target, *passed_args, **passed_kwargs)

        return {"arguments": arguments, "schema": signature.schema, "skill": skill, "cost_cents": cost}, start

    def guarded(*args: Any, **kwargs: Any) -> Any:
        fields, start = prepared(args, kwargs)
        judge, run = start(firewall.enforce(tool, **fields))
        return judge.returned(judge.attempt(run))

    async def guarded_coroutine(*args: Any, **kwargs: Any) -> Any:
        fields, start = prepared(args, kwargs)
        judge, run = start(await firewall.enforce_async(tool, **fields))
        return await judge.awaited(run)

    async def guarded_stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # What `yield from` does for a plain generator: `asynccontextmanager` relies on errors being thrown in.
        async with aclosing(await guarded_coroutine(*args, **kwargs)) as stream:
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
