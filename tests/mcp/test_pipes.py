"""Lines over a real pipe."""

import asyncio
import os
from contextlib import suppress

import pytest
import uvloop

from callwall.mcp.pipes import LineWriter, read_lines


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


def test_every_line_reaches_a_slow_reader_in_order(run):
    sent = [b"%d" % number * size for number in range(30) for size in (1, 70_000)]

    async def main():
        out, into = os.pipe()
        writer, received = LineWriter(open(into, "wb", 0)), []  # noqa: SIM115
        await writer.open()
        for line in sent:
            writer.write(line)
        writer.close()
        async for line in read_lines(open(out, "rb", 0)):  # noqa: SIM115
            received.append(line)
            await asyncio.sleep(0.001)
        return received

    assert run(main()) == sent


def test_a_reader_that_has_stopped_holds_its_writer_back(run):
    async def main():
        out, into = os.pipe()
        os.set_blocking(into, False)
        lines, written = read_lines(open(out, "rb", 0)), os.write(into, b"first\n")  # noqa: SIM115
        assert await anext(lines) == b"first"
        for _ in range(500):
            with suppress(BlockingIOError):
                written += os.write(into, b"x" * 3999 + b"\n")
            await asyncio.sleep(0)
        os.close(into)
        assert sum([len(line) + 1 async for line in lines]) == written - 6
        return written

    assert run(main()) < 500_000
