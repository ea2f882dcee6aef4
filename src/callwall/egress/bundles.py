"""The files and variables through which a program comes to trust the proxy's CA, beside all that it trusted before."""

import codecs
import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from callwall.errors import UserError

# Most of them replace a program's roots.
_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
    "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "NIX_SSL_CERT_FILE",
    "HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)  # fmt: skip
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")  # the system's roots there would slow every start, and widen the trust
_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)  # fmt: skip


def write_bundles(certificate: bytes, directory: Path, inherited: Mapping[str, str]) -> dict[str, Path]:
    """By variable. One that named a file gets that file's certificates, and one that replaces roots, the system's."""
    written: dict[str | None, Path] = {}
    sources = {
        name: path if os.path.isfile(path := inherited.get(name, "")) else os.devnull if name in _ADDING else None
        for name in _VARIABLES
    }
    for source in dict.fromkeys(sources.values()):
        try:
            roots = _read(source) if source else system_roots(inherited)
        except OSError as error:
            raise UserError(f"the certificates in {error.filename} cannot be read: {error.strerror}") from None
        written[source] = directory / f"roots-{len(written)}.pem"
        written[source].write_bytes(certificate + roots)
    return {name: written[source] for name, source in sources.items()}


def system_roots(environment: Mapping[str, str]) -> bytes:
    """With a company's, if SSL_CERT_FILE names them."""
    system = next(filter(os.path.isfile, (*_SYSTEM_FILES, ssl.get_default_verify_paths().openssl_cafile)), "")
    files = dict.fromkeys(filter(os.path.isfile, (system, environment.get("SSL_CERT_FILE", ""))))
    roots = b"\n".join(map(_read, files))
    if not system:  # as on Windows
        roots += "\n".join(
            ["", *map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(True))]
        ).encode()
    if not roots:
        raise UserError("no root certificates were found on this machine: name a file of them in SSL_CERT_FILE")
    return roots


def _read(path: str) -> bytes:
    """OpenSSL passes over a BOM only at the very start of a file."""
    return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
