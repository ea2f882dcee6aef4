"""Whether another worker on this machine has died. Each holds a lock on a file, which the kernel ends with it."""

import os
import tempfile
from contextlib import suppress


class Presence:
    """Where the file cannot be made, other workers only notice this one's silence."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._descriptor: int | None = None

    def show(self) -> None:
        """Call before any other worker learns the address."""
        import fcntl

        if self._descriptor is None:
            with suppress(OSError):
                self._descriptor = os.open(_path(self._address), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
                try:
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                except OSError:
                    os.unlink(_path(self._address))

    def end(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.unlink(_path(self._address))
            os.close(self._descriptor)
            self._descriptor = None


def has_died(address: str) -> bool:
    """False for a worker on another machine."""
    import fcntl

    with suppress(OSError), open(_path(address), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _path(address: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"callwall-{address}.lock")
