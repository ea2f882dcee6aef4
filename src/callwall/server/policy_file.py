"""Keeps the default policy equal to the `--policy` file."""

import logging

from callwall.admin.policies.files import serve_file
from callwall.enforcement.client.policy_files import PolicyFile
from callwall.policy.model import Document
from callwall.store import Store
from callwall.store.settings import record_server

_log = logging.getLogger("callwall.policy")


async def follow_policy_file(store: Store, path: str, url: str) -> None:
    version = None

    def serve(document: Document) -> None:
        nonlocal version
        saved = serve_file(store, document)
        record_server(store, url, saved.id)  # under a new `name`, the file can continue another policy
        before, version = version, saved.version
        if before not in (None, version):
            _log.info("%s is in force, as version %d", path, version)

    await PolicyFile(path).follow(serve, _log.error)
