"""The forward proxy: it accepts connections, authenticates them, and answers for whatever is refused."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache

from callwall.egress.channels import TLS_GREETING, Channel, TlsChannel
from callwall.egress.messages import CutOff, ProxyRequest, Refusal, bad_request, read_request
from callwall.egress.origins import Origins
from callwall.egress.reviews import OpenConnections
from callwall.egress.sessions import Caller, Session, Shared
from callwall.egress.wires import Wire
from callwall.enforcement.client import KeyRevoked, Unavailable
from callwall.engine.call import Call, InvalidCall, read_call
from callwall.web.background import Background
from callwall.web.credentials import is_loopback

Authenticator = Callable[[str], Awaitable[Caller | None]]

HEAD_SECONDS = 30
MAX_CONNECTIONS = 4096
_LINGER_SECONDS = 2


class EgressProxy:
    def __init__(
        self,
        authenticate: Authenticator,
        origins: Origins,
        *,
        tls: ssl.SSLContext | None = None,
        run_id: str | None = None,
        agent: str | None = None,
        on_refusal: Callable[[Refusal], None] | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        """A client's own headers come before `run_id` and `agent`. With `tls`, the port also speaks TLS."""
        self._tls = tls
        self._authenticate, self._run_id, self._agent = authenticate, run_id, agent
        self._on_refusal = on_refusal or (lambda refusal: None)
        self._connections = Background()
        self._shared = Shared(origins, OpenConnections(), warn or (lambda text: None))

    async def start(self, listener: socket.socket) -> None:
        self._listener = listener
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Wire(self._accept), sock=listener, backlog=1024)
        self._reviewing = asyncio.create_task(self._shared.connections.keep_reviewing())

    @property
    def port(self) -> int:
        return int(self._listener.getsockname()[1])

    async def close(self) -> None:
        self._server.close()
        self._reviewing.cancel()
        await self._connections.cancel()

    def _accept(self, wire: Wire) -> None:
        with suppress(OSError):  # asyncio sets it only on sockets that name their protocol, and a Unix one has none
            wire.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.spawn(self._serve(Channel(wire)))

    async def _serve(self, client: Channel) -> None:
        session = None
        try:
            try:
                if len(self._connections) > MAX_CONNECTIONS:
                    raise Refusal(503, "overloaded", f"the proxy is at its limit of {MAX_CONNECTIONS} connections")
                async with asyncio.timeout(HEAD_SECONDS):
                    client = await self._secured(client)
                    request = await read_request(client)
                session = await self._admit(client, request)
                if await session.serve(request):
                    return
            except (Refusal, Unavailable) as error:
                self._on_refusal(refusal := _as_refusal(error))
                await (session.client if session else client).write(
                    refusal.response(session.method if session else b"")
                )
            (session.client if session else client).end()
            # Closing with an unread body would reset the connection, and the client would lose the answer.
            async with asyncio.timeout(_LINGER_SECONDS):
                while await client.read():
                    pass
        except CutOff as error:
            self._on_refusal(error.refusal)
        except OSError:
            pass  # one side has left, or was too slow
        finally:
            client.close()

    async def _secured(self, client: Channel) -> Channel:
        if not self._tls or await client.peek() != TLS_GREETING:
            return client
        channel = TlsChannel(client, self._tls)
        await channel.shake_hands()
        return channel

    async def _admit(self, client: Channel, request: ProxyRequest) -> Session:
        call, password = self._call(request), request.password()
        if not (caller := await self._authenticate(password) if password else None):
            raise Refusal(407, "unauthorized", "send a valid agent key as the proxy password")
        if self._tls and not isinstance(client, TlsChannel):
            peer = client.wire.transport.get_extra_info("peername")
            if peer and not is_loopback(peer[0]):
                _warn_of_clear_key(peer[0])
        return Session(client, caller, call, self._shared)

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
            raise bad_request(str(error)) from None


@lru_cache(maxsize=1024)  # once for each address
def _warn_of_clear_key(address: str) -> None:
    logging.getLogger(__name__).warning(
        "%s sent an agent key to the egress port in clear: give it an https:// proxy URL", address
    )


def _as_refusal(error: Refusal | Unavailable) -> Refusal:
    if isinstance(error, KeyRevoked):
        return Refusal(407, "unauthorized", str(error))
    return error if isinstance(error, Refusal) else Refusal(503, "firewall_unavailable", str(error))
