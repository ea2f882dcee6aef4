"""Running a program behind a proxy of its own, which takes only a password made for this one run."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence

from callwall.egress.messages import Refusal
from callwall.egress.proxy import EgressProxy
from callwall.enforcement.client import Client
from callwall.errors import UserError

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "ws_proxy", "wss_proxy")
# These would send some connections another way.
_OVERRIDES = ("no_proxy", "grpc_proxy", "npm_config_proxy", "npm_config_https_proxy", "npm_config_noproxy", "pip_proxy")


def proxy_environment(inherited: Mapping[str, str], url: str) -> dict[str, str]:
    environment = {name: value for name, value in inherited.items() if name.lower() not in _OVERRIDES}
    environment |= {spelling: url for name in _PROXY_VARIABLES for spelling in (name, name.upper())}
    return environment | {"NODE_USE_ENV_PROXY": "1"}


async def run_behind_proxy(
    command: Sequence[str],
    firewall: Client,
    run_id: str | None,
    agent: str | None,
    on_refusal: Callable[[Refusal], None],
) -> int:
    """The program's exit status, as a shell would report it."""
    password = secrets.token_hex(16)

    async def authenticate(given: str) -> Client | None:
        return firewall if secrets.compare_digest(given.encode(), password.encode()) else None

    proxy = EgressProxy(authenticate, run_id=run_id, agent=agent, on_refusal=on_refusal)
    await proxy.start(socket.create_server(("127.0.0.1", 0)))
    try:
        environment = proxy_environment(os.environ, f"http://callwall:{password}@127.0.0.1:{proxy.port}")
        try:
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise UserError(f"`{command[0]}` cannot be run: {error.strerror}") from None
        _pass_signals_to(child)
        status = await asyncio.to_thread(child.wait)
    finally:
        await proxy.close()
    return status if status >= 0 else 128 - status


def _pass_signals_to(child: "subprocess.Popen[bytes]") -> None:
    def pass_on(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the program itself, which must not get it twice.
        if number != signal.SIGINT or not os.isatty(0):
            child.send_signal(number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), pass_on)
