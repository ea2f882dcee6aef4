"""The outer end of the channel by which hooks, the library and the MCP proxy inside get their decisions.

It has four of the decision API's routes, and none that answers a hold or names a policy. The caller says where its
links lead, so nothing that it sends makes this process look at a file.
"""

import asyncio
import re
from typing import Any

import msgspec

from callwall.enforcement.client import Client, LinksNeeded, Unavailable
from callwall.enforcement.client.remote import RemoteClient
from callwall.enforcement.client.wire import LINKS_NEEDED, STATUS_OF, Extras
from callwall.engine.call import read_call, refuse_unjudged
from callwall.errors import UserError
from callwall.readers.json_text import read_json, write_json

MAX_MESSAGE_BYTES = 80 * 1024 * 1024
_LONGEST_WAIT_SECONDS = 30
_ROUTES = re.compile(
    r"POST /evaluate|GET /epoch|GET /approvals/(?P<hold>\w+)\?wait=(?P<wait>\d+\.\d+)"
    r"|POST /mcp/(?P<server>[\w-]+)/review"
)


async def serve_channel(
    firewall: Client, agent: str | None, run_id: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """One request, and one answer. `agent` overrides what the inside claims; `run_id` is for calls that have none."""
    try:
        size = int.from_bytes(await reader.readexactly(4))
        if size > MAX_MESSAGE_BYTES:
            raise UserError("the request is over the limit of 80 MB")
        route, body = await asyncio.to_thread(read_json, await reader.readexactly(size))
        if not (matched := _ROUTES.fullmatch(route)) or not isinstance(body, dict):
            raise UserError("the sandbox's channel has no such route")
        if route == "POST /evaluate":
            body = {
                name: value for name, value in body.items() if name not in ("at", "addresses") and value is not None
            }
            body = {"run_id": run_id} | body | ({"agent": agent} if agent else {})
        answer = await _answer(firewall, matched, body)
    except asyncio.IncompleteReadError:
        return
    except LinksNeeded as needed:
        answer = LINKS_NEEDED, {"paths": needed.paths}
    except (Unavailable, UserError, ValueError, TypeError) as error:
        answer = 503 if isinstance(error, Unavailable) else 400, {"error": {"message": str(error)}}
    writer.write(write_json(answer))
    await writer.drain()


async def _answer(firewall: Client, route: re.Match[str], body: dict[str, Any]) -> tuple[int, Any]:
    seconds = min(float(route["wait"] or 0), _LONGEST_WAIT_SECONDS)
    if route["hold"]:
        return 200, {"state": await firewall.wait_async(route["hold"], seconds)}
    if route[0] == "GET /epoch":
        return 200, {"epoch": await firewall.current_epoch()}
    if isinstance(firewall, RemoteClient):
        return await asyncio.to_thread(firewall.request, "POST", route[0].partition(" ")[2], body)
    if route["server"]:
        return 200, await _review(firewall, route["server"], body.get("tools"))
    call = read_call(body)
    refuse_unjudged(call, body)
    extras = msgspec.convert({name: body[name] for name in Extras.__struct_fields__ if name in body}, Extras)
    if extras.place and extras.place.links is None:
        extras.place.links = {}
    extras.complete(call)
    outcome = await firewall.decide_async(call)
    return STATUS_OF[outcome.decision.verdict], outcome.as_json()


async def _review(firewall: Any, server: str, tools: Any) -> Any:
    from callwall.mcp.protocol.filter import named_entries
    from callwall.mcp.records import proxy_records
    from callwall.shared_state.server_names import checked_server_name

    records = proxy_records(firewall, checked_server_name(server))
    return msgspec.to_builtins(await records.review(named_entries(tools)))
