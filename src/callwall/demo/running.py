"""Runs a server on loopback over a throwaway home, with a script beside it, and leaves nothing behind."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from callwall.console.app import console_routes
from callwall.server.options import ServerOptions
from callwall.server.process import run_server

LOOPBACK = "127.0.0.1"
_PROVIDERS = ("openai", "anthropic", "gemini")
_SECONDS_TO_END = 5


@contextmanager
def throwaway_home() -> Iterator[None]:
    """Inside, no setting points at a real store, and both Ctrl-C and SIGTERM end the block quietly."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="callwall-demo-") as home:
        for name in [name for name in os.environ if name.startswith("CALLWALL_")]:
            del os.environ[name]
        os.environ["CALLWALL_HOME"] = home
        yield


def serve_beside(listener: socket.socket, script: Callable[[threading.Event], None], *, until_done: bool) -> None:
    """Serves until a signal comes or the script fails, or with `until_done` until the script returns."""
    stopping = threading.Event()
    failures: list[Exception] = []

    def play() -> None:
        try:
            script(stopping)
        except Exception as error:
            failures.append(error)
        if (until_done or failures) and not stopping.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    # A port that is bound but not listening refuses every connection, so the relay can reach no provider.
    with socket.socket() as dead_end:
        dead_end.bind((LOOPBACK, 0))
        upstreams = dict.fromkeys(_PROVIDERS, f"http://{LOOPBACK}:{dead_end.getsockname()[1]}")
        options = ServerOptions(
            host=LOOPBACK, port=listener.getsockname()[1], upstreams=upstreams, drain=_SECONDS_TO_END
        )
        player = threading.Thread(target=play, daemon=True)
        player.start()
        with suppress(KeyboardInterrupt):
            run_server(options, console_routes, listener)
        stopping.set()
    if failures:
        raise failures[0]
