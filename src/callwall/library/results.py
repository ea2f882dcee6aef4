"""What a tool gives back, on its way to the model: a value, an exception, or the items of a generator."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from callwall.enforcement.client import Client, Outcome, Unavailable
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.guards.finding import fault
from callwall.library.errors import Blocked, ResultWithheld
from callwall.library.python_values import as_json, with_masks
from callwall.readers.arguments import RefusedArguments


class ResultJudge:
    """For one call that may run. A denied result becomes a notice; one that cannot be judged raises ResultWithheld.

    The tool's own code runs inside `running()`. Exceptions of the kinds in `passing` are not the tool's words.
    """

    def __init__(
        self,
        client: Client,
        call: Call,
        running: Callable[[], AbstractContextManager[None]],
        passing: tuple[type[BaseException], ...] = (),
    ) -> None:
        self._client, self._call, self._running = client, call, running
        self._passing = (Blocked, StopIteration, StopAsyncIteration, *passing)

    def judge(self, value: Any) -> Any:
        """`value` itself, unless something in it is masked or it is denied."""
        try:
            return self._given(value, self._client.decide(self._carrying(value)))
        except Unavailable as error:
            raise ResultWithheld(self._call.tool, Decision("deny", str(error))) from None

    async def judge_async(self, value: Any) -> Any:
        try:
            return self._given(value, await self._client.decide_async(self._carrying(value)))
        except Unavailable as error:
            raise ResultWithheld(self._call.tool, Decision("deny", str(error))) from None

    def attempt(self, step: Callable[[], Any], thrown: BaseException | None = None) -> Any:
        """Runs the tool's code, and judges the text of what it raises. `thrown` is the caller's own exception."""
        try:
            with self._running():
                return step()
        except Exception as error:
            if error is thrown or isinstance(error, self._passing):
                raise
            failure = error
        # Outside the handler, so that the exception with the secret is nobody's context.
        raise _reworded(failure, text := str(failure), self.judge(text))

    async def attempt_async(self, step: Callable[[], Any], thrown: BaseException | None = None) -> Any:
        try:
            with self._running():
                returned = step()
                return await returned if inspect.isawaitable(returned) else returned
        except Exception as error:
            if error is thrown or isinstance(error, self._passing):
                raise
            failure = error
        raise _reworded(failure, text := str(failure), await self.judge_async(text))

    def returned(self, value: Any) -> Any:
        """What has yet to produce its values is judged as it produces them."""
        return self._deferred(value) or self.judge(value)

    async def awaited(self, step: Callable[[], Awaitable[Any]]) -> Any:
        value = await self.attempt_async(step)
        return self._deferred(value) or await self.judge_async(value)

    def _deferred(self, value: Any) -> Any:
        if inspect.iscoroutine(value):
            return self.awaited(lambda: value)
        if inspect.isasyncgen(value):
            return self._stream(value)
        if inspect.isgenerator(value):
            return self._items(value)
        is_lazy = type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)
        return self._items(item for item in value) if is_lazy else None

    def _items(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """What `yield from` does: `contextmanager` relies on errors being thrown in."""
        sent, thrown = None, None
        with closing(generator):
            while True:
                try:
                    step = partial(generator.throw, thrown) if thrown else partial(generator.send, sent)
                    item = self.attempt(step, thrown)
                except StopIteration as end:
                    return None if end.value is None else self.judge(end.value)
                item = self.judge(item)
                try:
                    sent, thrown = (yield item), None
                except GeneratorExit:
                    raise
                except BaseException as error:
                    thrown = error

    async def _stream(self, stream: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        sent, thrown = None, None
        async with aclosing(stream):
            while True:
                try:
                    step = partial(stream.athrow, thrown) if thrown else partial(stream.asend, sent)
                    item = await self.attempt_async(step, thrown)
                except StopAsyncIteration:
                    return
                item = await self.judge_async(item)
                try:
                    sent, thrown = (yield item), None
                except GeneratorExit:
                    raise
                except BaseException as error:
                    thrown = error

    def _carrying(self, value: Any) -> Call:
        try:
            return replace(self._call, result=as_json(value, result=True))
        except RefusedArguments as error:
            refusal = fault(f"the result is refused as arguments would be: {error}", cause="refused")
            return replace(self._call, result="unread", findings=(refusal,))

    def _given(self, value: Any, outcome: Outcome) -> Any:
        decision = outcome.decision
        if decision.goes_ahead:
            return with_masks(value, decision.result) if decision.masked else value
        if decision.cause in ("refused", "error"):
            raise ResultWithheld(self._call.tool, decision, outcome.event_id)
        return decision.result


def _reworded(error: Exception, said: str, text: Any) -> BaseException:
    """A new exception, since the old one's attributes hold the secret too: of the nearest class that text can make."""
    if text is said:
        return error
    for kind in type(error).__mro__:
        with suppress(Exception):
            if isinstance(replacement := kind(str(text)), Exception) and replacement.args == (str(text),):
                break
    return replacement.with_traceback(error.__traceback__)  # type: ignore[no-any-return]
