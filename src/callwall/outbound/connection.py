"""A blocking HTTP connection that takes the way out. It follows no redirect."""

import http.client
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from callwall.outbound.proxies import PORTS, NoRoute, Proxies, Proxy
from callwall.outbound.trust import context_of, tls_context, why_untrusted


class Connection(http.client.HTTPConnection):
    """To the origin of `url`. `target` is the rest of it. Raises OSError, ValueError or HTTPException.

    `kept_authorities` is the file of the only CAs to believe through a proxy.
    """

    def __init__(
        self,
        url: str,
        timeout: float,
        *,
        public_only: bool = False,
        proxies: Proxies | None = None,
        kept_authorities: str | None = None,
    ) -> None:
        parts = urlsplit(url)
        self._scheme, self._public_only = parts.scheme, public_only
        self.default_port = PORTS[parts.scheme]
        super().__init__(parts.hostname or "", parts.port or self.default_port, timeout)
        self.target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._proxy = (Proxies() if proxies is None else proxies).to(self._scheme, self.host, self.port)
        self._kept = kept_authorities if self._proxy else None
        self._forwarder = self._proxy if self._scheme == "http" else None

    def putrequest(self, method: str, url: str, *skips: Any, **named_skips: Any) -> None:
        origin = f"http://{_authority(self.host, self.port).removesuffix(':80')}" if self._forwarder else ""
        super().putrequest(method, origin + url, *skips, **named_skips)
        for name, value in self._forwarder.headers.items() if self._forwarder else ():
            self.putheader(name, value)

    def getresponse(self) -> http.client.HTTPResponse:
        response = super().getresponse()
        if self._forwarder and response.status == 407:
            response.close()
            raise self._forwarder.refusal(407)
        return response

    def connect(self) -> None:
        host = self.host
        if self._public_only:
            from callwall.outbound.public import public_address

            host = public_address(self._scheme, host, self.port, proxied=self._proxy is not None)
        if self._proxy:
            self._reach(self._proxy, _authority(host, self.port))
        else:
            self.sock = socket.create_connection((host, self.port), self.timeout)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._scheme == "https":
            try:
                context = context_of(self._kept) if self._kept else tls_context()
                self.sock = context.wrap_socket(self.sock, server_hostname=self.host)
            except ssl.SSLCertVerificationError as error:
                kept = f"its certificate is not trusted ({error.verify_message}): through a proxy only {self._kept} is"
                raise NoRoute(kept if self._kept else why_untrusted(error)) from None

    def _reach(self, proxy: Proxy, authority: str) -> None:
        """`set_tunnel` cannot ask for one host and verify another, and before Python 3.12 it garbles IPv6."""
        proxy.check()
        if proxy.scheme != "http":
            raise NoRoute(f"this client needs an http:// proxy in {proxy.variable}")
        try:
            self.sock = socket.create_connection((proxy.host, proxy.port), self.timeout)
        except OSError as error:
            raise proxy.absence(error) from None
        if self._scheme == "https":
            asking = http.client.HTTPConnection(proxy.host, proxy.port)
            asking.sock = self.sock
            asking.request("CONNECT", authority, headers={"Host": authority} | proxy.headers)
            with http.client.HTTPResponse(self.sock, method="CONNECT") as answer:
                try:
                    answer.begin()
                except TimeoutError:
                    raise proxy.silence() from None
            if answer.status != 200:
                raise proxy.refusal(answer.status)


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"
