"""A proxy whose names come from a table, and whose connections can reach only the origin that the test started."""

import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from callwall.egress.channels import Channel
from callwall.egress.origins import Origins, connect_to_any
from callwall.egress.proxy import EgressProxy
from callwall.egress.sessions import Caller, Outfit
from callwall.enforcement.client import Unavailable
from callwall.enforcement.client.local import LocalClient
from tests.support.needs import program

PASSWORD = "made-up-key"
# Documentation ranges: they count as public, and lead nowhere.
NAMES = {
    "shop.example": ["203.0.113.5", "2001:db8::5"],
    "mixed.example": ["203.0.113.5", "10.0.0.5"],
    "private.example": ["10.0.0.5"],
    "denied.example": ["203.0.113.6"],
}


class Network:
    def __init__(self, origin_port):
        self.origin_port = origin_port
        self.names = dict(NAMES)
        self.looked_up, self.connected = [], []

    def resolve(self, name):
        self.looked_up.append(name)
        if name not in self.names:
            raise socket.gaierror("no such name")
        return self.names[name]

    async def connect(self, addresses, port):
        self.connected.append((list(addresses), port))
        return await connect_to_any(["127.0.0.1"], self.origin_port)


class Fed(Channel):
    """Gives these bytes, so many at a time."""

    def __init__(self, data, step):
        super().__init__(None)
        self._pieces = iter([data[at : at + step] for at in range(0, len(data), step)])

    async def _receive(self):
        return next(self._pieces, b"")


def server_tls(directory, *names):
    """A company's CA in a file, and a server's context with a certificate from it. openssl makes both."""
    new = [program("openssl"), *["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]]
    ca = "-subj /CN=company -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
    leaf = "-subj /CN=server -keyout own.pem -out own.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for options in (ca, f"{leaf} -addext subjectAltName={','.join(names)}"):
        subprocess.run([*new, *options.split()], cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "own.pem")
    return str(directory / "ca.pem"), context


async def _answer(request):
    if request.path == "/socket":
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        async for message in connection:
            await connection.send_str(message.data.upper())
        return connection
    if request.path == "/echo":
        return web.Response(body=await request.read())
    return web.json_response({"path": request.path_qs, "headers": dict(request.headers), "body": await request.text()})


@asynccontextmanager
async def origin(tls=None, answer=_answer):
    """Gives its port. It answers with what it was sent."""
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", answer)
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, ssl_context=tls).start()
    try:
        yield listener.getsockname()[1]
    finally:
        await runner.cleanup()


@asynccontextmanager
async def proxy_for(client, network, outfit=Outfit(), proxies=None, tls=None):  # noqa: B008
    async def own():
        return outfit

    async def authenticate(password):
        return Caller(client, own) if password == PASSWORD else None

    listener = socket.create_server(("127.0.0.1", 0))
    if isinstance(client, LocalClient):
        with suppress(Unavailable):
            client.service.resolve = network.resolve
    warnings, refusals = [], []
    proxy = EgressProxy(
        authenticate, Origins(network.connect, proxies), tls=tls, warn=warnings.append, on_refusal=refusals.append
    )
    proxy.warnings, proxy.refusals = warnings, refusals
    await proxy.start(listener)
    proxy.url = f"http://agent:{PASSWORD}@127.0.0.1:{proxy.port}"
    try:
        yield proxy
    finally:
        await proxy.close()
