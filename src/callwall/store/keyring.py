"""The secrets that seal the log and encrypt credentials, and the separate keys derived from each.

They come from CALLWALL_SECRET, or else from the file `secret` in the home directory. The database knows only their ids.
"""

import hashlib
import hmac
import os
from binascii import a2b_base64, b2a_base64
from functools import cached_property
from typing import TYPE_CHECKING

from callwall.store.db.database import StoreError
from callwall.store.home import write_durably

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MIN_SECRET_LENGTH = 16


class Secret:
    def __init__(self, text: str) -> None:
        self._material = os.fsencode(text)
        self.id = self.derive("id")[:6].hex()
        self._sealer = hmac.new(self.derive("seal"), digestmod="sha256")
        self._digester = hashlib.blake2b(key=self.derive("digest"), digest_size=16)

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._material, f"callwall {purpose}".encode(), "sha256")

    def seal(self, message: bytes) -> str:
        sealer = self._sealer.copy()
        sealer.update(message)
        return sealer.hexdigest()

    def digest(self, data: bytes) -> str:
        digester = self._digester.copy()
        digester.update(data)
        return digester.hexdigest()

    @cached_property
    def cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self.derive("encrypt"))

    def encrypt(self, data: bytes, purpose: str) -> str:
        nonce = os.urandom(12)
        sealed = nonce + self.cipher.encrypt(nonce, data, purpose.encode())
        return f"{self.id}:{purpose}:{b2a_base64(sealed, newline=False).decode()}"


def token_purpose(token: str) -> str:
    return token.partition(":")[2].rpartition(":")[0]


class Keyring:
    def __init__(self, home: str, *, own_file_first: bool = False) -> None:
        self.path = os.path.join(home, "secret")
        self._given = (
            "" if own_file_first and os.path.exists(self.path) else os.environ.get("CALLWALL_SECRET", "").strip()
        )
        self.from_environment = bool(self._given)
        self._source = "CALLWALL_SECRET" if self._given else self.path
        self._secrets: dict[str, Secret] = {}

    def texts(self) -> list[str]:
        """Oldest first."""
        if self._given:
            texts = [text.strip() for text in self._given.split(",") if text.strip()]
        elif os.path.exists(self.path):
            with open(self.path, encoding="utf-8-sig", errors="replace") as file:
                texts = file.read().split()
        else:
            texts = []
        if any(len(text) < MIN_SECRET_LENGTH for text in texts):
            raise StoreError(
                f"a secret in {self._source} is shorter than {MIN_SECRET_LENGTH} characters"
                " (`openssl rand -hex 32` makes one)"
            )
        return texts

    def newest(self) -> Secret:
        texts = self.texts()
        if not texts:
            raise StoreError(f"{self._source} holds no secret")
        return Secret(texts[-1])

    def save(self, texts: list[str], *, replace: bool) -> None:
        write_durably(self.path, "".join(f"{text}\n" for text in texts), replace=replace)

    def generate(self, *, first: bool) -> None:
        """Adds a secret to the file, unless they come from the environment. If `first`, a file that is there stays."""
        if not self.from_environment:
            self.save([*self.texts(), os.urandom(32).hex()], replace=not first)

    def find(self, secret_id: str) -> Secret | None:
        if secret_id not in self._secrets:  # another process may have rotated it
            self._secrets = {secret.id: secret for secret in map(Secret, self.texts())}
        return self._secrets.get(secret_id)

    def get(self, secret_id: str) -> Secret:
        if secret := self.find(secret_id):
            return secret
        raise StoreError(f"this store needs the secret with id {secret_id}, which {self._source} does not hold")

    def decrypt(self, token: str, purpose: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        cipher = self.get(token.partition(":")[0]).cipher
        try:
            sealed = a2b_base64(token.rpartition(":")[2])
            return cipher.decrypt(sealed[:12], sealed[12:], purpose.encode())
        except (InvalidTag, ValueError):
            raise StoreError(f"an encrypted value ({purpose}) has been altered in the store") from None
