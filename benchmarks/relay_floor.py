"""`PORT URL`: the least that a relay on callwall's libraries does. It parses both bodies and syncs one row for each.

It judges nothing, and takes no streams.
"""

import asyncio
import sys

import aiohttp
import uvicorn
import uvloop
from jiter import from_json

from benchmarks.mcp_programs import synced_log


async def main(port: str, upstream: str) -> None:
    log, waiting = synced_log(port), []

    def commit() -> None:
        log.execute(f"INSERT INTO calls VALUES {','.join(['(?)'] * len(waiting))}", [row for row, _ in waiting])
        while waiting:
            waiting.pop()[1].set_result(None)

    async def record(body: bytes) -> None:
        from_json(body, catch_duplicate_keys=True)
        if not waiting:
            asyncio.get_running_loop().call_soon(commit)
        waiting.append((body[:1000], committed := asyncio.Future()))
        await committed

    async def relay(scope, receive, send) -> None:
        parts = [await receive()]
        while parts[-1]["more_body"]:
            parts.append(await receive())
        await record(body := b"".join(part["body"] for part in parts))
        async with session.post(upstream + scope["path"], data=body) as response:
            await record(reply := await response.read())
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(reply))]})
        await send({"type": "http.response.body", "body": reply})

    async with aiohttp.ClientSession() as session:
        config = uvicorn.Config(relay, port=int(port), lifespan="off", log_level="critical", proxy_headers=False)
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
