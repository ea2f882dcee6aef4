"""Argon2 passwords, and the limit on guessing them, which lives in the store so that all workers share it."""

import secrets
import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from callwall.admin.errors import Invalid, TooManyAttempts
from callwall.store import Store, now
from callwall.store.tokens import SECOND

MIN_LENGTH = 12
MAX_LENGTH = 1024
WINDOW_SECONDS = 15 * 60
# One address cannot use up an account's attempts, and so cannot lock its owner out.
ATTEMPTS_PER_ACCOUNT_AND_ADDRESS = 5
ATTEMPTS_PER_ACCOUNT = 30
ATTEMPTS_PER_ADDRESS = 50

_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # each hash takes 64 MB


def hash_password(password: str) -> str:
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise Invalid(f"a password must have {MIN_LENGTH} to {MAX_LENGTH} characters", "password")
    with _hashing:
        return _hasher.hash(_spelled_alike(password))


def try_password(store: Store, account: str, address: str, password: str, stored: str | None) -> bool:
    """Takes as long with no stored hash as with one, so that the time does not tell who has an account."""
    limits = {
        _subject(store, "both", account, address): ATTEMPTS_PER_ACCOUNT_AND_ADDRESS,
        _subject(store, "account", account): ATTEMPTS_PER_ACCOUNT,
        _subject(store, "address", address): ATTEMPTS_PER_ADDRESS,
    }
    _count_attempt(store, limits)
    try:
        with _hashing:
            _hasher.verify(stored or _decoy(), _spelled_alike(password[: MAX_LENGTH + 1]))
    except VerificationError:
        return False
    both, *wider = limits
    with store.write() as tx:
        tx.run("UPDATE sign_in_attempts SET attempts = 0 WHERE subject = ?", (both,))
        for subject in wider:
            tx.run("UPDATE sign_in_attempts SET attempts = attempts - 1 WHERE subject = ?", (subject,))
    return True


def _count_attempt(store: Store, limits: dict[str, int]) -> None:
    """Counted before the password is looked at, so that parallel guesses cannot pass the limit."""
    at = now()
    with store.write() as tx:
        tx.run("DELETE FROM sign_in_attempts WHERE expires_at <= ?", (at,))
    with store.write() as tx:
        for subject, limit in limits.items():
            attempts, expires_at = tx.all(
                "INSERT INTO sign_in_attempts (subject, attempts, expires_at) VALUES (?, 1, ?)"
                " ON CONFLICT (subject) DO UPDATE SET attempts = sign_in_attempts.attempts + 1"
                " RETURNING attempts, expires_at",
                (subject, at + WINDOW_SECONDS * SECOND),
            )[0]
            if attempts > limit:
                minutes = -((at - expires_at) // (60 * SECOND))
                raise TooManyAttempts(f"too many wrong passwords; try again in {minutes} min, or use a sign-in link")


def _subject(store: Store, *parts: str) -> str:
    """A digest, since people do type their password where their name goes."""
    return store.digest("sign-in", ascii(parts).encode())


def _spelled_alike(password: str) -> bytes:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


@cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_bytes())
