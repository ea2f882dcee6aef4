"""What every benchmark shares: the result row, pinned cores, peers in their own environments, loopback servers."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

TOOLS = Path(__file__).parent.parent / ".tools"
CORES = sorted(os.sched_getaffinity(0))
# What is measured gets one core; the load and the mocks get another.
SUBJECT_CORE, LOAD_CORE = CORES[0], CORES[-1]


class Row(NamedTuple):
    """One line of the table. `ratio` is how many times better than the peer callwall is.

    The manual has one line for each `path`: of the rows that name it, the one with the least `margin`, or else `ratio`.
    """

    name: str
    ours: str
    target: str
    met: bool
    peer: str = ""
    ratio: float | None = None
    path: str = ""
    margin: float = 0


def peer_environment(name: str, *requirements: str) -> Path:
    """A virtual environment under `.tools/`, made on first use."""
    directory = TOOLS / name
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        (directory / "ready").touch()
    return directory


def pinned(command: Sequence[str | Path], core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(
    command: Sequence[str | Path],
    port: int,
    env: dict[str, str] | None = None,
    core: int = SUBJECT_CORE,
    output: IO[bytes] | int = subprocess.DEVNULL,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server on one core, with no environment but `env`, until the block ends."""
    env = {"PATH": os.environ["PATH"], **(env or {})}
    process = subprocess.Popen(pinned(command, core), env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def resident_mb(pid: int, field: str = "VmRSS") -> float:
    """A process's resident memory now, or with `VmHWM` at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
