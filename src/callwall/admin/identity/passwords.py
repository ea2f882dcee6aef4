"""Argon2 passwords, and the limit on guessing them, which lives in the store so that all workers share it."""

import secrets
import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from callwall.admin.errors import Invalid, TooManyAttempts
from callwall.ids import SECOND
from callwall.store import Store, now
from callwall.store.tables import SIGN_IN_ATTEMPTS, at_most
from callwall.store.tables.identity import count_attempt, uncount_attempt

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
    _check_limits(store, limits)
    try:
        with _hashing:
            _hasher.verify(stored or _decoy(), _spelled_alike(password[: MAX_LENGTH + 1]))
    except VerificationError:
        return False
    both, *wider = limits
    with store.write() as tx:
        SIGN_IN_ATTEMPTS.where(tx, subject=both).update(attempts=0)
        for subject in wider:
            uncount_attempt(tx, subject)
    return True


def _check_limits(store: Store, limits: dict[str, int]) -> None:
    """Counted before the password is looked at, so that parallel guesses cannot pass the limit."""
    at = now()
    with store.write() as tx:
        SIGN_IN_ATTEMPTS.where(tx, expires_at=at_most(at)).delete()
    with store.write() as tx:
        for subject, limit in limits.items():
            attempts, expires_at = count_attempt(tx, subject, at + WINDOW_SECONDS * SECOND)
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
