"""The private directory that holds the database, its secret and its checkpoints."""

import os
import sys
from contextlib import suppress


def home_directory() -> str:
    if directory := os.environ.get("CALLWALL_HOME"):
        return os.path.abspath(os.path.expanduser(directory))
    return default_home()


def default_home() -> str:
    from platformdirs import user_data_dir

    return user_data_dir("callwall", appauthor=False)


def checkpoints_of(home: str) -> str:
    return os.environ.get("CALLWALL_CHECKPOINTS") or os.path.join(home, "checkpoints")


def enrolment_file(home: str) -> str:
    """It is there once this machine has joined a server."""
    return os.path.join(home, "device.json")


def authorities_file(home: str) -> str:
    """The CAs that were trusted when a hook was installed for a server, or this machine joined one."""
    return os.path.join(home, "server-ca.pem")


def make_home() -> str:
    directory = home_directory()
    os.makedirs(directory, mode=0o700, exist_ok=True)
    status = os.stat(directory)
    # A sticky directory, such as /tmp, is shared on purpose. The files in it are private all the same.
    if os.name == "posix" and status.st_mode & 0o077 and status.st_uid == os.getuid() and not status.st_mode & 0o1000:
        os.chmod(directory, 0o700)
    return directory


def open_private(path: str, flags: int) -> int:
    """An opener for `open` whose new files only the owner can read."""
    return os.open(path, flags, 0o600)


def write_durably(path: str, text: str, *, replace: bool) -> None:
    """The file appears whole or not at all. Without `replace`, one that is already there stays."""
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(draft, "x", encoding="utf-8", opener=open_private) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
                import fcntl

                with suppress(OSError):  # not every file system has it
                    fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        pass
    finally:
        if os.path.exists(draft):
            os.unlink(draft)
    if os.name == "posix":
        directory = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
