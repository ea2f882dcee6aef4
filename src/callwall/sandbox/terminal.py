"""The user's terminal, joined to one of the sandbox's own. The program never holds the real one."""

import fcntl
import os
import select
import termios
import threading
import tty
from contextlib import suppress

_DRAIN_SECONDS = 5


def terminal_streams() -> list[int]:
    """The standard streams that the sandbox's terminal replaces. None in a pipeline, whose other parts need keys."""
    with suppress(OSError):
        if os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp():
            return [each for each in (0, 1, 2) if os.isatty(each)]
    return []


def copy(source: int, target: int) -> None:
    """Until either is closed. Another program may have left either one non-blocking."""
    with suppress(OSError):
        while select.select([source], [], []) and (data := os.read(source, 65536)):
            while data:
                select.select([], [target], [])
                with suppress(BlockingIOError):
                    data = data[os.write(target, data) :]


class Terminal:
    def __init__(self, master: int) -> None:
        self._master, self._modes = master, termios.tcgetattr(0)
        termios.tcsetattr(master, termios.TCSANOW, self._modes)
        self.take()
        threading.Thread(target=copy, args=(0, master), daemon=True).start()
        self._output = threading.Thread(target=copy, args=(master, 1), daemon=True)
        self._output.start()

    def take(self) -> None:
        """Every key goes inside as it is, Ctrl-C and Ctrl-Z too."""
        with suppress(termios.error):  # it has hung up
            tty.setraw(0, termios.TCSADRAIN)
        self.resize()

    def give_back(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)

    def resize(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    def close(self) -> None:
        self._output.join(_DRAIN_SECONDS)
        self.give_back()
