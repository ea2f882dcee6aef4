"""A stdio server behind the gateway: many exchanges at once over its one pair of pipes.

Its process starts on first use, and again after it has died or idled out, with the handshake repeated.
"""

import asyncio
import logging
import os
import time
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Any

from callwall.mcp.pipes import ServerProcess
from callwall.mcp.protocol.framing import TOO_LARGE
from callwall.mcp.protocol.messages import (
    CANCELLED,
    INITIALIZED,
    LISTEN,
    PROGRESS,
    SUBSCRIPTION_KEY,
    TOOLS_CHANGED,
    Message,
    ProtocolError,
    RequestId,
    as_id,
    notification,
    object_at,
    read_server_messages,
)
from callwall.mcp.upstreams.client_session import ServerReply
from callwall.mcp.upstreams.exchange import Sink, Unreachable
from callwall.shared_state.mcp_servers import ServerConnection
from callwall.web.background import Background

_log = logging.getLogger("callwall.mcp")
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR", "TZ")
_HANDSHAKE_SECONDS = 60
_KEEP_ALIVE_SECONDS = 15
_BACKLOG = 256
_STREAM_ROOM = 1024


class Stream:
    """What is on its way to one exchange. None ends it."""

    def __init__(self, request: Message | None) -> None:
        self.request = request
        self.queue: asyncio.Queue[Message | Unreachable | None] = asyncio.Queue()

    async def pour(self, sink: Sink) -> Message | None:
        """Returns the response, if one ends it."""
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    item = await self.queue.get()
            except TimeoutError:
                await sink.deliver(None)
                continue
            if item is None:
                return None
            if isinstance(item, Unreachable):
                raise item
            await sink.deliver(item)
            if item.is_response:
                return item


class Child:
    """Requests get ids and progress tokens of ours, since stateless clients that share it may use the same ones."""

    def __init__(self, name: str, connection: ServerConnection, scope: str) -> None:
        self._name = name
        self.scope = scope
        self.used_at = time.monotonic()
        self._connection = connection
        self._process: ServerProcess | None = None
        self._background = Background()
        self._starting = asyncio.Lock()
        self._handshake: Message | None = None
        self._ids = count(1)
        self._requests: dict[RequestId | None, Stream] = {}
        # A client may close its stream first and cancel afterwards. Our id, and the client's.
        self._abandoned: deque[tuple[int, RequestId | None]] = deque(maxlen=_BACKLOG)
        self._listener: Stream | None = None
        self._backlog: deque[Message] = deque(maxlen=_BACKLOG)

    @property
    def running(self) -> bool:
        return self._process is not None

    @property
    def busy(self) -> bool:
        return bool(self._requests) or self._starting.locked()

    @property
    def listened_to(self) -> bool:
        return self._listener is not None

    async def send(self, message: Message, sink: Sink) -> Message | None:
        """Returns the response that the sink got."""
        self.used_at = time.monotonic()
        if message.is_request:
            process = await self._started()
            if message.method == "initialize":
                self._handshake = message
            return await self._request(process, message, sink)
        if message.method == CANCELLED:
            self._cancel(message)
        elif self._process is not None:
            self._process.input.write(message.as_judged())
        return None

    async def listen(self, sink: Sink) -> None:
        """Carries what belongs to no request. A newer listener takes over."""
        if self._listener is not None:
            self._listener.queue.put_nowait(None)
        stream = self._listener = Stream(None)
        while self._backlog:
            stream.queue.put_nowait(self._backlog.popleft())
        try:
            await stream.pour(sink)
        finally:
            self.used_at = time.monotonic()
            if self._listener is stream:
                self._listener = None

    def pause(self, cause: str = "the server was stopped", grace: float = 1) -> None:
        """Stops the process. The next request starts another."""
        if (process := self._process) is not None:
            self._process = None
            self._fail_requests(cause)
            self._background.spawn(process.stop(grace))

    async def close(self) -> None:
        self.pause()
        if self._listener is not None:
            self._listener.queue.put_nowait(None)
        await self._background.finish()

    async def _request(self, process: ServerProcess, message: Message, sink: Sink) -> Message | None:
        own_id = next(self._ids)
        stream = self._requests[own_id] = Stream(message)
        sent = message.changed(id=own_id)
        if "progressToken" in message.meta:
            sent = sent.with_params(_meta=message.meta | {"progressToken": own_id})
        try:
            process.input.write(sent.as_judged())
            await process.input.drain()
            return await stream.pour(sink)
        finally:
            self.used_at = time.monotonic()
            # In the stateless revision, leaving is how a client cancels.
            if self._requests.pop(own_id, None):
                if message.stateless:
                    process.input.write(notification(CANCELLED, requestId=own_id).as_judged())
                else:
                    self._abandoned.append((own_id, message.id))

    def _cancel(self, cancellation: Message) -> None:
        if self._handshake is None or self._process is None:
            return
        awaited = [(own_id, stream.request.id) for own_id, stream in self._requests.items() if stream.request]
        for own_id, request_id in (*awaited, *self._abandoned):
            if request_id == cancellation.params.get("requestId"):
                self._process.input.write(cancellation.with_params(requestId=own_id).as_judged())
                if stream := self._requests.pop(own_id, None):
                    stream.queue.put_nowait(None)

    async def _started(self) -> ServerProcess:
        async with self._starting:
            if self._process is None:
                await self._start()
            if self._process is None:
                raise Unreachable("the server exited as it started")
            return self._process

    def _log(self, line: str) -> None:
        said = self._connection.without_credentials(line)
        _log.info("an MCP server wrote", extra={"fields": {"server": self._name, "line": said}})

    async def _start(self) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            process = ServerProcess(self._connection.command, inherited | self._connection.env, self._log)
        except OSError as error:
            raise Unreachable(str(error)) from None
        self._process = process
        self._background.spawn(self._read(process))
        try:
            await process.input.open()
            if self._handshake is not None:
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    await self._request(process, self._handshake, ServerReply(None))
                process.input.write(notification(INITIALIZED).as_judged())
                self._route(notification(TOOLS_CHANGED))
        except BaseException as error:
            self.pause()
            if isinstance(error, TimeoutError):
                raise Unreachable("the server did not answer the handshake") from None
            raise

    async def _read(self, process: ServerProcess) -> None:
        async for line in process.output:
            if self._process is not process:
                continue
            if line is None:
                self._fail_requests(f"the server's answer was dropped: {TOO_LARGE}")
                continue
            with suppress(ProtocolError):
                for message in read_server_messages(line):
                    self._route(message)
        status = await process.exit_status(0.2) if self._process is process else None
        if self._process is process:
            how = "" if status is None else f" on signal {-status}" if status < 0 else f" with status {status}"
            self.pause(f"the server has exited{how}", grace=0)

    def _fail_requests(self, cause: str) -> None:
        while self._requests:
            self._requests.popitem()[1].queue.put_nowait(Unreachable(cause))

    def _route(self, message: Message) -> None:
        if message.is_response:
            if (stream := self._requests.pop(message.id, None)) and stream.request:
                stream.queue.put_nowait(
                    _with_subscription(message, "result", stream.request).changed(id=stream.request.id)
                )
            return
        owner: Any = message.meta.get(SUBSCRIPTION_KEY)
        if message.method == PROGRESS:
            owner = message.params.get("progressToken")
        if owner is None:
            stream = self._likely_stream(message)
        elif (stream := self._requests.get(as_id(owner))) is None or stream.request is None:
            return
        elif message.method == PROGRESS:
            message = message.with_params(progressToken=stream.request.meta.get("progressToken"))
        else:
            message = _with_subscription(message, "params", stream.request)
        if stream is None:
            self._backlog.append(message)
        elif message.is_request or stream.queue.qsize() < _STREAM_ROOM:
            stream.queue.put_nowait(message)

    def _likely_stream(self, message: Message) -> Stream | None:
        """A pipe does not say which request a log line or a question belongs to: take the latest."""
        if self._listener and (message.method or "").endswith(("list_changed", "updated")):
            return self._listener
        streams = reversed(self._requests.values())
        ordinary = (stream for stream in streams if stream.request and _carries_news(stream.request))
        return next(ordinary, self._listener)


def _carries_news(request: Message) -> bool:
    """The gateway lists tools on its own account, and would not pass on what came with such a reply."""
    method = request.method or ""
    return method not in (LISTEN, "initialize", "ping") and not method.endswith("/list")


def _with_subscription(message: Message, part: str, request: Message) -> Message:
    holder = object_at(message.fields, part)
    meta = object_at(holder, "_meta")
    if SUBSCRIPTION_KEY not in meta:
        return message
    return message.changed(**{part: holder | {"_meta": meta | {SUBSCRIPTION_KEY: request.id}}})
