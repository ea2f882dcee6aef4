"""Runs the server: one process, or a supervisor with workers that share its sockets."""

import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from callwall.errors import UserError
from callwall.server.connection import KEEP_ALIVE_SECONDS, Connection
from callwall.server.logs import logging_config
from callwall.server.options import ServerOptions

Pages = Callable[[], Sequence[Any]]

_BACKLOG = 4096


def listen(host: str, port: int, flags: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise UserError(f"cannot listen on {host}:{port}: {cause}; choose another with {flags}") from None


def run_server(
    options: ServerOptions, pages: Pages, listener: socket.socket, egress: socket.socket | None = None
) -> bool:
    """Returns once the server has been told to stop and has drained; False if it could not start."""
    _raise_open_files_limit()
    config = uvicorn.Config(
        partial(_build_app, options, pages, egress),
        factory=True,
        interface="asgi3",
        http=Connection,
        ws="none",
        lifespan="on",
        workers=options.workers,
        backlog=_BACKLOG,
        log_config=logging_config(options.log_format),
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=bool(options.trusted_proxies),
        forwarded_allow_ips=list(options.trusted_proxies),
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=round(options.drain),
        timeout_worker_healthcheck=60,
        ssl_certfile=options.tls_certificate,
        ssl_keyfile=options.tls_key,
    )
    if options.workers == 1:
        server = uvicorn.Server(config)
        server.run([listener])
        return server.started
    with tempfile.TemporaryDirectory(prefix="callwall-metrics-") as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        Multiprocess(config, sockets=[listener]).run()
    return True


def _build_app(options: ServerOptions, pages: Pages, egress: socket.socket | None) -> Any:
    """Imports here, so that a supervisor stays small."""
    from callwall.server.app import App
    from callwall.server.node import Node

    return App(Node(options, pages(), egress))


def _raise_open_files_limit() -> None:
    """A relayed stream takes two files, and the usual soft limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
