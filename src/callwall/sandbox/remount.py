"""Mounts a path of a running sandbox again, from outside. It is run as a file: only a lone thread can join namespaces.

The arguments are a descriptor of the sandbox's mount namespace, a source, and the path to cover with it, read-only.
"""

import ctypes
import fcntl
import os
import struct
import sys

_GET_OWNER = 0xB701  # NS_GET_USERNS
_BIND, _RECURSIVE = 0x1000, 0x4000
_MOUNT_SETATTR, _HERE, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def main() -> int:
    libc, namespace = ctypes.CDLL(None), int(sys.argv[1])
    source, path = map(os.fsencode, sys.argv[2:])
    attributes, long = struct.pack("4Q", _READ_ONLY, 0, 0, 0), ctypes.c_long
    failed = (
        libc.setns(fcntl.ioctl(namespace, _GET_OWNER), 0)
        or libc.setns(namespace, 0)
        or libc.mount(source, path, None, long(_BIND | _RECURSIVE), None)
        or libc.syscall(long(_MOUNT_SETATTR), long(_HERE), path, long(_AT_RECURSIVE), attributes, long(len(attributes)))
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
