"""One trip to a server, shaped like the Streamable HTTP transport whatever carries it."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from callwall.mcp.protocol.messages import INVALID_REQUEST, NOT_CONNECTED, UNAVAILABLE, Message, ProtocolError, failure

Verb = Literal["POST", "GET", "DELETE"]


class Unreachable(ProtocolError):
    """The server gave no answer. The text names the cause, and never an address or a credential."""

    def __init__(self, cause: str) -> None:
        super().__init__(UNAVAILABLE, cause)


class NotConnected(ProtocolError):
    """The server works in a user's name, and this caller's user must sign in to it first. It is not down."""

    def __init__(self, text: str, link: str | None) -> None:
        super().__init__(NOT_CONNECTED, text, {"url": link} if link else None)


class Rejected(ProtocolError):
    """An error with an HTTP status that the client acts on, such as the 404 that makes it open a new session."""

    def __init__(self, status: int, code: int, text: str) -> None:
        super().__init__(code, text)
        self.status = status


class Exchange(NamedTuple):
    verb: Verb
    message: Message | None  # with POST
    session: str | None  # the server's own id for it
    headers: dict[str, str]
    key_id: str  # two agent keys never share a process

    def refusal(self, text: str) -> Message:
        return failure(self.message.id if self.message else None, ProtocolError(INVALID_REQUEST, text))


class Sink(Protocol):
    """Takes a server's reply: `begin` once, then any number of `deliver`."""

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None: ...

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        """No message: a keep-alive, or a mark from which the stream can be resumed."""


class CountedSink(NamedTuple):
    """Tells `hold` the size of each message, for as long as its client takes to read it."""

    sink: Sink
    hold: Callable[[int], None]

    async def begin(self, status: int, session: str | None = None, streamed: bool = False) -> None:
        await self.sink.begin(status, session, streamed)

    async def deliver(self, message: Message | None, event_id: str | None = None, retry: int | None = None) -> None:
        self.hold(len(message.raw or message.as_judged()) if message else 0)
        await self.sink.deliver(message, event_id, retry)
        self.hold(0)


class Upstream(Protocol):
    async def exchange(self, exchange: Exchange, sink: Sink) -> None:
        """Returns when the reply has ended. Raises Unreachable."""
