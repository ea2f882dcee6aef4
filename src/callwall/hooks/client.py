"""The thin client, which hands a call to the resident process, and starts one if there is none.

This runs on each tool call, so it imports only what is built into Python. The resident process speaks first, and is
given the call only then. Until that moment it cannot have judged anything, and after it nothing is judged here: so a
call is never judged twice.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys

from callwall.inside import HOOKS_HOME, in_sandbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

MAX_INPUT_BYTES = 64 * 1024 * 1024
BLOCKING_STATUS = 2  # with some text, this blocks in every agent
READY = b"1"
DECIDING_SECONDS = 20  # under every agent's own time limit, past which it would run the tool
_READY_SECONDS = 0.5
_SILENT_SECONDS = 5  # the resident process repeats READY while it works
_START = "from callwall.hooks.resident import main; main()"


def ask_resident(words: list[str]) -> None:
    """Returns only if no resident process has taken the call."""
    if sys.platform != "win32" and (connection := _connect(words)):
        finish(*_hand_over(connection, words))


def read_input() -> bytes:
    return b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)


def finish(status: int, output: bytes) -> "NoReturn":
    stream = sys.stderr if status else sys.stdout
    stream.buffer.write(output)
    stream.flush()
    os._exit(status)


def _resident_name() -> str:
    """Hooks share a resident process only if they run the same code, and see the same store, files and network."""
    paths = ["/", *(f"/proc/self/ns/{kind}" for kind in ("mnt", "net", "user") if sys.platform == "linux")]
    seen = [os.stat(path).st_ino for path in paths]
    store = [os.environ.get(f"CALLWALL_{name}") for name in ("DATABASE_URL", "SECRET", "CHECKPOINTS")]
    traits = repr((sys.executable, sys.path, sys.getfilesystemencoding(), os.geteuid(), os.getgroups(), seen, store))
    return f"hook-{int.from_bytes(os.fsencode(traits)) % 0xFFFFFFFFFFC5:012x}"


def _connect(words: list[str]) -> _socket.socket | None:
    if "--home" not in words[:-1] or os.environ.get("CALLWALL_RESIDENT") == "0":
        return None
    try:
        home, name = os.path.abspath(os.path.expanduser(words[words.index("--home") + 1])), _resident_name()
        home = HOOKS_HOME if in_sandbox() else home
        directory = os.getcwd()
        os.chdir(home)  # a socket's path may be only about 100 bytes long
    except OSError:
        return None
    try:
        if os.lstat(f"{name}.sock").st_uid == os.geteuid():
            connection = _socket.socket(_socket.AF_UNIX)
            connection.settimeout(_READY_SECONDS)
            connection.connect(f"{name}.sock")
            if connection.recv(1) == READY:
                return connection
    except (FileNotFoundError, ConnectionRefusedError):
        _start(home, name)
    except OSError:  # it is busy, or on its way out
        pass
    finally:
        os.chdir(directory)
    return None


def _start(home: str, name: str) -> None:
    """For the calls to come."""
    import subprocess
    from contextlib import suppress

    command = [sys.executable, *["-E"] * sys.flags.ignore_environment, "-P", "-c", _START, home, name]
    with suppress(OSError), open(os.devnull, "r+b") as nothing:
        os.close(os.open(f"{name}.lock", os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600))
        subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing, cwd="/", start_new_session=True)


def _give_up(*_: object) -> None:
    raise TimeoutError(f"the hook's input did not end within {DECIDING_SECONDS} seconds")


def _hand_over(connection: _socket.socket, words: list[str]) -> tuple[int, bytes]:
    _signal.signal(_signal.SIGALRM, _give_up)
    _signal.alarm(DECIDING_SECONDS)
    request = marshal.dumps((words, os.getcwd(), dict(os.environb), read_input()))
    _signal.alarm(0)
    connection.settimeout(DECIDING_SECONDS + _SILENT_SECONDS)
    try:
        connection.sendall(len(request).to_bytes(4) + request)
        reply = b"".join(iter(lambda: connection.recv(1 << 20), b""))
        status, output = marshal.loads(reply.lstrip(READY))
    except (OSError, EOFError, ValueError):
        raise OSError("its resident process stopped while it judged the call. Make the call again") from None
    return status, output
