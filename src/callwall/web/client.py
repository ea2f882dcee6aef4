"""The outbound HTTP client, with the defaults that a proxy needs. It takes the way out that `outbound` describes."""

import asyncio
import os
import socket
import ssl

import aiohttp
from aiohttp.abc import ResolveResult
from multidict import CIMultiDict
from yarl import URL

from callwall.outbound.proxies import NoRoute, Proxies
from callwall.outbound.public import check_public, public_address
from callwall.outbound.trust import tls_context, why_untrusted

CONNECT_SECONDS = 15
SILENCE_SECONDS = 900


def proxy_session(*, public_only: bool = False) -> aiohttp.ClientSession:
    """No cookies shared between callers, no cap on connections or on a reply's length in time, no added headers.

    Pass `allow_redirects=False` with each request: aiohttp has no setting for it. With `public_only`, names are checked
    here, and an address that is written out is the caller's to check. aiohttp's own `trust_env` is not used: it sends
    .netrc's passwords, and takes two threads for each request.
    """
    proxies = Proxies()
    resolver = _PublicResolver(proxies.hosts) if public_only else None
    # `sock_connect` does not cover the wait for a proxy's tunnel.
    tunnel = 2 * CONNECT_SECONDS if proxies else None
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, resolver=resolver, ssl=tls_context()),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=tunnel, sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        middlewares=(_through(proxies, public_only),) if proxies else (),
    )


def why_unreached(error: aiohttp.ClientConnectorError) -> str:
    cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error.os_error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return why_untrusted(cause)
    if isinstance(cause, ssl.SSLError):
        return f"the TLS handshake failed ({cause.reason})"
    if isinstance(cause, NoRoute):
        return str(cause)
    if type(cause) is OSError and cause.errno:
        return os.strerror(cause.errno).lower()
    return "its name does not resolve" if isinstance(cause, socket.gaierror) else type(cause).__name__


class _PublicResolver(aiohttp.ThreadedResolver):
    """The proxies are the operator's choice, wherever they are."""

    def __init__(self, proxy_hosts: frozenset[str]) -> None:
        super().__init__()
        self._proxy_hosts = proxy_hosts

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if host not in self._proxy_hosts:
            check_public([entry["host"] for entry in found])
        return found


def _through(proxies: Proxies, public_only: bool) -> aiohttp.ClientMiddlewareType:
    async def route(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        scheme, host, port = request.url.scheme, request.host, request.url.port or 0
        proxy = proxies.to(scheme, host, port)
        if proxy is None:
            if public_only and host.rstrip(".") in {name.rstrip(".") for name in proxies.hosts}:
                raise NoRoute("it is the proxy's own address, which only an admin may register")
            return await send(request)
        proxy.check()
        if public_only:
            address = await asyncio.to_thread(public_address, scheme, host, port, proxied=True)
            request.url, request.server_hostname = request.url.with_host(address), host.rstrip(".")
        request.proxy = URL.build(scheme=proxy.scheme, host=proxy.host, port=proxy.port)
        if scheme == "https":
            # aiohttp adds `Host` to these as it connects, and would then look for the connection under another key.
            request.proxy_headers = CIMultiDict(proxy.headers | {"Host": request.headers["Host"]})
        else:
            request.headers.update(proxy.headers)
        try:
            response = await send(request)
        except aiohttp.ClientHttpProxyError as error:
            raise proxy.refusal(error.status) from None
        except aiohttp.ConnectionTimeoutError:
            raise proxy.silence() from None
        except (aiohttp.ClientProxyConnectionError, aiohttp.ClientConnectorDNSError) as error:
            raise proxy.absence(error.os_error) from None
        if response.status == 407:
            response.release()
            raise proxy.refusal(407)
        return response

    async def middleware(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        try:
            return await route(request, send)
        except NoRoute as error:
            raise aiohttp.ClientConnectorError(request.connection_key, error) from None

    return middleware
