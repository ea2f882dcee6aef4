"""The system calls that namespaces do not confine, as a classic BPF program that refuses them."""

import errno
import os
import struct

from callwall.errors import UserError

# The audit value of each architecture, and its numbers for socket, socketpair, ioctl, the keyring, and mounting.
_MACHINES = {
    "x86_64": (0xC000003E, 41, 53, 16, (248, 249, 250), (155, 165, 166)),
    "aarch64": (0xC00000B7, 198, 199, 29, (217, 218, 219), (39, 40, 41)),
}
_IO_URING = (425, 426, 427)  # it opens sockets without `socket`
# A path is held only while it is a mount point in the caller's namespace: so no mounting, not even in a new one.
_MOUNT_API = (428, 429, 430, 431, 432, 433, 442, 467)
_X32 = 0x40000000
_TYPES_INTO_TERMINAL = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
_UNIX = 1
_CONFINED_FAMILIES = (2, 10, 16)  # IPv4, IPv6 and netlink. Not vsock, which no network namespace holds
_CONNECTED_TYPES = (1, 5)  # a pair of datagram sockets can send to any path
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND = 0, 4, 16, 24  # offsets; of an argument, only the low half counts
_ALLOW, _ERROR, _KILL = 0x7FFF0000, 0x00050000, 0x80000000

_Step = tuple[int, int, int, int]


def seccomp_program(unix_sockets: bool) -> bytes:
    """Raises UserError."""
    machine = os.uname().machine
    if machine not in _MACHINES:
        raise UserError(f"the sandbox runs on {' and '.join(_MACHINES)}, and this machine is {machine}")
    architecture, socket, socketpair, ioctl, keyring, mounting = _MACHINES[machine]
    missing, denied = _ERROR | errno.ENOSYS, _ERROR | errno.EPERM
    families = (*_CONFINED_FAMILIES, *[_UNIX] * unix_sockets)
    pair = [_load(_SECOND), (_AND, 0, 0, 0xF), *_among(_CONNECTED_TYPES, _ALLOW, denied)]
    steps = [
        _load(_ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        _give(_KILL),
        _load(_NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        _give(missing),
        *_when(socket, [_load(_FIRST), *_among(families, _ALLOW, denied)]),
        *([] if unix_sockets else _when(socketpair, pair)),
        *_when(ioctl, [_load(_SECOND), *_among(_TYPES_INTO_TERMINAL, denied, _ALLOW)]),
        *(step for each in (*mounting, *_MOUNT_API) for step in _when(each, [_give(denied)])),
        *_among((*keyring, *_IO_URING), missing, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _load(offset: int) -> _Step:
    return _LOAD, 0, 0, offset


def _give(action: int) -> _Step:
    return _RETURN, 0, 0, action


def _when(value: int, steps: list[_Step]) -> list[_Step]:
    return [(_IF_EQUAL, 0, len(steps), value), *steps]


def _among(values: tuple[int, ...], action: int, otherwise: int) -> list[_Step]:
    return [*(step for value in values for step in _when(value, [_give(action)])), _give(otherwise)]
