"""What a machine keeps of its server: who it is there, and the newest bundle.

A hook starts cold, so the signature is checked and the policy read only once for each bundle. After that, a seal
under the machine's own secret vouches for both, and whatever fails that seal is verified again.
"""

import os
from contextlib import suppress
from hmac import compare_digest
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, structs

from callwall.enforcement.client.policy_cache import cache_seal, decoded
from callwall.enforcement.devices.bundles import Bundle, BundleRefused, Signed, verify
from callwall.errors import UserError
from callwall.ids import DEFAULT_WORKSPACE
from callwall.policy.model import Document
from callwall.readers.json_text import read_json
from callwall.store import Store
from callwall.store.db.database import Transaction
from callwall.store.home import enrolment_file, write_durably
from callwall.store.tables import BUNDLES, WORKSPACES

if TYPE_CHECKING:
    from callwall.enforcement.client.remote import RemoteClient


class Enrolment(Struct, frozen=True):
    url: str
    device_id: str
    person: str
    machine: str
    key: str
    public_key: str

    def connect(self, timeout: float) -> "RemoteClient":
        from callwall.enforcement.client.remote import RemoteClient

        return RemoteClient(self.url, self.key, timeout=timeout, for_hooks=True)


def read_enrolment(home: str) -> Enrolment:
    try:
        with open(enrolment_file(home), encoding="utf-8-sig") as file:
            return msgspec.json.decode(file.read(), type=Enrolment)
    except FileNotFoundError:
        raise UserError("this machine has joined no server: run `callwall join URL TOKEN`") from None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UserError(f"{enrolment_file(home)} cannot be read ({error}): join again, with a new invitation") from None


class KeptBundle:
    """The highest sequence is kept outside the database, so that restoring that does not bring back an old policy."""

    def __init__(self, store: Store, enrolment: Enrolment) -> None:
        self._store, self._enrolment = store, enrolment
        self._sequence_file = os.path.join(store.home, f"{os.path.basename(enrolment.device_id)}.sequence")

    def highest_sequence(self) -> int:
        with suppress(FileNotFoundError, ValueError), open(self._sequence_file, "rb") as file:
            return int(file.read())
        return 0

    def read(self) -> tuple[Bundle, Document | None]:
        """With its policy, if that has been loaded. Raises BundleRefused."""
        highest = self.highest_sequence()  # first, since it is written last
        with self._store.read() as tx:
            bundle, document = self._read(tx)
        if bundle.sequence < highest:
            raise BundleRefused("it is older than one that this machine has already had")
        return bundle, document

    def load(self) -> tuple[Bundle, Document]:
        """Raises UserError."""
        bundle, document = self.read()
        if document is None:
            from callwall.policy.load.documents import read_document

            try:
                document = read_document(read_json(bundle.terms.source)) if bundle.terms.source else Document()
            except UserError as error:
                raise UserError(
                    f"this callwall cannot read the server's policy, and may need an upgrade: {error}"
                ) from None
            self._keep(bundle, document := structs.replace(document, tests=()))
        return bundle, document

    def accept(self, signed: Signed, after: int) -> None:
        """`after` is the sequence that the machine had when it asked. Raises BundleRefused."""
        store, enrolment = self._store, self._enrolment
        bundle = verify(signed, enrolment.public_key, enrolment.device_id)
        if bundle.sequence <= after:
            raise BundleRefused("it is no newer than the one that this machine has")
        with store.write() as tx:
            chain = store.chain(tx, DEFAULT_WORKSPACE)
            with suppress(BundleRefused):
                if self._read(tx)[0].sequence >= bundle.sequence:
                    return  # another process has asked since
            row = {"payload": signed.payload, "signature": signed.signature, "document": "", "seal": ""}
            BUNDLES.upsert(tx, {"device_id": enrolment.device_id}, **row)
            WORKSPACES.where(tx, id=DEFAULT_WORKSPACE).update(epoch=chain.epoch + 1)
        write_durably(self._sequence_file, str(bundle.sequence), replace=True)

    def _read(self, tx: Transaction) -> tuple[Bundle, Document | None]:
        enrolment = self._enrolment
        rows = BUNDLES.where(tx, device_id=enrolment.device_id).tuples("payload", "signature", "document", "seal")
        if not rows:
            raise BundleRefused("this machine has none yet")
        payload, signature, document, seal = rows[0]
        if seal and compare_digest(seal.encode(), self._seal(payload, document).encode()):
            return msgspec.json.decode(payload, type=Bundle), decoded(document)
        return verify(Signed(payload, signature), enrolment.public_key, enrolment.device_id), None

    def _keep(self, bundle: Bundle, document: Document) -> None:
        with suppress(UserError, ValueError, TypeError, msgspec.DecodeError):
            payload, text = msgspec.json.encode(bundle).decode(), msgspec.json.encode(document).decode()
            if msgspec.json.decode(text, type=Document) == document:  # JSON loses nothing of it
                with self._store.write() as tx:
                    BUNDLES.where(tx, payload=payload).update(document=text, seal=self._seal(payload, text))

    def _seal(self, payload: str, document: str) -> str:
        sources = [self._enrolment.public_key.encode(), payload.encode()]
        return cache_seal(self._store.current, self._enrolment.device_id, sources, document.encode())
