"""The running sandbox, seen from outside: bubblewrap, and the two sockets to its first process."""

import marshal
import os
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from callwall.sandbox import init
from callwall.sandbox.bubblewrap import explain_failure
from callwall.sandbox.terminal import copy, terminal_streams


class View(NamedTuple):
    """Descriptors by which to see the sandbox's files as it does."""

    root: int
    namespace: int


class Sandbox:
    """It is being made from the moment that this returns, so the caller can do other work before `ready`."""

    def __init__(
        self,
        bubblewrap: str,
        arguments: Callable[[int], list[str]],
        seccomp: bytes,
        ports: Sequence[int],
        sockets: list[str] | None,
    ) -> None:
        self._ports, streams = ports, terminal_streams()
        self.control, their_control = socket.socketpair()
        self._factory, their_factory = socket.socketpair()
        self._making = threading.Lock()
        with ExitStack() as theirs:

            def passed(descriptor: int) -> int:
                theirs.callback(os.close, descriptor)
                return descriptor

            empty = passed(_in_memory(b""))
            given = [
                passed(_in_memory(data)) for data in (b"\0".join(map(os.fsencode, [*arguments(empty), ""])), seccomp)
            ]
            inner = [passed(each) for each in (their_control.detach(), their_factory.detach(), os.dup(2))]
            first = [os.path.realpath(sys.executable), "-I", "-S", os.path.realpath(init.__file__), *map(str, inner)]
            self.process = subprocess.Popen(
                [bubblewrap, "--args", str(given[0]), "--seccomp", str(given[1]), "--", *first],
                stdin=subprocess.DEVNULL if streams else passed(_input()),
                stdout=subprocess.DEVNULL if streams else None,
                stderr=subprocess.PIPE,
                pass_fds=(empty, *given, *inner),
                env={
                    name: os.environ[name]
                    for name in ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
                    if name in os.environ
                },
                start_new_session=True,
            )
        self._send((list(ports), sockets, streams))

    def ready(self) -> tuple[dict[int, list[socket.socket]], View, int | None]:
        """Each port's listeners on the sandbox's loopback, its files, and its terminal's master. Raises UserError."""
        listeners = {port: [socket.socket(fileno=each) for each in self._descriptors()] for port in self._ports}
        return listeners, View(*self._descriptors()), next(iter(self._descriptors()), None)

    def start(self, command: Sequence[str], environment: Mapping[str, str], files: Mapping[str, bytes]) -> None:
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        self._send((list(map(os.fsencode, command)), encoded, dict(files)))

    def signal(self, whom: int, number: int) -> None:
        with suppress(OSError):  # it has ended
            self.control.send(bytes((whom, number)))

    def new_socket(self, family: int) -> socket.socket:
        """One that belongs to the sandbox's network. Raises OSError."""
        with self._making:
            self._factory.send(bytes((family,)))
            if not (made := socket.recv_fds(self._factory, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]):
                raise OSError("the sandbox gave no socket")
        return socket.socket(fileno=made[0])

    def close(self) -> None:
        self.control.close()  # at which the first process ends, and with it all the others
        self.process.wait()
        self._factory.close()
        assert self.process.stderr
        self.process.stderr.close()

    def _send(self, message: Any) -> None:
        data = marshal.dumps(message)
        with suppress(OSError):  # it has ended, and what waits for it will say why
            self.control.sendall(len(data).to_bytes(4) + data)

    def _descriptors(self) -> list[int]:
        with suppress(ConnectionError):
            word, descriptors, *_ = socket.recv_fds(self.control, 1, 2, socket.MSG_CMSG_CLOEXEC)
            if word == init.READY:
                return descriptors
        assert self.process.stderr
        raise explain_failure(self.process.stderr.read().decode(errors="replace"))


def _in_memory(data: bytes) -> int:
    descriptor = os.memfd_create("callwall")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def _input() -> int:
    """A file goes through a pipe: the program could open its descriptor anew, for writing, past the mounts."""
    if not stat.S_ISREG(os.fstat(0).st_mode):
        return os.dup(0)
    reading, writing = os.pipe()

    def feed() -> None:
        copy(0, writing)
        os.close(writing)

    threading.Thread(target=feed, daemon=True).start()
    return reading
