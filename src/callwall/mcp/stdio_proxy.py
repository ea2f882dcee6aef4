"""The stdio proxy: one client on our standard streams, one server as our child, and the checkpoint between them."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from callwall.enforcement.client import Unavailable
from callwall.mcp.interceptor import Interceptor, answer_to_failure
from callwall.mcp.pipes import LineWriter, ServerProcess, read_lines, widen
from callwall.mcp.protocol.filter import CallMessage, screen
from callwall.mcp.protocol.framing import TOO_LARGE
from callwall.mcp.protocol.messages import (
    CANCELLED,
    INITIALIZED,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LISTEN,
    TOOLS_CHANGED,
    UNAVAILABLE,
    Message,
    ProtocolError,
    RequestId,
    as_id,
    failure,
    notification,
    own_request,
    read_messages,
    read_server_messages,
)

_CHANGES_POLL_SECONDS = 2
_LAST_ANSWERS_SECONDS = 10
_EXIT_GRACE_SECONDS = 1


class MessageBatch(Struct):
    """The answers to a batch, which go back as one list."""

    awaited: set[RequestId] = set()
    answers: list[bytes] = []


class Proxy:
    def __init__(self, interceptor: Interceptor, client: LineWriter, server: LineWriter, warn: Callable[[str], None]):
        self._interceptor = interceptor
        self._client = client
        self._server = server
        self._warn = warn
        self._unanswered: dict[RequestId, MessageBatch | None] = {}
        self._judging: dict[asyncio.Task[None], RequestId | None] = {}
        self._forwarded: dict[RequestId | None, CallMessage] = {}
        self._own_requests: dict[RequestId | None, asyncio.Future[Message]] = {}
        self._shook_hands = False

    async def serve_client(self, lines: AsyncIterator[bytes | None]) -> None:
        """Returns once the client's input has ended and what it asked for is answered, or can no longer be."""
        async for line in lines:
            self._from_client(line)
            await self._server.drain()
        self._interceptor.stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                while (self._unanswered or self._judging) and self._client.has_reader:
                    await asyncio.sleep(0.01)

    async def serve_server(self, lines: AsyncIterator[bytes | None]) -> None:
        async for line in lines:
            if line is None:
                self.fail_unanswered(f"the server's answer was dropped: {TOO_LARGE}")
                continue
            try:
                messages = read_server_messages(line)
            except ProtocolError:
                self._warn(f"the server wrote a line that is no message: {line[:200].decode(errors='replace')}")
                continue
            for message in messages:
                await self._from_server(message)
            await self._client.drain()

    async def announce_changes(self) -> None:
        """Tells the client of a tool that a person has accepted, or that a new policy hides or shows.

        The stateless revision has no unasked notifications.
        """
        catalog, records = self._interceptor.catalog, self._interceptor.records
        while True:
            await asyncio.sleep(_CHANGES_POLL_SECONDS)
            if self._shook_hands:
                with suppress(Unavailable):
                    accepted = bool(catalog.withheld) and await catalog.review_withheld(records.review)
                    if accepted or records.policy_changed():
                        self._to_client(notification(TOOLS_CHANGED))

    def fail_unanswered(self, reason: str) -> None:
        for task in self._judging:
            task.cancel()
        for request_id in list(self._unanswered):
            self._to_client(failure(request_id, ProtocolError(UNAVAILABLE, reason)))

    def _from_client(self, line: bytes | None) -> None:
        try:
            if line is None:
                raise ProtocolError(INVALID_REQUEST, TOO_LARGE)
            read = read_messages(line)
        except ProtocolError as error:
            self._to_client(failure(None, error))
            return
        messages, batch = (read, MessageBatch()) if isinstance(read, list) else ([read], None)
        for message in [message for message in messages if self._expect_answer(message, batch)]:
            self._take(message)

    def _expect_answer(self, message: Message, batch: MessageBatch | None) -> bool:
        """False if the message is refused: with two requests under one id, one's result would count for the other."""
        if message.method is None or message.id is None:
            return True
        if message.id in self._unanswered:
            reused = ProtocolError(INVALID_REQUEST, "this id belongs to a request that is still open")
            self._client.write(failure(message.id, reused).as_received())
            return False
        if message.method != LISTEN:
            self._unanswered[message.id] = batch
            if batch:
                batch.awaited.add(message.id)
        return True

    def _take(self, message: Message) -> None:
        try:
            call = screen(message)
            if call is None:
                self._server.write(message.as_judged())
        except ProtocolError as error:
            self._to_client(failure(message.id, error))
            return
        if call is not None:
            task = asyncio.create_task(self._judge(call))
            self._judging[task] = message.id
            task.add_done_callback(self._judging.pop)
        elif message.method == CANCELLED:
            self._cancel(as_id(message.params.get("requestId")))
        elif message.method == INITIALIZED:
            self._shook_hands = True

    def _cancel(self, request_id: RequestId | None) -> None:
        if request_id is not None:
            for task, judged_id in self._judging.items():
                if judged_id == request_id:
                    task.cancel()
            self._settle(request_id, None)

    async def _judge(self, call: CallMessage) -> None:
        message = call.message
        try:
            await self._interceptor.find_schema(call, partial(self._ask, message))
            verdict = await self._interceptor.admit(call, self._while_held)
            if verdict is None:
                self._server.write(call.forwarded().as_judged())
                self._forwarded[message.id] = call
                return
        except (ProtocolError, Unavailable) as error:
            verdict = answer_to_failure(message, call, error)
        except Exception:
            traceback.print_exc()
            verdict = failure(message.id, ProtocolError(INTERNAL_ERROR, "callwall failed; the call has not run"))
        if message.id is None:
            self._warn(f"dropped a call to `{call.name}`: it has no id")
        else:
            self._to_client(verdict)

    async def _while_held(self, progress: Message | None) -> None:
        if progress is not None:
            self._to_client(progress)

    async def _ask(self, like: Message, method: str, params: dict[str, Any]) -> Message:
        own = own_request(method, params, like)
        self._own_requests[own.id] = asyncio.get_running_loop().create_future()
        self._server.write(own.as_judged())
        return await self._own_requests[own.id]

    async def _from_server(self, message: Message) -> None:
        answers = message.id if message.is_response else None
        if (own := self._own_requests.pop(answers, None)) is None:
            self._to_client(await self._interceptor.to_client(message, self._forwarded.get(answers)))
        elif not own.done():
            own.set_result(message)

    def _to_client(self, message: Message) -> None:
        if message.is_response and message.id is not None:
            self._settle(message.id, message.as_received())
        else:
            self._client.write(message.as_received())

    def _settle(self, request_id: RequestId, answer: bytes | None) -> None:
        """Ends a request with its answer, or with none if it was cancelled."""
        self._forwarded.pop(request_id, None)
        batch = self._unanswered.pop(request_id, None)
        if batch is None:
            if answer is not None:
                self._client.write(answer)
            return
        batch.awaited.discard(request_id)
        if answer is not None:
            batch.answers.append(answer)
        if batch.answers and not batch.awaited:
            self._client.write(b"[%b]" % b",".join(batch.answers))


async def run_proxy(
    command: Sequence[str], environment: Mapping[str, str], interceptor: Interceptor, warn: Callable[[str], None]
) -> int:
    """Runs until the client or the server leaves, or a signal comes. Returns the exit status."""
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    server = ServerProcess(command, environment, lambda line: os.write(2, f"{line}\n".encode()))
    widen(sys.stdin, sys.stdout, *server.pipes)
    client = LineWriter(open(sys.stdout.fileno(), "wb", closefd=False))  # noqa: SIM115
    await client.open()
    await server.input.open()
    proxy = Proxy(interceptor, client, server.input, warn)
    client_side = asyncio.create_task(proxy.serve_client(read_lines(open(0, "rb", 0, closefd=False))))  # noqa: SIM115
    server_side = asyncio.create_task(proxy.serve_server(server.output))
    # A server's own children may keep its output open after it has died.
    died = asyncio.create_task(server.exit_status(None, interval=0.5))
    others = [asyncio.create_task(proxy.announce_changes()), asyncio.create_task(signalled.wait())]
    tasks: list[asyncio.Task[Any]] = [client_side, server_side, died, *others]
    ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    server_left_first = bool(ended & {server_side, died})
    client_side.cancel()
    status = await server.stop(0 if signalled.is_set() else _EXIT_GRACE_SECONDS)
    await asyncio.wait([server_side], timeout=_EXIT_GRACE_SECONDS)
    proxy.fail_unanswered(f"the server has exited, with status {status}")
    await asyncio.wait([asyncio.create_task(client.drain()), others[1]], return_when=asyncio.FIRST_COMPLETED)
    for task in ended:
        task.result()
    return (status if status >= 0 else 128 - status) if server_left_first else 0
