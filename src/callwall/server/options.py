"""How a server was asked to run. Each worker process gets a copy."""

import ssl
from typing import Literal

from msgspec import Struct, field

from callwall.errors import UserError


class ServerOptions(Struct, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: int = 8484
    workers: int = 1
    policy: str | None = None
    upstreams: dict[str, str] = field(default_factory=dict)
    share_keys_with: tuple[str, ...] = ()
    egress_host: str = "127.0.0.1"
    egress_port: int | None = None
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    tls_certificate: str | None = None
    tls_key: str | None = None
    trusted_proxies: tuple[str, ...] = ()
    key_rate: float | None = None
    in_flight_mb: int = 256
    client_timeout: float = 30
    drain: float = 30
    log_format: Literal["text", "json"] = "text"
    access_log: bool = False
    otel: bool = False

    @property
    def url(self) -> str:
        return self.public_url.rstrip("/") if self.public_url else self.url_of(self.host, self.port)

    def url_of(self, host: str, port: int) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http{'s' if self.tls_certificate else ''}://{f'[{host}]' if ':' in host else host}:{port}"


def load_tls(certificate: str, key: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise UserError(
            f"--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: {error}"
        ) from None
    return context
