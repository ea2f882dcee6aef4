"""The programs of the MCP benchmark: `server [PORT]`, and the proxies as `NAME PORT URL` or `NAME - COMMAND...`.

The name is one of FastMCP's modes, or `floor`.
"""

import asyncio
import json
import os
import select
import socket
import sqlite3
import subprocess
import sys
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

TYPES = dict.fromkeys(["command", "connection", "ip", "note", "text"], "string")
TYPES |= dict.fromkeys(["count", "limit", "words"], "integer") | {"force": "boolean"}
SCHEMA = {"type": "object", "properties": {name: {"type": kind} for name, kind in TYPES.items()}}


def run_server(port: str = "") -> None:
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema=SCHEMA)])

    async def call_tool(context, params):
        text = "word " * params.arguments["words"] if "words" in params.arguments else json.dumps(params.arguments)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    async def over_stdio():
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    server = Server("bench", on_list_tools=list_tools, on_call_tool=call_tool)
    if port:
        import uvicorn

        app = server.streamable_http_app(json_response=True)
        uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error", timeout_keep_alive=600)
    else:
        asyncio.run(over_stdio())


async def run_peer(mode: str, port: str, *target: str) -> None:
    """It keeps one session for all its clients."""
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy

    async with AsyncExitStack() as stack:
        backend = StdioTransport(target[0], list(target[1:])) if port == "-" else target[0]
        proxy = create_proxy(await stack.enter_async_context(Client(backend, mode=mode)))
        if port == "-":
            await proxy.run_stdio_async(show_banner=False)
        else:
            quiet = {"show_banner": False, "uvicorn_config": {"access_log": False, "timeout_keep_alive": 600}}
            await proxy.run_http_async(host="127.0.0.1", port=int(port), json_response=True, **quiet)


def synced_log(name: str) -> sqlite3.Connection:
    log = sqlite3.connect(os.path.expanduser(f"~/floor{name}.db"), isolation_level=None)
    log.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE calls (start)")
    log.execute("INSERT INTO calls VALUES (zeroblob(5000000))")  # a journal that need not grow syncs sooner
    log.execute("PRAGMA synchronous = FULL")
    return log


def run_floor(port: str, *target: str) -> None:
    """The least that has a call on disk before it runs: it syncs one row, and copies bytes without parsing them."""
    log = synced_log(port)

    def copy(routes: dict[int, int]) -> None:
        while data := os.read(source := select.select(routes, [], [])[0][0], 1 << 20):
            if b'"tools/call"' in data:
                log.execute("INSERT INTO calls VALUES (?)", (data[:1000],))
            os.write(routes[source], data)

    if port == "-":
        with subprocess.Popen(target, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            return copy({0: server.stdin.fileno(), server.stdout.fileno(): 1})
    listener = socket.create_server(("127.0.0.1", int(port)))
    while True:
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", urlsplit(target[0]).port)) as far:
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            copy({near.fileno(): far.fileno(), far.fileno(): near.fileno()})


if __name__ == "__main__":
    run = {"server": run_server, "floor": run_floor}.get(sys.argv[1])
    run(*sys.argv[2:]) if run else asyncio.run(run_peer(*sys.argv[1:]))
