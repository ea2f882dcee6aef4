"""Where a checkpoint's pins and rounds are kept: in this machine's store, or with a callwall server."""

import asyncio
import time

import msgspec

from callwall.enforcement.client import Unavailable
from callwall.enforcement.local import LocalClient
from callwall.enforcement.remote import RemoteClient
from callwall.mcp.catalog import Review
from callwall.mcp.interceptor import ROUND_SECONDS, Permit
from callwall.mcp.protocol.filter import Definition
from callwall.shared_state.pins import Source, withhold
from callwall.shared_state.queue import MessageQueue, in_store


class StoredRecords:
    def __init__(
        self, firewall: LocalClient, queue: MessageQueue, server: str, source: Source, run_id: str | None
    ) -> None:
        self._firewall = firewall
        self._queue = queue
        self._server = server
        self._source = source
        self._run_id = run_id

    async def review(self, definitions: list[Definition]) -> Review:
        firewall, server = self._firewall, self._server
        withheld = await in_store(withhold, firewall.store, firewall.workspace, server, self._source, definitions)
        await firewall.current_policy()
        names = (definition["name"] for definition in definitions)
        return Review(withheld, [name for name in names if firewall.never_allows(f"{server}.{name}", server)])

    async def never_allows(self, name: str) -> bool:
        await self._firewall.current_policy()
        return self._firewall.never_allows(f"{self._server}.{name}", self._server)

    async def keep_round(self, digest: str, permit: Permit) -> None:
        await self._queue.post(await self._address(digest), permit, ROUND_SECONDS)

    async def claim_round(self, digest: str) -> Permit | None:
        notes = await self._queue.take(await self._address(digest), limit=1)
        return Permit(*notes[0]) if notes else None

    async def _address(self, digest: str) -> str:
        """It holds the epoch, so after any change of configuration the next round is judged afresh."""
        firewall = self._firewall
        await firewall.current_policy()
        round_of = [firewall.workspace, firewall.epoch, firewall.key_id, self._run_id, self._server, digest]
        return firewall.store.digest("mcp-round", repr(round_of).encode())


class RemoteRecords:
    """The server keeps the pins. Rounds stay in this process, which is the whole of its run."""

    def __init__(self, firewall: RemoteClient, server: str) -> None:
        self._firewall = firewall
        self._server = server
        self._rounds: list[tuple[float, str, Permit]] = []

    async def review(self, definitions: list[Definition]) -> Review:
        path = f"/mcp/{self._server}/review"
        status, answer = await asyncio.to_thread(self._firewall.request, "POST", path, {"tools": definitions})
        try:
            return msgspec.convert(answer, Review)
        except msgspec.ValidationError:
            cause = "it refuses the agent key" if status == 401 else f"it answered HTTP {status}"
            raise Unavailable(f"the firewall at {self._firewall.url} gave no review: {cause}") from None

    async def never_allows(self, name: str) -> bool:
        return False

    async def keep_round(self, digest: str, permit: Permit) -> None:
        self._rounds = [kept for kept in self._rounds if kept[0] > time.monotonic()]
        self._rounds.append((time.monotonic() + ROUND_SECONDS, digest, permit))

    async def claim_round(self, digest: str) -> Permit | None:
        for index, (expires_at, kept_digest, _) in enumerate(self._rounds):
            if kept_digest == digest and expires_at > time.monotonic():
                return self._rounds.pop(index)[2]
        return None
