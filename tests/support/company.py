"""A company's network on loopback: a proxy that wants a password, and a site with a certificate from a private CA.

Whatever the proxy is asked for, it connects to that site alone.
"""

import json
import select
import socket
import ssl
from base64 import b64encode
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.loopback import QuietHandler, serving

SITE = "site.example"
_TLS_HANDSHAKE = b"\x16"
_AUTHORIZATION = "Basic " + b64encode("ada:p@ss wörd".encode()).decode()


def _certify(directory):
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca, site = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in ("Company CA", SITE))

    def signed(subject, key, extension):
        builder = x509.CertificateBuilder(ca, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        return builder.add_extension(extension, False).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    names = x509.SubjectAlternativeName([x509.DNSName(SITE), x509.DNSName("localhost")])
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / "ca.pem").write_bytes(signed(ca, ca_key, x509.BasicConstraints(True, None)))
    (directory / "site.pem").write_bytes(signed(site, key, names) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "site.pem")
    return context


class _Answering(QuietHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        if isinstance(self, _Proxy) and self.request.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
            super().handle()
            return
        with suppress(OSError), self.server.context.wrap_socket(self.request.dup(), server_side=True) as secured:
            self.connection, self.rfile, self.wfile = secured, secured.makefile("rb"), secured.makefile("wb", 0)
            super().handle()

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))


class _Site(_Answering):
    def do_POST(self):
        self.server.requests.append(self.headers)
        self.answer(200, self.server.reply(json.loads(self.body() or "{}")))

    do_GET = do_POST


class _Proxy(_Answering):
    def admits(self):
        self.server.asked.append(f"{self.command} {self.path}")
        admitted = self.headers["proxy-authorization"] == _AUTHORIZATION
        if not admitted or "forbidden" in self.path:
            self.answer(403 if admitted else 407, {})
            return False
        return True

    def do_POST(self):
        self.body()
        if self.admits():
            self.answer(200, {"ok": True})

    def do_CONNECT(self):
        if not self.admits():
            return
        self.close_connection = True
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.site_port)) as site:
            self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            other = {site: self.connection, self.connection: site}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                other[end].sendall(data)


@contextmanager
def company_network(directory):
    with serving(_Site) as site, serving(_Proxy) as proxy:
        site.context, site.requests, site.reply = _certify(directory), [], lambda _: {"ok": True}
        proxy.context, proxy.site_port, proxy.asked = site.context, site.server_port, []
        url = f"http://ada:p%40ss%20w%C3%B6rd@localhost:{proxy.server_port}"
        ca = str(directory / "ca.pem")
        yield SimpleNamespace(
            site=site, proxy=proxy, url=url, ca=ca, env={"HTTPS_PROXY": url, "HTTP_PROXY": url, "SSL_CERT_FILE": ca}
        )
