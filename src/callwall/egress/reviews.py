"""Open connections are judged again when the configuration changes, and closed if they are no longer allowed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callwall.enforcement.client import Client, KeyRevoked, Unavailable
from callwall.engine.call import Call

POLL_SECONDS = 2.0


class Watched(Struct):
    call: Call
    held: bool = False  # it has been put to a reviewer, so only a denial ends it


class _Open(Struct):
    epoch: int  # no later than that under which any of them was judged
    connections: dict[asyncio.Task[Any], Watched] = {}


class OpenConnections:
    def __init__(self) -> None:
        self._by_client: dict[Client, _Open] = {}

    @asynccontextmanager
    async def watching(self, firewall: Client, call: Call) -> AsyncIterator[Watched]:
        """Enter before the call is judged. The present task is cancelled once the call is not allowed any more."""
        if firewall not in self._by_client:
            epoch = await firewall.current_epoch()
            self._by_client.setdefault(firewall, _Open(epoch))
        task, connections = asyncio.current_task(), self._by_client[firewall].connections
        assert task
        connections[task] = Watched(call)
        try:
            yield connections[task]
        finally:
            del connections[task]

    async def keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._by_client = {firewall: each for firewall, each in self._by_client.items() if each.connections}
            for firewall, each in list(self._by_client.items()):
                with suppress(Unavailable):  # they were allowed, and are looked at again when there is an answer
                    await _review(firewall, each)


async def _review(firewall: Client, opened: _Open) -> None:
    try:
        epoch = await firewall.current_epoch()
        for task, watched in list(opened.connections.items()) if epoch != opened.epoch else ():
            if opened.connections.get(task) is watched:
                # Asking opens no hold, and uses no approval.
                call = replace(watched.call, can_ask=True) if watched.call.method else watched.call
                decision = (await firewall.decide_async(call)).decision
                passes = decision.goes_ahead or decision.cause == "unresolved" or (decision.held and watched.held)
                if not passes and opened.connections.get(task) is watched:
                    task.cancel()
        opened.epoch = epoch
    except KeyRevoked:
        for task in opened.connections:
            task.cancel()
