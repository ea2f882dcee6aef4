"""The first process in the sandbox. It is run as a file, and imports nothing of callwall.

It hands out sockets of the sandbox's network, starts the program, passes signals on, and ends with its status,
which ends every other process inside. It has no right that the program lacks, and trusts only what comes from outside.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import fcntl
import marshal
import os
import select
import sys
import termios

READY, STOPPED = b"R", b"T"
TO_PROGRAM, TO_GROUP = 0, 1  # each is followed by a signal's number
LANDLOCK_SOCKETS = 9  # from this version of Landlock on, it tells the sandbox's own Unix sockets from the host's
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_REFER, _RESOLVE_UNIX = 1 << 13, 1 << 16
_PATH_BENEATH, _SET_DUMPABLE = 1, 4


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return int(getattr(ctypes.CDLL(None), function)(*words))


def landlock_version() -> int:
    return _call("syscall", _CREATE_RULESET, None, None, 1)


def _keep_from_host_sockets(allowed: list[str]) -> None:
    ruleset = _call("syscall", _CREATE_RULESET, (_REFER | _RESOLVE_UNIX).to_bytes(8, sys.byteorder), 8, 0)
    # Any ruleset forbids moving a file to another directory, unless it says otherwise.
    for path, access in (("/", _REFER), *((each, _RESOLVE_UNIX) for each in allowed)):
        opened = os.open(path, os.O_PATH)
        rule = access.to_bytes(8, sys.byteorder) + opened.to_bytes(4, sys.byteorder)
        if _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0):
            raise OSError(f"Landlock refused a rule for {path}")
        os.close(opened)
    if _call("syscall", _RESTRICT_SELF, ruleset, 0):
        raise OSError("Landlock refused to confine the sandbox")
    os.close(ruleset)


def _send(channel: _socket.socket, descriptors: list[int]) -> None:
    rights = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    channel.sendmsg([READY], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else [])
    for each in descriptors:
        os.close(each)


def _listening(port: int) -> list[int]:
    found = []
    for family, address in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
        try:
            listener = _socket.socket(family)
            listener.bind((address, port))
        except OSError:
            if family == _socket.AF_INET:
                raise
        else:
            listener.listen(1024)
            found.append(listener.detach())
    return found


def _receive(channel: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data))):
            os._exit(1)  # callwall has gone
        data += more
    return data


def _start(command: list[str], environment: dict[str, str], terminal: int | None) -> int:
    """In a process group of its own, below a parent in its session: only such a one can be suspended."""
    if program := os.fork():
        return program
    try:
        os.setpgid(0, 0)
        if terminal is not None:
            _signal.signal(_signal.SIGTTOU, _signal.SIG_IGN)
            os.tcsetpgrp(terminal, os.getpid())
        _signal.set_wakeup_fd(-1)
        for number in (_signal.SIGTTOU, _signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        os.write(2, f"error: {command[0]!r} cannot be run in the sandbox: {error.strerror}\n".encode())
    finally:
        os._exit(2)


def main() -> None:
    control, factory = (_socket.socket(fileno=int(word)) for word in sys.argv[1:3])
    errors = int(sys.argv[3])
    for each in (control.fileno(), factory.fileno()):
        os.set_inheritable(each, False)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # which a namespace's first process ignores
    view = [os.open("/", os.O_PATH), os.open("/proc/self/ns/mnt", os.O_RDONLY)]
    _call("prctl", _SET_DUMPABLE, 0)  # the program can then neither trace this process nor take its descriptors
    ports, sockets, on_terminal = marshal.loads(_receive(control, int.from_bytes(_receive(control, 4))))
    if sockets is not None:
        _keep_from_host_sockets(sockets)
    for port in ports:
        _send(control, _listening(port))
    _send(control, view)
    os.dup2(errors, 2)  # until now, what went wrong was for callwall to explain
    os.close(errors)
    master = terminal = None
    if on_terminal:
        master, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        for each in on_terminal:
            os.dup2(terminal, each)
    _send(control, [] if master is None else [master])
    command, environment, files = marshal.loads(_receive(control, int.from_bytes(_receive(control, 4))))
    for path, content in files.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    _serve(_start(command, environment, terminal), control, factory, woken)


def _serve(program: int, control: _socket.socket, factory: _socket.socket, woken: int) -> None:
    while True:
        ready = select.select([control.fileno(), factory.fileno(), woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                if changed[0] == program and os.WIFSTOPPED(changed[1]):
                    control.send(STOPPED)
                elif changed[0] == program:
                    status = os.waitstatus_to_exitcode(changed[1])
                    os._exit(status if status >= 0 else 128 - status)
        if control.fileno() in ready:
            whom, number = _receive(control, 2)
            try:
                os.kill(-program if whom == TO_GROUP else program, number)
            except ProcessLookupError:  # it has left its group, or has not made it yet
                os.kill(program, number)
        if factory.fileno() in ready:
            family = _receive(factory, 1)[0]
            try:
                made = [_socket.socket(family).detach()]
            except OSError:
                made = []
            _send(factory, made)


if __name__ == "__main__":
    main()
