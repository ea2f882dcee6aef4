"""What governs an enrolled machine, signed with Ed25519 for that machine alone. A machine can verify, and not sign."""

from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from callwall.errors import UserError
from callwall.store import Store

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_PREFIX = b"callwall bundle 1\n"


class BundleRefused(UserError):
    def __init__(self, why: str) -> None:
        super().__init__(f"the policy bundle is refused: {why}")


class Terms(Struct, frozen=True):
    policy_id: str = ""
    policy_version: int = 0
    source: str = ""  # the policy as JSON text; with none, the guards alone apply
    fault: str = ""  # why every call is denied
    suspended: dict[str, str] = {}
    skills: list[tuple[str, list[str], str]] = []  # name, tools and mode
    hold_seconds: int = 3600
    history_days: int = 90
    offline_hours: int = 72
    key_expires_at: int | None = None


class Bundle(Struct, frozen=True):
    device_id: str
    sequence: int
    expires_at: int
    revision: str  # a digest of the terms
    terms: Terms


class Signed(Struct, frozen=True):
    payload: str
    signature: str


def public_key(store: Store, workspace: str) -> str:
    return _private_key(store, workspace).public_key().public_bytes_raw().hex()


def sign(store: Store, workspace: str, bundle: Bundle) -> Signed:
    payload = msgspec.json.encode(bundle)
    return Signed(payload.decode(), _private_key(store, workspace).sign(_PREFIX + payload).hex())


def verify(signed: Signed, key: str, device_id: str) -> Bundle:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        verifier = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        verifier.verify(bytes.fromhex(signed.signature), _PREFIX + signed.payload.encode())
    except (InvalidSignature, ValueError):
        raise BundleRefused(
            "it was altered, or signed by another server than the one that this machine joined"
        ) from None
    bundle = msgspec.json.decode(signed.payload, type=Bundle)
    if bundle.device_id != device_id:
        raise BundleRefused("it is for another machine")
    return bundle


def _private_key(store: Store, workspace: str) -> "Ed25519PrivateKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(store.derive(f"bundles of {workspace}"))
