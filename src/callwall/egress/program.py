"""Running a program behind a proxy of its own, which takes only a password made for this one run."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct

from callwall.egress.messages import Refusal
from callwall.egress.origins import Connector, Origins, connect_to_any
from callwall.egress.placeholders import Placeholders
from callwall.egress.proxy import EgressProxy
from callwall.egress.sessions import Caller, Outfit
from callwall.enforcement.client import Client, Unavailable
from callwall.errors import UserError
from callwall.outbound.proxies import Proxies
from callwall.web.credentials import Credential

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "ws_proxy", "wss_proxy")
# These would send some connections another way.
_OVERRIDES = ("no_proxy", "grpc_proxy", "npm_config_proxy", "npm_config_https_proxy", "npm_config_noproxy", "pip_proxy")


def proxy_environment(inherited: Mapping[str, str], url: str) -> dict[str, str]:
    environment = {name: value for name, value in inherited.items() if name.lower() not in _OVERRIDES}
    environment |= {spelling: url for name in _PROXY_VARIABLES for spelling in (name, name.upper())}
    return environment | {"NODE_USE_ENV_PROXY": "1"}


class ProxyOptions(Struct, frozen=True, kw_only=True):
    run_id: str | None = None
    agent: str | None = None
    on_refusal: Callable[[Refusal], None] | None = None
    connect: Connector = connect_to_any
    warn: Callable[[str], None] | None = None
    ruled_hosts: Sequence[str] | None = None  # those of the rules on requests, if the client need not be asked
    credentials: Sequence[tuple[str, Credential]] = ()  # from `take_credentials`


class Surroundings(Struct, frozen=True):
    environment: dict[str, str]  # the program's whole environment
    readable: tuple[Path, ...] = ()  # files that it names, which the program must be able to read at these paths


@asynccontextmanager
async def private_proxy(
    listener: socket.socket, firewall: Client, options: ProxyOptions, port: int | None = None
) -> AsyncIterator[Surroundings]:
    """Serves on `listener`. `port` is where the program finds it on 127.0.0.1, if not the listener's own."""
    password, authority = secrets.token_hex(16), None
    hosts = [str(credential.destination) for _, credential in options.credentials]
    if options.ruled_hosts is not None:
        hosts += options.ruled_hosts
    else:
        with suppress(Unavailable):  # each connection is then refused, and says why
            hosts += [host for rule in await firewall.request_rules() for host in rule.request.host]
    async with AsyncExitStack() as stack:
        bundles: dict[str, Path] = {}
        if hosts:
            from tempfile import TemporaryDirectory

            from callwall.egress.authority import Authority
            from callwall.egress.bundles import write_bundles

            authority, directory = Authority(hosts), stack.enter_context(TemporaryDirectory(prefix="callwall-"))
            bundles = write_bundles(authority.certificate, Path(directory), os.environ)
        outfit = Outfit(authority, Placeholders(options.credentials))

        async def own_outfit() -> Outfit:
            return outfit

        async def authenticate(given: str) -> Caller | None:
            return Caller(firewall, own_outfit) if secrets.compare_digest(given.encode(), password.encode()) else None

        proxy = EgressProxy(
            authenticate,
            Origins(options.connect, Proxies()),
            run_id=options.run_id,
            agent=options.agent,
            on_refusal=options.on_refusal,
            warn=options.warn,
        )
        await proxy.start(listener)
        stack.push_async_callback(proxy.close)
        environment = proxy_environment(os.environ, f"http://callwall:{password}@127.0.0.1:{port or proxy.port}")
        environment |= {variable: str(path) for variable, path in bundles.items()}
        yield Surroundings(environment, tuple(dict.fromkeys(bundles.values())))


async def run_behind_proxy(command: Sequence[str], firewall: Client, options: ProxyOptions) -> int:
    """The program's exit status, as a shell would report it."""
    async with private_proxy(socket.create_server(("127.0.0.1", 0)), firewall, options) as surroundings:
        try:
            child = _start(command, surroundings.environment)
        except OSError as error:
            raise UserError(f"`{command[0]}` cannot be run: {error.strerror}") from None
        status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else 128 - status


def _start(command: Sequence[str], environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    """Signals are passed on from before it runs: one that came sooner would end this process and leave the program."""
    loop = asyncio.get_running_loop()

    def pass_on(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the program itself, which must not get it twice.
        if (number != signal.SIGINT or not os.isatty(0)) and loop.is_running():
            loop.call_soon_threadsafe(lambda: child.send_signal(number))

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(getattr(signal, name), pass_on)
    child = subprocess.Popen(command, env=environment, close_fds=False)
    return child
