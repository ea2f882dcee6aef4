"""Keeps a loaded policy between hook processes, since reading YAML would take longer than all the rest.

An entry is sealed with the store's secret over its own bytes, the bytes of every policy file, and the code that
loaded them. One that is stale, altered or moved fails the seal, and the policy is simply loaded again.
"""

import hashlib
import hmac
import os
from collections import deque
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec import structs

from callwall import policy
from callwall.engine.policy import Policy
from callwall.policy.model import Document
from callwall.store.home import home_directory, write_durably
from callwall.store.keyring import Keyring, Secret

_compiled: deque[Policy] = deque(maxlen=8)


def load_cached(path: str) -> Document:
    """Raises PolicyError. The document comes without its tests."""
    path, home = os.path.abspath(path), home_directory()
    entry = os.path.join(home, f"policy-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.cache")
    keyring = Keyring(home)
    if not keyring.texts():  # the store is yet to be made
        return _load(path)
    secret = keyring.newest()
    last = None
    with suppress(OSError, ValueError, msgspec.DecodeError), open(entry, "rb") as file:
        seal, files, body = file.read().split(b"\n")
        last = decoded(body)  # unless the seal fits, it only says whether to wait
        sources = _sources(tuple(msgspec.json.decode(files, type=list[str])))
        if hmac.compare_digest(seal, cache_seal(secret, path, sources, body).encode()):
            return last
    document = _load(path, last)
    with suppress(OSError, ValueError, TypeError, msgspec.DecodeError):
        _keep(entry, secret, path, document)
    return document


@lru_cache(maxsize=8)
def decoded(body: bytes | str) -> Document:
    """The same object for the same bytes, so that a resident process need not compile it again."""
    return msgspec.json.decode(body, type=Document)


def compiled(document: Document) -> Policy:
    found = next((each for each in tuple(_compiled) if each.document is document), None)
    if found is None:
        _compiled.append(found := Policy(document))
    return found


def _load(path: str, last: Document | None = None) -> Document:
    from callwall.enforcement.client.policy_files import PolicyFile

    return structs.replace(PolicyFile(path, last).load(), tests=())


def _keep(entry: str, secret: Secret, path: str, document: Document) -> None:
    body = msgspec.json.encode(document)
    sources = _sources(document.files)
    # Kept only if JSON loses nothing of it, and if these very bytes give it: a file may have changed meanwhile.
    if msgspec.json.decode(body, type=Document) == document == _load(path) and sources == _sources(document.files):
        lines = [cache_seal(secret, path, sources, body), msgspec.json.encode(document.files).decode(), body.decode()]
        write_durably(entry, "\n".join(lines), replace=True)


def _sources(files: tuple[str, ...]) -> list[bytes]:
    parts = []
    for name in files:
        if not os.path.isfile(name):
            raise FileNotFoundError(name)
        with open(name, "rb") as file:
            parts += [os.fsencode(name), hashlib.file_digest(file, "sha256").digest()]
    return parts


def cache_seal(secret: Secret, path: str, sources: list[bytes], body: bytes) -> str:
    loaders = os.path.dirname(policy.__file__)
    files = (file for part in ("", "load") for file in os.scandir(os.path.join(loaders, part)) if file.is_file())
    code = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    message = msgspec.msgpack.encode([os.fsencode(path), sources, code, body])
    return hmac.digest(secret.derive("policy cache"), message, "sha256").hex()
