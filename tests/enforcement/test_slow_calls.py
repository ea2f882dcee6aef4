import asyncio
import threading

from callwall import Policy
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.engine.call import Call


async def test_a_large_call_does_not_wait_for_slow_ones_to_end():
    done = threading.Event()

    class Slow(Policy):
        def assess(self, call, trace=False):
            if call.tool == "slow":
                done.wait(60)
            return super().assess(call, trace)

    client, large = EmbeddedClient(Slow.from_dict({"rules": []})), {"text": "word " * 5000}
    client.refresh()
    slow = [asyncio.create_task(client.decide_async(Call("slow", large))) for _ in range(16)]
    await asyncio.sleep(0)
    try:
        assert (await asyncio.wait_for(client.decide_async(Call("write", large)), 20)).decision.goes_ahead
        assert not any(task.done() for task in slow)
    finally:
        done.set()
        await asyncio.gather(*slow)
