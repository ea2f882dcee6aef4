"""Lines over pipes, and a server process that cannot outlive the one that started it."""

import asyncio
import os
import stat
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import closing, suppress
from threading import Thread
from typing import IO, Any, cast

from callwall.machine import refuse_on_windows
from callwall.mcp.protocol.framing import LineSplitter
from callwall.mcp.server_log import pass_on

_CHUNK = 256 * 1024
_TERM_SECONDS = 2
_LAST_WORDS_SECONDS = 0.5
# Leads the server's process group, and ends that group once its input closes. The kernel closes it even when
# callwall is killed outright, and the group takes in the server's own children (`npx` is three processes deep).
_WATCHDOG = f"trap '' TERM HUP; read _; kill -TERM -$$; sleep {_TERM_SECONDS}; kill -KILL -$$"


def _can_be_polled(file: IO[bytes]) -> bool:
    mode = os.fstat(file.fileno()).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def widen(*files: IO[Any]) -> None:
    """A long line then takes fewer turns between two processes. A user has only so much of such room."""
    if sys.platform == "linux":
        import fcntl

        for file in files:
            with suppress(OSError):  # no pipe, or no room
                fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _CHUNK)


class _LineReader(asyncio.Protocol):
    """Wakes its consumer only for whole lines, and stops reading while they wait."""

    def __init__(self) -> None:
        self._splitter = LineSplitter()
        self._lines: list[bytes | None] = []
        self._arrival: asyncio.Future[None] | None = None
        self._paused = self._ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.ReadTransport, transport)

    def data_received(self, data: bytes) -> None:
        if self._lines:
            self._paused = True
            self._transport.pause_reading()
        self._add(self._splitter.feed(data))

    def eof_received(self) -> None:
        self._ended = True
        self._add(self._splitter.finish())

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()

    def _add(self, lines: list[bytes | None]) -> None:
        self._lines += lines
        if (lines or self._ended) and self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def take(self) -> list[bytes | None]:
        """Empty at the end."""
        if not (self._lines or self._ended):
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        if self._paused and not self._ended:
            self._paused = False
            self._transport.resume_reading()
        lines, self._lines = self._lines, []
        return lines


async def read_lines(file: IO[bytes]) -> AsyncIterator[bytes | None]:
    """None stands for a line over the limit. Closes the file at its end."""
    if _can_be_polled(file) or file.isatty():
        transport, reader = await asyncio.get_running_loop().connect_read_pipe(_LineReader, file)
        with closing(transport):
            while lines := await reader.take():
                for line in lines:
                    yield line
        return
    with file:
        splitter = LineSplitter()
        while chunk := file.read(_CHUNK):
            for line in splitter.feed(chunk):
                yield line
        for line in splitter.finish():
            yield line


class LineWriter(asyncio.Protocol):
    """Never blocks the loop on a full pipe. Lines for a reader that has gone are dropped."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._transport: asyncio.WriteTransport | None = None
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def open(self) -> None:
        if _can_be_polled(self._file):
            self._transport, _ = await asyncio.get_running_loop().connect_write_pipe(lambda: self, self._file)
            self._transport.set_write_buffer_limits(0)

    @property
    def has_reader(self) -> bool:
        return self._transport is None or not self._transport.is_closing()

    def write(self, line: bytes) -> None:
        if self._transport is None:
            self._file.write(line + b"\n")
            self._file.flush()
        elif not self._transport.is_closing():
            self._transport.writelines((line, b"\n"))

    async def drain(self) -> None:
        await self._has_room.wait()

    def close(self) -> None:
        """What is already written still goes out."""
        (self._transport or self._file).close()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_room.set()


class ServerProcess:
    """A stdio server, whose standard error goes to `tell`, masked. Raises OSError if it cannot be started."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], tell: Callable[[str], object]) -> None:
        refuse_on_windows("a stdio MCP server")
        pipe, null = subprocess.PIPE, subprocess.DEVNULL
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG], stdin=pipe, stdout=null, stderr=null, env={}, process_group=0
        )
        try:
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=environment,
                bufsize=0,
                process_group=self._watchdog.pid,
            )
        except (OSError, ValueError) as error:
            self._watchdog.kill()
            self._watchdog.communicate()
            raise OSError(f"cannot start `{command[0]}`: {getattr(error, 'strerror', None) or error}") from None
        assert self._process.stdin and self._process.stdout
        self._log = Thread(target=pass_on, args=(self._process.stderr, environment, tell), daemon=True)
        self._log.start()
        self.pipes = self._process.stdin, self._process.stdout
        self.input = LineWriter(self._process.stdin)
        self.output = read_lines(self._process.stdout)

    async def exit_status(self, seconds: float | None, interval: float = 0.02) -> int | None:
        """None if it still runs after that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._process.poll() is None:
                    await asyncio.sleep(interval)
        return self._process.returncode

    async def stop(self, grace: float) -> int:
        """Closes its input, then after `grace` seconds terminates it, then kills it. Returns its exit status."""
        self.input.close()
        try:
            await self.exit_status(grace)
        finally:
            assert self._watchdog.stdin
            self._watchdog.stdin.close()
            Thread(target=self._watchdog.wait, daemon=True).start()  # or it would stay behind as a zombie
        if await self.exit_status(_TERM_SECONDS + 1) is None:
            self._process.kill()
        await asyncio.to_thread(self._log.join, _LAST_WORDS_SECONDS)
        return self._process.wait()
