"""Named ports, carried between the host's loopback and the sandbox's."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callwall.egress.wires import BUFFER
from callwall.sandbox.process import Sandbox

_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def bridge_to(port: int, inside: Sandbox | None) -> Handler:
    """To that port in the sandbox, or with None on the host."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if other := await _connect(port, inside):
            try:
                await asyncio.gather(_copy(reader, other[1]), _copy(other[0], writer))
            finally:
                other[1].close()

    return carry


async def _connect(port: int, inside: Sandbox | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    for family, address in _LOOPBACKS:
        with suppress(OSError):
            made = await asyncio.to_thread(inside.new_socket, family) if inside else socket.socket(family)
            try:
                made.setblocking(False)
                await asyncio.get_running_loop().sock_connect(made, (address, port))
            except BaseException:
                made.close()
                raise
            return await asyncio.open_connection(sock=made, limit=BUFFER)
    return None


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(BUFFER):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
