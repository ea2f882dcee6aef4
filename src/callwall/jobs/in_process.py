"""The scheduler of a process that enforces with no server beside it: jobs run in the background, as calls come."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from callwall.ids import SECOND
from callwall.jobs import CHECKPOINT_SECONDS, PeriodicJob
from callwall.notifications.outbox import outbox_waits
from callwall.store import Store
from callwall.store.db.database import StoreError

# A process that ends sooner than this, as a hook does, never loads what sending needs.
_SECONDS_BEFORE_SENDING = 0.1
_SECONDS_FOR_JOBS_AT_EXIT = 2.0

# A child would wait for ever on a module that a background thread was importing when it forked.
_importing = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


class Scheduler:
    def __init__(self, store: Store, *others: PeriodicJob) -> None:
        self._store, self._others = store, others
        self._pid = os.getpid()
        self._last_run = 0
        self._commits = 0
        self._jobs: threading.Thread | None = None
        self._sender: threading.Thread | None = None
        self._sender_lock = threading.Lock()
        self._wake = threading.Event()
        self._ending = threading.Event()

    def after(self, at: int, checkpoint_at: int, queued_notifications: bool) -> None:
        self._commits += 1
        if self._commits == 1:
            atexit.register(self.finish)
        if queued_notifications:
            self.send_notifications()
        # Either time can lie ahead, if a clock was wrong.
        if min(abs(at - self._last_run), abs(at - checkpoint_at)) >= CHECKPOINT_SECONDS * SECOND:
            self._last_run = at
            self._jobs = _start("jobs", self._run_jobs)

    def send_notifications(self) -> None:
        with self._sender_lock:
            self._wake.set()
            if self._sender is None:
                atexit.unregister(self.finish)
                atexit.register(self.finish)
                self._sender = _start("notifications", self._send, self._ending)

    def _run_jobs(self) -> None:
        with _importing:
            from callwall.jobs.periodic import JOBS

        with suppress(StoreError, OSError):
            for job in (*self._others, *JOBS):
                job.run(self._store)
            if outbox_waits(self._store):
                self.send_notifications()

    def _send(self, ending: threading.Event) -> None:
        if ending.wait(_SECONDS_BEFORE_SENDING):
            return
        with _importing:
            import cryptography.hazmat.primitives.ciphers.aead  # noqa: F401

            from callwall.notifications.sender import deliver_due

        while not ending.is_set():
            self._wake.clear()
            try:
                pause = deliver_due(self._store)
            except StoreError:
                pause = CHECKPOINT_SECONDS
            with self._sender_lock:
                if pause is None and not self._wake.is_set():
                    self._sender = None
                    return
            self._wake.wait(pause)

    def finish(self) -> None:
        """What is still unsent goes to a process of its own, so that this one can end at once."""
        if self._pid != os.getpid():
            return
        if self._jobs:
            self._jobs.join(_SECONDS_FOR_JOBS_AT_EXIT)
        atexit.unregister(self.finish)
        commits, self._commits = self._commits, 0
        if commits > 1:  # a hook makes one, and leaves it to the next minute's checkpoint
            from callwall.jobs.periodic import checkpoint_all

            with suppress(StoreError, OSError):
                checkpoint_all(self._store)
        with self._sender_lock:
            sender, self._sender = self._sender, None
            ending, self._ending = self._ending, threading.Event()
        ending.set()
        self._wake.set()
        if sender or commits > 1:
            send_waiting_notifications(self._store)


def _start(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread | None:
    thread = threading.Thread(target=work, args=arguments, name=f"callwall-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is shutting down; the next process does it
        return None
    return thread


def send_waiting_notifications(store: Store) -> None:
    """From a detached process, which ends when the outbox is empty or after a few minutes."""
    with suppress(StoreError, OSError):  # the notifications stay in the outbox
        if outbox_waits(store):
            start_detached(store, "callwall.notifications.sender")


def start_detached(store: Store, module: str, *words: str) -> None:
    import subprocess
    import warnings

    with warnings.catch_warnings(action="ignore", category=ResourceWarning):  # nobody waits for it
        subprocess.Popen(
            # As a hook keeps a project's PYTHONPATH out, so does what it starts.
            [sys.executable, *["-E"] * sys.flags.ignore_environment, "-P", "-m", module, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "CALLWALL_HOME": store.home},
            start_new_session=True,
        )
