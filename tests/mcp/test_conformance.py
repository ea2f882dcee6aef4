"""The official conformance suite passes through the gateway every check that it passes directly."""

import asyncio
import json
import os
import re
from contextlib import suppress

import pytest

from tests.mcp.wires import GATEWAY, npm_command

REQUEST_LINE = re.compile(rb"(?:POST|GET|DELETE) /api/\S+ HTTP/1\.1\r\n")


async def with_key(port, key):
    """The suite cannot send a key, so this loopback relay adds one to each request and changes nothing else."""

    async def copy(reader, writer, rewrite):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                writer.write(rewrite(data))
        writer.close()

    def add_key(data):
        return REQUEST_LINE.sub(lambda line: line[0] + f"Authorization: Bearer {key}\r\n".encode(), data)

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(client_reader, writer, add_key), copy(reader, client_writer, bytes))

    return await asyncio.start_server(relay, "127.0.0.1", 0)


async def statuses(url, revision, directory):
    words = ["server", "--url", url, "--requirements", revision, "--output-dir", str(directory)]
    suite = await asyncio.create_subprocess_exec(
        *npm_command("conformance"), *words, env={"PATH": os.environ["PATH"]}, stdout=asyncio.subprocess.DEVNULL
    )
    await suite.wait()
    found = {}
    for results in directory.glob("**/checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", results.parent.name)
        for check in json.loads(results.read_text()):
            found.setdefault((scenario, check["id"]), []).append(check["status"])
    return found


@pytest.mark.parametrize(("revision", "least_scenarios"), [("2025-11-25", 30), ("2026-07-28", 37)])
async def test_conformance(cluster, sdk_url, tmp_path, revision, least_scenarios):
    cluster.register("fixture", endpoint=sdk_url)
    async with await with_key(cluster.nodes[0].port, cluster.key) as relay:
        url = f"http://127.0.0.1:{relay.sockets[0].getsockname()[1]}{GATEWAY}/fixture"
        direct, through = await asyncio.gather(
            statuses(sdk_url, revision, tmp_path / "direct"), statuses(url, revision, tmp_path / "through")
        )
    failed_directly = {scenario for (scenario, _), found in direct.items() if "FAILURE" in found}
    passed = {scenario for scenario, _ in direct} - failed_directly
    assert len(passed) >= least_scenarios, failed_directly
    worse = {
        check: (found, through.get(check))
        for check, found in direct.items()
        if through.get(check, []).count("SUCCESS") < found.count("SUCCESS")
    }
    assert worse == {}
    assert [check for check, found in through.items() if "FAILURE" in found and check[0] in passed] == []
    assert len(cluster.decisions("fixture")) >= 10
