"""The forward proxy. A connection carries one judged request or one tunnel, to an address that was judged."""

import asyncio
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import aiohappyeyeballs

from callwall.egress.forwarding import BUFFER, Forwarder, Stream
from callwall.egress.messages import MAX_HEAD, ProxyRequest, Refusal
from callwall.egress.reviews import OpenConnections
from callwall.enforcement.client import Client, KeyRevoked, Unavailable
from callwall.engine.call import Call, InvalidCall, read_call
from callwall.readers.hosts import read_destination
from callwall.web.background import Background

Authenticator = Callable[[str], Awaitable[Client | None]]
Connector = Callable[[Sequence[str], int], Awaitable[Stream]]

HEAD_SECONDS = 30
CONNECT_SECONDS = 30
MAX_CONNECTIONS = 4096
_LINGER_SECONDS = 2


async def connect_to_any(addresses: Sequence[str], port: int) -> Stream:
    """The addresses are literals, so nothing is looked up again."""
    candidates = [
        socket.getaddrinfo(address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)[0]
        for address in addresses
    ]
    connection = await aiohappyeyeballs.start_connection(candidates, happy_eyeballs_delay=0.25)
    return await asyncio.open_connection(sock=connection, limit=BUFFER)


class EgressProxy:
    def __init__(
        self,
        authenticate: Authenticator,
        connect: Connector = connect_to_any,
        *,
        run_id: str | None = None,
        agent: str | None = None,
        on_refusal: Callable[[Refusal], None] | None = None,
    ) -> None:
        """`authenticate` maps a proxy password to a client. A client's own headers come before `run_id` and `agent`."""
        self._authenticate, self._connect = authenticate, connect
        self._run_id, self._agent, self._on_refusal = run_id, agent, on_refusal
        self._connections, self._open = Background(), OpenConnections()

    async def start(self, listener: socket.socket) -> None:
        self._listener = listener
        self._server = await asyncio.start_server(self._accept, sock=listener, limit=BUFFER, backlog=1024)
        self._reviewing = asyncio.create_task(self._open.keep_reviewing())

    @property
    def port(self) -> int:
        return int(self._listener.getsockname()[1])

    async def close(self) -> None:
        self._server.close()
        self._reviewing.cancel()
        await self._connections.cancel()

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._connections.spawn(self._serve(reader, writer))

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            with suppress(OSError, asyncio.IncompleteReadError):  # one side has left, or was too slow
                try:
                    await self._admit((reader, writer), await self._read_request(reader))
                except Refusal as refusal:
                    await self._refuse(reader, writer, refusal)
        finally:
            writer.close()

    async def _read_request(self, reader: StreamReader) -> ProxyRequest:
        if len(self._connections) > MAX_CONNECTIONS:
            raise Refusal(503, "overloaded", f"the proxy is at its limit of {MAX_CONNECTIONS} connections")
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                head = await reader.readexactly(1)
                if not head.isupper():
                    raise Refusal(400, "bad_request", "this proxy speaks plain HTTP: its URL starts with `http://`")
                head += await reader.readuntil(b"\r\n\r\n")
        except asyncio.LimitOverrunError:
            head = b""
        if not 0 < len(head) <= MAX_HEAD:
            raise Refusal(431, "headers_too_large", "the request's headers are over the limit of 64 KB")
        return ProxyRequest(head)

    async def _admit(self, client: Stream, request: ProxyRequest) -> None:
        call, password = self._call(request), request.password()
        try:
            firewall = await self._authenticate(password) if password else None
            if firewall is None:
                raise Refusal(407, "unauthorized", "send a valid agent key as the proxy password")
            async with self._open.watching(firewall, call):
                call.addresses = await self._judge(firewall, call)
                await self._forward(client, request, call)
        except KeyRevoked as error:
            raise Refusal(407, "unauthorized", str(error)) from None
        except Unavailable as error:
            raise Refusal(503, "firewall_unavailable", str(error)) from None

    async def _forward(self, client: Stream, request: ProxyRequest, call: Call) -> None:
        destination = read_destination(call.destination or "")
        if not destination or destination.port is None:
            raise Refusal(400, "bad_request", "the destination cannot be read")  # let through by shadow mode alone
        if not call.addresses:
            raise Refusal(502, "bad_gateway", "the destination's name does not resolve")
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                origin = await self._connect(call.addresses, destination.port)
        except TimeoutError:
            raise Refusal(504, "gateway_timeout", f"`{destination}` did not answer in time") from None
        except OSError as error:
            raise Refusal(502, "bad_gateway", f"`{destination}` cannot be reached: {error.strerror or error}") from None
        try:
            forwarder = Forwarder(client, origin)
            await (forwarder.tunnel() if request.is_tunnel else forwarder.exchange(request, destination))
        finally:
            origin[1].close()

    def _call(self, request: ProxyRequest) -> Call:
        fields = {
            "stage": "egress",
            "destination": request.target.decode(errors="replace"),
            "run_id": request.header(b"x-callwall-run").decode(errors="replace") or self._run_id,
            "agent": request.header(b"x-callwall-agent").decode(errors="replace") or self._agent,
        }
        try:
            return read_call(fields)
        except InvalidCall as error:
            raise Refusal(400, "bad_request", str(error)) from None

    async def _judge(self, firewall: Client, call: Call) -> tuple[str, ...]:
        outcome = await firewall.decide_async(call)
        if not outcome.decision.goes_ahead and outcome.decision.cause != "unresolved":
            destination = read_destination(call.destination or "") or "this destination"
            message = f"the connection to `{destination}` is denied: {outcome.decision.reason}"
            raise Refusal(403, "firewall_blocked", message, outcome.event_id)
        return outcome.addresses

    async def _refuse(self, reader: StreamReader, writer: StreamWriter, refusal: Refusal) -> None:
        if self._on_refusal:
            self._on_refusal(refusal)
        if writer.is_closing():
            return
        writer.write(refusal.response())
        writer.write_eof()
        await asyncio.sleep(0)  # a cancelled forwarder lets go of the reader
        # Closing with an unread body would reset the connection, and the client would lose the answer.
        async with asyncio.timeout(_LINGER_SECONDS):
            while await reader.read(BUFFER):
                pass
