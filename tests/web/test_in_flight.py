import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from callwall.web import in_flight
from callwall.web.in_flight import InFlight, NoRoom
from tests.support.model_provider import Raw, scripted_provider
from tests.support.model_wire import whole
from tests.support.server import EVALUATE, serve, wait_until

MB = 2**20


async def test_bodies_wait_their_turn_and_one_that_gives_up_holds_nothing(monkeypatch):
    room = InFlight(100)
    await room.wait_for(70)
    large, small, leaving = (asyncio.create_task(room.wait_for(size)) for size in (80, 10, 5))
    await asyncio.sleep(0)
    assert not small.done()  # it would fit, but then the large one might never
    room.release(70)
    leaving.cancel()
    await asyncio.wait([large, small, leaving])
    assert room.held == 90
    monkeypatch.setattr(in_flight, "WAIT_SECONDS", 0.01)
    with pytest.raises(NoRoom):
        await room.wait_for(11)
    await room.wait_for(10)
    room.take(100, for_reply=True)
    with pytest.raises(NoRoom):
        room.take(1, for_reply=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_one_bound_covers_every_agent_route_and_the_memory_comes_back(tmp_path):
    go, body = threading.Event(), b'{"model": "m", "messages": [], "user": "%b"}' % (b"word " * (4 * MB))
    with (
        scripted_provider() as provider,
        serve(tmp_path, args=[f"--upstream=openai={provider.url}", "--in-flight-mb=64"]) as server,
        ThreadPoolExecutor(6) as pool,
    ):
        key, status = server.key(), Path(f"/proc/{server.process.pid}/status")

        def resident():
            return int(status.read_text().partition("VmRSS:")[2].split()[0]) * 1024

        assert server.request("POST", "/v1/chat/completions", {"model": "m", "messages": []}, key).ok
        before = resident()
        provider.reset()
        provider.script(*[Raw([lambda: go.wait(30), whole("chat", "Hi")])] * 6)
        answers = [pool.submit(server.request, "POST", "/v1/chat/completions", key=key, data=body) for _ in range(6)]
        wait_until(lambda: len(provider.received) == 3)
        for path in (EVALUATE, "/api/v1/firewall/mcp", "/v1/messages"):
            refusal = server.request("POST", path, key=key, data=iter([body[: 5 * MB]]))
            assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "overloaded")
        assert server.evaluate(key, "small").ok and len(provider.received) == 3
        go.set()
        assert all(answer.result().ok for answer in answers)
        wait_until(lambda: resident() < before + 30 * MB, 10)
