"""Workers that share nothing but the store, on both databases."""

import asyncio
import fcntl
import json

import pytest

from callwall.mcp.protocol.messages import STATELESS_VERSION, own_request
from callwall.mcp.upstreams import forwarding
from callwall.mcp.upstreams import stdio as stdio_upstream
from callwall.mcp.upstreams.client_session import PLAIN_HELLO, Bond, ClientSession
from callwall.mcp.upstreams.exchange import Rejected, Unreachable
from callwall.mcp.upstreams.pool import UpstreamPool
from callwall.shared_state.mcp_servers import Registration, ServerConnection
from callwall.shared_state.queue import MessageQueue
from tests.mcp.wires import is_alive, text_of
from tests.support.server import wait_until


@pytest.fixture
async def upstreams(store, scripted):
    server = Registration("mcp_1", "scripted", "default/mcp_1/1", ServerConnection(command=tuple(scripted.command)))
    fleets = [UpstreamPool(store), UpstreamPool(store)]
    yield [pool.upstream(server) for pool in fleets]
    for pool in fleets:
        await pool.close()


async def call(link, tool, news=None, **params):
    return text_of((await link.ask(own_request("tools/call", {"name": tool, **params}), news)).fields)


async def pid_of(link):
    return json.loads(await call(link, "process"))["pid"]


async def test_another_worker_reaches_the_sessions_process(upstreams):
    here = await ClientSession.connect(upstreams[0], "key", PLAIN_HELLO)
    there = ClientSession(upstreams[1], "key", here.bond)
    assert set(await asyncio.gather(pid_of(here), *(pid_of(there) for _ in range(5)))) == {await pid_of(here)}

    heard = []

    async def hear(message):
        heard.append(message.params.get("progress") or message.params["data"])

    await call(there, "chatty", hear, _meta={"progressToken": "t"})
    assert heard == [1, 1, 2, 2, 3, 3]
    with pytest.raises(Rejected):
        await pid_of(ClientSession(upstreams[1], "another key", here.bond))


async def test_a_keys_stateless_requests_reach_one_process_from_every_worker(upstreams):
    links = [ClientSession(upstream, "key", Bond(STATELESS_VERSION, None, {}, "")) for upstream in upstreams]
    [pid] = set(await asyncio.gather(*map(pid_of, links * 3)))
    assert await pid_of(ClientSession(upstreams[1], "another key", links[0].bond)) != pid


async def test_a_dead_workers_calls_end_without_waiting_for_its_silence(upstreams, scripted, monkeypatch):
    monkeypatch.setattr(forwarding, "_SILENCE_SECONDS", 600)
    monkeypatch.setattr(forwarding, "_PICKUP_SECONDS", 600)
    here = await ClientSession.connect(upstreams[0], "key", PLAIN_HELLO)
    there = ClientSession(upstreams[1], "key", here.bond)
    running = asyncio.create_task(call(there, "slow"))
    await asyncio.to_thread(wait_until, scripted.called)
    # What a kill leaves: no task, and a file that nobody has locked.
    dying = upstreams[0]._pool.children._forwarder
    await dying._background.cancel()
    fcntl.flock(dying._presence._descriptor, fcntl.LOCK_UN)
    async with asyncio.timeout(30):
        with pytest.raises(Unreachable, match="has gone"):
            await running
        with pytest.raises(Rejected):
            await pid_of(there)


async def test_past_the_limit_the_longest_idle_process_makes_room(upstreams, monkeypatch):
    monkeypatch.setattr(stdio_upstream, "MAX_PROCESSES", 1)
    first = await ClientSession.connect(upstreams[0], "key", PLAIN_HELLO)
    pid = await pid_of(first)
    await ClientSession.connect(upstreams[0], "key", PLAIN_HELLO)
    await asyncio.to_thread(wait_until, lambda: not is_alive(pid))
    assert await pid_of(first) != pid


async def test_a_note_is_encrypted_and_taken_once_unless_it_has_expired(store):
    queue = MessageQueue(store)
    await queue.post("box", "stale", -1)
    for number in range(6):
        await queue.post("box", f"note {number}", 60)
    with store.read() as tx:
        assert "note 1" not in str(tx.all("SELECT * FROM mcp_mail"))
    taken = await asyncio.gather(*(MessageQueue(store).take("box", limit=2) for _ in range(6)))
    notes = [note for some in taken for note in some] + await queue.take("box")
    assert sorted(notes) == [f"note {number}" for number in range(6)]
    await queue.sweep()
    with store.read() as tx:
        assert tx.all("SELECT * FROM mcp_mail") == []
