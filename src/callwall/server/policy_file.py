"""Keeps the default policy equal to the `--policy` file. A bad edit leaves the last good one in force."""

import asyncio
import logging
import os
from collections.abc import Sequence

from callwall.admin.policies.files import serve_file
from callwall.errors import UserError
from callwall.store import Store
from callwall.store.db.database import StoreError

_POLL_SECONDS = 0.2
_log = logging.getLogger("callwall.policy")


async def follow_policy_file(store: Store, path: str) -> None:
    files, loaded, seen, version = [path], None, None, None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        before, seen = seen, _stamps(files)
        # A file that is still being written could load as a policy that lacks its last rules.
        if seen != before or seen == loaded:
            continue
        try:
            saved = await asyncio.to_thread(serve_file, store, path)
        except StoreError:
            continue
        except (UserError, OSError) as error:
            _log.error("%s was not loaded, and the last good policy stays in force:\n%s", path, error)
            files += [fault.file for fault in getattr(error, "faults", ()) if fault.file and fault.file not in files]
        else:
            if version not in (None, saved.version):
                _log.info("%s is in force, as version %d", path, saved.version)
            files, version = [path, *saved.document.files], saved.version
        loaded = seen


def _stamps(files: Sequence[str]) -> dict[str, tuple[int, int, int] | None]:
    stamps: dict[str, tuple[int, int, int] | None] = {}
    for file in files:
        try:
            status = os.stat(file)
            stamps[file] = status.st_ctime_ns, status.st_size, status.st_ino
        except OSError:
            stamps[file] = None
    return stamps
