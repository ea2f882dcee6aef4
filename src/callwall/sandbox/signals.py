"""Passing signals in, and being suspended together with the program."""

import asyncio
import os
import signal

from callwall.sandbox import init
from callwall.sandbox.process import Sandbox
from callwall.sandbox.terminal import Terminal

# What a terminal sends goes to the program's whole group, as it would outside.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGWINCH)
_TO_PROGRAM = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class Signals:
    def __init__(self, sandbox: Sandbox, terminal: Terminal | None) -> None:
        self._sandbox, self._terminal, self._loop = sandbox, terminal, asyncio.get_running_loop()
        self._suspending = False
        for number in (*_TO_GROUP, *_TO_PROGRAM):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
                self._loop.add_signal_handler(number, self._pass_on, number)

    async def until_ended(self) -> None:
        control = self._sandbox.control
        control.setblocking(False)
        try:
            while await self._loop.sock_recv(control, 1) == init.STOPPED:
                if self._terminal or self._suspending:  # else no shell is there to continue this process
                    self._suspend()
        except ConnectionError:
            pass

    def _pass_on(self, number: int) -> None:
        self._suspending |= number == signal.SIGTSTP
        if number == signal.SIGWINCH and self._terminal:
            self._terminal.resize()
        else:
            self._sandbox.signal(init.TO_GROUP if number in _TO_GROUP else init.TO_PROGRAM, number)

    def _suspend(self) -> None:
        self._suspending = False
        if self._terminal:
            self._terminal.give_back()
        self._loop.remove_signal_handler(signal.SIGTSTP)
        os.kill(0 if self._terminal else os.getpid(), signal.SIGTSTP)  # returns once this process is continued
        self._loop.add_signal_handler(signal.SIGTSTP, self._pass_on, signal.SIGTSTP)
        if self._terminal:
            self._terminal.take()
        self._sandbox.signal(init.TO_GROUP, signal.SIGCONT)
