"""What one worker knows of the registered servers: how to reach each, how it is doing, and what it offers."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import aiohttp

from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.keys import KeyClient
from callwall.mcp.catalog import Catalog
from callwall.mcp.protocol.framing import MAX_MESSAGE_BYTES
from callwall.mcp.upstreams.credentials import presented_to
from callwall.mcp.upstreams.exchange import CountedSink, Exchange, Sink, Unreachable
from callwall.mcp.upstreams.http import HttpUpstream
from callwall.mcp.upstreams.stdio import Children
from callwall.shared_state import Store
from callwall.shared_state.mcp_grants import for_key
from callwall.shared_state.mcp_servers import Registration, enabled_servers, record_health
from callwall.shared_state.queue import MessageQueue, in_store
from callwall.web.background import Background
from callwall.web.client import proxy_session
from callwall.web.in_flight import InFlight, NoRoom

MAX_CATALOGS = 256
# Another worker may be the one that hears of a change, so a catalog is not trusted for longer.
_CATALOG_SECONDS = 60
_IDLE_CATALOG_SECONDS = 600
# Another worker may have recorded otherwise since, so an unchanged health is written again this often.
_HEALTH_SECONDS = 2
_TIDY_SECONDS = 60
_Result = TypeVar("_Result")


class _Known(NamedTuple):
    epoch: int
    servers: dict[str, Registration]
    by_key: dict[str, dict[str, Registration]] | None  # with each key's grants, if any server needs one


class WatchedUpstream:
    """An Upstream that records its server's health as traffic shows it."""

    def __init__(self, pool: "UpstreamPool", server: Registration, http: HttpUpstream | None) -> None:
        self._pool = pool
        self._server = server
        self._http = http
        self._cause: str | None = None
        self._recorded_at = float("-inf")
        self.avoid_until = 0.0  # set while it is too slow to wait for

    async def exchange(self, exchange: Exchange, sink: Sink) -> None:
        try:
            with self._pool.in_flight.for_reply() as hold:
                if self._http is not None:
                    await self._http.exchange(exchange, sink, hold)
                else:
                    await self._pool.children.exchange(self._server, exchange, CountedSink(sink, hold))
        except NoRoom as error:  # no fault of the server's, and to say "try again" could have a call run twice
            raise Unreachable(f"the server's answer was dropped: {error.cause}") from None
        except Unreachable as error:
            self.report(str(error))
            raise
        if exchange.message is not None and exchange.message.is_request:
            self.report(None)

    def report(self, cause: str | None) -> None:
        if cause != self._cause or time.monotonic() > self._recorded_at + _HEALTH_SECONDS:
            self._cause, self._recorded_at = cause, time.monotonic()
            self._pool.background.spawn(self._pool.record_health(self._server, cause))


class UpstreamPool:
    """Made and closed on the event loop."""

    def __init__(self, store: Store, in_flight: InFlight | None = None) -> None:
        self.store, self.in_flight = store, in_flight or InFlight(MAX_MESSAGE_BYTES)
        self.queue = MessageQueue(store)
        self.children = Children(self.queue)
        self.background = Background()
        self._servers: dict[str, _Known] = {}  # by workspace
        self._upstreams: dict[str, WatchedUpstream] = {}
        self._clients: dict[bool, aiohttp.ClientSession] = {}
        self._catalogs: OrderedDict[tuple[str, str, str | None], Catalog] = OrderedDict()
        self._under_way: dict[Hashable, asyncio.Task[Any]] = {}
        self._recording = asyncio.Lock()

    async def servers(self, firewall: KeyClient) -> dict[str, Registration]:
        """The enabled ones, by name, as of now. Raises Unavailable, also for a key that has been revoked."""
        await firewall.current_epoch()
        workspace, epoch = firewall.workspace, firewall.epoch
        known = self._servers.get(workspace)
        if known is None or known.epoch < epoch:
            servers = await in_store(enabled_servers, self.store, workspace)
            known = _Known(epoch, servers, {} if any(each.connection.per_user for each in servers.values()) else None)
            if workspace not in self._servers or self._servers[workspace].epoch < epoch:
                self._servers[workspace] = known
                self._retire(workspace, {server.revision for server in servers.values()})
        if known.by_key is None:
            return known.servers
        if (key_id := firewall.key_id) not in known.by_key:
            known.by_key[key_id] = await in_store(for_key, self.store, workspace, key_id, known.servers)
        return known.by_key[key_id]

    def upstream(self, server: Registration) -> WatchedUpstream:
        if server.revision not in self._upstreams:
            connection, http = server.connection, None
            if connection.endpoint:
                client = self._client(connection.public_only)
                http = HttpUpstream(connection, client, presented_to(server, client, self.store))
            self._upstreams[server.revision] = WatchedUpstream(self, server, http)
        return self._upstreams[server.revision]

    def catalog(self, firewall: KeyClient, server: Registration, session: str | None) -> Catalog:
        """Withholding a tool raises the epoch, so that every worker lists that server again."""
        key, moment = (server.revision, firewall.key_id, session), time.monotonic()
        # The same object lives on, since an open stream reports the server's announcements to it.
        catalog = self._catalogs.get(key) or Catalog()
        if catalog.epoch != firewall.epoch or moment > catalog.since + _CATALOG_SECONDS:
            if key in self._catalogs:
                catalog.mark_changed()
            catalog.epoch, catalog.since = firewall.epoch, moment
            self._catalogs[key] = catalog
            self._catalogs.move_to_end(key)
            if len(self._catalogs) > MAX_CATALOGS:
                self._catalogs.popitem(last=False)
        return catalog

    def once(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, _Result]]) -> asyncio.Task[_Result]:
        """Requests that need the same work at the same time share it."""

        def forget(task: asyncio.Task[_Result]) -> None:
            del self._under_way[key]
            if not task.cancelled():
                task.exception()  # all who waited for it may have left

        if key not in self._under_way:
            self._under_way[key] = self.background.spawn(work())
            self._under_way[key].add_done_callback(forget)
        return self._under_way[key]

    async def record_health(self, server: Registration, cause: str | None) -> None:
        async with self._recording:  # in the order of the reports
            with suppress(Unavailable):
                await in_store(record_health, self.store, server, cause)

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            self.children.tidy()
            idle_since = time.monotonic() - _IDLE_CATALOG_SECONDS
            self._catalogs = OrderedDict(item for item in self._catalogs.items() if item[1].since >= idle_since)
            if self._servers:
                with suppress(Unavailable):
                    await self.queue.sweep()

    async def close(self) -> None:
        await self.background.cancel()
        await self.children.close()
        for client in self._clients.values():
            await client.close()

    def _retire(self, workspace: str, revisions: set[str]) -> None:
        self.children.retire(workspace, revisions)
        for revision in [key for key in self._upstreams if key.startswith(f"{workspace}/") and key not in revisions]:
            del self._upstreams[revision]

    def _client(self, public_only: bool) -> aiohttp.ClientSession:
        """The two kinds share no connection and no resolved name."""
        if public_only not in self._clients:
            self._clients[public_only] = proxy_session(public_only=public_only)
        return self._clients[public_only]
