"""The parts of one worker process, started and stopped together."""

import asyncio
import gc
import multiprocessing
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, cast

from callwall.analysis.anomalies import watch_anomalies
from callwall.egress.keys import serve_keys
from callwall.enforcement.client.keys import AgentKeys, KeyClient
from callwall.enforcement.service import DecisionService
from callwall.jobs.server import leave_checkpoints
from callwall.mcp.gateway.app import Gateway
from callwall.relay.app import Relay
from callwall.server.device_api import SILENCE
from callwall.server.management.app import build_app
from callwall.server.management.site import Site
from callwall.server.metrics import Metrics
from callwall.server.options import ServerOptions, load_tls
from callwall.server.policy_file import follow_policy_file
from callwall.store import open_store
from callwall.web.asgi import Handler, Receive, Scope, Send
from callwall.web.background import Background
from callwall.web.in_flight import InFlight

if TYPE_CHECKING:
    from callwall.server.tracing import Tracing


class Node:
    def __init__(self, options: ServerOptions, pages: Sequence[Any], egress_listener: socket.socket | None) -> None:
        self.options, self._egress_listener = options, egress_listener
        self.service = DecisionService(open_store())
        self.site = Site(options.url, options.allowed_hosts)
        self.metrics = Metrics()
        self.service.on_commit = self.metrics.count_events
        self.tracing: Tracing | None = None
        if options.otel:
            from callwall.server import tracing

            self.tracing = tracing.Tracing()
        self.keys = AgentKeys(self.service, self.tracing.client if self.tracing else KeyClient)
        self.relay = Relay(self.keys, options.upstreams, options.share_keys_with)
        self.in_flight = InFlight(options.in_flight_mb * 2**20)
        self.gateway = Gateway(self.keys, self.in_flight)
        self.management = cast("Handler", build_app(self.service, self.site, pages))
        self.draining = asyncio.Event()
        self._ping: asyncio.Future[None] | None = None

    async def lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        scope["state"].update(client_timeout=self.options.client_timeout)
        for number in (signal.SIGINT, signal.SIGTERM):
            self._drain_on(number)
        async with AsyncExitStack() as stack:
            await self._start(stack)
            # What exists now lives as long as the process, so the collector need not walk it again and again.
            gc.collect()
            gc.freeze()
            gc.set_threshold(10_000)  # above what a batch of requests keeps alive, which is seldom garbage
            # The loop waits this long for each thread that reads a large call, many times in one request.
            sys.setswitchinterval(0.0005)
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    async def store_answers(self) -> None:
        """Probes share one attempt, so that a store that hangs does not take a thread for each."""
        if self._ping is None or self._ping.done():
            self._ping = asyncio.ensure_future(asyncio.to_thread(self.service.store.ping))
        await asyncio.shield(self._ping)

    def _drain_on(self, number: int) -> None:
        """ASGI tells of a shutdown only after the open requests have ended, and those that wait must know sooner."""
        loop, stop_server = asyncio.get_running_loop(), signal.getsignal(number)

        def handle(*arguments: Any) -> None:
            loop.call_soon_threadsafe(self.draining.set)
            if callable(stop_server):
                stop_server(*arguments)

        signal.signal(number, handle)

    async def _start(self, stack: AsyncExitStack) -> None:
        if self.tracing:
            stack.callback(self.tracing.close)
        stack.callback(self.service.store.close)
        stack.push_async_callback(leave_checkpoints, self.service.store)
        stack.push_async_callback(self.service.loop_commits().drain)
        stack.push_async_callback(self.relay.close)
        await self.gateway.start()
        stack.push_async_callback(self.gateway.close)
        if self._egress_listener:
            certificate = self.options.tls_certificate
            tls = load_tls(certificate, self.options.tls_key) if certificate else None
            proxy = await serve_keys(self.keys, self._egress_listener, tls)
            stack.push_async_callback(proxy.close)
        background = Background()
        stack.push_async_callback(background.cancel)
        background.spawn(self.service.run_jobs(SILENCE))
        background.spawn(watch_anomalies(self.service.store))
        background.spawn(self.keys.books.run())
        background.spawn(self._each_second())
        if self.options.policy:
            background.spawn(follow_policy_file(self.service.store, self.options.policy, self.options.url))

    async def _each_second(self) -> None:
        supervisor = multiprocessing.parent_process()
        while supervisor is None or supervisor.is_alive():
            self.metrics.publish(self.service.queued)
            await asyncio.sleep(1)
        # A worker that outlived a killed supervisor would keep the port from its successor.
        signal.raise_signal(signal.SIGTERM)
