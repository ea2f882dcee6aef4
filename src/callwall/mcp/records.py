"""Where an interceptor's pins, rounds and tasks are kept: in this machine's store, or with a callwall server.

A round that was kept can be claimed once. Every method may raise Unavailable.
"""

import asyncio
import time
from collections.abc import Iterable
from functools import partial

import msgspec

from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.local import LocalClient
from callwall.enforcement.client.remote import RemoteClient
from callwall.engine.call import Call
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.ids import now
from callwall.mcp.catalog import Screening
from callwall.mcp.protocol.filter import Definition, Permit
from callwall.mcp.protocol.tasks import Origin
from callwall.shared_state.pins import PROXY, Source, withhold
from callwall.shared_state.queue import MessageQueue, in_store

ROUND_SECONDS = 600
TASK_SECONDS = 7 * 24 * 60 * 60


class StoredRecords:
    def __init__(
        self, firewall: LocalClient, queue: MessageQueue, server: str, source: Source, personal: bool = False
    ) -> None:
        self._firewall = firewall
        self._queue = queue
        self._server = server
        self._source = source
        self._personal = personal
        self._reviewed_by: Policy | None = None

    def policy_changed(self) -> bool:
        """Since tools were first reviewed. True once for each change."""
        if self._reviewed_by in (None, self._firewall.policy):
            return False
        self._reviewed_by = self._firewall.policy
        return True

    async def review(self, definitions: list[Definition]) -> Screening:
        firewall, server = self._firewall, self._server
        pin = partial(withhold, personal=self._personal)
        withheld = await in_store(pin, firewall.store, firewall.workspace, server, self._source, definitions)
        self._reviewed_by = self._reviewed_by or firewall.policy
        return Screening(withheld, await self.never_allowed(definition["name"] for definition in definitions))

    async def never_allowed(self, names: Iterable[str]) -> list[str]:
        firewall, server = self._firewall, self._server
        await firewall.current_epoch()
        return [name for name in names if firewall.never_allows(Call(f"{server}.{name}", server=server))]

    async def keep_round(self, address: str, permit: Permit) -> None:
        await self._queue.post(self._address(address), permit, ROUND_SECONDS)

    async def claim_round(self, address: str) -> Permit | None:
        notes = await self._queue.take(self._address(address), limit=1)
        return Permit(*notes[0]) if notes else None

    async def keep_task(self, task: str, run: str | None, origin: Origin, event_id: str | None) -> None:
        """Under the call's event, so that erasing that event's arguments erases these."""
        await self._queue.post(self._task_address(task), [now(), run, *origin], TASK_SECONDS, event_id)

    async def find_task(self, task: str, run: str | None) -> Origin | None:
        """Among this key's. A run's own comes first, since each process of a stdio server may count from 1."""
        kept = (await self._queue.read(self._task_address(task))).values()
        return Origin(*max(kept, key=lambda each: (each[1] == run, each[0]))[2:]) if kept else None

    def _task_address(self, task: str) -> str:
        return self._address(ascii(["tasks", self._source, self._server, task]))

    def _address(self, address: str) -> str:
        return self._firewall.store.digest("mcp-round", f"{self._firewall.key_id} {address}".encode())


class RemoteRecords:
    """The server keeps the pins. Rounds and tasks stay in this process, which is the whole of its run."""

    def __init__(self, firewall: RemoteClient, server: str) -> None:
        self._firewall = firewall
        self._server = server
        self._rounds: list[tuple[float, str, Permit]] = []
        self._tasks: dict[str, tuple[float, Origin]] = {}

    async def review(self, definitions: list[Definition]) -> Screening:
        path = f"/mcp/{self._server}/review"
        status, answer = await asyncio.to_thread(self._firewall.request, "POST", path, {"tools": definitions})
        try:
            return msgspec.convert(answer, Screening)
        except msgspec.ValidationError:
            cause = "it refuses the agent key" if status == 401 else f"it answered HTTP {status}"
            raise Unavailable(f"the firewall at {self._firewall.url} gave no review: {cause}") from None

    def policy_changed(self) -> bool:
        return False  # not known here

    async def never_allowed(self, names: Iterable[str]) -> list[str]:
        return []  # not known here

    async def keep_round(self, address: str, permit: Permit) -> None:
        self._rounds = [kept for kept in self._rounds if kept[0] > time.monotonic()]
        self._rounds.append((time.monotonic() + ROUND_SECONDS, address, permit))

    async def claim_round(self, address: str) -> Permit | None:
        for index, (expires_at, kept_address, _) in enumerate(self._rounds):
            if kept_address == address and expires_at > time.monotonic():
                return self._rounds.pop(index)[2]
        return None

    async def keep_task(self, task: str, run: str | None, origin: Origin, event_id: str | None) -> None:
        self._tasks.pop(task, None)
        self._tasks[task] = time.monotonic() + TASK_SECONDS, origin
        while self._tasks[oldest := next(iter(self._tasks))][0] < time.monotonic():
            del self._tasks[oldest]

    async def find_task(self, task: str, run: str | None) -> Origin | None:
        return self._tasks[task][1] if task in self._tasks else None


Records = StoredRecords | RemoteRecords


def proxy_records(firewall: LocalClient | RemoteClient, server: str) -> Records:
    if isinstance(firewall, RemoteClient):
        return RemoteRecords(firewall, server)
    try:
        firewall.refresh()
    except Unavailable as error:
        raise UserError(str(error)) from None
    return StoredRecords(firewall, MessageQueue(firewall.store), server, PROXY)
