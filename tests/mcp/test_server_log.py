import asyncio
import json
import logging
import sys

from callwall.mcp.pipes import ServerProcess
from callwall.mcp.upstreams.child import Child
from callwall.server.logs import Lines
from callwall.shared_state.mcp_servers import ServerConnection
from tests.support.credentials import CREDENTIALS, noise

GIVEN = noise(20)


def saying(text):
    return [sys.executable, "-c", f"import os, sys; sys.stderr.buffer.write(({text}).encode('latin-1'))"]


async def test_a_server_s_standard_error_is_masked_line_by_line():
    text = f"ready\xff\r\npassword: hunter2\n{CREDENTIALS['private_key']}\ndone\n"
    command = saying(f"{text!r} + 'word ' * 30_000 + '\\nrefused ' + os.environ['CRM_TOKEN'] + os.environ['MODE']")
    lines = []
    await ServerProcess(command, {"CRM_TOKEN": GIVEN, "MODE": " quietly"}, lines.append).stop(30)
    begin, *_, end = CREDENTIALS["private_key"].splitlines()
    assert lines[:9] == ["ready\\xff", "password: [REDACTED]", begin, *["[REDACTED]"] * 4, end, "done"]
    assert lines[9].endswith("word …[cut]") and lines[10:] == ["refused [REDACTED] quietly"]


async def test_the_gateway_logs_it_in_its_own_format(caplog):
    caplog.set_level(logging.INFO, "callwall.mcp")
    child = Child("crm", ServerConnection(command=tuple(saying("'no ' + os.environ['X']")), env={"X": GIVEN}), "")
    await child._start()
    async with asyncio.timeout(30):
        while not (records := [record for record in caplog.records if record.name.startswith("callwall.mcp")]):
            await asyncio.sleep(0.01)
    await child.close()
    line = json.loads(Lines(as_json=True).format(records[0]))
    assert (line["server"], line["line"]) == ("crm", "no [REDACTED]")
