"""The programs of the MCP benchmark: `server [PORT]`, and FastMCP as `SETTING PORT URL` or `SETTING - COMMAND...`."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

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


if __name__ == "__main__":
    run_server(*sys.argv[2:]) if sys.argv[1] == "server" else asyncio.run(run_peer(*sys.argv[1:]))
