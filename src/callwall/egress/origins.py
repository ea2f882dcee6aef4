"""Connecting to a judged destination: to one of its judged addresses, or through the company's proxy by its name."""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import aiohappyeyeballs

from callwall.egress.channels import Channel, TlsChannel
from callwall.egress.messages import Headers, Refusal, bad_gateway, read_response, write_head
from callwall.egress.wires import Wire
from callwall.outbound.proxies import NoRoute, Proxies, Proxy
from callwall.outbound.trust import tls_context, why_untrusted
from callwall.readers.hosts import Destination

Connector = Callable[[Sequence[str], int], Awaitable[Wire]]

CONNECT_SECONDS = 30


async def connect_to_any(addresses: Sequence[str], port: int) -> Wire:
    """The addresses are literals, so nothing is looked up again."""
    loop = asyncio.get_running_loop()
    if len(addresses) == 1:  # there is no race to run
        return (await loop.create_connection(Wire, addresses[0], port, flags=socket.AI_NUMERICHOST))[1]
    candidates = [
        socket.getaddrinfo(address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)[0]
        for address in addresses
    ]
    connection = await aiohappyeyeballs.start_connection(candidates, happy_eyeballs_delay=0.25)
    return (await loop.create_connection(Wire, sock=connection))[1]


class Origin(NamedTuple):
    channel: Channel
    addresses: tuple[str, ...]
    forwarder: Headers | None = None  # set if it is a proxy that takes whole URLs, with these headers


class Origins:
    def __init__(self, connect: Connector = connect_to_any, proxies: Proxies | None = None) -> None:
        self._connect, self._proxies = connect, proxies

    async def open(self, destination: Destination, addresses: tuple[str, ...], scheme: str) -> Origin:
        """`scheme` is `http`, `https`, or empty for a tunnel."""
        if not addresses:
            raise unresolved(destination)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await self._open(destination, addresses, scheme)
        except TimeoutError:
            raise Refusal(504, "gateway_timeout", f"`{destination}` did not answer in time") from None
        except ssl.SSLCertVerificationError as error:
            raise bad_gateway(f"`{destination}` cannot be verified: {why_untrusted(error)}") from None
        except ssl.SSLError as error:
            raise bad_gateway(f"`{destination}` did not agree on TLS ({error.reason})") from None
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error  # asyncio's own text names only the address
            raise bad_gateway(f"`{destination}` cannot be reached: {why}") from None

    async def _open(self, destination: Destination, addresses: tuple[str, ...], scheme: str) -> Origin:
        port = destination.port or 0
        proxy = self._proxies.to(scheme or "https", destination.host, port) if self._proxies else None
        channel = await _reach(proxy) if proxy else Channel(await self._connect(addresses, port))
        try:
            if proxy:
                headers = [(name.encode(), value.encode()) for name, value in proxy.headers.items()]
                if scheme == "http":
                    return Origin(channel, addresses, headers)
                target = str(destination).encode()
                await channel.write(write_head(b"CONNECT %b HTTP/1.1" % target, [(b"Host", target), *headers]))
                if (status := (await read_response(channel, b"CONNECT")).status) != 200:
                    raise proxy.refusal(status)
            if scheme == "https":
                channel = TlsChannel(channel, tls_context(), destination.host)
                await channel.shake_hands()
        except BaseException:
            channel.close()
            raise
        return Origin(channel, addresses)


def unresolved(destination: Destination | None) -> Refusal:
    return bad_gateway(f"`{destination.host if destination else 'the name'}` does not resolve")


async def _reach(proxy: Proxy) -> Channel:
    proxy.check()
    if proxy.scheme != "http":
        raise NoRoute(f"the egress proxy needs an http:// proxy in {proxy.variable}")
    try:
        return Channel((await asyncio.get_running_loop().create_connection(Wire, proxy.host, proxy.port))[1])
    except OSError as error:
        raise proxy.absence(error) from None
