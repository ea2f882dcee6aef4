"""Servers' replies count towards a worker's bytes in flight."""

import json
from contextlib import closing

import pytest

from callwall.admin.actor import local_admin
from callwall.admin.registry.servers import add_server
from callwall.mcp.protocol.messages import Message
from callwall.mcp.upstreams.exchange import Exchange, Unreachable
from callwall.mcp.upstreams.pool import UpstreamPool
from callwall.shared_state.mcp_servers import enabled_servers
from callwall.store import open_store
from callwall.web.in_flight import InFlight
from tests.mcp.wires import ENVELOPE, message
from tests.support.model_provider import Raw, scripted_provider


class Reader:
    def __init__(self, room):
        self.room, self.most = room, 0

    async def begin(self, status, session=None, streamed=False):
        pass

    async def deliver(self, message, event_id=None, retry=None):
        self.most = max(self.most, self.room.held)


@pytest.mark.parametrize("transport", ["stdio", "application/json", "text/event-stream"])
async def test_a_reply_is_counted_until_it_is_delivered_and_dropped_past_the_bound(scripted, transport):
    def answer(request):
        text = "é" * request.json["params"]["arguments"]["size"]
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"text": text}}).encode()
        return Raw([body if "json" in transport else b"data: %b\n\n" % body], headers={"content-type": transport})

    async def ask(size):
        call = message("tools/call", {"_meta": ENVELOPE, "name": "big", "arguments": {"size": size}}, 1)
        await upstream.exchange(Exchange("POST", Message(call), None, {}, "key"), reader)

    with scripted_provider() as remote, closing(open_store()) as store:
        remote.script(answer, answer)
        where = {"command": scripted.command} if transport == "stdio" else {"endpoint": f"{remote.url}/v1/messages"}
        add_server(local_admin(store), {"name": "big", **where})
        reader = Reader(room := InFlight(2**20))
        pool = UpstreamPool(store, room)
        try:
            upstream = pool.upstream(enabled_servers(store, "default")["big"])
            with pytest.raises(Unreachable, match="1 MB in flight"):
                await ask(2_000_000)
            await ask(100_000)
        finally:
            await pool.close()
    assert reader.most >= 200_000 and room.held == 0
