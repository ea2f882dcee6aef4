"""Whose certificates are believed: the system's authorities, and those in the variables that other tools read."""

import os
import ssl
from functools import lru_cache

# OpenSSL reads the first two itself, in place of its own file and directory.
_VARIABLES = (
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",
)  # fmt: skip
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)  # OpenSSL's codes


def tls_context() -> ssl.SSLContext:
    return _load(*map(os.environ.get, _VARIABLES))[0]


def authorities_as_text() -> str:
    """All that are trusted now, in PEM. One from a directory is among them once a connection has needed it."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, tls_context().get_ca_certs(binary_form=True)))


def context_of(authorities: str) -> ssl.SSLContext:
    """Trusts that file alone, and reads no variable: not SSLKEYLOGFILE either."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(authorities)
    return context


def why_untrusted(error: ssl.SSLCertVerificationError) -> str:
    cause = f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    if error.verify_code not in _UNKNOWN_ISSUER:
        return cause
    if unread := _load(*map(os.environ.get, _VARIABLES))[1]:
        return f"{cause}, and {unread[0]} names no PEM file that can be read"
    return f"{cause}; SSL_CERT_FILE can name a company's CA"


@lru_cache(maxsize=4)
def _load(*paths: str | None) -> tuple[ssl.SSLContext, list[str]]:
    """With the variables that gave nothing. They only narrow the trust, so they are named when a certificate fails."""
    context, unread = ssl.create_default_context(), []
    context.set_alpn_protocols(["http/1.1"])
    # Python 3.13 turned this on, and many inspecting proxies' certificates fail it, though curl and Node take them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    loaded = {paths[1], paths[0] if context.cert_store_stats()["x509"] else None}
    for name, path in zip(_VARIABLES, paths, strict=True):
        if path and path not in loaded:
            loaded.add(path)
            try:
                context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
            except OSError:
                unread.append(name)
    return context, unread
