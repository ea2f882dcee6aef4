"""A sandbox's life: the proxy, the channel and the bridges are served until the program ends."""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from callwall import inside
from callwall.egress.program import ProxyOptions, Surroundings, private_proxy
from callwall.egress.wires import BUFFER
from callwall.enforcement.client import Client
from callwall.sandbox.bridges import Handler, bridge_to
from callwall.sandbox.git import git_variables
from callwall.sandbox.host_services import HostServices
from callwall.sandbox.launch import Launch, Started
from callwall.sandbox.repairs import keep_mounted
from callwall.sandbox.signals import Signals
from callwall.sandbox.terminal import Terminal
from callwall.web.background import Background

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_PUBLIC_VARIABLES = ("CALLWALL_HOME", "CALLWALL_RUN", "CALLWALL_RESIDENT")
_FILES = "/run/callwall-files"


class _OnFirstUse:
    """Stands for the client: most of callwall is imported only if the program connects or asks."""

    def __init__(self, client: Callable[[], Client]) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client(), name)


async def run_session(
    launch: Launch, started: Started, firewall: Callable[[], Client], options: ProxyOptions, warn: Callable[[str], None]
) -> int:
    """The program's exit status, as a shell would report it. `firewall` gives the same client each time."""
    sandbox, connections = started.sandbox, Background()
    listeners, view, master = sandbox.ready()
    started.scratch.close()

    async def decide(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from callwall.sandbox.channel import serve_channel

        await serve_channel(firewall(), options.agent, options.run_id, reader, writer)

    served: list[tuple[socket.socket, Handler]] = [(each, decide) for each in listeners[inside.CHANNEL_PORT]]
    served += [(each, bridge_to(port, None)) for port in launch.openings.host_ports for each in listeners[port]]
    served += [(each, bridge_to(port, sandbox)) for port, each in started.published.items()]
    destinations = (str(credential.destination) for _, credential in options.credentials)
    host = HostServices(launch.documents[0], destinations, launch.openings.host_ports)
    options = replace(options, connect=host.connect)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(connections.cancel)
        for listener, handler in served:
            accept = partial(_accept, connections, handler)
            stack.callback((await asyncio.start_server(accept, sock=listener, limit=BUFFER, backlog=1024)).close)
        proxy = private_proxy(listeners[inside.PROXY_PORT][0], cast(Client, _OnFirstUse(firewall)), options)
        environment, files = _surroundings(launch, await stack.enter_async_context(proxy), host.proxied)
        terminal = None if master is None else Terminal(master)
        if terminal:
            stack.callback(terminal.close)
        signals = Signals(sandbox, terminal)
        sandbox.start(launch.command, environment, files)
        connections.spawn(keep_mounted(launch.plan.kept, view, warn))
        await signals.until_ended()
        status = sandbox.process.wait()
    return status if status >= 0 else 128 - status


def _accept(
    connections: Background, handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def serve() -> None:
        try:
            with suppress(OSError):
                await handler(reader, writer)
        finally:
            writer.close()

    connections.spawn(serve())


def _surroundings(launch: Launch, given: Surroundings, proxied: set[str]) -> tuple[Mapping[str, str], dict[str, bytes]]:
    """The program's environment, and the files that it names."""
    moved = {str(path): f"{_FILES}/{number}/{path.name}" for number, path in enumerate(given.readable)}
    environment = {
        name: moved.get(value, value)
        for name, value in given.environment.items()
        if not name.startswith("CALLWALL_") or name in _PUBLIC_VARIABLES
    }
    direct = ",".join(name for name in _LOOPBACK_NAMES if name not in proxied)
    environment |= launch.site.variables | {"NO_PROXY": direct, "no_proxy": direct, "CALLWALL_SANDBOX": "1"}
    environment |= git_variables(environment) if launch.git.tracked else {}
    if "TMPDIR" in environment and launch.plan.access(os.path.realpath(environment["TMPDIR"])) != "write":
        environment["TMPDIR"] = "/tmp"
    return environment, {moved[str(path)]: path.read_bytes() for path in given.readable}
