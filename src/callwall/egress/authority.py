"""The private CA with which the proxy opens TLS. Its key is in memory only."""

import os
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address, ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from callwall.readers.hosts import Destination, HostList
from callwall.readers.hosts.destinations import read_host
from callwall.readers.hosts.lists import split_port

_PEM = serialization.Encoding.PEM
_USAGES = (
    "digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement",
    "key_cert_sign", "crl_sign", "encipher_only", "decipher_only",
)  # fmt: skip


class Authority:
    def __init__(self, hosts: Sequence[str] = ("*",), seed: bytes | None = None) -> None:
        """Clients believe it for `hosts` alone, which are entries of a list. One `seed` always gives the same CA."""
        places = [split_port(entry.strip())[0] for entry in hosts]
        self._hosts = HostList(places)
        self._key = ec.derive_private_key(int.from_bytes((seed or os.urandom(32))[:31]) + 1, ec.SECP256R1())
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        identifier = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        self._name = _name(NameOID.COMMON_NAME, f"callwall proxy {identifier.digest.hex()[:12]}")
        extensions: list[x509.ExtensionType] = [x509.BasicConstraints(True, 0), _usage("key_cert_sign", "crl_sign")]
        if "*" not in places:
            extensions.append(_constraints(places))
        self.certificate = self._signed(self._name, self._key, 3650, extensions)
        self._context = lru_cache(1024)(self._new_context)

    def vouches_for(self, destination: Destination) -> bool:
        return self._hosts.covers(destination)

    def context_for(self, destination: Destination) -> ssl.SSLContext:
        return self._context(destination.host, destination.address is not None, datetime.now(UTC).toordinal())

    def _new_context(self, host: str, is_address: bool, day: int) -> ssl.SSLContext:
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host)) if is_address else x509.DNSName(host)])
        serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        extensions = [x509.BasicConstraints(False, None), _usage("digital_signature"), serves, names]
        # It has no common name, which some clients would hold against the CA's constraints.
        certificate = self._signed(_name(NameOID.ORGANIZATION_NAME, "callwall"), self._leaf_key, 30, extensions)
        # `ssl` loads a key only from a file, so the file is of no use without a password that stays here.
        password = os.urandom(32).hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory(prefix="callwall-") as directory:
            with open(path := os.path.join(directory, "leaf.pem"), "wb") as file:
                file.write(certificate + self._leaf_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            context.load_cert_chain(path, password=password)
        context.set_alpn_protocols(["http/1.1"])

        def check_name(_: object, name: str | None, __: object) -> int | None:
            return None if not name or name.lower().rstrip(".") == host else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

        context.sni_callback = check_name
        return context

    def _signed(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, extensions: Sequence[x509.ExtensionType]
    ) -> bytes:
        now = datetime.now(UTC)
        span = now - timedelta(1), now + timedelta(days)
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number(), *span)
        # Python 3.13 refuses a chain without these two.
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuers = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own, issuers):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage | x509.NameConstraints)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(kind: x509.ObjectIdentifier, text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(kind, text)])


def _usage(*usages: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{usage: usage in usages for usage in _USAGES})


def _constraints(places: Sequence[str]) -> x509.NameConstraints:
    """A kind of name that is not mentioned would be free, so each has an entry that leads nowhere."""
    nowhere = x509.DNSName("invalid"), x509.IPAddress(ip_network("0.0.0.0/32"))
    return x509.NameConstraints([*dict.fromkeys([*_subtrees(places), *nowhere])], None)


def _subtrees(places: Sequence[str]) -> Iterator[x509.GeneralName]:
    for place in places:
        try:
            yield x509.IPAddress(ip_network(place.replace("[", "").replace("]", ""), strict=False))
        except ValueError:
            if found := read_host(place.removeprefix("*.")):
                yield x509.DNSName(found.host)
