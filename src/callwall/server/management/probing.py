"""Trying a registered server: connect, list its tools, pin them, and record its health."""

import asyncio
import time

from msgspec import Struct

from callwall.admin.actor import Actor
from callwall.admin.registry.grants import as_actor
from callwall.admin.registry.servers import registration_of
from callwall.mcp.catalog import list_all
from callwall.mcp.protocol.filter import Definition
from callwall.mcp.protocol.messages import ProtocolError, own_request
from callwall.mcp.upstreams.client_session import ClientSession
from callwall.mcp.upstreams.exchange import NotConnected
from callwall.mcp.upstreams.pool import UpstreamPool
from callwall.shared_state.mcp_servers import Registration, Status, record_health
from callwall.shared_state.pins import GATEWAY, withhold
from callwall.store import Store, new_id

PROBE_SECONDS = 30


class Probe(Struct, frozen=True):
    status: Status
    detail: str = ""
    protocol_version: str | None = None
    latency_ms: int | None = None
    tools: list[str] = []
    withheld: dict[str, str] = {}


def probe_server(actor: Actor, server_id: str) -> Probe:
    """Connect to an MCP server, pin its tools and record its health.

    Blocks, on an event loop of its own. A server that is down is an answer, not an error.
    """
    server = as_actor(actor, registration_of(actor, server_id))
    try:
        version, seconds, tools = asyncio.run(_list_tools(actor.store, server))
    except NotConnected:
        link = server.grant.link if server.grant else None
        return Probe("unknown", f"it works in a user's name, and each user connects at {link}")
    except (ProtocolError, TimeoutError) as error:
        cause = server.connection.without_credentials(str(error)) or f"the server did not answer in {PROBE_SECONDS} s"
        record_health(actor.store, server, cause)
        return Probe("down", cause)
    record_health(actor.store, server, None)
    withheld = withhold(
        actor.store, actor.workspace, server.name, GATEWAY, tools, whole=True, personal=server.connection.per_user
    )
    return Probe("up", "", version, round(seconds * 1000), [tool["name"] for tool in tools], withheld)


async def _list_tools(store: Store, server: Registration) -> tuple[str, float, list[Definition]]:
    pool, started = UpstreamPool(store), time.monotonic()
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            link = await ClientSession.connect(pool.upstream(server), new_id("probe"), None)
            tools = await list_all(lambda method, params: link.ask(own_request(method, params)), "tools/list", "tools")
        seconds = time.monotonic() - started
        await link.close()
        return link.bond.version, seconds, tools
    finally:
        await pool.close()
