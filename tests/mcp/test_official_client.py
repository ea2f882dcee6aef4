"""The official Python client, through both proxies, against npm's reference servers and one on the official SDK."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from callwall.engine.decision import MASKED_NOTICE
from tests.mcp.wires import AWS_KEY, HERE, npm_command
from tests.support.server import CALLWALL

WAYS = ["proxy", "one server", "all servers"]


async def accept(context, params):
    return types.ElicitResult(action="accept", content={"ok": True, "name": "Ada"})


async def sample(context, params):
    said = types.TextContent(type="text", text="a sampled answer")
    return types.CreateMessageResult(role="assistant", content=said, model="none")


@asynccontextmanager
async def connected(cluster, way, name, target, **options):
    """The client, and what goes before a tool's name."""
    if way == "proxy":
        words = [*CALLWALL[1:], "mcp", *cluster.proxy_options(name), "--", *target]
        async with Client(StdioServerParameters(command=CALLWALL[0], args=words, env=cluster.env), **options) as client:
            yield client, ""
        return
    cluster.register(name, **{"endpoint" if isinstance(target, str) else "command": target})
    url, prefix = (cluster.url(name), "") if way == "one server" else (cluster.url(), f"{name}.")
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {cluster.key}"}, timeout=90) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client, prefix


def said(result):
    return "".join(block.text for block in result.content if block.type == "text")


@pytest.mark.parametrize("way", WAYS)
async def test_server_filesystem(cluster, way, tmp_path):
    (tmp_path / "notes.txt").write_text("plain")
    (tmp_path / ".env").write_text("secret")
    command = [*npm_command("mcp-server-filesystem"), str(tmp_path)]
    async with connected(cluster, way, "files", command) as (client, prefix):
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert len(names) == 13 and f"{prefix}write_file" not in names

        async def call(tool, file, **arguments):
            return await client.call_tool(prefix + tool, {"path": str(tmp_path / file), **arguments})

        assert said(await call("read_text_file", "notes.txt")) == "plain"
        for refused in (await call("read_text_file", "x/../.env"), await call("write_file", "new.txt", content="x")):
            assert refused.is_error and said(refused).startswith("firewall deny: ")
        assert not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize("way", WAYS)
async def test_server_everything(cluster, way):
    command = [*npm_command("mcp-server-everything"), "stdio"]
    callbacks = {"elicitation_callback": accept, "sampling_callback": sample}
    async with connected(cluster, way, "everything", command, **callbacks) as (client, prefix):
        assert f"{prefix}get-env" not in {tool.name for tool in (await client.list_tools()).tools}
        masked = await client.call_tool(f"{prefix}echo", {"message": AWS_KEY})
        assert [block.text for block in masked.content] == ["Echo: [REDACTED]", MASKED_NOTICE]
        assert "a sampled answer" in said(await client.call_tool(f"{prefix}trigger-sampling-request", {"prompt": "hi"}))
        assert "Ada" in said(await client.call_tool(f"{prefix}trigger-elicitation-request", {}))

        steps = []

        async def note(progress, total, message):
            steps.append(progress)

        long_call = f"{prefix}trigger-long-running-operation"
        await client.call_tool(long_call, {"duration": 0.3, "steps": 3}, progress_callback=note)
        assert steps[:2] == [1, 2]

        resource = (await client.list_resources()).resources[0]
        assert (await client.read_resource(resource.uri)).contents[0].text
        prompt = (await client.list_prompts()).prompts[0]
        assert (await client.get_prompt(prompt.name)).messages


@pytest.mark.parametrize(("way", "over_http"), [(way, False) for way in WAYS] + [(way, True) for way in WAYS[1:]])
async def test_the_rounds_of_a_stateless_call_need_one_approval(cluster, sdk_url, scripted, way, over_http):
    name, target = scripted.name, sdk_url if over_http else [sys.executable, str(HERE / "sdk_server.py")]
    async with connected(cluster, way, name, target, mode="2026-07-28", elicitation_callback=accept) as (
        client,
        prefix,
    ):
        calling = asyncio.create_task(client.call_tool(f"{prefix}refund", {"amount": "600"}))
        await asyncio.to_thread(cluster.decide, f"{name}.refund", True)
        assert said(await calling) == "refunded 600"
    assert [event.verdict for event in cluster.decisions(name)] == ["pending_approval", "allow"]


@pytest.mark.parametrize("way", WAYS[1:])
async def test_a_masked_argument_is_masked_in_its_header_too(cluster, sdk_url, way):
    async with connected(cluster, way, "sdk", sdk_url) as (client, prefix):
        assert client.protocol_version == "2026-07-28"
        await client.list_tools()
        result = await client.call_tool(f"{prefix}route", {"region": f"eu {AWS_KEY}"})
        assert json.loads(result.content[0].text) == {"region": "eu [REDACTED]", "header": "eu [REDACTED]"}


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_one_endpoint_serves_servers_of_both_revisions(cluster, sdk_url, scripted, mode):
    cluster.register("old", command=scripted.command)
    cluster.register("reference", command=[*npm_command("mcp-server-everything"), "stdio"])
    async with connected(cluster, "all servers", "new", sdk_url, mode=mode) as (client, _):
        assert {"old.refund", "new.echo", "reference.echo"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert said(await client.call_tool("old.echo", {"copies": 1})) == '{"copies": 1}'
        assert said(await client.call_tool("new.test_reconnection", {})) == "resumed"
        assert (await client.read_resource("test://template/5/data")).contents[0].text == '{"id": "5"}'
        assert (await client.read_resource("demo://resource/dynamic/text/1")).contents[0].text
        reference = types.PromptReference(type="ref/prompt", name="new.test_prompt_with_arguments")
        assert (await client.complete(reference, {"name": "arg1", "value": ""})).completion.values == ["one"]
